"""The life of a closure: a refusal makes it, a probe tests it, and one that passes ends it."""

from dataclasses import replace

from gemini_quota._ledger.permit import Ask, Hold, Permit, Urgency
from gemini_quota._ledger.remedy import HOUR, Action, Strike, remedy_for
from gemini_quota._ledger.state import Closure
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
    ends = now + remedy_for(cause).closed_for(Strike(strikes, cause.retry_after, jitter, now))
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


def unprobed(closure: Closure | None, permit: Permit) -> Closure | None:
    """Its probe has proved nothing, so another may go."""
    if closure and closure.probed_at == permit.sent and permit.probing:
        return replace(closure, probed_at=None)
    return closure


def _verdict_time(closure: Closure, ask: Ask) -> float:
    return max(remedy_for(closure.cause).refused_within, 1.25 * ask.refusal_time)
