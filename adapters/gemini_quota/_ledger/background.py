"""Background work's share of a minute: what normal calls leave, evenly spread.

A window that one burst has filled is shut for a minute, but one that was filled evenly frees a
little room all the time, and a normal call takes that first.
"""

from msgspec.structs import replace

from gemini_quota._ledger.claims import would_delay_earlier
from gemini_quota._ledger.counts import ModelCounts
from gemini_quota._ledger.permit import Ask, Hold
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import ModelState
from gemini_quota._ledger.window import Load, Measure, Window, add, after, wait_for_room
from gemini_quota._values.cases import Case

_MINUTES_REMEMBERED = 10
_FADING = 0.93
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
        # A limit is only tested when the window is full, so now and then it has to fill.
        if measure not in ask.declared and entry.paces[measure].test_is_overdue(now):
            need = 0
        interval = max(interval, ask.load.of(measure) / max(limit - need, _LEAST_SHARE * limit))
        if need:
            share = round(limit - (need - latest) - _HEADROOM * need)
            # A request must fit beside the normal calls, or it would wait for an empty window.
            room[measure] = max(share, min(latest + ask.load.of(measure), round(limit)))
    wait, due = spread(counts.background_due, interval * MINUTE, now, MINUTE)
    if wait := max(wait, wait_for_room(entry.window, ask.load, room, now)):
        return Hold(Case.BACKGROUND.diagnosis, wait, wait)
    if room and would_delay_earlier(entry, ask, room, now):
        return Hold(Case.BACKGROUND.diagnosis, 0.0, 1.0)
    return replace(counts, background_due=due)


def _normal_use(normal: Window, measure: Measure, now: float) -> tuple[int, float]:
    """In the last minute, and in the busiest of the last few, which count less as they age."""
    minutes = [0] * _MINUTES_REMEMBERED
    for bucket in normal:
        if (age := int(max(0.0, now - bucket.at) // MINUTE)) < _MINUTES_REMEMBERED:
            minutes[age] += bucket.load.of(measure)
    return minutes[0], max(used * _FADING**age for age, used in enumerate(minutes))
