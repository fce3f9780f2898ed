"""Settling a request, which replaces its reservation with what it used."""

from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import caps
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.breaker import is_ended_by_answer, reopen, unprobed
from gemini_quota._ledger.state import POOL, Meter, PoolState
from gemini_quota._ledger.window import Load, Period, add

_USUAL_TRANSIT = 0.2
"""The server is taken to have counted an answered request this long after it was sent."""


class Charged(IntEnum):
    """What a request that brought no answer is taken to have used."""

    NOTHING = 0
    QUOTA = 1
    """It failed, and Gemini counts that against the day, and perhaps the minute."""
    ESTIMATE = 2
    """It may have been served."""


class Answer(Struct, frozen=True):
    ask: Ask
    at: float
    used: Load
    names: tuple[str, str] | None = None
    """The name that was asked for, and the model that the reply says is behind it."""


def answered(state: PoolState, answer: Answer, now: float) -> PoolState:
    ask, used = answer.ask, answer.used
    state = reopen(state, ask.meters, now, lambda closure: is_ended_by_answer(closure, ask))
    state = paid(state, ask, Charged.ESTIMATE, used.dollars, answer.at, now)
    if answer.names and answer.names not in state.versions.items():
        state = replace(state, versions={**state.versions, **dict([answer.names])})
    pool, model = state.meter(POOL, now), _unreserved(state.meter(ask.model, now), ask, used)
    counted_at = min(answer.at, ask.sent + _USUAL_TRANSIT)
    model = replace(
        _with_answer(model, answer, used.traffic),
        answered=add(model.answered, Period.MINUTE, counted_at, used.traffic),
    )
    pool = _with_answer(pool, answer, Load(dollars=used.dollars))
    return replace(state, meters={**state.meters, POOL: pool, ask.model: model})


def _with_answer(meter: Meter, answer: Answer, load: Load) -> Meter:
    ask, normal = answer.ask, meter.normal
    if not (ask.background or ask.batch):
        normal = add(normal, Period.TEN_MINUTES, answer.at, load)
    estimates = {}
    for measure, estimate in meter.estimates.items():
        passed = ask.tests[measure] + load.of(measure) if measure in ask.tests else None
        estimates[measure] = estimate.confirmed(ask.sent, passed)
    return replace(meter, estimates=estimates, normal=normal)


def abandoned(
    state: PoolState, ask: Ask, now: float, charged: Charged, dollars: float = 0.0
) -> PoolState:
    """Settle a request that brought no answer."""
    state = paid(unprobed(state, ask, now), ask, charged, dollars, now, now)
    # Against a learned limit, tests and refusals find out whether failures count.
    declared = any(limit.period is Period.MINUTE for limit in ask.limits)
    if charged >= (Charged.QUOTA if declared else Charged.ESTIMATE):
        return state
    meter = _unreserved(state.meter(ask.model, now), ask, Load())
    return replace(state, meters={**state.meters, ask.model: meter})


def paid(
    state: PoolState, ask: Ask, charged: Charged, dollars: float, at: float, now: float
) -> PoolState:
    """Settle a request in the account alone, which is all that a tenant's or a job's record has."""
    account = caps.settled(state.account, ask, dollars, at, now)
    if charged is Charged.NOTHING:
        account = caps.counted(account, ask, Load(-ask.load.requests), at)
    return replace(state, account=account)


def _unreserved(meter: Meter, ask: Ask, used: Load) -> Meter:
    """A model's meter without the request's reservation in its minute."""
    booked = ask.load.traffic
    estimates = {
        measure: estimate.recounted(ask.sent, used.of(measure) - booked.of(measure))
        for measure, estimate in meter.estimates.items()
    }
    reserved = add(meter.reserved, Period.MINUTE, ask.booked, booked.times(-1))
    return replace(meter, reserved=reserved, estimates=estimates)
