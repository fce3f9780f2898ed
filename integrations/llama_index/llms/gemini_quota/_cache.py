"""Answers in one of LlamaIndex's key-value stores, each under the key of the model that gave it."""

import logging
from functools import partial
from typing import Any

from google.genai.types import GenerateContentResponse
from llama_index.llms.gemini_quota import _replies
from llama_index.llms.gemini_quota._cache_key import cache_key
from llama_index.llms.gemini_quota._requests import Chat

from gemini_quota._integration import Either, Steps, servable

_COLLECTION = "gemini_quota_answers_1"
"""The number is the version of the format of keys and entries."""

_logger = logging.getLogger("gemini_quota")


def look_up(chat: Chat, *, as_chunk: bool = False) -> Steps[Any]:
    """The answer of the best model that has one, unless a better model would answer now."""
    if (store := chat.cache) is None:
        return None
    for index in range(len(chat.models)):
        place = cache_key(chat, index), _COLLECTION
        entry = yield Either(partial(store.get, *place), partial(store.aget, *place))
        if entry and (value := _value(chat, entry, as_chunk)) is not None:
            if index and index not in (yield from servable(chat, chat.sketch())):
                return None
            chat.mark(chat.cached_report(index), entry["endpoint"])
            return chat.present(value)
    return None


def keep(chat: Chat) -> Steps[None]:
    """It logs a store's error, so that the caller still gets an answer that has been paid for."""
    store, response, report = chat.cache, chat.response, chat.report
    if store is None or not (response and report):
        return
    if report["shrunk"] or response.reading.reason != "STOP":
        return
    try:
        reply = _replies.joined(response).model_dump_json(exclude_none=True)
        entry = {"reply": reply, "endpoint": response.form.route.project.endpoint}
        if _value(chat, entry, False) is not None:
            item = cache_key(chat, response.plan.index), entry, _COLLECTION
            yield Either(partial(store.put, *item), partial(store.aput, *item))
    except Exception as error:
        _logger.warning("An answer was not cached: the store raised %s.", type(error).__name__)


def _value(chat: Chat, entry: dict[str, Any], as_chunk: bool) -> Any:
    # A schema's validators may have changed since, and they are not in the key.
    try:
        reply = GenerateContentResponse.model_validate_json(entry["reply"])
        return chat.parse(reply, as_chunk=as_chunk)
    except ValueError:
        return None
