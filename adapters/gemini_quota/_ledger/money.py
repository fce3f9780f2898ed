"""Pacing and stopping by dollars: the user's budget, and the spend limit as it is learned."""

import math

from msgspec.structs import replace

from gemini_quota._ledger.background import spread
from gemini_quota._ledger.counts import SPEND_WINDOW, Charge, Charges, Money
from gemini_quota._ledger.permit import Ask, Hold, Permit, TooLarge
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis

LEAST_SPEND_LIMIT = 5.0
"""Half the lowest documented tier. Below it, our own spending does not explain a refusal."""
WARNING_SHARE = 0.8

_WIDTH = 10.0
_BETWEEN_TESTS = 2 * MINUTE
_TEST_GAIN = 1.05
# Background work leaves normal calls half again what they have spent, and a tenth at least.
_HEADROOM, _LEAST_LEFT = 1.5, 0.1


def settled(money: Money, since: float = 0.0) -> float:
    """What answers have cost in the last ten minutes."""
    return sum(c.dollars for c in money.normal + money.background if c.at > since)


def mostly_background(money: Money) -> bool:
    return _total(money.background) > _total(money.normal)


def never_fits(money: Money, ask: Ask) -> TooLarge | None:
    over = (case for case, _, budget, _ in _periods(money, ask) if ask.cost > budget)
    return next((TooLarge(case.diagnosis) for case in over), None)


def used_up(money: Money, ask: Ask, now: float) -> Hold | None:
    """By a budget for the day or the month."""
    for case, spent, budget, ends in _periods(money, ask):
        if spent + ask.cost > budget:
            cause = case.diagnosis
            # Requests in flight may yet cost less than was reserved.
            if money.reserved and spent - _total(money.reserved) + ask.cost <= budget:
                return Hold(cause, 0.0, 1.0, skip=True)
            return Hold(cause, ends - now, min(ends - now, HOUR), skip=True)
    return None


def nearly_used_up(money: Money, ask: Ask) -> str | None:
    periods = _periods(money, ask)
    return next((case for case, spent, most, _ in periods if spent >= WARNING_SHARE * most), None)


def paced(money: Money, ask: Ask, now: float) -> Hold | tuple[Money, float | None]:
    """If the request may go, also what had been spent where it tests the learned limit."""
    budget = ask.budget and ask.budget.ten_minutes and ask.budget.ten_minutes * ask.budget.margin
    limit = min(budget or math.inf, money.limit or math.inf)
    if limit == math.inf:
        return money, None
    case = Case.BUDGET_TEN_MINUTES if limit == budget else Case.LEARNED_SPEND
    cause = case.diagnosis

    if ask.background and now - money.normal_at < HOUR:
        need = _total(money.normal)
        left = min(max(_HEADROOM * need, _LEAST_LEFT * limit), (1 - _LEAST_LEFT) * limit)
        interval = SPEND_WINDOW * ask.cost / (limit - left)
        wait, due = spread(money.background_due, interval, now, SPEND_WINDOW)
        hold = _hold(money, cause, ask.cost, limit - max(0.0, left - need), now)
        if wait and not hold:
            return Hold(cause, wait, wait)
        return hold or (replace(money, background_due=due), None)

    if not (hold := _hold(money, cause, ask.cost, limit, now)):
        return money, None
    # What is about to leave our window may have left the server's, and then a pass proves nothing.
    spent = settled(money, now - SPEND_WINDOW + 2 * _WIDTH)
    within_budget = not _hold(money, cause, ask.cost, budget or math.inf, now)
    if not (within_budget and spent + ask.cost > limit):
        return hold
    if (until_test := money.tested_at + _BETWEEN_TESTS - now) <= 0:
        return replace(money, tested_at=now), spent
    return replace(hold, uncertain=max(0.0, hold.wait - until_test))


def reserve(money: Money, permit: Permit) -> Money:
    if not permit.ask.cost:
        return money
    return replace(
        money,
        day=money.day + permit.ask.cost,
        month=money.month + permit.ask.cost,
        reserved=_add(money.reserved, permit.booked, permit.ask.cost),
    )


def settle(money: Money, permit: Permit, dollars: float, at: float) -> Money:
    """The estimate gives way to what the request cost. A new day has forgotten the estimate."""
    this_day = permit.day_ends == money.day_ends
    this_month = this_day or money.month > money.day
    whose = "background" if permit.ask.background else "normal"
    return replace(
        money,
        day=max(0.0, money.day + dollars - permit.ask.cost * this_day),
        month=max(0.0, money.month + dollars - permit.ask.cost * this_month),
        reserved=_add(money.reserved, permit.booked, -permit.ask.cost),
        **{whose: _add(getattr(money, whose), at, dollars)},
    )


def after_refusal(money: Money, now: float) -> Money:
    if (spent := settled(money)) < LEAST_SPEND_LIMIT:
        return money
    return replace(money, limit=min(spent, money.limit or math.inf), refused_at=now, tested_at=now)


def after_test(money: Money, spent: float, dollars: float) -> Money:
    """A request was answered although `spent` had filled the window. Another may test at once."""
    if money.limit is None:
        return money
    gain = _TEST_GAIN if spent >= money.limit else 1.0
    return replace(money, limit=max(money.limit, (spent + dollars) * gain), tested_at=0.0)


def _periods(money: Money, ask: Ask) -> list[tuple[Case, float, float, float]]:
    if not (budget := ask.budget):
        return []
    periods = (
        (Case.BUDGET_MONTH, money.month, budget.month, money.month_ends),
        (Case.BUDGET_DAY, money.day, budget.day, money.day_ends),
    )
    return [
        (case, spent, most * budget.margin, ends) for case, spent, most, ends in periods if most
    ]


def _hold(money: Money, cause: Diagnosis, dollars: float, limit: float, now: float) -> Hold | None:
    """What is over the limit fits an empty window."""
    spent = tuple(sorted(money.normal + money.background))
    excess, wait = _total(spent) + dollars - limit, 0.0
    if excess + _total(money.reserved) <= 0 or not (spent or money.reserved):
        return None
    # Requests in flight may cost less than was reserved, so only what is spent sets the wait.
    for charge in spent:
        if excess <= 0:
            break
        excess, wait = excess - charge.dollars, charge.at + SPEND_WINDOW - now
    return Hold(cause, wait, 1.0 if money.reserved else min(wait, _WIDTH))


def _total(charges: Charges) -> float:
    return sum(charge.dollars for charge in charges)


def _add(charges: Charges, at: float, dollars: float) -> Charges:
    """A bucket has the time of its latest member, so that none is forgotten early."""
    if not dollars:
        return charges
    others = [charge for charge in charges if charge.at // _WIDTH != at // _WIDTH]
    for charge in charges:
        if charge.at // _WIDTH == at // _WIDTH:
            at, dollars = max(at, charge.at), dollars + charge.dollars
    return tuple(sorted([*others, Charge(at, round(dollars, 9))] if dollars > 1e-8 else others))
