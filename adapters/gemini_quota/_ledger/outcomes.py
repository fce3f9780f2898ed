"""How the outcome of a request changes the ledger."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby

from gemini_quota._ledger.admission import TRANSIT, Hold, Ticket, closed_by
from gemini_quota._ledger.midnight import daily_reset
from gemini_quota._ledger.pace import confirm, learn, never_fits
from gemini_quota._ledger.remedy import (
    HOUR,
    MINUTE,
    REMEDIES,
    STREAK,
    Action,
    backoff,
    server_delay,
)
from gemini_quota._ledger.state import SPEND_WINDOW, Closure, ModelState, PoolState, Streak
from gemini_quota._ledger.window import WIDTH, Load, Measure, add, after, total
from gemini_quota._values.diagnosis import Diagnosis, Kind

_FREE_TIER = re.compile(r"free.?tier", re.IGNORECASE)
_OUTPUT_PRICE = 6
"""An output token, in input tokens."""
_LOWEST_SPEND_LIMIT = 2_000_000
"""In input tokens: about $10."""


@dataclass(slots=True)
class Answer:
    ticket: Ticket
    at: float
    load: Load
    """As the server reported it. For the rest of a stream: no request, and the difference."""
    output_tokens: int = 0
    whole: bool = True
    """A stream that has only begun may yet fail, so it ends no streak of failures."""


@dataclass(frozen=True, slots=True)
class Refusal:
    ticket: Ticket
    diagnosis: Diagnosis
    call: str
    lasted: float
    """How long this call has been getting this kind of error from this model."""
    jitter: float
    most_pressure: int


@dataclass(frozen=True, slots=True)
class Ruling:
    """What a refusal turned out to be, and what its call does next."""

    cause: Diagnosis
    action: Action
    final: bool = False
    """The call is done with this model, whatever the ledger says later."""
    too_large: bool = False
    hold: Hold | None = None
    """What the closure that it caused tells the next caller."""


def merged(answers: Iterable[Answer]) -> list[Answer]:
    """Runs of unpaced answers that would share a bucket, each as one."""
    result = []
    for _, run in groupby(answers, key=_bucket):
        *earlier, last = run
        load = reduce(Load.plus, (answer.load for answer in earlier), last.load)
        output = sum((answer.output_tokens for answer in earlier), last.output_tokens)
        result.append(replace(last, load=load, output_tokens=output))
    return result


def _bucket(answer: Answer) -> object:
    ticket = answer.ticket
    times = ticket.sent // WIDTH, answer.at // WIDTH
    return ticket.model, times, answer.load.requests > 0, answer.whole


def answered(state: PoolState, answer: Answer, now: float) -> tuple[PoolState, Diagnosis | None]:
    """Also returns the cause of the closure that this answer ended, if any."""
    ticket = answer.ticket
    counted = min(answer.at, ticket.sent + TRANSIT)
    cost = answer.load.input_tokens + _OUTPUT_PRICE * answer.output_tokens
    spent = add(after(state.spent, now - SPEND_WINDOW), answer.at, Load(1, cost), MINUTE)
    state = replace(state, spent=spent)
    entry = state.current(ticket.model, now)
    if answer.whole and entry.streak and entry.streak.latest <= answer.at:
        entry = replace(entry, streak=None)
    if not answer.load.requests:
        passed = add(entry.passed, counted, answer.load)
        return state.with_model(ticket.model, replace(entry, passed=passed)), None

    ended = None
    if state.closure and ticket.sent > state.closure.at:
        ended, state = state.closure.cause, replace(state, closure=None)
    if entry.closure and ticket.sent > entry.closure.at:
        # A probe that passes a full window shows that the server has begun a new one.
        passed = after(entry.passed, entry.closure.at + TRANSIT) if ticket.early else entry.passed
        ended, entry = entry.closure.cause, replace(entry, closure=None, passed=passed)
    paces = {
        measure: confirm(
            pace,
            size=answer.load.of(measure),
            sent=ticket.sent,
            counted=counted,
            on_top_of=ticket.beyond.get(measure),
        )
        for measure, pace in entry.paces.items()
    }
    entry = replace(
        _released(entry, ticket),
        passed=add(entry.passed, counted, answer.load),
        paces=paces,
    )
    return state.with_model(ticket.model, entry), ended


def abandoned(state: PoolState, ticket: Ticket, now: float) -> PoolState:
    """Give back a ticket whose request says nothing about quota."""
    if state.calm(ticket.model):
        return state
    state = replace(state, closure=_unprobed(state.closure, ticket))
    return state.with_model(ticket.model, _released(state.current(ticket.model, now), ticket))


def refused(state: PoolState, refusal: Refusal, now: float) -> tuple[PoolState, Ruling]:
    ticket = refusal.ticket
    # The server's words may quote a prompt or a key, so they are never stored.
    cause = replace(refusal.diagnosis, message="", evidence="")
    state = abandoned(state, ticket, now)
    if cause.quota_id:
        state = replace(state, free_tier=bool(_FREE_TIER.search(cause.quota_id)))
    entry = state.current(ticket.model, now)
    ruling = Ruling(cause, REMEDIES[cause.kind].action)

    if cause.kind is Kind.RATE_LIMIT:
        entry, ruling = _over_minute_limit(entry, refusal, ruling, now)
    elif ruling.action is Action.BACK_OFF:
        entry = replace(entry, streak=_lengthened(entry.streak, refusal, now))
        ruling = _judge_streak(state, entry, refusal, ruling, now)

    cause = ruling.cause
    if cause.kind is Kind.SPEND_RATE:
        state = _pressed(state, refusal, now)
    if ruling.action is not Action.BACK_OFF and not ruling.too_large:
        if REMEDIES[cause.kind].closes == "pool":
            closure = _closed(state.closure, cause, refusal, now)
            state = replace(state, closure=closure)
        else:
            closure = _closed(entry.closure, cause, refusal, now)
            entry = replace(entry, closure=closure)
        ruling = replace(ruling, hold=closed_by(closure, now))
    return state.with_model(ticket.model, entry), ruling


def _released(entry: ModelState, ticket: Ticket) -> ModelState:
    reserved = entry.reserved
    if ticket.reserved:
        reserved = add(reserved, ticket.sent + TRANSIT, ticket.load.times(-1))
    return replace(entry, reserved=reserved, closure=_unprobed(entry.closure, ticket))


def _unprobed(closure: Closure | None, ticket: Ticket) -> Closure | None:
    if closure and closure.probed_at == ticket.sent:
        return replace(closure, probed_at=None)
    return closure


def _over_minute_limit(
    entry: ModelState, refusal: Refusal, ruling: Ruling, now: float
) -> tuple[ModelState, Ruling]:
    ticket, cause = refusal.ticket, ruling.cause
    measure: Measure = "input_tokens" if cause.dimension == "input_tokens" else "requests"
    idle = not (entry.passed or entry.reserved)
    pace = entry.paces.get(measure)
    if pace is None or ticket.sent > pace.refused_at:
        # Fixed or sliding, the window that refused us began a minute before its delay ends.
        delay = cause.retry_after or 0.0
        start = math.nextafter(ticket.sent - MINUTE + (delay if delay <= MINUTE else 0.0), 0.0)
        passed = after(entry.passed, start)
        pace = learn(
            pace,
            stated=cause.limit,
            seen=total(passed, measure),
            window_start=start,
            now=now,
            probe=ticket.probe,
            test=measure in ticket.beyond,
        )
        entry = replace(entry, paces={**entry.paces, measure: pace})
    # With none of our traffic in the window, its size gets no benefit of the doubt.
    alone_over = idle and ticket.load.of(measure) > pace.ceiling
    if alone_over or never_fits(ticket.load, measure, pace.ceiling):
        return entry, Ruling(cause, Action.NEXT_MODEL, final=True, too_large=True)
    return entry, ruling


def _lengthened(streak: Streak | None, refusal: Refusal, now: float) -> Streak:
    kind = refusal.diagnosis.kind
    if streak is None or REMEDIES[streak.kind] != REMEDIES[kind]:
        return Streak(kind, now, now, 1, refusal.call)
    only_call = streak.only_call if streak.only_call == refusal.call else None
    return Streak(kind, streak.began, now, streak.length + 1, only_call)


def _judge_streak(
    state: PoolState, entry: ModelState, refusal: Refusal, ruling: Ruling, now: float
) -> Ruling:
    """Whether failures that each call would ride out alone now concern everybody."""
    cause, streak = ruling.cause, entry.streak
    assert streak is not None
    known = entry.closure is not None and REMEDIES[entry.closure.cause.kind] == REMEDIES[cause.kind]
    if cause.kind is not Kind.UNKNOWN_429:
        shared = streak.length >= STREAK and streak.only_call is None
        return Ruling(cause, Action.NEXT_MODEL) if known or shared else ruling

    served_nobody = known or (streak.length >= STREAK and now - streak.began >= MINUTE)
    outlasted = served_nobody or refusal.lasted >= MINUTE
    if (outlasted or _spend_limited(state)) and _could_have_overspent(state, now):
        return Ruling(replace(cause, kind=Kind.SPEND_RATE), Action.WAIT)
    if served_nobody:
        return Ruling(cause, Action.NEXT_MODEL, final=True)
    return replace(ruling, final=outlasted)


def _spend_limited(state: PoolState) -> bool:
    return state.closure is not None and state.closure.cause.kind is Kind.SPEND_RATE


def _could_have_overspent(state: PoolState, now: float) -> bool:
    spent = total(after(state.spent, now - SPEND_WINDOW), "input_tokens")
    return not state.free_tier and spent > _LOWEST_SPEND_LIMIT


def _pressed(state: PoolState, refusal: Refusal, now: float) -> PoolState:
    pressure = state.pressure(now)
    new_episode = not _spend_limited(state) and refusal.ticket.sent > state.pressed_at
    if (new_episode or not pressure) and pressure < refusal.most_pressure:
        pressure += 1
    return replace(state, peak_pressure=pressure, pressed_at=now)


def _closed(old: Closure | None, cause: Diagnosis, refusal: Refusal, now: float) -> Closure:
    in_flight_then = old is not None and refusal.ticket.sent <= old.at
    strikes = 1
    if old and old.cause.kind is cause.kind:
        strikes = old.strikes + (not in_flight_then)
    ends = now + _closed_for(cause, strikes, refusal.jitter, now)
    if old and in_flight_then and old.ends >= ends:
        return old
    return Closure(cause, now, min(ends, now + HOUR), ends, strikes)


def _closed_for(cause: Diagnosis, strikes: int, jitter: float, now: float) -> float:
    remedy = REMEDIES[cause.kind]
    delay = min(server_delay(cause.retry_after, jitter), HOUR)
    if cause.kind is Kind.DAILY_QUOTA:
        return daily_reset(now, cause.retry_after) - now + 1 + jitter
    if cause.kind is Kind.UNKNOWN_429:
        return max(delay, min(MINUTE * 2.0 ** min(strikes - 1, 10), HOUR))
    if remedy.closed_for is not None:
        return max(remedy.closed_for, delay if remedy.passes else 0.0)
    if cause.kind is Kind.RATE_LIMIT and delay:
        return delay
    return max(delay, backoff(strikes, None, jitter))
