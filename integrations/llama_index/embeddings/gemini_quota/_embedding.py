"""`QuotaAwareEmbedding`."""

import asyncio
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding, Embedding
from llama_index.embeddings.gemini_quota._exchange import DOCUMENT, QUERY, Batch, Stock
from llama_index.llms.gemini_quota._client import naming_the_key
from llama_index.llms.gemini_quota._pickling import state_of
from pydantic import Field, PrivateAttr

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._arguments import check_settings, chosen_embedding_model, chosen_guard
from gemini_quota._call.embed import MOST_TEXTS, Vectors, aembed, embed
from gemini_quota._guard import policy_of
from gemini_quota._policy import Policy

_CACHE_COLLECTION = "embeddings"
_WORKERS = 4


class _Run:
    """One list of texts, which LlamaIndex hands us a batch at a time."""

    def __init__(self, workers: int) -> None:
        self.vectors: dict[str, Embedding] = {}
        # LlamaIndex starts every batch at once, and each would find the limit for itself.
        self.slots = asyncio.Semaphore(workers)
        self.batches: list[asyncio.Future[None]] = []
        self.failure: QuotaError | None = None


_run: ContextVar[_Run | None] = ContextVar("gemini_quota_embedding_run", default=None)


class QuotaAwareEmbedding(BaseEmbedding):
    """Gemini's embeddings, retried batch by batch. It never changes the model or cuts a text.

    When it gives up, `QuotaError.partial` holds the vectors of the leading texts, and
    `embeddings_cache` every vector that was paid for.

    Args:
        model_name: A name, or a configured `GoogleGenAIEmbedding`, which is left unchanged.
        guard: By default `QuotaGuard()`.
        **kwargs: The keywords of `GoogleGenAIEmbedding`.
    """

    guard: QuotaGuard = Field(exclude=True)
    embedding_config: Any = None

    _stock: Stock = PrivateAttr()
    _arguments: dict[str, Any] = PrivateAttr()

    def __init__(
        self, model_name: str | Stock, *, guard: QuotaGuard | None = None, **kwargs: Any
    ) -> None:
        own = {name: kwargs.pop(name) for name in type(self).model_fields if name in kwargs}
        check_settings(kwargs, [chosen_embedding_model(model_name, kwargs, Stock)])
        guard = chosen_guard(guard)
        with naming_the_key():
            stock = Stock(model_name, **kwargs) if isinstance(model_name, str) else model_name
        stock = stock.model_copy(update=own)
        fields: dict[str, Any] = {"guard": guard}
        fields |= {name: getattr(stock, name) for name in type(self).model_fields.keys() - fields}
        super().__init__(**fields)
        self._stock, self._arguments = stock, kwargs | {"model_name": model_name}

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwareEmbedding"

    def get_text_embedding_batch(self, texts: list[str], *args: Any, **kwargs: Any) -> Vectors:
        with self._running(texts):
            return super().get_text_embedding_batch(texts, *args, **kwargs)

    async def aget_text_embedding_batch(
        self, texts: list[str], *args: Any, **kwargs: Any
    ) -> Vectors:
        with self._running(texts) as run:
            try:
                return await super().aget_text_embedding_batch(texts, *args, **kwargs)
            except QuotaError:
                # Other batches are in flight, and paid for.
                await asyncio.gather(*run.batches)
                raise

    def _get_text_embeddings(self, texts: list[str]) -> Vectors:
        with self._keeping(texts) as vectors:
            vectors += embed(*self._job(texts, DOCUMENT))
        return vectors

    async def _aget_text_embeddings(self, texts: list[str]) -> Vectors:
        run = _run.get() or _Run(1)
        run.batches.append(done := asyncio.get_running_loop().create_future())
        try:
            async with run.slots:
                with self._keeping(texts) as vectors:
                    vectors += await aembed(*self._job(texts, DOCUMENT))
        finally:
            if not done.done():
                done.set_result(None)
        return vectors

    def _get_text_embedding(self, text: str) -> Embedding:
        return self._get_text_embeddings([text])[0]

    async def _aget_text_embedding(self, text: str) -> Embedding:
        return (await self._aget_text_embeddings([text]))[0]

    def _get_query_embedding(self, query: str) -> Embedding:
        return embed(*self._job([query], QUERY))[0]

    async def _aget_query_embedding(self, query: str) -> Embedding:
        return (await aembed(*self._job([query], QUERY)))[0]

    def _job(
        self, texts: list[str], task_type: str
    ) -> tuple[Policy, Callable[[slice], Batch], list[int]]:
        sizes = [len(texts[at : at + MOST_TEXTS]) for at in range(0, len(texts), MOST_TEXTS)]
        return (
            policy_of(self.guard),
            lambda batch: Batch(self._stock, texts[batch], task_type),
            sizes,
        )

    @contextmanager
    def _keeping(self, texts: list[str]) -> Iterator[Vectors]:
        """Keep one batch's vectors for the run, also if only some of them were made."""
        run = _run.get() or _Run(1)
        if run.failure:
            raise run.failure
        vectors: Vectors = []
        try:
            yield vectors
        except QuotaError as error:
            run.failure, vectors = run.failure or error, error.partial
            if self.embeddings_cache is not None:
                for text, vector in zip(texts, vectors, strict=False):
                    self.embeddings_cache.put(text, {str(uuid.uuid4()): vector}, _CACHE_COLLECTION)
            raise
        finally:
            run.vectors.update(zip(texts, vectors, strict=False))

    @contextmanager
    def _running(self, texts: list[str]) -> Iterator[_Run]:
        run = _Run(self.num_workers or _WORKERS)
        token = _run.set(run)
        try:
            yield run
        except QuotaError as error:
            vectors = (run.vectors.get(text) or self._cached(text) for text in texts)
            error.partial = list(takewhile(bool, vectors))
            raise
        finally:
            _run.reset(token)

    def _cached(self, text: str) -> Embedding | None:
        cache = self.embeddings_cache
        entry = None if cache is None else cache.get(text, _CACHE_COLLECTION)
        return next(iter(entry.values())) if entry else None

    def __getstate__(self) -> dict[str, Any]:
        return state_of(self, self._arguments)
