"""LangChain's cache, kept apart by model.

LangChain would store every result under the chain's key, and so go on serving a fallback's answer,
or a shrunk one, after the first model is back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.outputs import ChatGeneration, Generation

from gemini_quota._integration import REPORT_KEY, Either, Steps, servable
from langchain_gemini_quota._calls import ChatCall

Model = TypeVar("Model", bound=BaseLanguageModel[Any])
Entry = Sequence[Generation]


def caching_by_model(
    model: Model, call_for: Callable[[str], ChatCall], fallback_keys: Callable[[], list[str]]
) -> Model:
    """`model`, or a copy of it for one call whose cache knows which model gave each answer."""
    cache = model.cache if isinstance(model.cache, BaseCache) else get_llm_cache()
    if cache is None or model.cache is False:
        return model
    return model.model_copy(update={"cache": _ByModel(cache, call_for, fallback_keys())})


@dataclass(frozen=True)
class _ByModel(BaseCache):
    """Keeps the first model's answers under the chain's key, and a fallback's under its own."""

    cache: BaseCache
    call_for: Callable[[str], ChatCall]
    """Describes the call that a prompt would make."""
    fallback_keys: list[str]

    def lookup(self, prompt: str, llm_string: str) -> Entry | None:
        call = self.call_for(prompt)
        return call.drive(self._best(call, prompt, llm_string))

    async def alookup(self, prompt: str, llm_string: str) -> Entry | None:
        call = self.call_for(prompt)
        return await call.adrive(self._best(call, prompt, llm_string))

    def update(self, prompt: str, llm_string: str, return_val: Entry) -> None:
        if _is_sound(return_val):
            self.cache.update(prompt, *self._to_store(prompt, llm_string, return_val))

    async def aupdate(self, prompt: str, llm_string: str, return_val: Entry) -> None:
        if _is_sound(return_val):
            await self.cache.aupdate(prompt, *self._to_store(prompt, llm_string, return_val))

    def clear(self, **kwargs: Any) -> None:
        self.cache.clear(**kwargs)

    def _best(self, call: ChatCall, prompt: str, chain_key: str) -> Steps[Entry | None]:
        """The answer of the best model that has one, unless a better model would answer now."""
        cache, found = self.cache, dict[int, Entry]()
        for index, key in enumerate([chain_key, *self.fallback_keys]):
            lookup = Either(partial(cache.lookup, prompt, key), partial(cache.alookup, prompt, key))
            if 0 not in found and (entry := (yield lookup)):
                found[index or _author(entry, call)] = entry
        if not found:
            return None
        if (best := min(found)) and best not in (yield from servable(call, call.request_to(0))):
            return None
        call.trace(report := call.cached_report(best))
        return _as_hit(found[best], report)

    def _to_store(self, prompt: str, chain_key: str, answer: Entry) -> tuple[str, Entry]:
        index = _author(answer, self.call_for(prompt))
        return [chain_key, *self.fallback_keys][index], _as_hit(answer, {})


def _holders(generation: Generation) -> list[dict[str, Any]]:
    """The dicts in which a generation may carry the guard's report."""
    info = [generation.generation_info] if generation.generation_info is not None else []
    if isinstance(generation, ChatGeneration):
        return [generation.message.response_metadata, *info]
    return info


def _report(entry: Entry) -> dict[str, Any]:
    """The guard's report on an answer. It is empty if a stock model stored the answer."""
    return next((holder[REPORT_KEY] for holder in _holders(entry[0]) if REPORT_KEY in holder), {})


def _author(entry: Entry, call: ChatCall) -> int:
    """The index of the model that gave an answer, whatever its tier or project.

    A cache that version 0.1 filled may hold a fallback's answer under the chain's key.
    """
    name = _report(entry).get("model")
    return next((at for at, model in enumerate(call.models) if model.route.name == name), 0)


def _is_sound(answer: Entry) -> bool:
    return all(map(_has_content, answer)) and not _report(answer).get("shrunk")


def _has_content(generation: Generation) -> bool:
    """Whether it holds text, media or a tool call that is not malformed."""
    if any(str(each.get("finish_reason")).startswith("MALFORMED") for each in _holders(generation)):
        return False
    if not isinstance(generation, ChatGeneration) or generation.text:
        return bool(generation.text)
    kinds = {block["type"] for block in generation.message.content_blocks}
    return bool(
        kinds - {"text", "reasoning", "refusal"} or "audio" in generation.message.additional_kwargs
    )


def _as_hit(entry: Entry, defaults: dict[str, Any]) -> Entry:
    """A copy whose report shows no request, wait or cost. `defaults` fills the report's gaps."""
    report = defaults | _report(entry)
    copies = [generation.model_copy(deep=True) for generation in entry]
    for holder in (holder for copy in copies for holder in _holders(copy)):
        holder[REPORT_KEY] = report | {"attempts": 0, "waited": 0.0, "cost": 0.0}
    return copies
