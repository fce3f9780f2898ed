"""Finds what a prompt can do without and still say the same: repeated texts and old thoughts."""

from collections import Counter
from collections.abc import Collection, Sequence

from gemini_quota._shrink.tokens import LONG_TOKENS, estimate
from gemini_quota._values.prompt import Place, Turn

# A model's own turns are left alone, since it would imitate a reference that stood in one.
# So is system text, which a framework may move or drop.
_NAMES = {"user": "message", "tool": "tool result"}
_QUOTED_CHARACTERS = 60
"""How much of each end of a text a reference quotes: about a line."""


def references(
    turns: Sequence[Turn], dropped: Collection[int], changed: Collection[Place]
) -> dict[Place, str]:
    """A short reference for each long text that repeats an earlier one of the same role.

    Texts that are `changed` or in a `dropped` turn take no part, so a reference always points at
    a text that is sent whole. It names that text by its two ends. If a different text has the
    same ends, as another version of a file may, the repeat is sent in full.
    """
    distinct = {text for turn in turns for text in turn.texts}
    texts_with_ends = Counter(map(_ends, distinct))
    seen, found = set(), {}
    for at, turn in enumerate(turns):
        if at in dropped or turn.role not in _NAMES:
            continue
        for nth, text in enumerate(turn.texts):
            if (at, nth) in changed or estimate(text) < LONG_TOKENS:
                continue
            start, end = ends = _ends(text)
            if (turn.role, text) in seen and texts_with_ends[ends] == 1:
                found[at, nth] = (
                    f"[This repeats, word for word, the {_NAMES[turn.role]} above that begins "
                    f'"{start}" and ends "{end}".]'
                )
            seen.add((turn.role, text))
    return found


def old_thoughts(turns: Sequence[Turn], past: Sequence[Sequence[int]]) -> frozenset[int]:
    """The turns of `past` exchanges that hold thoughts without a signature.

    Gemini needs back only what is signed, and what belongs to the tool loop that is still running.
    """
    return frozenset(at for exchange in past for at in exchange if turns[at].thought_tokens)


def _ends(text: str) -> tuple[str, str]:
    stripped = text.strip()
    return stripped[:_QUOTED_CHARACTERS], stripped[-_QUOTED_CHARACTERS:]
