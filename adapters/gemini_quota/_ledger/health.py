"""What a model's recent requests say about failures that name no limit.

A refusal comes back quickly and an answer takes seconds, so a request that has not been refused
yet counts as served.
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

    Each request is given with its call, in order of sending. One call's refusals may be about its
    prompt, so it takes two. While half of the requests succeed, a run is seldom long enough.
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


def capacity(requests: Iterable[tuple[int, bool]]) -> int | None:
    """How many requests the model serves at once, or `None` if refusals do not depend on that.

    Each request is given as how many others were being served, and whether it was refused.
    """
    counts = Counter(requests)
    served = sum(count for (_, refused), count in counts.items() if not refused)
    refused = counts.total() - served
    best, best_odds = None, -math.log(_CHANCE)
    served_above = refused_above = 0
    for level in sorted({level for level, _ in counts if level}, reverse=True):
        served_above += counts[level, False]
        refused_above += counts[level, True]
        below = served - served_above, refused - refused_above
        odds = _likelihood(served_above, refused_above) + _likelihood(*below)
        odds -= _likelihood(served, refused)
        if odds > best_odds and refused_above > 3 * served_above and below[0] > below[1]:
            best, best_odds = level, odds
    return best


def _likelihood(*counts: int) -> float:
    """Its logarithm, for outcomes that occur at their own observed rates."""
    return sum(count * math.log(count / sum(counts)) for count in counts if count)
