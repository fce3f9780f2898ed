"""Cuts texts down to their ends and the passages that the question needs."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, pairwise, zip_longest

from gemini_quota._shrink.passages import PASSAGE_TOKENS, passages
from gemini_quota._shrink.question import LABEL, MARKED, RELEVANT, SINGLED_OUT, Question, relevance
from gemini_quota._values.prompt import Place

Part = Mapping[Place, str]
"""Texts that are read as one, so that instructions may stand at its two ends."""

MARKER = "\n\n[... text omitted ...]\n\n"

END_TOKENS = 256
"""Room for the instructions or the question at one end of a part."""

# A long text has longer instructions, so each of its ends gets at least this share of the room.
_END_SHARE = 1 / 10
# LlamaIndex's default chunk of 1,024 tokens, after a template's opening.
_FIRST_CHUNK_TOKENS = 1_200
# The share of a passage's relevance that its neighbour gets.
# It is less across a paragraph's end, where the subject often changes.
_SAME_PARAGRAPH = 0.5
_NEXT_PARAGRAPH = 0.12

_CONTEXT_LABEL = re.compile(r"^Context:", re.MULTILINE)
# LlamaIndex's refine templates put the answer so far before the context, or after it.
_AFTER_EARLIER_ANSWER = "\nWe have the opportunity to refine"
_BEFORE_EARLIER_ANSWER = re.compile(r"\n *(?:Original|Existing) Answer:")
# Templates put an instruction right beside the label.
_BESIDE_LABEL_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class _Passage:
    place: Place
    text: str
    tokens: float
    required: bool


def abridge(
    parts: Sequence[Part], question: Question, room: float, count: Callable[[str], float]
) -> dict[Place, str]:
    """Shorter texts with which all parts fit `room` tokens. Their ends stay, even beyond that."""
    pieces = [piece for part in parts for piece in _split(part, room / len(parts), count)]
    kept = _choose(pieces, _ranked(pieces, question, room), room, count(MARKER))

    abridged = {}
    for place, group in groupby(range(len(pieces)), lambda at: pieces[at].place):
        positions = list(group)
        text = "".join(
            "".join(pieces[at].text for at in run) if stays else MARKER
            for stays, run in groupby(positions, kept.__contains__)
        )
        if not kept.issuperset(positions):
            abridged[place] = text.replace("\n\n" + MARKER, MARKER)
    return abridged


def alternate(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """Merges two rankings by taking one from each in turn."""
    merged = dict.fromkeys(chain.from_iterable(zip_longest(first, second)))
    return [at for at in merged if at is not None]


def _split(part: Part, room: float, count: Callable[[str], float]) -> Iterator[_Passage]:
    """The passages of a part. Those at either end are marked as required."""
    whole = "".join(part.values())
    token_length = len(whole) / max(1, sum(map(count, part.values())))
    end_length = token_length * max(room * _END_SHARE, min(END_TOKENS, room / 6))
    label_reach = round(token_length * room / 2)
    head_end = max(end_length, _opening_end(whole, label_reach))
    tail_start = min(len(whole) - end_length, _closing_start(whole, label_reach))
    start = 0
    for place, text in part.items():
        for passage in passages(text, min(PASSAGE_TOKENS, room / 8)):
            end = start + len(passage)
            yield _Passage(place, passage, count(passage), start < head_end or end > tail_start)
            start = end


def _opening_end(text: str, reach: int) -> int:
    """Where a template's opening ends, if a label shows it."""
    # The answer so far stands for all the earlier context, so it stays at any length.
    if (answer_end := text.find(_AFTER_EARLIER_ANSWER)) >= 0:
        return answer_end + _BESIDE_LABEL_CHARACTERS
    label = _CONTEXT_LABEL.search(text, 0, reach)
    return label.end() if label else 0


def _closing_start(text: str, reach: int) -> int:
    """Where a template's closing begins, if a label shows it."""
    if answers := [match.start() for match in _BEFORE_EARLIER_ANSWER.finditer(text)]:
        query = text.rfind("\nQuery:", 0, answers[-1])
        asked_there = query >= 0 and text.startswith("\nOriginal", answers[-1])
        return (query if asked_there else answers[-1]) - _BESIDE_LABEL_CHARACTERS
    # A label too far from the end belongs to a document, or to a question that comes first.
    labels = [match.start() for match in LABEL.finditer(text, max(0, len(text) - reach))]
    return labels[-1] - _BESIDE_LABEL_CHARACTERS if labels else len(text)


def _ranked(pieces: Sequence[_Passage], question: Question, room: float) -> list[int]:
    """The passages' positions, best first. Those that do not match are spread over the text."""
    # The ends hold the question itself, which would be its own best match.
    own = relevance(question, ["" if piece.required else piece.text for piece in pieces])
    scores = [math.inf if piece.required else own[at] for at, piece in enumerate(pieces)]
    # A passage may go on about its neighbour's subject without naming it.
    for before, after in pairwise(range(len(pieces))):
        weight = _NEXT_PARAGRAPH if pieces[before].text.endswith("\n") else _SAME_PARAGRAPH
        scores[before] = max(scores[before], weight * own[after])
        scores[after] = max(scores[after], weight * own[before])
    # A retriever puts its best chunk first, and may have matched it by meaning and not by words.
    if MARKED in question.values():
        for at, end in enumerate(accumulate(piece.tokens for piece in pieces)):
            if end - pieces[at].tokens < min(_FIRST_CHUNK_TOKENS, room / 4):
                scores[at] = max(scores[at], RELEVANT)

    def spread(stretch: Sequence[int]) -> Sequence[int]:
        """Takes from each half in turn, so that any first few cover the whole stretch."""
        if len(stretch) <= 1:
            return stretch
        middle = len(stretch) // 2
        halves = spread(stretch[:middle]), spread(stretch[middle:])
        return alternate(*sorted(halves, key=lambda half: -scores[half[0]]))

    least = 0 if max(own, default=0) >= SINGLED_OUT else RELEVANT
    evenly = spread(range(len(pieces)))
    return sorted(evenly, key=lambda at: -scores[at] if scores[at] >= least else 0)


def _choose(
    pieces: Sequence[_Passage], ranked: Sequence[int], room: float, marker_tokens: float
) -> set[int]:
    """Takes each passage that still fits, counting a marker for every gap."""
    kept: set[int] = set()
    room -= marker_tokens * len({piece.place for piece in pieces})
    for at in ranked:
        piece = pieces[at]
        gaps_beside = sum(
            0 <= beside < len(pieces) and beside not in kept and pieces[beside].place == piece.place
            for beside in (at - 1, at + 1)
        )
        cost = piece.tokens + marker_tokens * (gaps_beside - 1)
        if piece.required or cost <= max(0, room):
            kept.add(at)
            room -= cost
    return kept
