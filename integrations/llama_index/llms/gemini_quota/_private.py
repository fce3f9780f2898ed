"""Every use of `GoogleGenAI`'s private names."""

import inspect
from typing import Any

from llama_index.llms.google_genai import GoogleGenAI

# These methods run no callbacks, which the wrapper's own methods do.
CHAT_METHODS = ("_chat", "_achat", "_stream_chat", "_astream_chat")

prepare_chat_with_tools = inspect.unwrap(GoogleGenAI._prepare_chat_with_tools)


def client_of(model: GoogleGenAI) -> Any:
    return model._client


def with_client(model: GoogleGenAI, client: Any) -> GoogleGenAI:
    copy = model.model_copy()
    copy._client = client
    return copy


def set_generation_config(model: GoogleGenAI, config: Any, output: int | None) -> None:
    """`output` is the cap that the model's metadata reports. `None` leaves it unchanged."""
    model._generation_config = config
    model._max_tokens = output or model._max_tokens


def generation_config(model: GoogleGenAI) -> Any:
    """The model's own dict, not a copy."""
    return model._generation_config
