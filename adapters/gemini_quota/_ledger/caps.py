"""The limits that must hold whatever happens: budgets, and a day's requests.

Nobody knows what a request costs until it has been answered. So a budget admits a request only if
it would still hold were every request in flight to cost the most that it can. The largest of them
needs no room, since the bill may pass the cap by one call, or else by `_TOLERANCE`.

The longest possible answer is about a hundred times the usual one, so few such worst cases fit into
a small budget. They get half of what is left. The other half is for *capped* requests, which are
sent with an output cap and reserve only that. An answer that its cap cuts is paid for in vain, and
the half also bounds that waste.
"""

from msgspec.structs import replace

from gemini_quota._ledger.account import NO_COST, Account, Cost, DeclaredBudget
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outage import GRACE, left_to_others
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.state import TRANSIT
from gemini_quota._ledger.window import Load, Period, total, wait_for_room
from gemini_quota._values.cases import Case

_TOLERANCE = 0.1
"""The manual's promise: the bill ends within this share of the cap, on either side."""
_WARNING_SHARE = 0.8
_BACKGROUND_SHARE = 0.8
"""How much of the normal calls' budget may be used up by work that has no budget of its own."""
_DAY = 24 * HOUR
_LONG_OUTAGE = 3 * MINUTE
"""The wait reported once an outage outlasts `GRACE`. It exceeds the default `max_wait`."""
_MOST_DECLARED = 16
"""Only the newest budgets are remembered, since a tenant's may be different for each call."""


def verdict(account: Account, ask: Ask, now: float) -> Ask | Hold:
    """The request as it may be sent, or the strongest objection that its own limits have to it."""
    if inherited := _inherited(account, ask, now):
        ask = replace(ask, limits=(*ask.limits, *inherited))
    holds = []
    for limit in (*ask.budgets, *filter(_is_daily, ask.limits)):
        rule = _by_budget if limit.measure == "dollars" else _by_day
        if isinstance(reply := rule(limit, account, ask, now), Hold):
            holds.append(reply)
        else:
            ask = reply
    return max(holds, key=lambda hold: (hold.is_for_ever, hold.skip, hold.wait)) if holds else ask


def reserved(account: Account, ask: Ask, now: float) -> Account:
    """The account with the request in flight."""
    account = _holding(_declaring(account, ask, now), ask, +1, now)
    return counted(account, ask, Load(ask.load.requests), now)


def resized(account: Account, old: Ask, new: Ask, now: float) -> Account:
    """The account with another reservation for a request that is in flight."""
    return _holding(_holding(account, old, -1, now), new, +1, now)


def settled(account: Account, ask: Ask, dollars: float, at: float, now: float) -> Account:
    """The account with what the request cost in place of its reservation."""
    return counted(_holding(account, ask, -1, now), ask, Load(dollars=dollars), at)


def counted(account: Account, ask: Ask, load: Load, at: float) -> Account:
    if ask.elsewhere:
        return account.booking(None, load, at, paced=False, elsewhere=True)
    return account.booking(ask.model, load, at, paced=not ask.batch)


def stopped_by(account: Account, ask: Ask, hold: Hold, now: float) -> Account:
    """The account with a note, for the status, if a budget has stopped this request."""
    stops = [limit for limit in ask.budgets if limit.diagnosis == hold.cause]
    if not (stops and hold.skip):
        return account
    account = _declaring(account, ask, now)
    declared = (replace(w, stopped=True) if w.limit in stops else w for w in account.budgets)
    return replace(account, budgets=tuple(declared))


def nearly_spent(account: Account, ask: Ask, now: float) -> list[Limit]:
    """The request's budgets that stop calls, and of which little is left."""
    stops = (limit for limit in ask.budgets if not limit.period.seconds)
    return [b for b in stops if account.dollars(b.period, now) >= _WARNING_SHARE * b.amount]


def newly_warned(account: Account, ask: Ask, now: float) -> tuple[Account, list[Limit]]:
    """The nearly spent budgets that nobody has been told of, and the account once they have."""
    low = nearly_spent(account, ask, now)
    if not (news := [w.limit for w in account.budgets if w.limit in low and not w.warned]):
        return account, []
    declared = (replace(w, warned=True) if w.limit in news else w for w in account.budgets)
    return replace(account, budgets=tuple(declared)), news


def _inherited(account: Account, ask: Ask, now: float) -> list[Limit]:
    """For background work with no budget: most of the one that normal calls have declared last."""
    if not ask.background or any(not limit.period.seconds for limit in ask.budgets):
        return []
    limits = account.normal_budgets if account.normal_at > now - _DAY else ()
    return [
        replace(limit, scope=Scope.BACKGROUND, amount=_BACKGROUND_SHARE * limit.amount)
        for limit in limits
        if limit.scope is Scope.POOL and not limit.period.seconds
    ]


