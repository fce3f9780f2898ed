"""A prompt in the guard's own terms, and a plan to shorten it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "model", "tool"]
Place = tuple[int, int]
"""A turn's position in the prompt, and a text's position in that turn."""


TURNS_OMITTED = "[... earlier messages omitted ...]"


class Turn(Struct, frozen=True):
    """One message of a prompt."""

    role: Role
    texts: tuple[str, ...] = ()
    """Its blocks of plain text, in order."""
    fixed_tokens: int = 0
    """The estimated size of all that is not plain text: media, tool calls, thoughts."""
    media: tuple[str, ...] = ()
    """A short hash for each media part, by which its true size is remembered."""
    calls_tools: bool = False
    signed: bool = False
    """Whether it carries thought signatures."""
    signed_at: str | None = None
    """The endpoint that issued them, where that was recorded."""
    thought_tokens: int = 0
    """The part of `fixed_tokens` that is thoughts with no signature, which can be left out."""


class Cut(Struct, frozen=True):
    """How to shorten a prompt. Positions refer to the original turns."""

    dropped: frozenset[int]
    texts: Mapping[Place, str]
    """The texts to replace, and what to send in place of each."""
    tokens_before: int
    tokens_after: int
    thoughts: frozenset[int] = frozenset()
    """Turns whose unsigned thoughts are left out."""
