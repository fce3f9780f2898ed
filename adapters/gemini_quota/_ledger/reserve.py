"""What background work leaves for normal calls: it is evenly spaced, and keeps some room free.

A window that one burst has filled is shut for a whole period. A window that was filled evenly
frees a little room all the time, and a normal call takes that room first.
"""

from gemini_quota._ledger.pacing import Gauge
from gemini_quota._ledger.permit import Ask, Hold
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Period
from gemini_quota._values.cases import Case

_HEADROOM = 1 / 20
"""The share of a limit that is left unused, for bursts of the calls that go first."""
_BURST = 1 / 30
"""The share of a window that may go at once. It lets a caller that wakes late catch up."""
_RAMP = 4
"""How much faster than a learned limit background work may go while it tests that limit."""
_PERIODS_BETWEEN_TESTS = 15
"""A test fills the window and can delay normal calls, so it disturbs one period in so many."""


def hold_by(gauge: Gauge, state: PoolState, ask: Ask, now: float) -> Hold | None:
    limit, size = gauge.limit, ask.load.of(gauge.limit.measure)
    beside_normal = now - state.normal_at < HOUR
    if not ask.background or (limit.measure == "dollars" and not beside_normal):
        return None
    wait = gauge.meter.due - _BURST * limit.period.seconds - now
    if (used := _used_by_normal(gauge, now)) and not _is_testing(gauge, now):
        kept = max(used) - used[0]
        # A request must fit beside the normal calls, or it would wait for an empty window.
        most = max(limit.amount - kept, min(used[0] + size, limit.amount))
        wait = max(wait, gauge.wait(size, now, most))
    return Hold(Case.BACKGROUND, wait, wait) if wait > 0.001 else None


def next_due(gauges: list[Gauge], ask: Ask, now: float) -> float:
    """When the request after this one would go, evenly spaced at the limits of one meter."""

    def interval(gauge: Gauge) -> float:
        pace = _RAMP if _is_testing(gauge, now) else 1 - _HEADROOM * bool(gauge.meter.normal)
        share = min(1.0, ask.load.of(gauge.limit.measure) / gauge.limit.amount)
        return gauge.limit.period.seconds * share / pace

    return max(gauges[0].meter.due, now) + max(map(interval, gauges))


def _is_testing(gauge: Gauge, now: float) -> bool:
    """A limit is only tested while its window is full, so now and then the window has to fill."""
    estimate, longest = gauge.estimate, _PERIODS_BETWEEN_TESTS * gauge.limit.period.seconds
    return bool(estimate and (estimate.tests_passed or now - estimate.refused_at >= longest))


def _used_by_normal(gauge: Gauge, now: float) -> list[float]:
    """What normal calls used in each of the last few periods, the latest first."""
    normal, seconds = gauge.meter.normal, gauge.limit.period.seconds
    used = [0.0] * round(Period.TEN_MINUTES.seconds / seconds) if normal else []
    for until, load in normal:
        age = max(0.0, now + Period.TEN_MINUTES.seconds - until)
        used[min(int(age // seconds), len(used) - 1)] += load.of(gauge.limit.measure)
    return used
