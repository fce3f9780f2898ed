"""Decides what a prompt loses under spend pressure: old turns first, then parts of documents."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from gemini_quota._shrink.abridge import END_TOKENS, abridge
from gemini_quota._shrink.tokens import Scale
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut, Turn

Place = tuple[int, int]
"""A turn's position, and a text's position in that turn."""

# A part of the prompt this close to the largest in size is taken for context too.
_PEER_SHARE = 3 / 4
_LEAST_PASSAGE_TOKENS = 64


def target_size(tokens: int, steps: int, shrink: Shrink) -> int:
    """What `tokens` of input should come down to: half for each step, but never very small."""
    return max(shrink.min_input_tokens, tokens >> steps)


def plan_cut(turns: Sequence[Turn], *, tokens: int, steps: int, shrink: Shrink) -> Cut | None:
    """How to bring a prompt of `tokens` near its target size, or None to send it as it is."""
    target = target_size(tokens, steps, shrink)
    if tokens <= target or not (shrink.history or shrink.documents):
        return None
    scale = Scale(turns, tokens)
    left = float(tokens)

    dropped: set[int] = set()
    for exchange in _past_exchanges(turns) if shrink.history else ():
        if left <= target:
            break
        dropped.update(exchange)
        left -= sum(scale.turn(turns[position]) for position in exchange)

    abridged: dict[Place, str] = {}
    if shrink.documents and left > target:
        texts = _cuttable_texts(turns, dropped)
        sizes = {place: scale.text(text) for place, text in texts.items()}
        # Where media or a tool loop fills the target, gutting the instructions would save little.
        reserve = min(shrink.min_input_tokens, target // 2)
        excess = min(left - target, sum(sizes.values()) - reserve)
        for place, allowance in _allowances(turns, sizes, excess):
            if (text := abridge(texts[place], allowance, scale.text)) != texts[place]:
                abridged[place] = text
                left -= sizes[place] - scale.text(text)

    if round(left) >= tokens:
        return None
    return Cut(frozenset(dropped), abridged, tokens_before=tokens, tokens_after=round(left))


def _past_exchanges(turns: Sequence[Turn]) -> Iterator[list[int]]:
    """The positions of each exchange before the current one, oldest first, less system turns.

    Consecutive user turns open one exchange together, as they may be a document and a question
    about it. Few-shot pairs look like any other exchange.
    """
    spoken = (position for position, turn in enumerate(turns) if turn.role != "system")
    runs = [(role, list(run)) for role, run in groupby(spoken, lambda at: turns[at].role)]
    exchange: list[int] = []
    for n, (role, run) in enumerate(runs):
        result_follows = n + 1 < len(runs) and runs[n + 1][0] == "tool"
        if role == "user" and not result_follows:
            yield exchange
            exchange = []
        exchange += run


def _cuttable_texts(turns: Sequence[Turn], dropped: set[int]) -> dict[Place, str]:
    """Model turns carry thought signatures, and the active tool loop follows the last user turn."""
    last_user = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=-1)
    return {
        (position, block): text
        for position, turn in enumerate(turns[: last_user + 1])
        if turn.role != "model" and position not in dropped
        for block, text in enumerate(turn.texts)
    }


def _allowances(
    turns: Sequence[Turn], sizes: Mapping[Place, float], excess: float
) -> Iterator[tuple[Place, float]]:
    """The tokens that each text may keep, for the texts that must lose some.

    Context may be in the system turns, in the final text or in between, and only its size gives
    it away. So the largest of these parts pays first, and the others only what it cannot.
    """
    system = [place for place in sizes if turns[place[0]].role == "system"]
    spoken = [place for place in sizes if turns[place[0]].role != "system"]
    parts = [part for part in (system, spoken[:-1], spoken[-1:]) if part]
    totals = [sum(sizes[place] for place in part) for part in parts]

    context: dict[Place, float] = {}
    others: dict[Place, float] = {}
    for part, total in zip(parts, totals, strict=True):
        floors = context if total >= _PEER_SHARE * max(totals) else others
        floors.update(dict.fromkeys(part, _LEAST_PASSAGE_TOKENS))
        floors[part[0]] = floors[part[-1]] = 2 * END_TOKENS

    for floors in (context, others):
        if excess < 1:  # A rounding error is no reason to cut the question.
            return
        for place, allowance in _level(sizes, floors, excess).items():
            excess -= sizes[place] - allowance
            yield place, allowance


def _level(
    sizes: Mapping[Place, float], floors: Mapping[Place, float], excess: float
) -> dict[Place, float]:
    """Lower the largest texts to one size, each no further than its floor, to save `excess`."""

    def lowered(level: int) -> dict[Place, float]:
        limits = ((place, max(level, floor)) for place, floor in floors.items())
        return {place: limit for place, limit in limits if limit < sizes[place]}

    def saves_too_little(level: int) -> bool:
        return sum(sizes[place] - limit for place, limit in lowered(level).items()) < excess

    levels = range(math.ceil(max(sizes.values(), default=0)) + 1)
    return lowered(bisect_left(levels, True, key=saves_too_little) - 1)
