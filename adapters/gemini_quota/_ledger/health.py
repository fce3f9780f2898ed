"""Tests on a model's recent requests: is it down, and do its refusals depend on load?

They apply to failures that name no limit, such as a 503 or a bare 429. A refusal comes back quickly
and an answer takes seconds, so a request that has not been refused yet counts as served.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from gemini_quota._ledger.remedy import STOCK_TRIES

Fate = Literal["pending", "answered", "refused"]

_CHANCE = 1e-4
"""We act on a pattern that luck would produce less often than this."""


def is_down(requests: Sequence[tuple[Fate, int]], in_flight: int) -> bool:
    """Whether a run of refusals since the last answer is too long for the model's usual rate.

    Each request comes with the number of its call, in order of sending. The run must span two
    calls, since one call's refusals may be about its prompt. It must be longer while requests are
    in flight, since those suggest that the model is serving somebody.
    """
    fates = [fate for fate, _ in requests]
    run = longest = start = 0
    for position in reversed(range(len(fates))):
        if fates[position] == "answered":
            break
        run = run + 1 if fates[position] == "refused" else 0
        if run > longest:
            longest, start = run, position
    if len({call for _, call in requests[start : start + longest]}) < 2:
        return False
    usual = min(fates[:start].count("refused") / max(start, 1), 0.5)
    needed = max(STOCK_TRIES, math.log(_CHANCE, usual) if usual else 0)
    return longest >= needed + in_flight / 2


def capacity(requests: Iterable[tuple[int, Fate]], *, suspected: bool) -> int | None:
    """The load from which the model refuses requests, or `None` if load makes no difference.

    Each request comes with its load: how many others were being served when it was sent. A
    likelihood-ratio test finds the load that best splits them into seldom and often refused.

    At first the split must be sharp, because random refusals may happen to begin as the load rises.
    Once a capacity is `suspected`, it need not be: requests overtake each other on the way to the
    server, and a seat is free before its answer arrives, so some requests above it are served.
    """
    counts = Counter((load, fate == "refused") for load, fate in requests)
    served = sum(count for (_, refused), count in counts.items() if not refused)
    refused = counts.total() - served
    best, best_odds = None, -math.log(_CHANCE)
    served_above = refused_above = 0
    for level in sorted({level for level, _ in counts if level}, reverse=True):
        served_above += counts[level, False]
        refused_above += counts[level, True]
        served_below, refused_below = served - served_above, refused - refused_above
        odds = _likelihood(served_above, refused_above) + _likelihood(served_below, refused_below)
        odds -= _likelihood(served, refused)
        worse_above = refused_above * served_below > refused_below * served_above
        sharp = refused_above >= max(STOCK_TRIES, 3 * served_above) and served_below > refused_below
        if odds > best_odds and (worse_above if suspected else sharp):
            best, best_odds = level, odds
    return best


def _likelihood(*counts: int) -> float:
    """The log-likelihood of outcomes with these counts, if each occurs at its observed rate."""
    return sum(count * math.log(count / sum(counts)) for count in counts if count)
