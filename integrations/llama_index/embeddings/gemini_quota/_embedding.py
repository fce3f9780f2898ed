"""`QuotaAwareEmbedding`."""

import asyncio
import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.embeddings.gemini_quota._exchange import Batch, Stock
from llama_index.embeddings.gemini_quota._job import Job
from llama_index.llms.gemini_quota._construct import construct
from llama_index.llms.gemini_quota._pickling import Rebuilt
from pydantic import Field, PrivateAttr

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Vectors,
    aembed,
    check_settings,
    chosen_embedding_model,
    chosen_guard,
    embed,
)

# LlamaIndex would start every batch at once, and each would find the limit for itself.
_WORKERS = 4
_CACHE_COLLECTION = "embeddings"

# They run the cache, the callbacks and the rate limiter. Unwrapped, a list is still one span.
_embed_batch = inspect.unwrap(BaseEmbedding.get_text_embedding_batch)
_aembed_batch = inspect.unwrap(BaseEmbedding.aget_text_embedding_batch)


class QuotaAwareEmbedding(Rebuilt, Stock):
    """Gemini's embeddings, retried batch by batch. It never changes the model or cuts a text.

    When it gives up, `QuotaError.partial` holds the vectors of the leading texts, and
    `embeddings_cache` every vector that was paid for.

    Args:
        model_name: A name, or a configured `GoogleGenAIEmbedding`, which is left unchanged.
        guard: By default `QuotaGuard()`.
        **kwargs: The keywords of `GoogleGenAIEmbedding`.
    """

    guard: QuotaGuard = Field(exclude=True)

    _client_settings: dict[str, Any] = PrivateAttr()

    def __init__(
        self, model_name: str | Stock, *, guard: QuotaGuard | None = None, **kwargs: Any
    ) -> None:
        own = {name: kwargs.pop(name) for name in Stock.model_fields if name in kwargs}
        check_settings(kwargs, [chosen_embedding_model(model_name, kwargs, Stock)])
        own["guard"] = chosen_guard(guard)
        stock = construct(Stock, model_name, kwargs) if isinstance(model_name, str) else model_name
        BaseEmbedding.__init__(self, **(vars(stock) | own))
        self._client, self._client_settings = stock._client, kwargs

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwareEmbedding"

    def _arguments(self) -> Mapping[str, Any]:
        return self._client_settings

    # A list of texts

    def get_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> Vectors:
        job = Job(texts, self.embed_batch_size, show_progress=show_progress)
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

        async with asyncio.TaskGroup() as workers:
            for _ in range(self.num_workers or _WORKERS):
                workers.create_task(work())
        return job.result()

    # One batch, less what the cache holds. Every stock method ends here.

    def _embed_texts(self, texts: list[str], task_type: str | None = None) -> Vectors:
        with self._caching_partial(texts):
            return embed(self.guard, *self._requests(texts, task_type))

    async def _aembed_texts(self, texts: list[str], task_type: str | None = None) -> Vectors:
        with self._caching_partial(texts):
            return await aembed(self.guard, *self._requests(texts, task_type))

    def _requests(
        self, texts: list[str], task_type: str | None
    ) -> tuple[Callable[[slice], Batch], list[int]]:
        sizes = [len(texts[at : at + MOST_TEXTS]) for at in range(0, len(texts), MOST_TEXTS)]
        return lambda part: Batch(self, texts[part], task_type), sizes

    # LlamaIndex caches whole batches only, and one that was split can fail halfway.

    @contextmanager
    def _caching_partial(self, texts: list[str]) -> Iterator[None]:
        try:
            yield
        except QuotaError as error:
            if self.embeddings_cache:
                for text, vector in zip(texts, error.partial, strict=False):
                    self.embeddings_cache.put(text, {str(uuid.uuid4()): vector}, _CACHE_COLLECTION)
            raise

    @contextmanager
    def _partial_from_cache(self, texts: list[str]) -> Iterator[None]:
        """The error knows only of the texts that were sent, not of cached ones between them."""
        try:
            yield
        except QuotaError as error:
            if self.embeddings_cache:
                entries = (self.embeddings_cache.get(text, _CACHE_COLLECTION) for text in texts)
                error.partial = [next(iter(entry.values())) for entry in takewhile(bool, entries)]
            raise
