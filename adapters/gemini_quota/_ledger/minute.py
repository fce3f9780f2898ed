"""Pacing by the minute's limits, declared and learned."""

import sys
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger import claims
from gemini_quota._ledger.pace import BLUR, never_fits
from gemini_quota._ledger.permit import Ask, Hold, TooLarge, Urgency
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import TRANSIT, ModelState
from gemini_quota._ledger.window import Measure, after, total, wait_for_room
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind

_BACKGROUND_BATCH = 0.1
"""Of a limit. A larger batch of texts could neither be spread nor fit beside normal calls."""


class Room(NamedTuple):
    """The minute limits let a request through."""

    entry: ModelState
    beyond: dict[Measure, int]


def too_large(entry: ModelState, ask: Ask) -> TooLarge | None:
    # A margin divides a batch, but does not turn away a prompt that the server would take.
    margin = 1.0 if ask.load.requests > 1 else ask.margin
    declared = [(measure, limit / margin) for measure, limit in ask.declared.items()]
    learned = [(measure, pace.ceiling) for measure, pace in entry.paces.items()]
    if ask.background and ask.load.requests > 1:
        limits = [*ask.declared.items(), *((m, p.limit) for m, p in entry.paces.items() if p.limit)]
        learned += [(measure, _BACKGROUND_BATCH * limit) for measure, limit in limits]
    for measure, ceiling in declared + learned:
        if never_fits(ask.certain_load, measure, ceiling):
            return TooLarge(_minute_limit(measure, round(ceiling)))
    return None


def paced(entry: ModelState, ask: Ask, now: float, *, named: bool) -> Hold | Room:
    """`named`: the server's delay has just ended, and this request is its probe."""
    if not (entry.paces or ask.declared):
        return Room(entry, {})
    minute, limits = entry.window, dict(ask.declared)
    beyond: dict[Measure, int] = {}
    holds = [
        Hold(_minute_limit(measure, limit, Case.DECLARED_MINUTE.value), wait, wait)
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
    return max(holds, key=lambda hold: hold.wait) if holds else Room(entry, beyond)


def with_outlook(hold: Hold, entry: ModelState, ask: Ask, now: float) -> Hold:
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


def _minute_limit(measure: Measure, limit: int | None, case: str | None = None) -> Diagnosis:
    return Diagnosis(Kind.RATE_LIMIT, dimension=measure, limit=limit, quota_id=case)
