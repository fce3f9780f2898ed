"""Gemini's embeddings for LlamaIndex, behind a guard."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any, Self

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.embeddings.gemini_quota._job import Job
from llama_index.embeddings.gemini_quota._private import DOCUMENT, QUERY, GuardedRequests, Stock
from llama_index.llms.gemini_quota._construct import construct
from llama_index.llms.gemini_quota._pickling import PickledAsArguments
from pydantic import PrivateAttr

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    Vectors,
    check_models,
    check_settings,
    chosen_embedding_model,
    chosen_guard,
    is_batch,
    one_deadline,
)

# LlamaIndex would start every batch at once, and each would find the limit for itself.
_WORKERS = 4


def _without_span(name: str) -> Any:
    """LlamaIndex's method, which runs the cache, the callbacks and the rate limiter.

    Our override of it has a span already.
    """
    return inspect.unwrap(getattr(BaseEmbedding, name))


class QuotaAwareEmbedding(PickledAsArguments, GuardedRequests):
    """Gemini's embeddings, retried batch by batch. It never changes the model or cuts a text.

    When it gives up, `QuotaError.partial` holds the vectors of the leading texts, and
    `embeddings_cache` holds every vector that was paid for.

    Args:
        model_name: A name, or a configured `GoogleGenAIEmbedding`, which is left unchanged.
        guard: By default `QuotaGuard()`.
        **kwargs: The keywords of `GoogleGenAIEmbedding`.
    """

    _client_settings: dict[str, Any] = PrivateAttr()

    def __init__(
        self, model_name: str | Stock, *, guard: QuotaGuard | None = None, **kwargs: Any
    ) -> None:
        own = {name: kwargs.pop(name) for name in Stock.model_fields if name in kwargs}
        check_settings(kwargs, [chosen_embedding_model(model_name, kwargs, Stock)])
        own["guard"] = chosen_guard(guard)
        stock = construct(Stock, model_name, kwargs) if isinstance(model_name, str) else model_name
        GuardedRequests.__init__(self, stock, own)
        check_models(self.guard, [self._entry()])
        self._client_settings = kwargs

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwareEmbedding"

    def _arguments(self) -> Mapping[str, Any]:
        return self._client_settings

    def get_query_embedding(self, query: str) -> Any:
        return _without_span("get_query_embedding")(self._for_task(QUERY), query)

    async def aget_query_embedding(self, query: str) -> Any:
        return await _without_span("aget_query_embedding")(self._for_task(QUERY), query)

    def get_text_embedding(self, text: str) -> Any:
        return _without_span("get_text_embedding")(self._for_task(DOCUMENT), text)

    async def aget_text_embedding(self, text: str) -> Any:
        return await _without_span("aget_text_embedding")(self._for_task(DOCUMENT), text)

    def get_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> Vectors:
        model, embed = self._for_list(texts), _without_span("get_text_embedding_batch")
        job = Job(texts, model.embed_batch_size, show_progress=show_progress)
        with one_deadline(self.guard):
            for position, batch in job:
                with job.embedding(position) as vectors, model._partial_from_cache(batch):
                    vectors += embed(model, batch, **kwargs)
        return job.result()

    async def aget_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> Vectors:
        model, embed = self._for_list(texts), _without_span("aget_text_embedding_batch")
        job = Job(texts, model.embed_batch_size, show_progress=show_progress)

        async def work() -> None:
            for position, batch in job:
                with job.embedding(position) as vectors, model._partial_from_cache(batch):
                    vectors += await embed(model, batch, **kwargs)

        with one_deadline(self.guard):
            async with asyncio.TaskGroup() as workers:
                for _ in range(self.num_workers or _WORKERS):
                    workers.create_task(work())
        return job.result()

    def _for_list(self, texts: list[str]) -> Self:
        """On the batch tier the whole list is one batch, so that its texts share jobs."""
        model = self._for_task(DOCUMENT)
        whole = {"embed_batch_size": max(1, len(texts))}
        return model.model_copy(update=whole) if is_batch(self.model_name) else model
