"""Pickling as LlamaIndex does it: the arguments travel, and the credentials do not."""

import logging
import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from google.genai.types import EmbedContentConfig, GenerateContentConfig, HttpOptions
from llama_index.core.schema import BaseComponent
from llama_index.core.storage.kvstore import SimpleKVStore

_SECRET_ARGUMENTS = ("api_key", "credentials")
_SECRET_HEADER = re.compile(r"auth|cookie|key|secret|token", re.IGNORECASE)
_HOLDS_OPTIONS = ("embedding_config", "generation_config", "http_options", "vertexai_config")

_warned_of = WeakSet[SimpleKVStore]()


class PickledAsArguments(BaseComponent):
    """A wrapper that is unpickled by calling its constructor."""

    def _arguments(self) -> Mapping[str, Any]:
        """The constructor's arguments that are not fields."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # We use a copy, because LlamaIndex deletes from the object what it cannot pickle.
        copy = self.model_copy()
        copy.__pydantic_private__ = {}
        arguments = _without_credentials({**vars(self), **self._arguments()})
        _warn_of_copied_caches(arguments)
        # LlamaIndex would drop a guard that cannot be pickled, and the default would replace it.
        guard = arguments.pop("guard")
        object.__setattr__(copy, "__dict__", arguments)
        return {**BaseComponent.__getstate__(copy)["__dict__"], "guard": guard}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """LlamaIndex's own version would hide an error, such as a missing key."""
        type(self).__init__(self, **state)


def _warn_of_copied_caches(arguments: Mapping[str, Any]) -> None:
    for name, cache in arguments.items():
        if isinstance(cache, SimpleKVStore) and cache not in _warned_of:
            _warned_of.add(cache)
            logging.getLogger("gemini_quota").warning(
                "%s is in memory, so it keeps nothing that a pickled copy adds, as in a pipeline "
                "with num_workers. Leave num_workers out, or use a store that processes share.",
                name,
            )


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
