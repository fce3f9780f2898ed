"""A digest of everything that decides one model's answer."""

import hashlib
import inspect
import json
from io import IOBase
from pathlib import Path
from typing import Any

from google.genai.types import HttpOptions
from llama_index.core.base.llms.types import ChatMessage
from llama_index.llms.gemini_quota._requests import Chat
from pydantic import BaseModel, TypeAdapter

from gemini_quota._integration import default_http_options

# These settings decide how a request travels and is billed, but not its answer.
_DELIVERY = ("http_options", "service_tier", "labels")
# A cached answer lacks these fields, and the chat's next turn must still get the same key.
_BOOKKEEPING = ("num_tokens", "additional_information")


def cache_key(request: Chat, index: int) -> str:
    settings = request.settings(index)
    of_request = HttpOptions.model_validate(settings.get("http_options") or {})
    of_client = default_http_options(request.models[index].client)
    described = [
        type(request).__name__,
        request.models[index].route.name,
        sorted((k, v) for k, v in settings.items() if v is not None and k not in _DELIVERY),
        [options.extra_body for options in (of_client, of_request)],
        request.messages,
    ]
    return hashlib.sha256(json.dumps(described, default=_plain).encode()).hexdigest()


def _plain(value: Any) -> Any:
    match value:
        case ChatMessage(additional_kwargs=extras):
            return [value.role, value.blocks, extras.get("tool_call_id"), extras.get("tool_calls")]
        case BaseModel():
            return {k: v for k, v in value if v is not None and k not in _BOOKKEEPING}
        case bytes():
            return hashlib.sha256(value).hexdigest()
        case Path():
            return value.read_bytes()
        case IOBase():
            value.seek(0)
            return value.read()
        case _ if inspect.isroutine(value):
            return [value.__name__, value.__doc__, str(inspect.signature(value))]
        case _ if isinstance(value, type) or hasattr(value, "__origin__"):
            return TypeAdapter(value).json_schema()
        case _:
            return repr(value)
