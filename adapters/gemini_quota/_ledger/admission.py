"""Whether a request may be sent now."""

from msgspec.structs import replace

from gemini_quota._ledger import background, claims, minute, money
from gemini_quota._ledger.closure import hold_by, probe_has_passed, reopen
from gemini_quota._ledger.counts import ModelCounts
from gemini_quota._ledger.permit import Admission, Ask, Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.remedy import HOUR, MINUTE, Action, remedy_for
from gemini_quota._ledger.state import TRANSIT, Closure, ModelState, PoolState
from gemini_quota._ledger.window import add, room
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind


def admit(
    state: PoolState, ask: Ask, now: float, *, valid_for: float = 0.0
) -> tuple[PoolState, Admission]:
    """Every rule gives a hold, or what changes if the request goes. It goes if none holds it."""
    if (name := state.counts.shared_name(ask.model)) != ask.model:
        ask = replace(ask, model=name)
    state = reopen(state, ask.scopes, now, lambda closure: probe_has_passed(closure, ask, now))
    entry, counts = state.current(ask.model, now), state.counts.of(ask.model, now)
    dollars = state.counts.money_at(now)
    if verdict := minute.too_large(entry, ask) or money.never_fits(dollars, ask):
        return state, verdict
    if (by_day := _day_used_up(counts, ask, now)) and counts.requests < (ask.daily or 0):
        return state, TooLarge(by_day.cause)  # A part of this batch of texts still fits.
    if not ask.background and now - dollars.normal_at > MINUTE:
        dollars = replace(dollars, normal_at=now)
        state = replace(state, counts=replace(state.counts, money=dollars))

    closures = {
        scope: closure
        for scope, closure in state.closures(ask.scopes, now).items()
        if _binds(closure, entry, ask)
    }
    named = ask.model in closures and remedy_for(closures[ask.model].cause).teaches_pace
    by_minute = minute.paced(entry, ask, now, named=named)
    by_share = background.paced(entry, counts, ask, now) if ask.background else counts
    by_dollars = money.paced(dollars, ask, now)
    replies = [
        *(hold_by(closure, ask, now) for closure in closures.values()),
        *(by_minute, by_share, by_dollars),
        *(by_day, money.used_up(dollars, ask, now)),
    ]
    if holds := [reply for reply in replies if isinstance(reply, Hold)]:
        hold = max(holds, key=lambda hold: (hold.skip, hold.wait))
        if not remedy_for(hold.cause).teaches_pace:
            return state, hold
        state = state.with_model(ask.model, claims.with_claims(entry, ask, now, waiting=True))
        return state, minute.with_outlook(hold, entry, ask, now)
    assert not isinstance(by_minute, Hold)
    assert not isinstance(by_share, Hold)
    assert not isinstance(by_dollars, Hold)

    dollars, beyond_dollars = by_dollars
    permit = Permit(
        ask,
        sent=now,
        booked=now + valid_for + TRANSIT,
        day_ends=counts.day_ends,
        pressure=state.pressure(now),
        probing=[None, *closures.values()][-1],
        beyond=by_minute.beyond,
        beyond_dollars=beyond_dollars,
    )
    dollars = money.reserve(dollars, permit)
    counts = replace(by_share, requests=counts.requests + ask.load.requests)
    entry = claims.with_claims(by_minute.entry, ask, now, waiting=False)
    entry = replace(entry, reserved=add(entry.reserved, permit.booked, ask.load))
    state = replace(state, counts=state.counts.with_model(ask.model, counts, dollars))
    state = state.with_model(ask.model, entry)
    for scope, closure in closures.items():
        state = state.with_closure(scope, replace(closure, probed_at=now), now)
    if nearly_spent := money.nearly_used_up(dollars, ask):
        permit = replace(permit, nearly_spent=nearly_spent)
    return state, permit


def _day_used_up(counts: ModelCounts, ask: Ask, now: float) -> Hold | None:
    if ask.daily is None or counts.requests + ask.load.requests <= ask.daily:
        return None
    cause = Diagnosis(
        Kind.DAILY_QUOTA, "requests", limit=ask.daily, quota_id=Case.DECLARED_DAY.value
    )
    return Hold(cause, counts.day_ends - now, min(counts.day_ends - now, HOUR), skip=True)


def _binds(closure: Closure, entry: ModelState, ask: Ask) -> bool:
    remedy = remedy_for(closure.cause)
    if remedy.action is Action.BACK_OFF:
        return ask.urgency < Urgency.INSISTENT
    pace = entry.paces.get("input_tokens")
    if remedy.teaches_pace and closure.cause.dimension == "input_tokens" and pace and pace.seen:
        # That a large prompt did not fit says nothing against a small one.
        fits = ask.load.input_tokens <= room(entry.window, "input_tokens", pace.limit)
        return ask.was_refused or pace.unsure or not fits
    return True
