"""Answers in one of LlamaIndex's key-value stores, each under the key of the model that gave it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.genai.types import GenerateContentResponse
from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota import _replies
from llama_index.llms.gemini_quota._cache_key import cache_key
from llama_index.llms.gemini_quota._requests import Chat

from gemini_quota._integration import aservable, servable

_COLLECTION = "gemini_quota_answers_1"
"""The number is the version of the format of keys and entries."""

_logger = logging.getLogger("gemini_quota")


class Cache:
    """The user's store, as one call reads and writes it."""

    def __init__(self, store: BaseKVStore, chat: Chat) -> None:
        self._store, self._chat = store, chat

    def get(self, *, as_chunk: bool = False) -> Any:
        for index in range(len(self._chat.models)):
            entry = self._store.get(cache_key(self._chat, index), _COLLECTION)
            if entry and (value := self._value(entry, as_chunk)) is not None:
                is_served = not index or index in servable(self._chat, self._chat.sketch())
                return self._hit(index, entry, value) if is_served else None
        return None

    async def aget(self, *, as_chunk: bool = False) -> Any:
        for index in range(len(self._chat.models)):
            entry = await self._store.aget(cache_key(self._chat, index), _COLLECTION)
            if entry and (value := self._value(entry, as_chunk)) is not None:
                is_served = not index or index in await aservable(self._chat, self._chat.sketch())
                return self._hit(index, entry, value) if is_served else None
        return None

    def put(self) -> None:
        with _sparing_the_answer():
            if item := self._key_and_entry():
                self._store.put(*item, _COLLECTION)

    async def aput(self) -> None:
        with _sparing_the_answer():
            if item := self._key_and_entry():
                await self._store.aput(*item, _COLLECTION)

    def _key_and_entry(self) -> tuple[str, dict[str, Any]] | None:
        response, report = self._chat.response, self._chat.report
        if not (response and report) or report["shrunk"] or response.reading.reason != "STOP":
            return None
        reply = _replies.joined(_replies.of(response)).model_dump_json(exclude_none=True)
        entry = {"reply": reply, "endpoint": response.form.route.project.endpoint}
        if self._value(entry, False) is None:
            return None
        return cache_key(self._chat, response.plan.index), entry

    def _value(self, entry: dict[str, Any], as_chunk: bool) -> Any:
        # A schema's validators may have changed since, and they are not in the key.
        try:
            reply = GenerateContentResponse.model_validate_json(entry["reply"])
            return self._chat.parse(reply, as_chunk=as_chunk)
        except ValueError:
            return None

    def _hit(self, index: int, entry: dict[str, Any], value: Any) -> Any:
        self._chat.note(self._chat.cached_report(index))
        is_foreign = entry["endpoint"] != self._chat.first_project.endpoint
        return self._chat.present(value, entry["endpoint"] if is_foreign else None)


@contextmanager
def _sparing_the_answer() -> Iterator[None]:
    """Logs a store's error, so that the caller still gets an answer that has been paid for."""
    try:
        yield
    except Exception as error:
        _logger.warning("An answer was not cached: the store raised %s.", type(error).__name__)
