"""Cuts the middle out of one text."""

import re
from collections.abc import Callable

MARKER = "\n\n[... text omitted ...]\n\n"

END_TOKENS = 256
"""Room for the instructions or the question at one end of a text."""

# Retrievers put the best passage first, so the head gets the rest.
_TAIL_SHARE = 1 / 4

PARAGRAPH_END = re.compile(r"\n[ \t\r]*\n")
SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[\u3002\uff01\uff1f])")  # No space follows a CJK stop.
_BOUNDARIES = (PARAGRAPH_END, re.compile(r"\n"), SENTENCE_END, re.compile(r"\s"))
_QUESTION_LABELS = ("\nQuery:", "\nQuestion:")
_EARLIER_ANSWER = re.compile(r"\n *(?:Original|Existing) Answer:")
# Templates put a closing instruction just before the label.
_LEAD_IN_CHARACTERS = 600


def abridge(text: str, tokens: float, count: Callable[[str], float]) -> str:
    """The two ends of `text` around a marker, within `tokens` unless its question needs more."""
    room = tokens - count(MARKER)
    end_room = min(END_TOKENS, room / 2)

    tail_length = _fit(text, max(end_room, room * _TAIL_SHARE), count, from_end=True)
    start = min(
        _boundary(text, len(text) - tail_length, slack=tail_length // 3),
        _question_start(text, room - end_room, count),
    )
    tail = text[start:].lstrip("\r\n")

    head_length = _fit(text[:start], max(end_room, room - count(tail)), count)
    head = text[: _boundary(text, head_length, slack=-(head_length // 3))].rstrip()

    abridged = head + MARKER + tail
    return abridged if len(abridged) < len(text) and count(abridged) < count(text) else text


def _fit(text: str, tokens: float, count: Callable[[str], float], *, from_end: bool = False) -> int:
    """How many characters from one end of `text` fit in `tokens`."""
    length = 0
    # Walking in steps counts each character about once, which bisecting the text would not.
    for step in (4_096, 512, 64, 8):
        while length + step <= len(text):
            start = len(text) - length - step if from_end else length
            cost = count(text[start : start + step])
            if cost > tokens:
                break
            tokens -= cost
            length += step
    return length


def _boundary(text: str, position: int, *, slack: int) -> int:
    """The nearest break of the strongest kind between `position` and `position + slack`."""
    low, high = sorted((position, position + slack))
    for pattern in _BOUNDARIES:
        if breaks := [match.end() for match in pattern.finditer(text, low, high)]:
            return breaks[0] if slack > 0 else breaks[-1]
    return position


def _question_start(text: str, tokens: float, count: Callable[[str], float]) -> int:
    """Where a template's labelled closing part begins, or the end of a text without one."""
    # A refine step ends with the query and the answer so far. The answer stands for all the
    # earlier context, so both stay at any length.
    if answers := [match.start() for match in _EARLIER_ANSWER.finditer(text)]:
        query = text.rfind("\nQuery:", 0, answers[-1])
        asked_there = query >= 0 and text.startswith("\nOriginal", answers[-1])
        return _lead_in(text, query if asked_there else answers[-1])
    # A label too far from the end belongs to a document, or to a question that comes first.
    label = max(map(text.rfind, _QUESTION_LABELS))
    if label >= 0 and count(text[(start := _lead_in(text, label)) :]) <= tokens:
        return start
    return len(text)


def _lead_in(text: str, label: int) -> int:
    earliest = max(0, label - _LEAD_IN_CHARACTERS)
    return _boundary(text, earliest, slack=(label - earliest) * 2 // 3)
