"""Limits that stop calls until their period ends: a day's requests, and budgets."""

from gemini_quota._ledger.account import Account
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.permit import Ask, Hold, TooLarge
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._ledger.state import TRANSIT
from gemini_quota._ledger.window import total

WARNING_SHARE = 0.8


def verdict_of(limit: Limit, account: Account, ask: Ask, now: float) -> Hold | TooLarge | None:
    used, size = _used(limit, account, ask, now), ask.load.of(limit.measure)
    if used + size <= limit.amount:
        # Requests in flight may yet cost less than was reserved.
        in_flight = account.in_flight(now) if limit.measure == "dollars" else 0.0
        return (
            Hold(limit, 0.0, TRANSIT, skip=True) if used + in_flight + size > limit.amount else None
        )
    # A part of a batch of texts may still fit today.
    if size > limit.amount or (limit.measure == "requests" and used < limit.amount):
        return TooLarge(limit.diagnosis)
    wait = limit.period.end(now) - now
    return Hold(limit, wait, min(wait, HOUR), skip=True)


def is_nearly_spent(limit: Limit, account: Account, now: float) -> bool:
    spent = account.dollars(limit.period, now) + account.in_flight(now)
    return limit.measure == "dollars" and spent >= WARNING_SHARE * limit.amount


def _used(limit: Limit, account: Account, ask: Ask, now: float) -> float:
    if limit.measure == "dollars":
        return account.dollars(limit.period, now)
    return total(account.day_of(ask.model, now), limit.measure)
