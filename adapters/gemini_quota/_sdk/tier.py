"""Service tiers: in a model's name, as in `gemini-flash-latest@flex`, and on the wire."""

import re
from collections.abc import Mapping

TIERS = ("batch", "flex", "priority", "standard")

TIER_HEADER = "X-Vertex-AI-LLM-Shared-Request-Type"
CAPACITY_HEADER = "X-Vertex-AI-LLM-Request-Type"
# Vertex also writes "@" before a model's version, and in its registry before any alias of one.
_VERSIONED = re.compile(r".+@(\d+|default|latest)|projects/[^/]+/locations/[^/]+/models/.+")


def split_tier(name: str) -> tuple[str, str | None]:
    """Split a name into the model that Gemini knows and the tier, if the name ends in one."""
    if "@" not in name:
        return name, None
    model, _, suffix = (part.strip() for part in name.rpartition("@"))
    if model and suffix.lower() in TIERS and not split_tier(model)[1]:
        return model, suffix.lower()
    if _VERSIONED.fullmatch(name):
        return name, None
    raise ValueError(
        f"{name!r} is not a model with a service tier. Write one of @batch, @flex, @priority "
        'and @standard after the name, as in "gemini-flash-latest@flex".'
    )


def plain_name(name: str) -> str:
    return split_tier(name)[0]


def is_batch(name: str) -> bool:
    return split_tier(name)[1] == "batch"


def header(headers: Mapping[str, str], name: str) -> str | None:
    """A header's value in lower case, however its name is spelled."""
    return next(
        (value.lower() for key, value in headers.items() if key.lower() == name.lower()), None
    )
