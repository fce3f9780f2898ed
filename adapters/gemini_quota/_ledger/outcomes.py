"""Settling a permit: with its answer, or for a request that brought none."""

from collections.abc import Iterable
from enum import IntEnum
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import money
from gemini_quota._ledger.background import with_normal
from gemini_quota._ledger.closure import is_ended_by_answer, reopen, unprobed
from gemini_quota._ledger.pace import confirm, recount
from gemini_quota._ledger.permit import Permit
from gemini_quota._ledger.state import TRANSIT, ModelState, PoolState
from gemini_quota._ledger.window import NO_LOAD, WIDTH, Load, add

_USUAL_TRANSIT = 0.2
"""Of a request that was answered. Every minute of a paced queue is longer by this much."""


class Charged(IntEnum):
    """What a request that brought no answer is taken to have used."""

    NOTHING = 0
    QUOTA = 1
    """It failed, and Gemini counts that against the day, and perhaps the minute."""
    ESTIMATE = 2
    """It may have been served."""


class Answer(Struct, frozen=True):
    permit: Permit
    at: float
    input_tokens: int
    dollars: float = 0.0
    names: tuple[str, str] | None = None
    """The name that was asked for, and the model that the reply says is behind it."""
    count: int = 1
    """How many answers have been merged into it."""


def merged(answers: Iterable[Answer]) -> list[Answer]:
    """Those of one lease that share a bucket, each as one. A busy process has hundreds."""
    groups: dict[object, list[Answer]] = {}
    for answer in answers:
        permit = answer.permit
        leased = permit.booked != permit.sent + TRANSIT
        key = permit.booked, permit.ask.line, permit.ask.model, permit.sent // WIDTH, answer.names
        groups.setdefault(key if leased else id(answer), []).append(answer)
    return [group[0] if len(group) == 1 else _sum(group) for group in groups.values()]


def _sum(answers: list[Answer]) -> Answer:
    last, asks = answers[-1], [answer.permit.ask for answer in answers]
    load = reduce(Load.plus, (ask.load for ask in asks))
    ask = replace(last.permit.ask, load=load, cost=sum(ask.cost for ask in asks))
    return replace(
        last,
        permit=replace(last.permit, ask=ask, sent=max(answer.permit.sent for answer in answers)),
        input_tokens=sum(answer.input_tokens for answer in answers),
        dollars=sum(answer.dollars for answer in answers),
        count=len(answers),
    )


def answered(state: PoolState, answer: Answer, now: float) -> PoolState:
    permit, ask = answer.permit, answer.permit.ask
    load = Load(ask.load.requests, answer.input_tokens)
    state = reopen(state, ask.scopes, now, lambda closure: is_ended_by_answer(closure, permit))
    entry = _unreserved(state.current(ask.model, now), permit, load)
    entry = replace(
        entry,
        streak=None,
        passed=add(entry.passed, min(answer.at, permit.sent + _USUAL_TRANSIT), load),
        paces={
            measure: confirm(
                pace, load.of(measure), answer.count, permit.sent, permit.beyond.get(measure)
            )
            for measure, pace in entry.paces.items()
        },
    )
    own = state.counts.of(ask.model, now)
    normal = own.normal if ask.background else with_normal(own.normal, load, answer.at)
    own = replace(own, dollars=own.dollars + answer.dollars, normal=normal)
    dollars = money.settle(state.counts.money_at(now), permit, answer.dollars, answer.at)
    if permit.beyond_dollars is not None:
        dollars = money.after_test(dollars, permit.beyond_dollars, answer.dollars)
    counts = state.counts.with_model(ask.model, own, dollars)
    if answer.names and answer.names not in counts.versions.items():
        counts = replace(counts, versions={**counts.versions, **dict([answer.names])})
    return replace(state, counts=counts).with_model(ask.model, entry)


def abandoned(
    state: PoolState, permit: Permit, now: float, charged: Charged, cost: float = 0.0
) -> PoolState:
    """Its request says nothing about quota."""
    ask, state = permit.ask, unprobed(state, permit, now)
    entry, own = state.current(ask.model, now), state.counts.of(ask.model, now)
    # Against a learned limit, tests and refusals find out whether failures count.
    if charged < (Charged.QUOTA if ask.declared else Charged.ESTIMATE):
        entry = _unreserved(entry, permit, NO_LOAD)
    if not charged and permit.day_ends == own.day_ends:
        own = replace(own, requests=max(0, own.requests - ask.load.requests))
    dollars = money.settle(state.counts.money_at(now), permit, cost, now)
    counts = state.counts.with_model(ask.model, replace(own, dollars=own.dollars + cost), dollars)
    return replace(state, counts=counts).with_model(ask.model, entry)


def _unreserved(entry: ModelState, permit: Permit, load: Load) -> ModelState:
    """Without the permit's reservation, whose request has in the end counted for `load`."""
    booked = permit.ask.load
    paces = {
        measure: recount(pace, permit.sent, load.of(measure) - booked.of(measure))
        for measure, pace in entry.paces.items()
    }
    return replace(
        entry, reserved=add(entry.reserved, permit.booked, booked.times(-1)), paces=paces
    )
