"""A prompt in the guard's own terms, a plan to shorten it, and how that plan is applied."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

Role = Literal["system", "user", "model", "tool"]
Place = tuple[int, int]
"""A turn's position in the prompt, and a text's position in that turn."""

Message = TypeVar("Message")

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


def rewritten(
    messages: Sequence[Message],
    cut: Cut | None,
    resign: Collection[int],
    *,
    with_texts: Callable[[Message, Mapping[int, str]], Message],
    without_thoughts: Callable[[Message], Message],
    resigned: Callable[[Message], Message],
    from_user: Callable[[str], Message],
) -> list[Message]:
    """Apply a cut and placeholder signatures to messages, using the framework's four functions.

    Each message is edited once, however many of its texts change. Where turns are dropped, a
    message from the user says so.
    """
    cut = cut or Cut(frozenset(), {}, 0, 0)
    texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for (at, nth), text in cut.texts.items():
        texts[at][nth] = text
    result = []
    for at, original in enumerate(messages):
        if at not in cut.dropped:
            message = with_texts(original, texts[at]) if at in texts else original
            message = without_thoughts(message) if at in cut.thoughts else message
            result.append(resigned(message) if at in resign else message)
        elif at - 1 not in cut.dropped:
            result.append(from_user(TURNS_OMITTED))
    return result
