"""What a request asks of a model, apart from its prompt."""

import functools
import inspect
import re
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum
from typing import Any

from msgspec import Struct

Config = Mapping[str, Any]

_SCHEMAS = ("response_schema", "response_json_schema")
_INPUT = ("system_instruction", "tools", *_SCHEMAS)
_STRUCTURED_TYPES = ("application/json", "text/x.enum")
_DEEPEST = 40  # Deeper than any real schema. It ends the walk through one that refers to itself.


class Demands(Struct, frozen=True):
    """What the request to a chain's first model asks for, read from the user's settings."""

    config: Config = {}
    schema_in_prompt: bool = False
    all_settings: Config | None = None
    """All of the framework's settings, where it has more than `config` holds."""

    @property
    def modalities(self) -> frozenset[str]:
        """The kinds of output that it asks for besides text, such as `image`."""
        asked = set(map(word, self.config.get("response_modalities") or ()))
        if self.config.get("speech_config"):
            asked.add("audio")
        return frozenset(asked - {"text", "modality_unspecified"})

    @property
    def structured(self) -> bool:
        """Whether the answer must follow a schema. A forced tool call is one way to ask that."""
        calling = _members(_members(self.config.get("tool_config")).get("function_calling_config"))
        return (
            self.schema_in_prompt
            or any(self.config.get(name) is not None for name in _SCHEMAS)
            or self.config.get("response_mime_type") in _STRUCTURED_TYPES
            or word(calling.get("mode")) == "any"
        )

    @property
    def candidates(self) -> int:
        """How many answers it asks for. Each is billed, and each may reach the output cap."""
        return int(self.config.get("candidate_count") or 1)

    @property
    def may_call_tools(self) -> bool:
        return bool(self.config.get("tools"))

    @property
    def shows_thoughts(self) -> bool:
        return bool(_members(self.config.get("thinking_config")).get("include_thoughts"))

    @property
    def declarations(self) -> str:
        """A text about as long as the tools, schemas and instructions that count as input."""
        return '", "'.join(_words([self.config[name] for name in _INPUT if self.config.get(name)]))

    @property
    def outline(self) -> frozenset[Hashable]:
        """The names of its settings, with their flags and counts but none of their text."""
        return _outline(self.all_settings or self.config, depth=2)


def built_in_tools(config: Config) -> frozenset[str]:
    """The names of Google's own tools that a request uses, such as `google_search`."""
    if not config.get("tools"):
        return frozenset()
    from google.genai.types import Tool

    names: set[str] = set()
    for tool in map(_members, config["tools"]):
        names.update(tool, [word(tool.get("type"))])  # The Interactions API names it in `type`.
    return frozenset(names & Tool.model_fields.keys() - {"function_declarations"})


def word(value: object) -> str:
    """A setting in lower case, whether it was given as an enum's member or as a string."""
    return str(getattr(value, "value", value)).lower()


def _outline(config: object, depth: int) -> frozenset[Hashable]:
    return frozenset(
        (name, value if isinstance(value, int) else depth and _outline(value, depth - 1))
        for name, value in _members(config).items()
    )


def _words(value: Any, depth: int = 0) -> Iterator[str]:
    if value is None or depth > _DEEPEST:
        return
    if isinstance(value, str | int | float | Enum):
        yield word(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item, depth + 1)
    elif isinstance(value, type):
        yield _schema_text(value)
    elif inspect.isroutine(value):
        yield f"{value.__name__} {value.__doc__} {getattr(value, '__annotations__', '')}"
    else:
        for name, member in _members(value).items():
            yield name
            yield from _words(member, depth + 1)


@functools.lru_cache(maxsize=256)
def _schema_text(schema: Any) -> str:
    if hasattr(schema, "model_json_schema"):
        return str(schema.model_json_schema())
    return str(getattr(schema, "__annotations__", ""))


def _members(value: Any) -> dict[str, Any]:
    """The set fields of an SDK object or a dict. Validation would reject LangChain's dicts."""
    if hasattr(type(value), "model_fields"):
        value = vars(value)
    if not isinstance(value, Mapping):
        return {}
    return {_snake_case(name): member for name, member in value.items() if member is not None}


@functools.lru_cache(maxsize=1024)
def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
