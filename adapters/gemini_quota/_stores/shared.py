"""Everything that SQLite and Redis have in common: going on without the store, and repairing it."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from gemini_quota._ledger import outage
from gemini_quota._ledger.account import HEARTBEAT, Own
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.threads import in_background
from gemini_quota._stores.store import Change, Copy, Store, StoreError, T, is_pool

TIMEOUT = 1.0
"""A store that takes longer than this for one operation is treated as down."""
_PAUSE_FACTOR, _QUICK_FAILURE = 5, 0.1
"""After a failure the store is left alone five times as long as that took, or half a second."""
_CHECKED_AT_ONCE = 64
"""With each heartbeat, a process checks that the store still has so many of its tenants."""


class SharedStore(Store, ABC):
    shared = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._start_afresh()
        on_fork(child=self._start_afresh)

    def _start_afresh(self) -> None:
        """A forked child must not write back what its parent has spent."""
        super().__init__()
        self.process, self._watching = os.urandom(6).hex(), threading.Lock()
        self._down_until: float | None = None
        self._sharers = 0
        """How many processes share budgets. A tenant's own record shows only some of them."""
        self._watched: OrderedDict[str, Copy] = OrderedDict()
        self._checked_at = 0.0

    @abstractmethod
    def _transact(
        self, copy: Copy, change: Change[T], clock: Callable[[], float]
    ) -> tuple[PoolState, T]:
        """Apply `change` to the stored record. Returns what is then stored, and the result."""

    @abstractmethod
    def _read(self, name: str) -> PoolState: ...

    @abstractmethod
    def _names(self) -> set[str]: ...

    def _serials(self, books: Sequence[tuple[str, str]]) -> list[int]:
        """For each name of a record and of a book in it, that book's serial or else 0."""
        return [
            getattr(self._read(name).account.books.get(book), "serial", 0) for name, book in books
        ]

    def update(self, name: str, change: Change[T], clock: Callable[[], float] = time.time) -> T:
        with (copy := self._copy(name)).lock:
            if (began := time.monotonic()) >= (self._down_until or 0.0):
                try:
                    with self._naming_errors():
                        return self._update(copy, change, clock)
                except StoreError as error:
                    pause = _PAUSE_FACTOR * max(time.monotonic() - began, _QUICK_FAILURE)
                    was_down, self._down_until = self._down_until, time.monotonic() + pause
                    if not was_down:
                        logger.warning(
                            "%s Going on from this process's memory until it is back.", error
                        )
            own, now, sharers = copy.state, clock(), self._sharers
            if is_pool(name):  # If the others have not heard of this process, they left it nothing.
                sharers = outage.sharers(own) * (own.changed_at >= own.account.own.known_at)
            copy.state, result = change(outage.cut_off(own, sharers, now), now)
            return result

    def reconnect(self) -> None:
        self._down_until = self._down_until and time.monotonic()

    def snapshot(self) -> dict[str, PoolState]:
        with self._naming_errors():
            return {name: self._read(name) for name in self._names() if is_pool(name)}

    def _update(self, copy: Copy, change: Change[T], clock: Callable[[], float]) -> T:
        own, new_book = copy.state, os.urandom(4).hex()

        def in_store(stored: PoolState, now: float) -> tuple[PoolState, tuple[Own, T]]:
            new, result = change(state := outage.merged(stored, own, new_book, now), now)
            if stored is NEW_POOL and new is state and not state.account.books:
                return stored, (new.account.own, result)  # Reading a record does not create it.
            return replace(new, account=replace(new.account, own=Own())), (new.account.own, result)

        stored, (part, result) = self._transact(copy, in_store, clock)
        copy.state = replace(stored, account=replace(stored.account, own=part))
        if self._down_until is not None:
            self._down_until = None
            logger.info("The store %s is back.", self.name)
        if is_pool(copy.name):
            self._sharers = outage.sharers(copy.state) or self._sharers
            was_lost = bool(own.account.books) and stored.account.open_book == new_book
            is_due = was_lost or abs(clock() - self._checked_at) >= 0.9 * HEARTBEAT
            if is_due and self._watched:
                self._checked_at = clock()
                in_background(True, self._check_tenants, clock, was_lost)
        elif stored.account.books:
            self._watched[copy.name] = copy
        return result

    def _check_tenants(self, clock: Callable[[], float], all_of_them: bool) -> None:
        """Restore the tenants that the store has lost, as by eviction. One loss suggests more.

        A process watches a tenant only until another one has a later copy.
        """
        with self._watching:
            count = len(self._watched) if all_of_them else min(len(self._watched), _CHECKED_AT_ONCE)
            copies = [self._watched.popitem(last=False)[1] for _ in range(count)]
            self._watched |= {copy.name: copy for copy in copies}
        accounts, now, lost = [(copy.name, copy.state.account) for copy in copies], clock(), False
        with suppress(StoreError), self._naming_errors():
            serials = self._serials([(name, account.latest_book) for name, account in accounts])
            for (name, account), serial in zip(accounts, serials, strict=True):
                book = account.books[account.latest_book]
                if serial > book.serial or book.expires < now:
                    self._watched.pop(name, None)
                elif serial < book.serial:
                    lost = self.update(name, lambda state, _: (state, True), clock)
            if lost and not all_of_them:
                self._check_tenants(clock, True)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).partition(" : <")[0].rstrip(".")  # Sentinel appends its clients.
            raise StoreError(f"The store {self.name} cannot be used: {reason}.") from error

    def __repr__(self) -> str:
        return repr(self.name)
