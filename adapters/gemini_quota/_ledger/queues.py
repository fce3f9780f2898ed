"""Whose turn it is, among the lines of every process.

Normal calls go before background work. Then the tenant who has had least goes first, and then the
earlier call. A call may go out of turn if that delays nobody, so small prompts can use the room
that a large one cannot.

What tenants have had is kept as in the virtual token counter (Sheng et al., OSDI 2024). We store
only each tenant's lead over the least of those who compete. A tenant with no lead is not stored, so
an idle tenant saves up no credit, and the record stays small.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.pacing import Gauge
from gemini_quota._ledger.state import TRANSIT, Claim, Meter
from gemini_quota._ledger.window import after, total

CLAIM_LIFE = 8.0
"""A claim lapses unless its line asks again within this long, which it does at half that."""
_MOST_STORED = 64
"""The most claims, and the most leads, in one meter. Those that matter least are dropped."""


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


def claims_with(meter: Meter, ask: Ask, now: float, *calls: Claim | None) -> tuple[Claim, ...]:
    """The meter's claims in the order of their turns, with `calls` as those of this line."""
    limits = tuple(limit for limit in ask.limits if limit.period.seconds)
    own = {"line": ask.line, "background": ask.background, "tenant": ask.tenant, "limits": limits}
    claims = [claim for claim in meter.claims if claim.line != ask.line]
    claims += [replace(each, **own, expires=now + CLAIM_LIFE) for each in calls if each]
    claims.sort(key=lambda claim: (_rank(meter, claim), claim.first_arrival))
    return tuple(claims[:_MOST_STORED])


def served(meter: Meter, gauges: list[Gauge], ask: Ask, now: float) -> dict[str, Any]:
    """The changes to a meter's record of tenants, when this request is admitted."""
    if ask.background and not ask.tenant:
        return {}
    if meter.last_tenant not in (None, ask.tenant):
        changes: dict[str, Any] = {"last_tenant": ask.tenant, "shared_at": now}
    elif meter.is_shared(now):
        changes = {}
    else:
        return {"last_tenant": ask.tenant, "leads": {}}
    # A request counts for its share of the limit of which it takes most.
    shares = (ask.load.of(gauge.limit.measure) / gauge.limit.amount for gauge in gauges)
    own = meter.leads.get(ask.tenant, 0.0)
    rivals = (_rank(meter, c)[1] for c in meter.claims if c.background == ask.background)
    level = max(min([own, *rivals]), _faded(gauges[0], now) if gauges else 0.0)
    leads = {who: round(lead - level, 9) for who, lead in meter.leads.items() if lead > level}
    if len(leads) >= _MOST_STORED:
        del leads[min(leads, key=leads.__getitem__)]
    leads[ask.tenant] = round(max(0.0, own - level) + max(shares, default=1.0), 9)
    return changes | {"leads": leads, "served_at": now}


def is_ahead(gauge: Gauge, ask: Ask, now: float) -> bool:
    """Whether this tenant has lately had more than another that shares the limit."""
    meter = gauge.meter
    return meter.is_shared(now) and meter.leads.get(ask.tenant, 0.0) > _faded(gauge, now)


def _faded(gauge: Gauge, now: float) -> float:
    """Leads fade with time, so a tenant who uses half an equal share or less is never ahead."""
    periods = (now - gauge.meter.served_at) / gauge.limit.period.seconds
    return periods / max(1, len(gauge.meter.leads)) / 2


def _rank(meter: Meter, calls: Claim | Ask) -> tuple[bool, float]:
    return calls.background, meter.leads.get(calls.tenant, 0.0)


def _ahead(meter: Meter, ask: Ask) -> Iterator[tuple[Claim, int]]:
    """Each claim whose turn comes first, and how many of its requests that holds for."""
    for claim in meter.claims:
        # Calls that a lower limit of their own holds back have no use for the room.
        held_apart = claim.background == ask.background and not set(claim.limits) <= set(ask.limits)
        if claim.line == ask.line or held_apart:
            continue
        if _rank(meter, claim) < _rank(meter, ask):
            yield claim, claim.load.requests
        elif _rank(meter, claim) == _rank(meter, ask) and claim.first_arrival < ask.arrived:
            # Its calls are taken to have arrived evenly.
            span = max(claim.last_arrival, ask.arrived) - claim.first_arrival
            yield claim, claim.load.times((ask.arrived - claim.first_arrival) / span).requests
