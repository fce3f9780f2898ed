"""The circuit breaker: a refusal makes a closure, and a probe that is not refused ends it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold, Urgency
from gemini_quota._ledger.remedy import HOUR, Action, Strike, remedy_for
from gemini_quota._ledger.state import POOL, Closure, PoolState
from gemini_quota._ledger.window import total
from gemini_quota._values.diagnosis import Diagnosis

_SOONEST_PROBE = 15.0
"""Seconds between probes while calls pass a model over. An outage costs four refusals a minute."""
_SILENT_PROBE = 2 * _SOONEST_PROBE
"""Where refusals take longer than this, as timeouts do, another probe goes meanwhile."""


def close(old: Closure | None, cause: Diagnosis, ask: Ask, jitter: float, now: float) -> Closure:
    """The closure after a refusal. Requests that were already in flight add no strike to it."""
    in_flight_then = old is not None and ask.sent <= old.at
    strikes = 1
    if (earlier := old or ask.probing) and earlier.cause.kind is cause.kind:
        strikes = earlier.strikes + (not in_flight_then)
    strike = Strike(strikes, cause.retry_after, jitter, now - ask.sent, now)
    ends = now + remedy_for(cause).closed_for(strike)
    if old and in_flight_then and old.ends >= ends:
        return old
    return Closure(cause, now, min(ends, now + HOUR), ends, strikes)


def closures_for(state: PoolState, ask: Ask, now: float) -> dict[str, Closure]:
    """The closures that this request has to wait for, or to probe."""

    def binds(closure: Closure) -> bool:
        remedy, meter = remedy_for(closure.cause), state.meter(ask.model, now)
        if remedy.action is Action.BACK_OFF:
            return ask.urgency < Urgency.INSISTENT
        tokens = meter.estimates.get("input_tokens")
        if (
            remedy.teaches_pace
            and closure.cause.dimension == "input_tokens"
            and tokens
            and tokens.seen
        ):
            # That a large prompt did not fit says nothing against a small one.
            fits = total(meter.minute, "input_tokens") + ask.load.input_tokens <= tokens.amount
            return ask.was_refused or tokens.unsure or not fits
        return True

    return {name: each for name, each in state.closures(ask.meters, now).items() if binds(each)}


def hold_by(closure: Closure, ask: Ask, now: float) -> Hold | None:
    """The closure's hold on a request, or `None` if the request may go as the probe."""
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


def is_ended_by_answer(closure: Closure, ask: Ask) -> bool:
    outage = remedy_for(closure.cause).action is Action.BACK_OFF
    return ask.sent > closure.at and (outage or ask.sent >= closure.probe_due)


def reopen(
    state: PoolState, names: Iterable[str], now: float, is_over: Callable[[Closure], bool]
) -> PoolState:
    for name, closure in state.closures(names, now).items():
        if is_over(closure):
            meter = state.meter(name, now)
            if name != POOL and meter.estimates:
                # The server has forgotten what came before the window that let the probe through.
                meter = meter.since(max(each.window_start for each in meter.estimates.values()))
            state = state.changed(
                name, now, closure=None, answered=meter.answered, reserved=meter.reserved
            )
    return state


def unprobed(state: PoolState, ask: Ask, now: float) -> PoolState:
    """Let another probe go, because this one has proved nothing."""
    for name, closure in state.closures(ask.meters if ask.probing else (), now).items():
        if closure.probed_at == ask.sent:
            state = state.changed(name, now, closure=replace(closure, probed_at=None))
    return state


def _verdict_time(closure: Closure, ask: Ask) -> float:
    """How long a probe's refusal could take: a quarter more than the slowest recent one."""
    seen = ask.refusal_times.get(closure.cause.kind, 0.0)
    return max(remedy_for(closure.cause).refused_within, 1.25 * seen)
