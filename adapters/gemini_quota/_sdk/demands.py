"""What a request asks of a model, apart from its prompt. Read from a `Config`, as it was given."""

import functools
import inspect
import re
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum
from typing import Any

Config = Mapping[str, Any]

_SCHEMAS = ("response_schema", "response_json_schema")
_STRUCTURED_TYPES = ("application/json", "text/x.enum")
_DEEPEST = 40


def output_modalities(config: Config) -> frozenset[str]:
    """Those other than text."""
    asked = set(map(word, config.get("response_modalities") or ()))
    if config.get("speech_config"):
        asked.add("audio")
    return frozenset(asked - {"text", "modality_unspecified"})


def is_structured(config: Config) -> bool:
    """A call that must use a tool counts: that is the other way to ask for a schema."""
    calling = _members(_members(config.get("tool_config")).get("function_calling_config"))
    return (
        any(config.get(name) is not None for name in _SCHEMAS)
        or config.get("response_mime_type") in _STRUCTURED_TYPES
        or word(calling.get("mode")) == "any"
    )


def shows_thoughts(config: Config) -> bool:
    return bool(_members(config.get("thinking_config")).get("include_thoughts"))


def built_in_tools(config: Config) -> frozenset[str]:
    """Google's own, such as `google_search`."""
    if not config.get("tools"):
        return frozenset()
    from google.genai.types import Tool

    names: set[str] = set()
    for tool in map(_members, config["tools"]):
        names.update(tool, [word(tool.get("type"))])  # The Interactions API names it in `type`.
    return frozenset(names & Tool.model_fields.keys() - {"function_declarations"})


def declarations(config: Config) -> str:
    """Text about as long as the settings that count as input."""
    counted = [config.get(name) for name in ("system_instruction", "tools", *_SCHEMAS)]
    return '", "'.join(_words(counted))


def outline(config: Config, depth: int = 2) -> frozenset[Hashable]:
    """Which settings it has, with their flags and counts, and none of their text."""
    return frozenset(
        (name, value if isinstance(value, int) else depth and outline(value, depth - 1))
        for name, value in _members(config).items()
    )


def word(value: object) -> str:
    """The SDK takes an enum's member, or its name in either case."""
    return str(getattr(value, "value", value)).lower()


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
    """Of an SDK object, or a dict in either spelling. Validating it would reject LangChain's."""
    if hasattr(type(value), "model_fields"):
        value = vars(value)
    if not isinstance(value, Mapping):
        return {}
    return {_snake_case(name): member for name, member in value.items() if member is not None}


@functools.lru_cache(maxsize=1024)
def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
