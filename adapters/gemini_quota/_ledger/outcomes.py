"""How the outcome of a request changes the ledger."""

import math
import re
from dataclasses import dataclass, replace

from gemini_quota._ledger.closure import close, is_ended_by_answer, unprobed
from gemini_quota._ledger.pace import confirm, learn, never_fits, recount
from gemini_quota._ledger.permit import Permit
from gemini_quota._ledger.remedy import MINUTE, Action, remedy_for
from gemini_quota._ledger.state import SPEND_WINDOW, Closure, ModelState, PoolState
from gemini_quota._ledger.window import NO_LOAD, Load, Measure, add, after, total
from gemini_quota._values.diagnosis import Diagnosis

_FREE_TIER = re.compile(r"free.?tier", re.IGNORECASE)
_OUTPUT_PRICE = 6
"""An output token, in input tokens."""
_LOWEST_SPEND_LIMIT = 2_000_000
"""In input tokens: about $10."""
_USUAL_TRANSIT = 0.2
"""Of a request that was answered. Every minute of a paced queue is longer by this much."""
_STRIKES_IN_A_MINUTE = 5


@dataclass(frozen=True, slots=True)
class Answer:
    permit: Permit
    at: float
    input_tokens: int
    """As the server reported them."""
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Refusal:
    permit: Permit
    diagnosis: Diagnosis
    jitter: float = 0.0
    down: bool = False
    """This process's recent requests show that the model serves nobody."""
    lasted: float = 0.0
    """How long every model that the call could try has been failing in this way."""
    everywhere: bool = False
    """The call has no other model of this pool that might be answering."""
    most_pressure: int = 0


@dataclass(frozen=True, slots=True)
class Ruling:
    """What a refusal turned out to be."""

    cause: Diagnosis
    closure: Closure | None = None
    too_large: bool = False


def answered(state: PoolState, answer: Answer, now: float) -> PoolState:
    permit = answer.permit
    load = Load(permit.load.requests, answer.input_tokens)
    cost = answer.input_tokens + _OUTPUT_PRICE * answer.output_tokens
    spent = add(after(state.spent, now - SPEND_WINDOW), answer.at, Load(1, cost), MINUTE)
    state = state.reopened(permit.model, now, lambda closure: is_ended_by_answer(closure, permit))
    entry = _settled(state.current(permit.model, now), permit, load)
    entry = replace(
        entry,
        streak=None,
        passed=add(entry.passed, min(answer.at, permit.sent + _USUAL_TRANSIT), load),
        paces={
            measure: confirm(pace, load.of(measure), permit.sent, permit.beyond.get(measure))
            for measure, pace in entry.paces.items()
        },
    )
    return replace(state, spent=spent).with_model(permit.model, entry)


def abandoned(state: PoolState, permit: Permit, now: float, *, counted: bool) -> PoolState:
    """Its request says nothing about quota. If the server may have `counted` it, it stays so."""
    entry = state.current(permit.model, now)
    entry = replace(entry, closure=unprobed(entry.closure, permit))
    state = replace(state, closure=unprobed(state.closure, permit))
    return state.with_model(permit.model, entry if counted else _settled(entry, permit, NO_LOAD))


def refused(state: PoolState, refusal: Refusal, now: float) -> tuple[PoolState, Ruling]:
    permit = refusal.permit
    # The server's words may quote a prompt or a key, so they are never stored.
    cause = replace(refusal.diagnosis, message="", evidence="")
    state = abandoned(state, permit, now, counted=False)
    if cause.quota_id and remedy_for(cause).scope != "call":
        state = replace(state, free_tier=bool(_FREE_TIER.search(cause.quota_id)))
    entry = state.current(permit.model, now)

    if (hidden := remedy_for(cause).may_hide) and _is_spend_limit(state, entry, refusal, now):
        cause = replace(cause, kind=hidden)
    remedy = remedy_for(cause)
    if remedy.teaches_pace:
        entry, fits = _with_pace(entry, permit, cause, now)
        if not fits:
            return state.with_model(permit.model, entry), Ruling(cause, too_large=True)
    if remedy.raises_pressure:
        state = _pressed(state, refusal, now)

    closure = None
    if remedy.scope == "pool":
        closure = close(state.closure, cause, permit, refusal.jitter, now)
        state = replace(state, closure=closure)
    elif remedy.scope == "model":
        closure = model_closure(entry.closure, cause, refusal, now)
        entry = replace(entry, closure=closure)
    return state.with_model(permit.model, entry), Ruling(cause, closure)


