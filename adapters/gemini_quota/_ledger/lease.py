"""One admission for many requests, so that a busy process need not go to the store for each."""

from msgspec.structs import replace

from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.caps import nearly_spent
from gemini_quota._ledger.pacing import gauges_for
from gemini_quota._ledger.state import PoolState

LIFE = 1.5
"""Seconds in which a lease may be used. A closure can go unnoticed for this long."""
_LARGEST_SHARE = 0.01
"""The most of any limit that one lease takes, so that an unused lease costs others little."""


def lease(state: PoolState, ask: Ask, calls: int, now: float) -> tuple[PoolState, Ask | None]:
    """Admit up to so many requests like this one, if nothing is close to running out."""
    gauges = gauges_for(state, replace(ask, model=state.shared_name(ask.model)), now)
    for limit in (*ask.limits, *(gauge.limit for gauge in gauges)):
        if size := ask.load.of(limit.measure):
            calls = min(calls, int(_LARGEST_SHARE * limit.amount / size))
    # Tenants who compete for a limit take turns request by request, as do the last of a budget.
    contested = any(gauge.meter.is_shared(now) and gauge.meter.claims for gauge in gauges)
    while calls > 1 and not (contested or nearly_spent(state.account, ask, now)):
        many = ask.plus(ask, calls - 1)
        # The lease counts as one more request, so that its unused dollars can always be returned.
        many = replace(many, cost=many.cost._replace(requests=calls + 1))
        new, reply = admit(state, many, now, valid_for=LIFE)
        if isinstance(reply, Ask) and not (reply.probing or reply.tests):
            return new, reply
        calls //= 2
    return state, None


def draw(leased: Ask, ask: Ask, now: float) -> tuple[Ask, Ask] | None:
    """One request as the lease admits it, and what is then left of the lease."""
    left = leased.plus(ask, -1)
    if min(*left.load, left.cost.most + 1e-9) < 0 or not 0 <= now - leased.sent <= LIFE:
        return None
    terms = {name: getattr(leased, name) for name in ("model", "limits", "booked", "pressure")}
    return replace(ask, **terms, sent=now), left
