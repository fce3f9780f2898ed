"""Remembers which model of which project issued each interaction and continuation token."""

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from gemini_quota._integration import Project

# This bounds the memory to a few megabytes.
_MOST_REMEMBERED = 20_000


class Origin(NamedTuple):
    project: Project
    model: str
    tokens: int
    """The size of the conversation so far, which a follow-up is billed for again."""
    rejected: tuple[tuple[str, object], ...] = ()
    """The user's settings that this model, a fallback, had to be asked without."""


_origins: OrderedDict[int, Origin] = OrderedDict()


def remember(handle: str | None, origin: Origin) -> None:
    if handle:
        _origins[hash(handle)] = origin  # A continuation token can be long.
    if len(_origins) > _MOST_REMEMBERED:
        with suppress(KeyError):
            _origins.popitem(last=False)


def origin_of(handle: str | None) -> Origin | None:
    return _origins.get(hash(handle)) if handle else None
