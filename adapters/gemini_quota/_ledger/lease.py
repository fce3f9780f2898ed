"""Capacity for many requests at once, so that a busy process need not ask for each."""

from msgspec.structs import replace

from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.permit import Ask, Permit
from gemini_quota._ledger.state import PoolState

LIFE = 1.5
"""Seconds in which a lease may be used. A closure can go unnoticed for this long."""
_LARGEST_SHARE = 0.01
"""Of any limit, so that what one process holds unused costs the others next to nothing."""


def lease(state: PoolState, ask: Ask, calls: int, now: float) -> tuple[PoolState, Permit | None]:
    """One permit for up to so many requests like this one, if nothing is close to running out."""
    paces = state.current(state.counts.shared_name(ask.model), now).paces
    limits = [*ask.declared.items(), *((measure, pace.limit) for measure, pace in paces.items())]
    sizes = [limit / max(1, ask.load.of(measure)) for measure, limit in limits]
    if ask.daily:
        sizes.append((ask.daily - state.counts.of(ask.model, now).requests) / ask.load.requests)
    money = state.counts.money_at(now)
    budgets = (b.ten_minutes, b.day, b.month) if (b := ask.budget) else ()
    sizes += [dollars / ask.cost for dollars in (*budgets, money.limit) if dollars and ask.cost]
    calls = min([calls, *(int(_LARGEST_SHARE * size) for size in sizes)])
    while calls > 1:
        many = replace(ask, load=ask.load.times(calls), cost=ask.cost * calls)
        new, permit = admit(state, many, now, valid_for=LIFE)
        if isinstance(permit, Permit) and not (
            permit.probing or permit.beyond or permit.beyond_dollars or permit.nearly_spent
        ):
            return new, permit
        calls //= 2
    return state, None


def draw(leased: Permit, ask: Ask, now: float) -> tuple[Permit, Permit] | None:
    """A permit for one request, and what is then left of the lease."""
    load, cost = leased.ask.load.plus(ask.load.times(-1)), leased.ask.cost - ask.cost
    if min(*load, cost + 1e-9) < 0 or not 0 <= now - leased.sent <= LIFE:
        return None
    one = replace(leased, ask=replace(ask, model=leased.ask.model), sent=now)
    return one, replace(leased, ask=replace(leased.ask, load=load, cost=max(0.0, cost)))