def _by_budget(limit: Limit, account: Account, ask: Ask, now: float) -> Ask | Hold:
    period, spent = limit.period, account.dollars(limit.period, now)
    least, expected = ask.least, ask.load.dollars

    def wait_within(cap: float) -> float:
        if period.seconds:
            window = account.window(period, now)
            return wait_for_room(window, "dollars", expected, cap, now) if cap else period.seconds
        # An estimate that is too high must not leave much of the budget unused.
        much_left = spent < (1 - _TOLERANCE) * cap and spent + least <= cap
        return 0.0 if spent + expected <= cap or much_left else period.end(now) - now

    credit = max(0.0, -spent)
    if not limit.amount or (least > limit.amount + credit and not period.seconds):
        return Hold.for_ever(limit)
    if wait := wait_within(limit.amount):
        return Hold(limit, wait, min(wait, HOUR), skip=not period.seconds)
    cap = limit.amount - left_to_others(account, limit, now)
    if account.outage and cap < limit.amount and (wait_within(cap) or spent + expected > cap):
        brief = account.outage.ends is not None or now < account.outage.since + GRACE
        return Hold(Case.LEDGER_UNREACHABLE, GRACE if brief else _LONG_OUTAGE, TRANSIT)

    # Background work leaves a part of the room free, since a batch job can hold it for hours.
    left = (cap - spent) * (1 - _TOLERANCE * (ask.background and not period.seconds))
    # The tolerance exists once, so processes that cannot hear each other do not use it.
    tolerance = 0.0 if ask.background or cap < limit.amount else _TOLERANCE * cap
    others = account.in_flight(period, now)
    excess = max(tolerance, min(account.largest, others.most))
    if (most := _room_for(ask, others, left, excess)) is None:
        return Hold(limit.lacks_room, 0.0, TRANSIT)
    if most == ask.cost.most:
        return ask
    return replace(ask, cost=ask.cost._replace(capped=most, most=most), capped_by=limit.lacks_room)


def _room_for(ask: Ask, others: Cost, left: float, excess: float) -> float | None:
    """The worst case that a request may have, if the bill may pass what is `left` by `excess`."""
    cost = ask.cost
    if cost.requests > 1:  # A lease is not one call, and its requests are not capped.
        return cost.most if others.most + cost.most <= left / 2 else None
    if others.requests <= 0:
        return cost.most
    if ask.batch:  # Rows leave the excess to a call that somebody waits for.
        return cost.most if others.most + cost.most <= left else None
    fits = others.most + min(ask.load.dollars, cost.most - excess) <= left and not cost.capped
    uncapped = others.most - others.capped + cost.most - max(excess, cost.most)
    if fits and (ask.floor >= cost.most or uncapped <= left / 2):
        return cost.most
    free = min(left / 2 - others.capped, left + excess - others.most)
    if ask.floor <= free:
        # A few calls get generous caps, and a crowd gets the lowest.
        return min(max(ask.floor, free / (2 * others.requests)), cost.most)
    return cost.most if fits else None


def _is_daily(limit: Limit) -> bool:
    return limit.measure == "requests" and limit.period is Period.DAY


def _by_day(limit: Limit, account: Account, ask: Ask, now: float) -> Ask | Hold:
    used = total(account.day_of(ask.model, now), "requests")
    if used + ask.load.requests <= limit.amount:
        return ask
    if used < limit.amount:
        return Hold.for_ever(limit)  # A part of this batch of texts still fits today.
    wait = limit.period.end(now) - now
    return Hold(limit, wait, min(wait, HOUR), skip=True)


def _holding(account: Account, ask: Ask, sign: int, now: float) -> Account:
    part, cost, largest = account.own.part, ask.cost, account.largest
    if not ask.budgets:
        # No budget stops this guard, so its worst case would only hold up the others for nothing.
        cost = cost._replace(capped=0.0, most=ask.load.dollars)
    if sign > 0 and cost.requests == 1 and not ask.batch:
        is_gone = largest > cost.most and largest > account.in_flight(Period.DAY, now).most
        largest = cost.most if is_gone else max(largest, cost.most)
    elif sign < 0 and cost.most >= largest:
        largest = 0.0  # A sum does not tell which is now the largest.
    field = "unpaced" if ask.batch or ask.elsewhere else "in_flight"
    held = getattr(part, field).plus(cost, sign)
    members = max(part.members, ask.has_budget)
    part = replace(part, members=int(members), **{field: held if held.requests > 0 else NO_COST})
    return replace(account, largest=largest).holding(part, now)


def _declaring(account: Account, ask: Ask, now: float) -> Account:
    own = tuple(limit for limit in ask.budgets if limit.scope is not Scope.BACKGROUND)
    if not (own or ask.budget_varies):
        return account
    declared = {each.limit: each for each in account.budgets if each.until > now}
    for limit in own:
        until = (Period.DAY if limit.period.seconds else limit.period).end(now)
        if (old := declared.get(limit)) is None or old.until != until:
            old = DeclaredBudget(limit, until)
        # Only one process at a time can change these, so the time is noted seldom.
        is_due = not ask.background and abs(now - old.normal_at) >= MINUTE / 2
        declared[limit] = replace(old, normal_at=now) if is_due else old
    account = replace(account, budgets=tuple(declared.values())[-_MOST_DECLARED:])
    return account if ask.background else replace(account, normal_budgets=own, normal_at=now)
