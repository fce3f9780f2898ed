"""Keeping budgets while the store is down, and after it has lost its data.

A process that loses the store goes on from its own copy of the record. It may spend only its share
of what was left, and writes that in a book of its own. When the store is back, that book is added
to the store's. The shares hold until the other processes have come back too.

A process that finds the store behind its own copy restores its books. Of each book the later copy
wins, so nothing is counted twice, and all further spending goes into a new book.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gemini_quota._ledger.account import (
    BUDGET_PERIODS,
    HEARTBEAT,
    MEMBERSHIP,
    NOBODY,
    Account,
    Book,
    Outage,
)
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Period, Window, counting, joined, total

GRACE = 5 * HEARTBEAT
"""Every living process has tried the store again after this long."""
_UNSENT = "unsent"
"""The name of the book that a process keeps while it is cut off."""


def sharers(own: PoolState) -> int:
    """How many processes shared the budgets when this copy was made, or 0 if this one did not."""
    return own.account.members(own.changed_at - MEMBERSHIP) * own.account.own.part.members


def is_cut_off(account: Account) -> bool:
    return account.open_book == _UNSENT


def cut_off(own: PoolState, sharers: int, now: float) -> PoolState:
    """This process's copy, as it goes on without the store."""
    if is_cut_off(own.account):
        return own
    outage = _begun(own.account, sharers, now)
    return replace(own, account=replace(own.account, outage=outage, open_book=_UNSENT))


def merged(stored: PoolState, own: PoolState, new_book: str, now: float) -> PoolState:
    """The stored record, with whatever only this process's copy knows."""
    theirs, ours = stored.account, own.account
    lost = {
        name: book
        for name, book in ours.books.items()
        if name != _UNSENT and book.serial > theirs.books.get(name, Book()).serial
        if book.expires > now
    }
    # If the store has lost entries, its book must not overtake a better copy elsewhere.
    open_book = new_book if lost or not theirs.open_book else theirs.open_book
    account = replace(theirs, own=ours.own, books={**theirs.books, **lost}, open_book=open_book)
    if not (lost or is_cut_off(ours)):
        return replace(stored, account=account)
    declared = {each.limit: each for each in (*ours.budgets, *theirs.budgets)}.values()
    at, limits = max(((a.normal_at, a.normal_budgets) for a in (theirs, ours)), key=lambda p: p[0])
    account = replace(account, budgets=tuple(declared), normal_budgets=limits, normal_at=at)
    if unsent := ours.books.get(_UNSENT):
        account = account.with_book(_sum(account.book, unsent))
    outage = ours.outage if is_cut_off(ours) else _begun(ours, sharers(own), now)
    if theirs.outage and (theirs.outage.ends or 0) > now:
        outage = theirs.outage
    outage = replace(outage, ends=now + GRACE) if outage and outage.members else None
    return replace(stored if stored.changed_at else own, account=replace(account, outage=outage))


def left_to_others(account: Account, limit: Limit, now: float) -> float:
    """The dollars of a budget that processes may have spent without our hearing of it."""
    outage, period = account.outage, limit.period
    if outage is None or not 0 <= (outage.ends or now) - now <= 2 * GRACE:
        return 0.0
    if not outage.members:
        return limit.amount
    absent = max(0, outage.members - max(1, account.members(outage.since)))
    left = limit.amount - total(counting(outage.spent_before[period], period, now), "dollars")
    return max(0.0, left) * absent / outage.members


def _begun(account: Account, members: int, now: float) -> Outage:
    return Outage(now, members, {period: account.window(period, now) for period in BUDGET_PERIODS})


def _sum(one: Book, other: Book) -> Book:
    def both(ours: Mapping[Any, Window], theirs: Mapping[Any, Window]) -> dict[Any, Window]:
        width = Period.TEN_MINUTES.width  # A day's or a month's buckets fit any width.
        return {
            key: joined(ours.get(key, ()), theirs.get(key, ()), width) for key in {*ours, *theirs}
        }

    cohorts = {at: one.cohorts.get(at, NOBODY).plus(each) for at, each in other.cohorts.items()}
    return Book(
        one.serial,
        both(one.spent, other.spent),
        one.total + other.total,
        both(one.today, other.today),
        both(one.elsewhere, other.elsewhere),
        {at: each for at, each in {**one.cohorts, **cohorts}.items() if each != NOBODY},
    )
