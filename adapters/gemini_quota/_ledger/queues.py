"""Whose turn it is, among the lines of every process.

Normal calls go before background work. Then the tenant who has had least goes first, and then the
earlier call. A call may go out of turn if that delays nobody, so small prompts can use the room
that a large one cannot.

What tenants have had is kept as in the virtual token counter (Sheng et al., OSDI 2024). The *level*
is the least that any of those who compete has had, and a tenant's *lead* is what it has had beyond
that. A tenant with no lead is not stored, so an idle one saves up no credit.
"""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.pacing import Gauge
from gemini_quota._ledger.state import TRANSIT, Claim, Meter
from gemini_quota._ledger.window import after, total

CLAIM_LIFE = 8.0
"""A claim lapses unless its line asks again within this long, which it does at half that."""
_TO_TAKE_A_TURN = 2.0
"""A line whose turn has come asks within this long, and until then no lead fades."""
_MOST_CLAIMS, _MOST_LEADS = 16, 64
"""So many are kept in one meter. Those that matter least are dropped."""
_NEVER = (True, math.inf), math.inf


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


def poorer_tenant_waits(meter: Meter, ask: Ask) -> bool:
    return any(_rank(meter, claim) < _rank(meter, ask) for claim, _ in _ahead(meter, ask))


def claims_with(
    meter: Meter, ask: Ask, now: float, *calls: Claim | None
) -> dict[int, tuple[Claim, ...]]:
    """The meter's claims, with `calls` as those of this line, unless earlier ones leave no seat."""
    limits = tuple(limit for limit in ask.limits if limit.period.seconds)
    terms = {"line": ask.line, "background": ask.background, "tenant": ask.tenant, "limits": limits}
    claims = {seat: each for seat, each in meter.claims.items() if each[0].line != ask.line}
    if own := tuple(replace(each, **terms, expires=now + CLAIM_LIFE) for each in calls if each):
        seats = [(hash(ask.line) + step) % _MOST_CLAIMS for step in range(_MOST_CLAIMS)]
        seat = max(seats, key=lambda s: _turn(meter, claims[s][0]) if s in claims else _NEVER)
        claims[seat] = min(claims.get(seat, own), own, key=lambda each: _turn(meter, each[0]))
    return claims


def served(meter: Meter, gauges: list[Gauge], ask: Ask, now: float) -> dict[str, Any]:
    """The changes to a meter's record of tenants, when this request is admitted."""
    nothing_is_short = not gauges and now - ask.arrived < TRANSIT
    if ask.background and not ask.tenant:
        return {}
    if meter.last_tenant not in (None, ask.tenant):
        changes: dict[str, Any] = {"last_tenant": ask.tenant, "shared_at": now}
    elif meter.is_shared(now):
        changes = {}
    else:
        return {"last_tenant": ask.tenant, "leads": {}}
    if nothing_is_short:
        return changes
    # A request counts for its share of the limit of which it takes most.
    shares = (ask.load.of(gauge.limit.measure) / gauge.limit.amount for gauge in gauges)
    least = min(map(meter.lead, {ask.tenant} | _rivals(meter, ask)))
    level = round(meter.level + max(least, _faded(gauges[0], ask, now) if gauges else 0.0), 9)
    leads = {who: had for who, had in meter.leads.items() if had > level}
    if len(leads) >= _MOST_LEADS:
        del leads[min(leads, key=leads.__getitem__)]
    had = max(meter.leads.get(ask.tenant, 0.0), level)
    leads[ask.tenant] = round(had + max(shares, default=1.0), 9)
    return changes | {"leads": leads, "level": level, "served_at": now}


def is_ahead(gauge: Gauge, ask: Ask, now: float) -> bool:
    """Whether this tenant has lately had more than another that shares the limit."""
    meter = gauge.meter
    return meter.is_shared(now) and meter.lead(ask.tenant) > _faded(gauge, ask, now)


def _faded(gauge: Gauge, ask: Ask, now: float) -> float:
    """Leads fade with time, so a tenant who uses half an equal share or less is never ahead."""
    meter, period = gauge.meter, gauge.limit.period.seconds
    periods = max(0.0, now - meter.served_at - _TO_TAKE_A_TURN * bool(_rivals(meter, ask))) / period
    return min(periods / max(1, len(meter.leads)) / 2, max(map(meter.lead, ("", *meter.leads))))


def _rivals(meter: Meter, ask: Ask) -> set[str]:
    waiting = (c.tenant for c, *_ in meter.claims.values() if c.background == ask.background)
    return set(waiting) - {ask.tenant}


def _rank(meter: Meter, calls: Claim | Ask) -> tuple[bool, float]:
    return calls.background, meter.lead(calls.tenant)


def _turn(meter: Meter, claim: Claim) -> tuple[tuple[bool, float], float]:
    return _rank(meter, claim), claim.first_arrival


def _ahead(meter: Meter, ask: Ask) -> Iterator[tuple[Claim, int]]:
    """Each claim whose turn comes first, and how many of its requests that holds for."""
    others = (claim for each in meter.claims.values() for claim in each if claim.line != ask.line)
    rank, limits = _rank(meter, ask), set(ask.limits)
    for turn, claim in sorted(((_turn(meter, c), c) for c in others), key=itemgetter(0)):
        if turn >= (rank, ask.arrived):
            return
        # Calls that a lower limit of their own holds back have no use for the room.
        if claim.background == ask.background and not limits.issuperset(claim.limits):
            continue
        if turn[0] < rank:
            yield claim, claim.load.requests
        else:  # Its calls are taken to have arrived evenly.
            span = max(claim.last_arrival, ask.arrived) - claim.first_arrival
            yield claim, claim.load.times((ask.arrived - claim.first_arrival) / span).requests
