"""The life of a closure: a refusal makes it, a probe tests it, and one that passes ends it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gemini_quota._ledger.permit import Ask, Hold, Permit, Urgency
from gemini_quota._ledger.remedy import HOUR, Action, Strike, remedy_for
from gemini_quota._ledger.state import TRANSIT, Closure, PoolState, Scope
from gemini_quota._ledger.window import after
from gemini_quota._values.diagnosis import Diagnosis

_SOONEST_PROBE = 15.0
"""How often an eager caller probes a model that is down."""
_SILENT_PROBE = 30.0
"""Where refusals take longer than this, as timeouts do, another probe goes meanwhile."""


def close(
    old: Closure | None, cause: Diagnosis, permit: Permit, jitter: float, now: float
) -> Closure:
    """The refusals of requests sent before the closure are one episode with it."""
    in_flight_then = old is not None and permit.sent <= old.at
    strikes = 1
    if (earlier := old or permit.probing) and earlier.cause.kind is cause.kind:
        strikes = earlier.strikes + (not in_flight_then)
    strike = Strike(strikes, cause.retry_after, jitter, now - permit.sent, now)
    ends = now + remedy_for(cause).closed_for(strike)
    if old and in_flight_then and old.ends >= ends:
        return old
    return Closure(cause, now, min(ends, now + HOUR), ends, strikes)


def hold_by(closure: Closure, ask: Ask, now: float) -> Hold | None:
    """`None` where the request may go as the probe."""
    action = remedy_for(closure.cause).action
    due, ends = closure.probe_due, closure.ends
    if action is Action.BACK_OFF and ask.urgency >= Urgency.EAGER:
        due = ends = min(due, closure.at + max(_SOONEST_PROBE, closure.cause.retry_after or 0))
    skip = action is not Action.WAIT
    if closure.probed_at is not None:
        left = closure.probed_at + min(_verdict_time(closure, ask), _SILENT_PROBE) - now
        return Hold(closure.cause, 0.0, left, skip) if left > 0 else None
    return Hold(closure.cause, ends - now, due - now, skip) if now < due else None


def probe_has_passed(closure: Closure, ask: Ask, now: float) -> bool:
    """A refusal comes back quickly and an answer takes seconds, so nobody waits for the answer."""
    return closure.probed_at is not None and now >= closure.probed_at + _verdict_time(closure, ask)


def is_ended_by_answer(closure: Closure, permit: Permit) -> bool:
    outage = remedy_for(closure.cause).action is Action.BACK_OFF
    return permit.sent > closure.at and (outage or permit.sent >= closure.probe_due)


def reopen(
    state: PoolState, scopes: Iterable[Scope], now: float, is_over: Callable[[Closure], bool]
) -> PoolState:
    for scope, closure in state.closures(scopes, now).items():
        if is_over(closure):
            state = state.with_closure(scope, None, now)
            if scope and (entry := state.models[scope]).paces:
                # The server has forgotten what came before the window that let a request through.
                start = max(pace.window_start for pace in entry.paces.values())
                passed, reserved = (
                    after(entry.passed, start),
                    after(entry.reserved, start + TRANSIT),
                )
                state = state.with_model(scope, replace(entry, passed=passed, reserved=reserved))
    return state


def unprobed(state: PoolState, permit: Permit, now: float) -> PoolState:
    """Its probe has proved nothing, so another may go."""
    for scope, closure in state.closures(permit.ask.scopes if permit.probing else (), now).items():
        if closure.probed_at == permit.sent:
            state = state.with_closure(scope, replace(closure, probed_at=None), now)
    return state


def _verdict_time(closure: Closure, ask: Ask) -> float:
    seen = ask.refusal_times.get(closure.cause.kind, 0.0)
    return max(remedy_for(closure.cause).refused_within, 1.25 * seen)
