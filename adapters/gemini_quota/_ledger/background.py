"""Background work's share of a minute: what normal calls leave, evenly spread.

A window that one burst has filled is shut for a minute, but one that was filled evenly frees a
little room all the time, and a normal call takes that first.
"""

from dataclasses import replace
from itertools import pairwise

from gemini_quota._ledger.counts import ModelCounts
from gemini_quota._ledger.pace import MEMORY
from gemini_quota._ledger.permit import Ask, Hold
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import ModelState
from gemini_quota._ledger.window import Load, Measure, Window, add, after, total, wait_for_room
from gemini_quota._values.cases import YIELDING

_MINUTES_REMEMBERED = 3
_WIDTH = 5.0
_HEADROOM = 0.1
"""On top of what normal calls have needed, for their bursts."""
_LEAST_SHARE = 0.05
_BURST = 1 / 30
"""The share of a window that may go at once."""
_CATCHING_UP = 1.5
"""How much faster it goes while tests show that the limit has risen."""


def spread(due: float, interval: float, now: float, window: float) -> tuple[float, float]:
    """How long a request must wait for even spacing, and when the next is due if it goes now."""
    wait = due - _BURST * window - now
    return (wait if wait > 0.001 else 0.0), max(due, now) + interval


def with_normal(normal: Window, load: Load, at: float) -> Window:
    return add(after(normal, at - _MINUTES_REMEMBERED * MINUTE), at, load, _WIDTH)


def paced(entry: ModelState, counts: ModelCounts, ask: Ask, now: float) -> Hold | ModelCounts:
    limits: dict[Measure, float] = {**ask.declared}
    for measure, pace in entry.paces.items():
        if 0 < pace.limit < limits.get(measure, pace.limit + 1):
            limits[measure] = pace.limit * (_CATCHING_UP if pace.tests_passed else 1)
    interval = 0.0
    room: dict[Measure, int] = {}
    for measure, limit in limits.items():
        latest, need = _normal_use(counts.normal, measure, now)
        interval = max(interval, ask.load.of(measure) / max(limit - need, _LEAST_SHARE * limit))
        # A limit that another client may have lowered is only tested when the window is full.
        learned = entry.paces.get(measure)
        if need and not (learned and learned.unsure and learned.test_due(now)):
            share = round(limit - (need - latest) - _HEADROOM * need)
            # A request must fit beside the normal calls, or it would wait for an empty window.
            room[measure] = max(share, min(latest + ask.load.of(measure), round(limit)))
    wait, due = spread(counts.background_due, interval * MINUTE, now, MINUTE)
    if wait := max(wait, wait_for_room(entry.window, ask.load, room, now)):
        return Hold(YIELDING, wait, wait)
    return replace(counts, background_due=due)


def remembering(entry: ModelState, now: float) -> ModelState:
    """Work that leaves room is never refused, and must not forget the limit and flood it."""
    earliest = now - MEMORY / 2
    paces = {m: replace(p, refused_at=max(p.refused_at, earliest)) for m, p in entry.paces.items()}
    return replace(entry, paces=paces)


def _normal_use(normal: Window, measure: Measure, now: float) -> tuple[int, int]:
    """In the last minute, and in the busiest of the last few."""
    since = [
        total(after(normal, now - n * MINUTE), measure) for n in range(_MINUTES_REMEMBERED + 1)
    ]
    since[0] = 0
    minutes = [earlier - later for later, earlier in pairwise(since)]
    return minutes[0], max(minutes)
