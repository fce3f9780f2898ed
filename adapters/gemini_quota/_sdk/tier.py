"""Service tiers: in a model's name, as in `gemini-flash-latest@flex`, and on the wire."""

import re
from collections.abc import Mapping

TIERS = ("flex", "priority", "standard")

_VERTEX_HEADER = "X-Vertex-AI-LLM-Shared-Request-Type"
# Vertex uses the same sign for a model's version, and in its registry for any alias of one.
_VERSIONED = re.compile(r".+@(\d+|default|latest)|projects/[^/]+/locations/[^/]+/models/.+")


def split_tier(name: str) -> tuple[str, str | None]:
    """The name that Gemini knows, and the tier if `name` has one."""
    if "@" not in name:
        return name, None
    model, _, suffix = (part.strip() for part in name.rpartition("@"))
    if model and suffix.lower() in TIERS and not split_tier(model)[1]:
        return model, suffix.lower()
    if _VERSIONED.fullmatch(name):
        return name, None
    raise ValueError(
        f"{name!r} is not a model with a service tier. Write one of @flex, @priority and "
        '@standard after the name, as in "gemini-flash-latest@flex".'
    )


def plain_name(name: str) -> str:
    return split_tier(name)[0]


def tier_header(headers: Mapping[str, str]) -> str:
    """The name of Vertex's header as `headers` spell it, since two spellings would both be sent."""
    spellings = (name for name in headers if name.lower() == _VERTEX_HEADER.lower())
    return next(spellings, _VERTEX_HEADER)
