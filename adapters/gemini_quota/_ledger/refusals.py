"""What a refusal teaches the ledger: a closure, a limit, or spend pressure."""

import dataclasses
import math
import re

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import money
from gemini_quota._ledger.closure import close
from gemini_quota._ledger.outcomes import Charged, abandoned
from gemini_quota._ledger.pace import learn, never_fits
from gemini_quota._ledger.permit import Permit
from gemini_quota._ledger.remedy import MINUTE, Action, remedy_for
from gemini_quota._ledger.state import Closure, ModelState, PoolState, Scope
from gemini_quota._ledger.window import Measure, total
from gemini_quota._values.diagnosis import Diagnosis

_FREE_TIER = re.compile(r"free.?tier", re.IGNORECASE)
_STRIKES_IN_A_MINUTE = 5
_NEARLY_FULL = 0.9


class Refusal(Struct, frozen=True):
    permit: Permit
    diagnosis: Diagnosis
    jitter: float = 0.0
    charged: Charged = Charged.NOTHING
    dollars: float = 0.0
    about: str | None = None
    """The name or the variant that it concerns, where that is not the whole model."""
    down: bool = False
    """This process's recent requests show that the model serves nobody."""
    lasted: float = 0.0
    """How long the call has been getting this kind of error from this model."""
    may_be_spending: bool = False
    """The endpoint has a spend limit, and a second model is refused too, if there is one."""
    most_pressure: int = 0


class Ruling(Struct, frozen=True):
    """What a refusal turned out to be."""

    cause: Diagnosis
    closure: Closure | None = None
    too_large: bool = False


def refused(state: PoolState, refusal: Refusal, now: float) -> tuple[PoolState, Ruling]:
    permit, model = refusal.permit, refusal.permit.ask.model
    # The server's words may quote a prompt or a key, so they are never stored.
    cause = dataclasses.replace(refusal.diagnosis, message="", evidence="")
    state = abandoned(state, permit, now, refusal.charged, refusal.dollars)
    if remedy_for(cause).scope in ("call", "process"):
        return state, Ruling(cause)
    if cause.quota_id:
        state = replace(state, free_tier=bool(_FREE_TIER.search(cause.quota_id)))
    if (hidden := remedy_for(cause).may_hide) and _is_spend_limit(state, refusal, now):
        # The models that it has closed were never down.
        for name, closure in state.closures(state.models, now).items():
            if closure.cause.kind is cause.kind:
                state = state.with_closure(name, None, now)
        cause = dataclasses.replace(cause, kind=hidden)

    remedy = remedy_for(cause)
    if remedy.teaches_pace and not refusal.about:
        entry, fits = _with_pace(state.current(model, now), permit, cause, now)
        state = state.with_model(model, entry)
        if not fits:
            return state, Ruling(cause, too_large=True)
    if remedy.raises_pressure:
        state = _pressed(state, refusal, now)
    if refusal.about in state.counts.versions:
        # The name no longer leads to the model that it shared its quota with.
        versions = {name: v for name, v in state.counts.versions.items() if name != refusal.about}
        state = replace(state, counts=replace(state.counts, versions=versions))

    scope: Scope = None if remedy.scope == "pool" else refusal.about or model
    old = state.closures([scope], now).get(scope)
    if (new := closure_after(old, cause, refusal, now)) is not old:
        state = state.with_closure(scope, new, now)
    return state, Ruling(cause, new)


def closure_after(
    old: Closure | None, cause: Diagnosis, refusal: Refusal, now: float
) -> Closure | None:
    """A failure that may be partial closes a model only on evidence, or by failing its probe."""
    if remedy_for(cause).action is Action.BACK_OFF:
        probed = refusal.permit.probing
        still_down = probed is not None and remedy_for(probed.cause).action is Action.BACK_OFF
        if not (still_down or (refusal.down and not old)):
            return old
    return close(old, cause, refusal.permit, refusal.jitter, now)


def _with_pace(
    entry: ModelState, permit: Permit, cause: Diagnosis, now: float
) -> tuple[ModelState, bool]:
    """Also returns whether the request could ever fit the limit."""
    measure: Measure = "input_tokens" if cause.dimension == "input_tokens" else "requests"
    size, pace = permit.ask.load.of(measure), entry.paces.get(measure)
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
    fits = not (alone_over or never_fits(permit.ask.certain_load, measure, pace.ceiling))
    return replace(entry, paces={**entry.paces, measure: pace}), fits


def _is_spend_limit(state: PoolState, refusal: Refusal, now: float) -> bool:
    """Whether a 429 that gave no reason has lasted, on every model, after heavy spending."""
    dollars, permit = state.counts.money_at(now), refusal.permit
    if _spend_limited(state) and permit.probing:
        return True
    spent = money.settled(dollars)
    if state.free_tier or not refusal.may_be_spending or spent < money.LEAST_SPEND_LIMIT:
        return False
    if _spend_limited(state) or (dollars.limit and spent >= _NEARLY_FULL * dollars.limit):
        return True
    closure = [permit.probing, *state.closures(permit.ask.scopes, now).values()][-1]
    lasted = refusal.lasted >= MINUTE or (closure and closure.strikes >= _STRIKES_IN_A_MINUTE)
    return bool(lasted) and not money.settled(dollars, now - MINUTE / 3)


def _spend_limited(state: PoolState) -> bool:
    return state.closure is not None and remedy_for(state.closure.cause).raises_pressure


def _pressed(state: PoolState, refusal: Refusal, now: float) -> PoolState:
    dollars = money.after_refusal(state.counts.money_at(now), now)
    state = replace(state, counts=replace(state.counts, money=dollars))
    if money.mostly_background(dollars):
        return state
    pressure = state.pressure(now)
    new_episode = not _spend_limited(state) and refusal.permit.sent > state.pressed_at
    if (new_episode or not pressure) and pressure < refusal.most_pressure:
        pressure += 1
    return replace(state, peak_pressure=pressure, pressed_at=now)
