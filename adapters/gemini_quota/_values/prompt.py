"""A prompt as every framework's messages reduce to it, and a plan to shorten one."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "model", "tool"]


class Turn(Struct, frozen=True):
    """One message."""

    role: Role
    texts: tuple[str, ...] = ()
    """Its blocks of plain text, in order."""
    fixed_tokens: int = 0
    """The estimated size of what cannot be cut: media, tool calls, thoughts."""
    media: tuple[str, ...] = ()
    """A short hash for each media part, by which its true size is remembered."""
    calls_tools: bool = False
    signed: bool = False
    """It carries thought signatures."""
    signed_at: str | None = None
    """The endpoint that issued them, where that was recorded."""


class Cut(Struct, frozen=True):
    """How to shorten a prompt. Positions refer to the original turns."""

    dropped: frozenset[int]
    """Turns to leave out."""
    texts: Mapping[tuple[int, int], str]
    """Replacement text, by turn and by position in that turn's `texts`."""
    tokens_before: int
    tokens_after: int