def model_closure(
    old: Closure | None, cause: Diagnosis, refusal: Refusal, now: float
) -> Closure | None:
    """A failure that may be partial closes a model only on evidence, or by failing its probe."""
    if remedy_for(cause).action is Action.BACK_OFF:
        probed = refusal.permit.probing
        still_down = probed is not None and remedy_for(probed.cause).action is Action.BACK_OFF
        if not (still_down or (refusal.down and not old)):
            return old
    return close(old, cause, refusal.permit, refusal.jitter, now)


def _settled(entry: ModelState, permit: Permit, load: Load) -> ModelState:
    """Without the permit's reservation, whose request has in the end counted for `load`."""
    paces = {
        measure: recount(pace, permit.sent, load.of(measure) - permit.load.of(measure))
        for measure, pace in entry.paces.items()
    }
    reserved = add(entry.reserved, permit.booked, permit.load.times(-1))
    return replace(entry, reserved=reserved, paces=paces)


def _with_pace(
    entry: ModelState, permit: Permit, cause: Diagnosis, now: float
) -> tuple[ModelState, bool]:
    """Also returns whether the request could ever fit the limit."""
    measure: Measure = "input_tokens" if cause.dimension == "input_tokens" else "requests"
    size, pace = permit.load.of(measure), entry.paces.get(measure)
    if pace is None or permit.sent > pace.refused_at:
        # Fixed or sliding, the window that refused us began a minute before its delay ends.
        delay = cause.retry_after or 0.0
        start = math.nextafter(permit.sent - MINUTE + (delay if delay <= MINUTE else 0.0), 0.0)
        pace = learn(
            pace,
            stated=cause.limit,
            seen=total(entry.sent_after(start), measure),
            explained=total(entry.window, measure) + size > (cause.limit or 0),
            window_start=start,
            now=now,
            probe=permit.probing is not None,
            test=measure in permit.beyond,
        )
    # With none of our traffic in the window, its size gets no benefit of the doubt.
    alone_over = not entry.window and size > pace.ceiling
    fits = not (alone_over or never_fits(permit.load, measure, pace.ceiling))
    return replace(entry, paces={**entry.paces, measure: pace}), fits


def _is_spend_limit(state: PoolState, entry: ModelState, refusal: Refusal, now: float) -> bool:
    """Whether a 429 that gave no reason has lasted, on every model, after heavy spending."""
    closure = entry.closure or refusal.permit.probing
    lasted = closure and (closure.strikes >= _STRIKES_IN_A_MINUTE or refusal.lasted >= MINUTE)
    if not (_spend_limited(state) or (lasted and refusal.everywhere)):
        return False
    spent = total(after(state.spent, now - SPEND_WINDOW), "input_tokens")
    return not state.free_tier and spent > _LOWEST_SPEND_LIMIT


def _spend_limited(state: PoolState) -> bool:
    return state.closure is not None and remedy_for(state.closure.cause).raises_pressure


def _pressed(state: PoolState, refusal: Refusal, now: float) -> PoolState:
    pressure = state.pressure(now)
    new_episode = not _spend_limited(state) and refusal.permit.sent > state.pressed_at
    if (new_episode or not pressure) and pressure < refusal.most_pressure:
        pressure += 1
    return replace(state, peak_pressure=pressure, pressed_at=now)
