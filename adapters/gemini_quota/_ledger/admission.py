"""Whether a request may be sent now."""

import sys
from dataclasses import replace
from typing import NamedTuple

from gemini_quota._ledger import claims
from gemini_quota._ledger.closure import hold_by, probe_has_passed
from gemini_quota._ledger.pace import BLUR, never_fits
from gemini_quota._ledger.permit import Admission, Ask, Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.remedy import MINUTE, Action, remedy_for
from gemini_quota._ledger.state import TRANSIT, Closure, ModelState, PoolState
from gemini_quota._ledger.window import Measure, add, after, room, total, wait_for_room
from gemini_quota._values.diagnosis import Diagnosis, Kind


class _Room(NamedTuple):
    """The minute limits let a request through."""

    entry: ModelState
    beyond: dict[Measure, int]


def admit(state: PoolState, ask: Ask, now: float) -> tuple[PoolState, Admission]:
    state = state.reopened(ask.model, now, lambda closure: probe_has_passed(closure, ask, now))
    entry = state.current(ask.model, now)
    if verdict := too_large(entry, ask):
        return state, verdict

    closures = [
        each for each in (state.closure, entry.closure) if each and _binds(each, entry, ask)
    ]
    holds = [hold for closure in closures if (hold := hold_by(closure, ask, now))]
    paced = _paced(entry, ask, now, probe=entry.closure in closures)
    if holds or isinstance(paced, Hold):
        longest = max(holds, key=lambda hold: hold.wait) if holds else paced
        assert isinstance(longest, Hold)
        if not remedy_for(longest.cause).teaches_pace:
            return state, longest
        entry = claims.with_claims(entry, ask, now, waiting=True)
        return state.with_model(ask.model, entry), _with_outlook(longest, entry, ask, now)

    probing = closures[-1] if closures else None
    permit = Permit(ask.model, ask.load, now, state.pressure(now), probing, paced.beyond)
    entry = claims.with_claims(paced.entry, ask, now, waiting=False)
    entry = replace(entry, reserved=add(entry.reserved, permit.booked, ask.load))
    if entry.closure in closures:
        entry = replace(entry, closure=replace(closures[-1], probed_at=now))
    if state.closure in closures:
        state = replace(state, closure=replace(closures[0], probed_at=now))
    return state.with_model(ask.model, entry), permit


def too_large(entry: ModelState, ask: Ask) -> TooLarge | None:
    # A margin divides a batch, but does not turn away a prompt that the server would take.
    margin = 1.0 if ask.load.requests > 1 else ask.margin
    declared = [(measure, limit / margin) for measure, limit in ask.declared.items()]
    learned = [(measure, pace.ceiling) for measure, pace in entry.paces.items()]
    for measure, ceiling in declared + learned:
        if never_fits(ask.load, measure, ceiling):
            return TooLarge(_minute_limit(measure, round(ceiling)))
    return None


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


def _paced(entry: ModelState, ask: Ask, now: float, *, probe: bool) -> Hold | _Room:
    if not (entry.paces or ask.declared):
        return _Room(entry, {})
    minute, limits = entry.window, dict(ask.declared)
    named = probe and entry.closure is not None and remedy_for(entry.closure.cause).teaches_pace
    beyond: dict[Measure, int] = {}
    holds = [
        Hold(_minute_limit(measure, limit), wait, wait)
        for measure, limit in ask.declared.items()
        if (wait := wait_for_room(minute, ask.load, {measure: limit}, now)) > 0
    ]
    for measure, pace in entry.paces.items():
        if not pace.limit:
            continue
        window, cause = pace.counted(minute, now), _minute_limit(measure, pace.limit)
        size, used = ask.load.of(measure), total(window, measure)
        wait = wait_for_room(window, ask.load, {measure: pace.limit}, now)
        if used + size <= pace.limit:
            forgotten = total(minute, measure) - used
            limits[measure] = min(pace.limit + forgotten, limits.get(measure, sys.maxsize))
        elif named:
            # The server has named this moment, which outranks our own count. If the probe passes
            # long before that count would allow it, the server has begun a new window.
            if wait > BLUR and not pace.crowded and pace.window_start < pace.refused_at:
                start = max(pace.window_start + MINUTE, pace.refused_at + TRANSIT)
                renewed = replace(pace, window_start=start)
                entry = replace(entry, paces={**entry.paces, measure: renewed})
        elif not used or (pace.unsure and ask.urgency is Urgency.INSISTENT):
            beyond[measure] = used
        elif pace.may_test(window, measure, size, now):
            beyond[measure] = used
            # A test that overtook an earlier call would get that call refused in its stead.
            # Steady traffic always has a few on their way, but it soon has room for them too.
            in_transit = total(after(entry.reserved, now), measure)
            if in_transit > (pace.negligible if wait <= BLUR else 0) and not pace.tests_passed:
                holds.append(Hold(cause, 0.0, TRANSIT))
        else:
            wait = min(wait, pace.longest_wait(now))
            holds.append(Hold(cause, wait, wait))
    if limits and not holds and claims.would_delay_earlier(entry, ask, limits, now):
        holds.append(Hold(_minute_limit(max(limits), None), 0.0, TRANSIT))
    return max(holds, key=lambda hold: hold.wait) if holds else _Room(entry, beyond)


def _with_outlook(hold: Hold, entry: ModelState, ask: Ask, now: float) -> Hold:
    """With what the calls behind this one need for judging their own wait."""
    learned = {
        measure: pace
        for measure, pace in entry.paces.items()
        if 0 < pace.limit < ask.declared.get(measure, pace.limit + 1)
    }
    return replace(
        hold,
        recheck=min(hold.recheck, claims.LIFE / 2),
        limits={**ask.declared, **{measure: pace.limit for measure, pace in learned.items()}},
        settled=not any(pace.unsure or pace.test_due(now) for pace in learned.values()),
        contested=any(pace.unsure for pace in learned.values()),
    )


def _minute_limit(measure: Measure, limit: int | None) -> Diagnosis:
    return Diagnosis(Kind.RATE_LIMIT, dimension=measure, limit=limit)
