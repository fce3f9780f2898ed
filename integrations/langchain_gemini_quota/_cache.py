"""LangChain's cache, to which core would write every result under the key of the whole chain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.outputs import ChatGeneration, Generation

from gemini_quota import QuotaGuard
from gemini_quota._integration import REPORT_KEY, Route, aservable, cached_report, servable
from langchain_gemini_quota import _messages
from langchain_gemini_quota._run import InRun

Model = TypeVar("Model", bound=BaseLanguageModel[Any])
Entry = Sequence[Generation]


def caching_by_model(
    model: Model,
    guard: QuotaGuard,
    exchange_for: Callable[[str], InRun[Any]],
    fallback_keys: Callable[[], list[str]],
) -> Model:
    """`model`, or a copy of it for one call whose cache knows which model gave each answer."""
    cache = model.cache if isinstance(model.cache, BaseCache) else get_llm_cache()
    if cache is None or model.cache is False:
        return model
    by_model = _ByModel(cache, guard, exchange_for, fallback_keys())
    return model.model_copy(update={"cache": by_model})


@dataclass(frozen=True)
class _ByModel(BaseCache):
    """The first model's answers are under the chain's key, and each fallback's under its own."""

    cache: BaseCache
    guard: QuotaGuard
    exchange_for: Callable[[str], InRun[Any]]
    """Describes the call that a prompt would make."""
    fallback_keys: list[str]

    def lookup(self, prompt: str, llm_string: str) -> Entry | None:
        found = _Found(self.guard, self.exchange_for(prompt))
        for index, key in enumerate([llm_string, *self.fallback_keys]):
            if found.is_best(index, self.cache.lookup(prompt, key)):
                return found.among([0])
        return found.among(servable(self.guard, found.exchange)) if found.entries else None

    async def alookup(self, prompt: str, llm_string: str) -> Entry | None:
        found = _Found(self.guard, self.exchange_for(prompt))
        for index, key in enumerate([llm_string, *self.fallback_keys]):
            if found.is_best(index, await self.cache.alookup(prompt, key)):
                return found.among([0])
        return found.among(await aservable(self.guard, found.exchange)) if found.entries else None

    def update(self, prompt: str, llm_string: str, return_val: Entry) -> None:
        if _is_sound(return_val):
            self.cache.update(prompt, *self._to_store(prompt, llm_string, return_val))

    async def aupdate(self, prompt: str, llm_string: str, return_val: Entry) -> None:
        if _is_sound(return_val):
            await self.cache.aupdate(prompt, *self._to_store(prompt, llm_string, return_val))

    def clear(self, **kwargs: Any) -> None:
        self.cache.clear(**kwargs)

    def _to_store(self, prompt: str, chain_key: str, answer: Entry) -> tuple[str, Entry]:
        index = _author(answer, self.exchange_for(prompt).routes)
        return [chain_key, *self.fallback_keys][index], _as_hit(answer, {})


class _Found:
    """What the cache holds for one prompt, by the index of the model that gave it."""

    def __init__(self, guard: QuotaGuard, exchange: InRun[Any]) -> None:
        self._guard, self.exchange = guard, exchange
        self.entries: dict[int, Entry] = {}

    def is_best(self, index: int, entry: Entry | None) -> bool:
        """Notes what was under that model's key. True once the first model's answer is found."""
        if entry:
            # Older releases put any model's answer under the chain's key.
            self.entries[index or _author(entry, self.exchange.routes)] = entry
        return 0 in self.entries

    def among(self, allowed: Sequence[int]) -> Entry | None:
        for index in allowed:
            if entry := self.entries.get(index):
                report = cached_report(self._guard, self.exchange, index)
                self.exchange.name_in_traces(report["model"])
                return _as_hit(entry, report)
        return None


def _holders(generation: Generation) -> list[dict[str, Any]]:
    """The places for a report."""
    info = [generation.generation_info] if generation.generation_info is not None else []
    if isinstance(generation, ChatGeneration):
        return [generation.message.response_metadata, *info]
    return info


def _report(entry: Entry) -> dict[str, Any]:
    """Empty for what a stock model stored."""
    return next((holder[REPORT_KEY] for holder in _holders(entry[0]) if REPORT_KEY in holder), {})


def _author(entry: Entry, routes: Sequence[Route]) -> int:
    """By name, since another tier or project gives no worse an answer."""
    name = _report(entry).get("model")
    return next((index for index, route in enumerate(routes) if route.name == name), 0)


def _is_sound(answer: Entry) -> bool:
    readings = map(_messages.read, answer)
    whole = all(reading.has_content and not reading.fault for reading in readings)
    return whole and not _report(answer).get("shrunk")


def _as_hit(entry: Entry, defaults: dict[str, Any]) -> Entry:
    """Copies that report no request, wait or cost, as is true of whoever reads them."""
    # What an older release or a stock model stored does not say all of this.
    report = defaults | _report(entry)
    copies = [generation.model_copy(deep=True) for generation in entry]
    for holder in (holder for copy in copies for holder in _holders(copy)):
        holder[REPORT_KEY] = report | {"attempts": 0, "waited": 0.0, "cost": 0.0}
    return copies
