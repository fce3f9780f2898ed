"""Keeping budgets while the store is down, and after it has lost its data.

A process that loses the store goes on from its own copy of the record. It may spend only its share
of what was left, and writes that in a book of its own. When the store is back, the copy is merged
into it. Of each book the later copy wins, so a merge counts nothing twice, and it also restores a
record that was emptied. The shares hold until the other processes have merged too.
"""

import os

from msgspec.structs import replace

from gemini_quota._ledger.account import BUDGET_PERIODS, HEARTBEAT, MEMBERSHIP, Account, Outage
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import after, total

GRACE = 5 * HEARTBEAT
"""Every living process has tried the store again after this long."""


def members(account: Account, now: float) -> dict[str, float]:
    """The processes that spend under a budget, and since when."""
    recent = ((name, w) for name, w in account.workers.items() if now - w.heard_at < MEMBERSHIP)
    return {name: worker.joined_at for name, worker in recent if worker.joined_at is not None}


def sharers(own: PoolState, process: str) -> int:
    """How many processes share the pool's budgets, or 0 if this one may count on no share.

    The others know of a process only a heartbeat after it has joined, unless it was the first.
    """
    joined = members(own.account, own.changed_at)
    if process not in joined:
        return 0
    first = min(sorted(joined), key=joined.__getitem__)
    return len(joined) if process == first or own.changed_at - joined[process] >= HEARTBEAT else 0


def is_cut_off(account: Account) -> bool:
    return account.outage is not None and account.outage.ends is None


def cut_off(own: PoolState, process: str, sharers: int, now: float) -> PoolState:
    """This process's copy, as it goes on without the store."""
    if is_cut_off(own.account) and own.account.open_book == process:
        return own
    outage = _begun(own.account, sharers, now)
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
    return Outage(now, members, {period: account.window(period, now) for period in BUDGET_PERIODS})


def _new_name() -> str:
    return os.urandom(4).hex()
