"""Whose turn it is, among the lines of every process.

Normal calls go before background work, and then earlier calls before later ones. A call may go out
of turn if that delays nobody, so small prompts can use the room that a large one cannot.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from gemini_quota._ledger.pacing import Gauge
from gemini_quota._ledger.permit import Ask, Hold
from gemini_quota._ledger.state import TRANSIT, Claim, Meter
from gemini_quota._ledger.window import after, total

CLAIM_LIFE = 8.0
"""A claim lapses unless its line asks again within this long, which it does at half that."""
_MOST_CLAIMS = 64


def hold_by(gauge: Gauge, ask: Ask, now: float) -> Hold | None:
    """A hold, if this request would delay a call whose turn comes first."""
    limit, measure = gauge.limit, gauge.limit.measure
    hold, size, taken = Hold(limit, 0.0, TRANSIT), ask.load.of(measure), 0.0
    for claim, count in _ahead(gauge.meter, ask):
        if not (each := claim.load.of(measure) / claim.load.requests):
            continue
        fitting = max(0, min(count, int((limit.amount - gauge.used - taken) // each)))
        taken += fitting * each
        if fitting < count:
            # The next of them has to wait anyway. It must still fit when its turn comes.
            turn = now + gauge.wait(taken + each, now)
            if total(after(gauge.window, turn), measure) + taken + each + size > limit.amount:
                return hold
    return hold if taken and gauge.used + taken + size > limit.amount else None


def claims_with(meter: Meter, ask: Ask, now: float, *calls: Claim | None) -> tuple[Claim, ...]:
    """The meter's claims, with those of this request's line replaced by `calls`."""
    limits = tuple(limit for limit in ask.limits if limit.period.seconds)
    claims = [claim for claim in meter.claims if claim.line != ask.line]
    claims += [
        replace(
            each, line=ask.line, background=ask.background, limits=limits, expires=now + CLAIM_LIFE
        )
        for each in calls
        if each
    ]
    return tuple(sorted(claims, key=lambda c: (c.background, c.first_arrival))[:_MOST_CLAIMS])


def _ahead(meter: Meter, ask: Ask) -> Iterator[tuple[Claim, int]]:
    """Each claim whose turn comes first, and how many of its requests that holds for."""
    for claim in meter.claims:
        if claim.background != ask.background:
            if ask.background:
                yield claim, claim.load.requests
        # Calls that a lower limit of their own holds back have no use for the room.
        elif (
            claim.line != ask.line
            and claim.first_arrival < ask.arrived
            and set(claim.limits) <= set(ask.limits)
        ):
            # Its calls are taken to have arrived evenly.
            span = max(claim.last_arrival, ask.arrived) - claim.first_arrival
            yield claim, claim.load.times((ask.arrived - claim.first_arrival) / span).requests
