"""Answers in one of LlamaIndex's key-value stores, each under the key of the model that gave it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.genai.types import FinishReason, GenerateContentResponse
from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota import _replies
from llama_index.llms.gemini_quota._cache_key import cache_key
from llama_index.llms.gemini_quota._exchange import Answer, Request

from gemini_quota import QuotaGuard
from gemini_quota._integration import aservable, cached_report, servable, tap_of

_COLLECTION = "gemini_quota_answers_1"
"""The number is the version of the format of keys and entries."""

_logger = logging.getLogger("gemini_quota")


class Cache:
    """The user's store, as one call reads and writes it."""

    def __init__(
        self, store: BaseKVStore, guard: QuotaGuard, request: Request, *, streaming: bool
    ) -> None:
        self._store, self._guard, self._request = store, guard, request
        self._streaming = streaming

    def get(self) -> Answer | None:
        for index in servable(self._guard, self._request):
            if hit := self._hit(index, self._store.get(self._key(index), _COLLECTION)):
                return hit
        return None

    async def aget(self) -> Answer | None:
        for index in await aservable(self._guard, self._request):
            if hit := self._hit(index, await self._store.aget(self._key(index), _COLLECTION)):
                return hit
        return None

    def put(self, answer: Answer) -> None:
        with _sparing_the_answer():
            if item := self._key_and_entry(answer):
                self._store.put(*item, _COLLECTION)

    async def aput(self, answer: Answer) -> None:
        with _sparing_the_answer():
            if item := self._key_and_entry(answer):
                await self._store.aput(*item, _COLLECTION)

    def _key(self, index: int) -> str:
        return cache_key(self._request, index)

    def _key_and_entry(self, answer: Answer) -> tuple[str, dict[str, Any]] | None:
        if not (answer.attempt and answer.report) or answer.report["shrunk"]:
            return None
        index, replies = answer.attempt.index, tap_of(answer.attempt).answer
        finished = _replies.finish_reason(replies) is FinishReason.STOP
        if not finished or self._parse(reply := _replies.joined(replies)) is None:
            return None
        endpoint = self._request.routes[index].project.endpoint
        entry = {"reply": reply.model_dump_json(exclude_none=True), "endpoint": endpoint}
        return self._key(index), entry

    def _hit(self, index: int, entry: dict[str, Any] | None) -> Answer | None:
        if not entry:
            return None
        request, reply = self._request, GenerateContentResponse.model_validate_json(entry["reply"])
        # A schema's validators may have changed since, and they are not in the key.
        if (value := self._parse(reply)) is None:
            return None
        foreign = entry["endpoint"] != request.first_project.endpoint
        report = cached_report(self._guard, request, index)
        return request.annotate(Answer(value), report, entry["endpoint"] if foreign else None)

    def _parse(self, reply: GenerateContentResponse) -> Any:
        try:
            return self._request.parse(reply, as_chunk=self._streaming)
        except ValueError:
            return None


@contextmanager
def _sparing_the_answer() -> Iterator[None]:
    """Logs a store's error, so that the caller still gets an answer that has been paid for."""
    try:
        yield
    except Exception as error:
        _logger.warning("An answer was not cached: the store raised %s.", type(error).__name__)
