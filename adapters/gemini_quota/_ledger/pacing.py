"""Whether a request fits each limit with a rolling period, or when it will."""

from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold, Urgency
from gemini_quota._ledger.estimator import SOON, Estimate
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import POOL, TRANSIT, Meter, PoolState
from gemini_quota._ledger.window import Bucket, Load, Window, after, total, wait_for_room

_BLUR = 1 / 30
"""The share of a period by which our record of when a request counted may be off."""
_NEGLIGIBLE = 1 / 20
"""The share of a limit that may be in doubt while a test still proves something."""
_LEAST_OF_ESTIMATE = 0.8
"""Our estimate may be a quarter too high, so a prompt is too large only if this share of it is."""
_BACKGROUND_BATCH = 0.1
"""The largest share of a limit for one batch of texts. A larger one could not be spread out."""


class Gauge(NamedTuple):
    """A rolling limit, together with what has been used of it."""

    limit: Limit
    meter: Meter
    window: Window
    estimate: Estimate | None
    """The estimate behind a learned limit, or `None` for a declared one."""

    @property
    def used(self) -> float:
        return total(self.window, self.limit.measure)

    def wait(self, size: float, now: float, most: float | None = None) -> float:
        """Seconds until `size` fits within `most`, or else within the limit."""
        return wait_for_room(self.window, self.limit.measure, size, most or self.limit.amount, now)

    def fits(self, ask: Ask) -> bool:
        return self.used + ask.load.of(self.limit.measure) <= self.limit.amount

    def as_counted(self, now: float) -> "Gauge":
        if not (self.estimate and self.limit.scope is Scope.MODEL):
            return self
        return self._replace(window=self.estimate.as_counted(self.window, now))


def meter_name(limit: Limit, ask: Ask) -> str:
    return ask.model if limit.scope is Scope.MODEL else POOL


def gauges_for(state: PoolState, ask: Ask, now: float) -> list[Gauge]:
    """Every rolling limit that applies to a request, declared or learned."""
    if ask.batch or (not ask.limits and state.is_calm(ask.meters)):
        return []
    model, pool = state.meter(ask.model, now), state.meter(POOL, now)
    estimates = {**model.estimates, **pool.estimates}
    limits = [limit for limit in ask.limits if limit.period.seconds]
    limits += [Limit.of_google(m, each.amount) for m, each in estimates.items() if each.amount]
    gauges = []
    for limit in limits:
        estimate = estimates[limit.measure] if limit.learned else None
        if limit.scope is Scope.MODEL:
            gauges.append(Gauge(limit, model, model.minute, estimate))
        else:
            # Requests in flight may cost less than was reserved, so they hold others only briefly.
            pending = Bucket(
                now + TRANSIT, Load(dollars=state.account.in_flight(limit.period, now).expected)
            )
            window = (*state.account.window(limit.period, now), *[pending] * any(pending.load))
            gauges.append(Gauge(limit, pool, tuple(sorted(window)), estimate))
    return gauges


def never_fits(ask: Ask, limit: Limit, ceiling: float) -> bool:
    """One prompt gets the benefit of the doubt about its size. A batch is cheap to divide."""
    if limit.measure != "input_tokens":
        return limit.measure == "requests" and ask.load.requests > ceiling
    certain = ask.load.input_tokens - ask.guessed_tokens
    return certain * (_LEAST_OF_ESTIMATE if ask.load.requests == 1 else 1) > ceiling


def too_large(gauges: list[Gauge], ask: Ask) -> Hold | None:
    for limit, _, _, estimate in gauges:
        ceiling = estimate.ceiling if estimate else limit.amount
        if ask.load.requests > 1 and ask.background:
            ceiling = _BACKGROUND_BATCH * limit.amount
        elif ask.load.requests == 1 and not estimate:
            ceiling /= ask.margin  # A margin turns away no prompt that the server would take.
        if never_fits(ask, limit, ceiling):
            return Hold.for_ever(Limit.of_google(limit.measure, ceiling))
    return None


def hold_by(gauge: Gauge, ask: Ask, now: float) -> Hold | None:
    """The hold on a request that does not fit, unless it may go as a test of a learned limit."""
    limit, estimate, size = gauge.limit, gauge.estimate, ask.load.of(gauge.limit.measure)
    if not (wait := gauge.wait(size, now)):
        return None
    if estimate is None:
        return Hold(limit, wait, wait)
    if estimate.unsure and ask.urgency is Urgency.INSISTENT and limit.scope is Scope.MODEL:
        return None

    blur, negligible = _BLUR * limit.period.seconds, _NEGLIGIBLE * limit.amount
    # The server may have dropped what is about to expire, and then a pass would prove nothing.
    leaving = gauge.used - total(after(gauge.window, now + blur), limit.measure)
    # Each test that passes allows one more at a time, as in TCP's slow start.
    within_tests = gauge.used <= limit.amount + size * estimate.tests_passed
    if not (estimate.test_is_due(now) and leaving <= negligible and within_tests):
        return Hold(limit, wait, wait, uncertain=max(0.0, wait - SOON))
    # A test that overtook an earlier request would get that one refused in its place.
    in_transit = total(after(gauge.meter.reserved, now + MINUTE), limit.measure)
    if in_transit > (negligible if wait <= blur else 0) and not estimate.tests_passed:
        return Hold(limit, 0.0, TRANSIT)
    return None


def after_probe(state: PoolState, gauge: Gauge, ask: Ask, now: float) -> PoolState:
    """If the server's delay has ended long before our own count would, its window is a new one."""
    measure, old = gauge.limit.measure, gauge.estimate
    early = gauge.wait(ask.load.of(measure), now) > _BLUR * MINUTE
    if not (early and old and not old.crowded and old.window_start < old.refused_at):
        return state
    new = replace(old, window_start=max(old.window_start + MINUTE, old.refused_at + TRANSIT))
    estimates = {**state.meter(ask.model, now).estimates, measure: new}
    return state.changed(ask.model, now, estimates=estimates)


def with_outlook(hold: Hold, gauges: list[Gauge], now: float) -> Hold:
    """The hold, with what the calls behind this one need to forecast their own waits."""
    lowest = {g.limit.measure: g for g in sorted(gauges, key=lambda g: -g.limit.amount)}.values()
    learned = [g.estimate for g in lowest if g.estimate and g.limit.scope is Scope.MODEL]
    return replace(
        hold,
        limits=tuple(gauge.limit for gauge in lowest if gauge.limit.scope is Scope.MODEL),
        certain=not any(each.unsure or each.test_is_due(now) for each in learned),
        contested=any(each.unsure for each in learned),
    )
