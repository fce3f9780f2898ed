"""Every use of `GoogleGenAIEmbedding`'s private names: its requests, and its cache's layout."""

import hashlib
import inspect
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Self

from google.genai.types import EmbedContentConfig
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota import _instrumentation
from pydantic import Field

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    Invocation,
    Model,
    Vectors,
    client_for,
    default_http_options,
    plain_name,
)

Stock = GoogleGenAIEmbedding

QUERY, DOCUMENT = "RETRIEVAL_QUERY", "RETRIEVAL_DOCUMENT"
"""The task types that the stock model sends."""

_STOCK_TIMEOUT = inspect.signature(Stock.__init__).parameters["timeout"].default

_CACHE_COLLECTION = "embeddings"


class _Embedding(Invocation):
    announce = staticmethod(_instrumentation.announce)


def _config_of(stock: Stock) -> dict[str, Any]:
    return dict(EmbedContentConfig.model_validate(stock.embedding_config or {}))


class _KeyedCache:
    """A view of the user's store, keyed on all that decides a vector.

    LlamaIndex keys on the text alone, and would serve one model's vector for another's.
    """

    def __init__(self, model: Stock, task_type: str) -> None:
        config: dict[str, Any] = _config_of(model) | {"task_type": task_type}
        every_options = default_http_options(model._client), config.pop("http_options")
        self._store: Any = model.embeddings_cache
        self._described = [
            plain_name(model.model_name).removeprefix("models/"),
            {name: value for name, value in config.items() if value is not None},
            [options.extra_body for options in every_options if options and options.extra_body],
        ]

    def _key(self, text: str) -> str:
        described = json.dumps([*self._described, text], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def get(self, key: str, collection: str) -> Any:
        return self._store.get(self._key(key), collection)

    async def aget(self, key: str, collection: str) -> Any:
        return await self._store.aget(self._key(key), collection)

    def put(self, key: str, val: dict[str, Any], collection: str) -> None:
        self._store.put(self._key(key), val, collection)

    async def aput(self, key: str, val: dict[str, Any], collection: str) -> None:
        await self._store.aput(self._key(key), val, collection)


class GuardedRequests(Stock):
    """The stock model, with its requests sent through a guard."""

    guard: QuotaGuard = Field(exclude=True)
    timeout: float | None = None  # type: ignore[assignment]

    def __init__(self, stock: Stock, fields: dict[str, Any]) -> None:
        # The stock model ignores its timeout, so its default must not begin to cut requests.
        timeout: Any = None if stock.timeout == _STOCK_TIMEOUT else stock.timeout
        BaseEmbedding.__init__(self, **(vars(stock) | {"timeout": timeout} | fields))
        self._client = stock._client

    def _for_task(self, task_type: str) -> Self:
        """The model on which to run LlamaIndex's own methods, which use the cache."""
        if self.embeddings_cache is None:
            return self
        return self.model_copy(update={"embeddings_cache": _KeyedCache(self, task_type)})

    # Every stock method ends in these two, with the texts that the cache does not hold.

    def _embed_texts(self, texts: list[str], task_type: str | None = None) -> Vectors:
        with self._guarded(texts, task_type) as model:
            return Stock._embed_texts(model, texts, task_type) if texts else []

    async def _aembed_texts(self, texts: list[str], task_type: str | None = None) -> Vectors:
        with self._guarded(texts, task_type) as model:
            return await Stock._aembed_texts(model, texts, task_type) if texts else []

    def _entry(self) -> Model:
        of_request = _config_of(self)["http_options"]
        timeout = None if of_request and of_request.timeout else self.timeout
        return Model.named(self._client, self.model_name, timeout=timeout)

    @contextmanager
    def _guarded(self, texts: list[str], task_type: str | None) -> Iterator[Stock]:
        call = _Embedding(self.guard, [self._entry()])
        model = self.model_copy(update={"retries": 1})
        call.bulk, model._client = task_type == DOCUMENT, client_for(call)
        try:
            with call.own_errors():
                yield model
        except QuotaError as error:
            # LlamaIndex caches only whole batches, but a batch that was split can fail halfway.
            if self.embeddings_cache:
                for text, vector in zip(texts, error.partial, strict=False):
                    self.embeddings_cache.put(text, {str(uuid.uuid4()): vector}, _CACHE_COLLECTION)
            raise

    @contextmanager
    def _partial_from_cache(self, texts: list[str]) -> Iterator[None]:
        """Rebuilds `partial` from the cache, since the error knows only the uncached texts."""
        try:
            yield
        except QuotaError as error:
            if self.embeddings_cache:
                entries = (self.embeddings_cache.get(text, _CACHE_COLLECTION) for text in texts)
                error.partial = [next(iter(entry.values())) for entry in takewhile(bool, entries)]
            raise
