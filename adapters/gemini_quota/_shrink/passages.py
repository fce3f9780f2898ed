"""Splits a text into passages or sentences, without losing a character."""

import re
from collections.abc import Iterator, Sequence

from gemini_quota._shrink.checkpoints import checkpoint
from gemini_quota._shrink.tokens import estimate

PARAGRAPH_END = r"\n[ \t\r]*\n\s*"
# No space follows a CJK stop. The others are the Arabic, Urdu and Devanagari ones.
_SENTENCE_END = r"[.!?\u061f\u06d4\u0964][\"')\u201d]?\s+|[\u3002\uff01\uff1f]\u201d?\s*"

_Breaks = Sequence[tuple[re.Pattern[str], int]]
"""The places where a piece may end, best first, each with the least tokens of such a piece."""

# A heading is too short for a passage, so it stays with what follows. The worse a place is for a
# break, the longer a piece must be before it may end there.
_PASSAGE_BREAKS: _Breaks = (
    (re.compile(PARAGRAPH_END), 32),
    (re.compile(r"\n"), 96),
    (re.compile(_SENTENCE_END), 96),
    (re.compile(r"\s"), 96),
    (re.compile(""), 96),
)
_SENTENCE_BREAKS: _Breaks = (
    (re.compile(f"{PARAGRAPH_END}|{_SENTENCE_END}"), 0),
    (re.compile(r"\n"), 24),
    (re.compile(r"\s"), 48),
    (re.compile(""), 48),
)

PASSAGE_TOKENS = 400
"""The size of a long paragraph."""
_SENTENCE_TOKENS = 128
"""The size of a very long sentence."""


def passages(text: str, tokens: float = PASSAGE_TOKENS) -> list[str]:
    """A text's paragraphs, and smaller pieces of any that is longer than about `tokens`."""
    return list(_split(text, _PASSAGE_BREAKS, tokens))


def sentences(text: str) -> list[str]:
    """A text's sentences, or pieces of about that size where it has none."""
    return list(_split(text, _SENTENCE_BREAKS, _SENTENCE_TOKENS))


def _split(text: str, breaks: _Breaks, most_tokens: float) -> Iterator[str]:
    token_length = len(text) / max(1, estimate(text))
    longest = max(2, round(most_tokens * token_length))
    searches = [(at, min(round(least * token_length), longest // 2)) for at, least in breaks]
    start = 0
    while start < len(text):
        checkpoint()
        limit = start + longest
        # The end of the text is as good a break as the best kind.
        kinds = searches if limit < len(text) else searches[:1]
        found = (pattern.search(text, start + shortest, limit) for pattern, shortest in kinds)
        end = next((match.end() for match in found if match), len(text))
        yield text[start:end]
        start = end
