"""What a refusal teaches the ledger: a closure, a limit, or spend pressure."""

import dataclasses
import math
import re

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.breaker import close, hold_by
from gemini_quota._ledger.estimator import Estimate, revised
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.outcomes import Charged, abandoned
from gemini_quota._ledger.pacing import never_fits
from gemini_quota._ledger.remedy import MINUTE, Action, remedy_for
from gemini_quota._ledger.state import POOL, Closure, PoolState
from gemini_quota._ledger.window import Measure, Period, after, total
from gemini_quota._values.diagnosis import Diagnosis

_FREE_TIER = re.compile(r"free.?tier", re.IGNORECASE)
_LEAST_SPEND_LIMIT = 5.0
"""Half the lowest documented tier. Below it, our own spending does not explain a refusal."""
_STRIKES_IN_A_MINUTE = 5
"""A model that is down has been probed this often after about a minute."""


class Refusal(Struct, frozen=True):
    """A request's error, with what its call and its process know about it."""

    diagnosis: Diagnosis
    jitter: float = 0.0
    charged: Charged = Charged.NOTHING
    dollars: float = 0.0
    about: str | None = None
    """The name or the variant that was refused, if the rest of the model may still be open."""
    down: bool = False
    """This process's recent requests show that the model serves nobody."""
    lasted: float = 0.0
    """How long the call has been getting this kind of error from this model."""
    may_be_spending: bool = False
    """The endpoint has a spend limit, and every other model that the call tried is refused too."""
    most_pressure: int = 0


def refused(
    state: PoolState, ask: Ask, refusal: Refusal, now: float
) -> tuple[PoolState, Hold | None]:
    """Also returns what now holds such a request. Its cause may be more exact than the error's."""
    # The server's words may quote a prompt or a key, so they are never stored.
    cause = dataclasses.replace(refusal.diagnosis, message="", evidence="")
    state = abandoned(state, ask, now, refusal.charged, refusal.dollars)
    if remedy_for(cause).scope in ("call", "process"):
        return state, None
    if cause.quota_id:
        state = replace(state, free_tier=bool(_FREE_TIER.search(cause.quota_id)))
    if (hidden := remedy_for(cause).may_hide) and _is_spend_limit(state, ask, refusal, now):
        # The models that these 429s have closed were never down.
        for name, closure in state.closures(state.meters, now).items():
            if closure.cause.kind is cause.kind:
                state = state.changed(name, now, closure=None)
        cause = dataclasses.replace(cause, kind=hidden)

    remedy = remedy_for(cause)
    if remedy.teaches_pace and not refusal.about:
        state, fits = _with_minute_limit(state, ask, cause, now)
        if not fits:
            return state, Hold.for_ever(cause)
    if remedy.raises_pressure:
        state = _with_spend_limit(state, ask, refusal, now)
    if remedy.ends == "at reset" and cause.dimension == "requests" and not refusal.about:
        state = state.changed(ask.model, now, daily_limit=cause.limit)
    if refusal.about in state.versions:
        # The name no longer leads to the model that it shared its quota with.
        versions = {name: v for name, v in state.versions.items() if name != refusal.about}
        state = replace(state, versions=versions)

    name = POOL if remedy.scope == "pool" else refusal.about or ask.model
    after_it = closure_after(state.meter(name, now).closure, cause, ask, refusal, now)
    hold = hold_by(after_it, Ask(ask.model, ask.load), now) if after_it else None
    return state.changed(name, now, closure=after_it), hold


def closure_after(
    old: Closure | None, cause: Diagnosis, ask: Ask, refusal: Refusal, now: float
) -> Closure | None:
    """A failure that may be partial closes a model only on evidence, or by failing its probe."""
    if remedy_for(cause).action is Action.BACK_OFF:
        probed = ask.probing
        still_down = probed is not None and remedy_for(probed.cause).action is Action.BACK_OFF
        if not (still_down or (refusal.down and not old)):
            return old
    return close(old, cause, ask, refusal.jitter, now)


def _learning(
    state: PoolState, name: str, measure: Measure, new: Estimate, ask: Ask, *, ours: bool
) -> PoolState:
    """Revise an estimate, unless the request was already in flight at the last refusal."""
    estimates = state.meter(name, new.refused_at).estimates
    if (old := estimates.get(measure)) and ask.sent <= old.refused_at:
        return state
    new = revised(old, new, ours=ours, probe=bool(ask.probing), test=measure in ask.tests)
    return state.changed(name, new.refused_at, estimates={**estimates, measure: new})


def _with_minute_limit(
    state: PoolState, ask: Ask, cause: Diagnosis, now: float
) -> tuple[PoolState, bool]:
    """Also returns whether the request could ever fit the limit."""
    measure: Measure = "input_tokens" if cause.dimension == "input_tokens" else "requests"
    meter, delay = state.meter(ask.model, now), cause.retry_after or 0.0
    # Fixed or sliding, the window that refused us began a minute before its delay ends.
    start = ask.sent - MINUTE + (delay if delay <= MINUTE else 0.0) - 1e-6
    seen, size = total(meter.since(start).minute, measure), ask.load.of(measure)
    new = Estimate(cause.limit, cause.limit or 0, seen, start, now)
    ours = total(meter.minute, measure) + size > (cause.limit or 0)
    state = _learning(state, ask.model, measure, new, ask, ours=ours)
    ceiling = state.meter(ask.model, now).estimates[measure].ceiling
    # With none of our traffic in the window, the request's size gets no benefit of the doubt.
    alone_over = not meter.minute and size > ceiling
    return state, not (alone_over or never_fits(ask, Limit.of_google(measure, ceiling), ceiling))


def _with_spend_limit(state: PoolState, ask: Ask, refusal: Refusal, now: float) -> PoolState:
    pool, spent = state.meter(POOL, now), state.account.dollars(Period.TEN_MINUTES, now)
    if spent >= _LEAST_SPEND_LIMIT:
        # Google counts an answer when it ends, so more than the limit can have passed.
        old = pool.estimates.get("dollars")
        new = Estimate(None, 0, min(spent, old.amount if old else math.inf), now, now)
        state = _learning(state, POOL, "dollars", new, ask, ours=True)
    if total(pool.normal, "dollars") < spent / 2:
        return state  # Background work has filled the window, so smaller requests would not help.
    pressure = state.pressure(now)
    new_episode = not _spend_limited(state, now) and ask.sent > state.pressed_at
    if (new_episode or not pressure) and pressure < refusal.most_pressure:
        pressure += 1
    return replace(state, peak_pressure=pressure, pressed_at=now)


def _is_spend_limit(state: PoolState, ask: Ask, refusal: Refusal, now: float) -> bool:
    """Whether a 429 that gave no reason has lasted, on every model, after heavy spending."""
    window = state.account.window(Period.TEN_MINUTES, now)
    if _spend_limited(state, now) and ask.probing:
        return True
    spent = total(window, "dollars")
    if state.free_tier or not refusal.may_be_spending or spent < _LEAST_SPEND_LIMIT:
        return False
    if _spend_limited(state, now) or state.near_spend_limit(now):
        return True
    closure = [ask.probing, *state.closures(ask.meters, now).values()][-1]
    lasted = refusal.lasted >= MINUTE or (closure and closure.strikes >= _STRIKES_IN_A_MINUTE)
    # Answers that were in flight may have ended early in that minute, but none since.
    return bool(lasted) and not after(window, Period.TEN_MINUTES.end(now - MINUTE / 3))


def _spend_limited(state: PoolState, now: float) -> bool:
    closure = state.meter(POOL, now).closure
    return closure is not None and remedy_for(closure.cause).raises_pressure
