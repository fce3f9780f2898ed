"""`QuotaAwareEmbedding`."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.embeddings.gemini_quota._job import Job
from llama_index.embeddings.gemini_quota._private import GuardedRequests, Stock
from llama_index.llms.gemini_quota._construct import construct
from llama_index.llms.gemini_quota._pickling import PickledAsArguments
from pydantic import PrivateAttr

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    Vectors,
    check_settings,
    chosen_embedding_model,
    chosen_guard,
    one_deadline,
)

# LlamaIndex would start every batch at once, and each would find the limit for itself.
_WORKERS = 4

# They run the cache, the callbacks and the rate limiter. Unwrapped, a list is still one span.
_embed_batch = inspect.unwrap(BaseEmbedding.get_text_embedding_batch)
_aembed_batch = inspect.unwrap(BaseEmbedding.aget_text_embedding_batch)


class QuotaAwareEmbedding(PickledAsArguments, GuardedRequests):
    """Gemini's embeddings, retried batch by batch. It never changes the model or cuts a text.

    When it gives up, `QuotaError.partial` holds the vectors of the leading texts, and
    `embeddings_cache` every vector that was paid for.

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
        self._client_settings = kwargs

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwareEmbedding"

    def _arguments(self) -> Mapping[str, Any]:
        return self._client_settings

    def get_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> Vectors:
        job = Job(texts, self.embed_batch_size, show_progress=show_progress)
        with one_deadline(self.guard):
            for position, batch in job:
                with job.embedding(position) as vectors, self._partial_from_cache(batch):
                    vectors += _embed_batch(self, batch, **kwargs)
        return job.result()

    async def aget_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> Vectors:
        job = Job(texts, self.embed_batch_size, show_progress=show_progress)

        async def work() -> None:
            for position, batch in job:
                with job.embedding(position) as vectors, self._partial_from_cache(batch):
                    vectors += await _aembed_batch(self, batch, **kwargs)

        with one_deadline(self.guard):
            async with asyncio.TaskGroup() as workers:
                for _ in range(self.num_workers or _WORKERS):
                    workers.create_task(work())
        return job.result()
