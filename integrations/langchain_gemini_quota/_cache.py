"""Keeping shrunk answers out of LangChain's cache, to which core writes every result."""

from typing import Any, TypeVar

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.outputs import ChatGeneration, Generation

from gemini_quota._integration import REPORT_KEY

Model = TypeVar("Model", bound=BaseLanguageModel[Any])


def caching_whole_answers(model: Model) -> Model:
    """`model`, or a copy of it whose cache refuses what was answered to a smaller request."""
    cache = model.cache if isinstance(model.cache, BaseCache) else get_llm_cache()
    if cache is None or model.cache is False:
        return model
    return model.model_copy(update={"cache": _WholeAnswers(cache)})


class _WholeAnswers(BaseCache):
    def __init__(self, cache: BaseCache) -> None:
        self._cache = cache

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return self._cache.lookup(prompt, llm_string)

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return await self._cache.alookup(prompt, llm_string)

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if entry := _entry(return_val):
            self._cache.update(prompt, llm_string, entry)

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if entry := _entry(return_val):
            await self._cache.aupdate(prompt, llm_string, entry)

    def clear(self, **kwargs: Any) -> None:
        self._cache.clear(**kwargs)


def _entry(generations: RETURN_VAL_TYPE) -> list[Generation] | None:
    """Copies that report no request and no wait, as will be true of whoever reads them."""
    copies = [generation.model_copy(deep=True) for generation in generations]
    for copy in copies:
        metadata = copy.message.response_metadata if isinstance(copy, ChatGeneration) else {}
        for report in (metadata.get(REPORT_KEY), (copy.generation_info or {}).get(REPORT_KEY)):
            if report and report["shrunk"]:
                return None
            if report:
                report.update(attempts=0, waited=0.0)
    return copies
