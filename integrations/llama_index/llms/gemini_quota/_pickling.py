"""Pickling as LlamaIndex does it: the arguments travel, and the credentials do not."""

import re
from collections.abc import Mapping
from typing import Any

from google.genai.types import EmbedContentConfig, GenerateContentConfig, HttpOptions
from llama_index.core.schema import BaseComponent

_SECRET_ARGUMENTS = ("api_key", "credentials")
_SECRET_HEADER = re.compile(r"auth|cookie|key|secret|token", re.IGNORECASE)
_HOLDS_OPTIONS = ("embedding_config", "generation_config", "http_options", "vertexai_config")


class PickledAsArguments(BaseComponent):
    """A wrapper that is unpickled by calling its constructor."""

    def _arguments(self) -> Mapping[str, Any]:
        """Those that are not fields."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # On a copy, because LlamaIndex deletes what it cannot pickle from the object itself.
        copy = self.model_copy()
        copy.__pydantic_private__ = {}
        arguments = _without_credentials({**vars(self), **self._arguments()})
        # Deleting the guard would turn it into the default one, so let pickle object to it.
        guard = arguments.pop("guard")
        object.__setattr__(copy, "__dict__", arguments)
        return {**BaseComponent.__getstate__(copy)["__dict__"], "guard": guard}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """LlamaIndex's hides an error, such as a missing key, and leaves half an object."""
        type(self).__init__(self, **state)


def _without_credentials(arguments: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in arguments.items() if name not in _SECRET_ARGUMENTS}
    for name in _HOLDS_OPTIONS:
        options = kept.get(name)
        if isinstance(options, EmbedContentConfig | GenerateContentConfig | HttpOptions):
            options = {field: value for field, value in options if value is not None}
        if options:
            kept[name] = _without_credentials(options)
    if headers := kept.get("headers"):
        kept["headers"] = {k: v for k, v in headers.items() if not _SECRET_HEADER.search(k)}
    return kept
