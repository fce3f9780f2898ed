"""The limits that must hold whatever happens: budgets, and a day's requests.

Nobody knows what a request costs until it has been answered. So a budget admits a request only if
it would still hold were every request in flight to give the longest answer that it can. Far from
the cap that holds nobody back. Near it, fewer and fewer requests go at once. The bill can then pass
the cap only by the last request, or by `_TOLERANCE`.
"""

from msgspec.structs import replace

from gemini_quota._ledger.account import Account, DeclaredBudget, Worker
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.outage import GRACE, left_to_others
from gemini_quota._ledger.permit import Ask, Hold, TooLarge
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.state import TRANSIT
from gemini_quota._ledger.window import Load, Period, total, wait_for_room
from gemini_quota._values.cases import Case

_TOLERANCE = 0.1
"""The manual's promise: the bill ends within this share of the cap, on either side."""
_WARNING_SHARE = 0.8
_LONG_OUTAGE = 3 * MINUTE
"""The wait reported once an outage outlasts `GRACE`. It exceeds the default `max_wait`."""
_MOST_DECLARED = 16
"""Only the newest budgets are remembered, since a tenant's may be different for each call."""


def verdict(account: Account, ask: Ask, now: float) -> Hold | TooLarge | None:
    """The strongest objection that the request's own limits have to it."""
    if not ask.limits:
        return None
    verdicts = [_by_budget(limit, account, ask, now) for limit in ask.budgets]
    verdicts += [_by_day(limit, account, ask, now) for limit in ask.limits if _is_daily(limit)]
    if too_large := next((each for each in verdicts if isinstance(each, TooLarge)), None):
        return too_large
    holds = (each for each in verdicts if isinstance(each, Hold))
    return max(holds, key=lambda hold: (hold.skip, hold.wait), default=None)


def reserved(account: Account, ask: Ask, now: float) -> Account:
    """The account with the request in flight."""
    account = _holding(_declaring(account, ask, now), ask, +1, now)
    return account.booking(ask.model, Load(ask.load.requests), now)


def settled(account: Account, ask: Ask, dollars: float, at: float, now: float) -> Account:
    """The account with what the request cost in place of its reservation."""
    account = _holding(account, ask, -1, now)
    return account.booking(ask.model, Load(dollars=dollars), at, paced=not ask.batch)


def stopped_by(account: Account, ask: Ask, hold: Hold, now: float) -> Account:
    """The account with a note, for the status, if a budget has stopped this request."""
    if not (hold.skip and hold.reason in ask.budgets):
        return account
    account = _declaring(account, ask, now)
    declared = (replace(w, stopped=True) if w.limit == hold.reason else w for w in account.budgets)
    return replace(account, budgets=tuple(declared))


def nearly_spent(account: Account, ask: Ask, now: float) -> list[Limit]:
    """The request's budgets that stop calls, and of which little is left."""
    stops = (limit for limit in ask.budgets if not limit.period.seconds)
    return [b for b in stops if account.dollars(b.period, now) >= _WARNING_SHARE * b.amount]


def has_slack(account: Account, ask: Ask, now: float) -> bool:
    """Whether the budgets would be less than half used even in the worst case."""
    return all(
        account.dollars(b.period, now) + account.in_flight(b.period, now).most < b.amount / 2
        for b in ask.budgets
    )


def newly_warned(account: Account, ask: Ask, now: float) -> tuple[Account, list[Limit]]:
    """The nearly spent budgets that nobody has been told of, and the account once they have."""
    low = nearly_spent(account, ask, now)
    if not (news := [w.limit for w in account.budgets if w.limit in low and not w.warned]):
        return account, []
    declared = (replace(w, warned=True) if w.limit in news else w for w in account.budgets)
    return replace(account, budgets=tuple(declared)), news


def _by_budget(limit: Limit, account: Account, ask: Ask, now: float) -> Hold | TooLarge | None:
    period, cost, spent = limit.period, ask.cost, account.dollars(limit.period, now)

    def wait_within(cap: float) -> float:
        if period.seconds:
            window = account.window(period, now)
            return (
                wait_for_room(window, "dollars", cost.expected, cap, now) if cap else period.seconds
            )
        # An estimate that is too high must not leave much of the budget unused.
        much_left = spent < (1 - _TOLERANCE) * cap and spent + cost.least <= cap
        return 0.0 if spent + cost.expected <= cap or much_left else period.end(now) - now

    if cost.least > limit.amount and not period.seconds:
        return TooLarge(limit.diagnosis)
    if wait := wait_within(limit.amount):
        return Hold(limit, wait, min(wait, HOUR), skip=not period.seconds)
    cap = limit.amount - left_to_others(account, limit, now)
    if account.outage and cap < limit.amount and (wait_within(cap) or spent + cost.expected > cap):
        brief = account.outage.ends is not None or now < account.outage.since + GRACE
        return Hold(Case.LEDGER_UNREACHABLE, GRACE if brief else _LONG_OUTAGE, TRANSIT)

    others = account.in_flight(period, now)
    if not others.requests:
        return None
    if ask.background and not period.seconds:
        # A batch job can hold its room for hours, so a part of what is left stays free.
        fits = others.most + cost.most <= (1 - _TOLERANCE) * (cap - spent)
    else:
        # The tolerance exists once, so processes that cannot hear each other do not use it.
        tolerance = 0.0 if ask.background or cap < limit.amount else _TOLERANCE * cap
        fits = spent + others.most + min(cost.expected, cost.most - tolerance) <= cap
    return None if fits else Hold(Case.BUDGET_RESERVED, 0.0, TRANSIT)


def _is_daily(limit: Limit) -> bool:
    return limit.measure == "requests" and limit.period is Period.DAY


def _by_day(limit: Limit, account: Account, ask: Ask, now: float) -> Hold | TooLarge | None:
    used = total(account.day_of(ask.model, now), "requests")
    if used + ask.load.requests <= limit.amount:
        return None
    if used < limit.amount:
        return TooLarge(limit.diagnosis)  # A part of this batch of texts still fits today.
    wait = limit.period.end(now) - now
    return Hold(limit, wait, min(wait, HOUR), skip=True)


def _holding(account: Account, ask: Ask, sign: int, now: float) -> Account:
    worker, cost = account.workers.get(ask.line.process) or Worker(now), ask.cost
    if not ask.budgets:
        # No budget stops this guard, so its worst case would only hold up the others for nothing.
        cost = cost._replace(if_lost=cost.expected, most=cost.expected)
    field = "enqueued" if ask.batch else "in_flight"
    held = getattr(worker, field).plus(cost, sign)
    changes = {field: held} if held.requests >= 0 else {}  # The store may have lost the record.
    joined_at = now if ask.has_budget and worker.joined_at is None else worker.joined_at
    worker = replace(worker, heard_at=now, joined_at=joined_at, **changes)
    return account.holding(ask.line.process, worker, now)


def _declaring(account: Account, ask: Ask, now: float) -> Account:
    if not ask.budgets:
        return account
    declared = [each for each in account.budgets if each.until > now]
    known = [each.limit for each in declared]
    declared += [
        DeclaredBudget(b, max(b.period.end(now), Period.DAY.end(now)))
        for b in ask.budgets
        if b not in known
    ]
    return replace(account, budgets=tuple(declared[-_MOST_DECLARED:]))
