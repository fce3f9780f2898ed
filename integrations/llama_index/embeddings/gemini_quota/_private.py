"""Every use of `GoogleGenAIEmbedding`'s private names: its requests, and its cache's layout."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from google.genai.types import EmbedContentConfig
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota import _instrumentation
from pydantic import Field

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Attempt,
    EmbeddingExchange,
    Vectors,
    aembed,
    embed,
    one_request,
    route_of,
)

Stock = GoogleGenAIEmbedding

_CACHE_COLLECTION = "embeddings"


class Batch(EmbeddingExchange):
    announce = staticmethod(_instrumentation.announce)

    def __init__(self, stock: Stock, texts: list[str], task_type: str | None) -> None:
        self._config = dict(EmbedContentConfig.model_validate(stock.embedding_config or {}))
        super().__init__(route_of(stock._client, stock.model_name, self._config), texts)
        self._stock, self._texts, self._task_type = stock, texts, task_type
        self.bulk = task_type == "RETRIEVAL_DOCUMENT"

    def send(self, attempt: Attempt) -> Vectors:
        return list(Stock._embed_texts(self._model(attempt), self._texts, self._task_type))

    async def asend(self, attempt: Attempt) -> Vectors:
        return list(await Stock._aembed_texts(self._model(attempt), self._texts, self._task_type))

    def _model(self, attempt: Attempt) -> Stock:
        options = one_request(self._stock._client, self._config, attempt.timeout)
        config = self._config | {"http_options": options}
        return self._stock.model_copy(update={"retries": 1, "embedding_config": config})


class GuardedRequests(Stock):
    guard: QuotaGuard = Field(exclude=True)

    def __init__(self, stock: Stock, fields: dict[str, Any]) -> None:
        BaseEmbedding.__init__(self, **(vars(stock) | fields))
        self._client = stock._client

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
