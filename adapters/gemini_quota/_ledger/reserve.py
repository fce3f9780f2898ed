"""Keeping room for the calls that go first, by spacing out the others.

A window that one burst has filled is shut for a whole period. A window that was filled evenly frees
a little room all the time. So three kinds of request keep to an even pace. Any other request goes
at once, and delays the next paced one.

- Background work, which also leaves free what normal calls have needed in their busiest period.
- The requests of a tenant who has had more than the others, once a shared window is half full.
- Requests to a dear model while normal calls outrun a limit on dollars. They go to a cheaper model.
"""

from gemini_quota._ledger import queues
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.pacing import Gauge
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._ledger.state import POOL, TRANSIT, PoolState
from gemini_quota._ledger.window import Period, after, total
from gemini_quota._values.cases import Case

_BURST = 1 / 30
"""The share of a window that may go at once, and that an even pace leaves free for such bursts."""
_INSTANT = 0.001
"""A shorter wait than this is only a rounding error."""
_RAMP = 4
"""How much faster than what is known to pass background work may go, to find a higher limit.

If the limit is no higher, normal calls wait about as long as this many answers take.
"""
_PERIODS_BETWEEN_TESTS = 15
"""A test fills the window and can delay normal calls, so it disturbs one period in so many."""
_LOWEST_SPEND_LIMIT = 10.0
"""Google's documented limit for the first paid tier. It is only where background work starts."""


def assumed_gauges(state: PoolState, ask: Ask, now: float) -> list[Gauge]:
    """A spend limit for background work beside normal calls, until a refusal shows the real one.

    It rises only once old spending is expiring, because a refusal then costs only a short wait.
    """
    if not (ask.background and ask.spend_limited and _beside_normal(state, now)):
        return []
    pool, period = state.meter(POOL, now), Period.TEN_MINUTES
    if pool.estimates or state.free_tier or any(b.period is period for b in ask.budgets):
        return []
    window = state.account.window(period, now)
    freeing = total(window, "dollars") - total(
        after(window, now + _BURST * period.seconds), "dollars"
    )
    limit = Limit.of_google("dollars", max(_LOWEST_SPEND_LIMIT, _RAMP * freeing / _BURST))
    return [Gauge(limit, pool, window, None)]


def hold_by(gauge: Gauge, state: PoolState, ask: Ask, now: float) -> Hold | None:
    limit, size = gauge.limit, ask.load.of(gauge.limit.measure)
    burst = _BURST * limit.period.seconds
    wait = gauge.meter.due - burst - now
    if ask.background:
        if limit.measure == "dollars" and not _beside_normal(state, now):
            return None  # A job that fits the spend limit would otherwise take ten minutes.
        if (used := _used_by_normal(gauge, now)) and not _is_testing(gauge, now):
            # A request must fit beside the normal calls, or it would wait for an empty window.
            most = max(limit.amount - max(used) + used[0], min(used[0] + size, limit.amount))
            wait = max(wait, gauge.wait(size, now, most))
        return Hold(Case.BACKGROUND, wait, wait) if wait > _INSTANT else None
    if ask.place_in_chain is not None and _is_outrun(gauge, now):
        # The further down the chain a model is, the more it may run ahead of the even pace.
        dear = max(wait - ask.place_in_chain * burst, gauge.wait(size, now))
        if dear > _INSTANT:
            return Hold(limit, dear, dear, skip=True)
    if queues.is_ahead(gauge, ask, now) and gauge.used > limit.amount / 2:
        if wait > _INSTANT:
            return Hold(limit, wait, wait)
        if queues.poorer_tenant_waits(gauge.meter, ask):
            return Hold(limit, 0.0, TRANSIT / 4)
    return None


def next_due(gauges: list[Gauge], ask: Ask, now: float) -> float:
    """When the request after this one would go, evenly spaced at the limits of one meter."""

    def due_by(gauge: Gauge) -> float:
        limit, meter = gauge.limit, gauge.meter
        if ask.background:
            pace = _RAMP if _is_testing(gauge, now) else 1 - _BURST * bool(meter.normal)
        else:
            pace = 1 - _BURST * (meter.is_shared(now) or _is_outrun(gauge, now))
        interval = limit.period.seconds * ask.load.of(limit.measure) / limit.amount / pace
        return min(max(meter.due, now) + interval, now + limit.period.seconds)

    return max(map(due_by, gauges))


def _beside_normal(state: PoolState, now: float) -> bool:
    return now - state.normal_at < HOUR


def _is_outrun(gauge: Gauge, now: float) -> bool:
    """Whether normal calls have lately had to wait for dollars, and use most of them."""
    limit = gauge.limit
    lately = limit.measure == "dollars" and now - gauge.meter.full_at < limit.period.seconds
    return lately and total(gauge.meter.normal, "dollars") > limit.amount / 2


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
