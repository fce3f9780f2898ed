"""Keeping budgets while the store is down, and after it has lost its data.

A process that loses the store goes on from its own copy of the record. It may spend only its share
of what was left, and writes that in a book of its own. When the store is back, the copy is merged
into it. Of each book the later copy wins, so a merge counts nothing twice, and it also restores a
record that was emptied. The shares hold until the other processes have merged too.
"""

import os

from msgspec.structs import replace

from gemini_quota._ledger.account import Account, Outage
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Period, after, total

RECONNECT_AFTER = 5.0
GRACE = 2 * RECONNECT_AFTER
"""Every living process has tried the store again after this long."""
_MEMBERSHIP = 10 * MINUTE
"""A process that has been silent for this long gets no share."""


def members(account: Account, now: float) -> set[str]:
    """The processes that spend under a budget."""
    workers = account.workers.items()
    return {name for name, w in workers if w.has_budget and now - w.heard_at < _MEMBERSHIP}


def is_cut_off(account: Account) -> bool:
    return account.outage is not None and account.outage.ends is None


def cut_off(own: PoolState, process: str, peers: int, now: float) -> PoolState:
    """This process's copy, as it goes on without the store.

    The budget is shared between `peers` processes at least. With 0, this one gets no share.
    """
    if is_cut_off(own.account) and own.account.open_book == process:
        return own
    known = members(own.account, now)
    # The others have left no share for a process that they have not heard of, such as a new fork.
    count = max(len(known), peers) if peers and process in known else 0
    outage = _begun(own.account, count, now)
    return replace(own, account=replace(own.account, outage=outage, open_book=process))


def merged(stored: PoolState, own: PoolState, process: str, now: float) -> PoolState:
    """The stored record, with whatever only this process's copy knows."""
    theirs, ours = stored.account, own.account
    books = {
        name: book
        for name, book in ours.books.items()
        if book.expires > now
        and (name not in theirs.books or book.serial > theirs.books[name].serial)
    }
    workers = {name: worker for name, worker in theirs.workers.items() if name != process}
    workers |= {name: worker for name, worker in ours.workers.items() if name == process}
    if not (books or is_cut_off(ours)):
        return replace(stored, account=replace(theirs, workers=workers))
    outage = ours.outage if is_cut_off(ours) else _begun(ours, len(members(ours, now)), now)
    if theirs.outage and (theirs.outage.ends or 0) > now:
        outage = theirs.outage
    account = replace(
        theirs,
        books={**theirs.books, **books},
        # If the store has lost entries, its book must not overtake a better copy elsewhere.
        open_book=_new_name() if books.keys() - {process} else theirs.open_book,
        workers=workers if stored.changed_at else {**ours.workers, **workers},
        outage=replace(outage, ends=now + GRACE) if outage and outage.members else None,
    )
    return replace(stored if stored.changed_at else own, account=account)


def with_named_book(state: PoolState) -> PoolState:
    """A record whose book has a name of its own, so that no merge takes it for an earlier one."""
    if state.account.open_book:
        return state
    return replace(state, account=replace(state.account, open_book=_new_name()))


def left_to_others(account: Account, limit: Limit, now: float) -> float:
    """The dollars of a budget that processes may have spent without our hearing of it."""
    outage = account.outage
    if outage is None or now > (outage.ends or now):
        return 0.0
    if not outage.members:
        return limit.amount
    back = sum(account.workers[name].heard_at > outage.since for name in members(account, now))
    absent = max(0, outage.members - max(1, back))
    left = limit.amount - total(after(outage.spent_before[limit.period], now), "dollars")
    return max(0.0, left) * absent / outage.members


def _begun(account: Account, members: int, now: float) -> Outage:
    periods = Period.TEN_MINUTES, Period.DAY, Period.MONTH
    return Outage(now, members, {period: account.window(period, now) for period in periods})


def _new_name() -> str:
    return os.urandom(4).hex()
