"""Everything that SQLite and Redis have in common: all but the raw reads and writes."""

import random
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import filterfalse

from msgspec.structs import replace

from gemini_quota._ledger import outage
from gemini_quota._ledger.account import SILENCE
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._runtime.threads import in_background
from gemini_quota._stores.codec import decode, encode
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._stores.store import Change, Store, StoreError, T, is_pool

TIMEOUT = 1.0
"""A store that takes longer than this for one operation is treated as down."""
_PAUSE_FACTOR, _QUICK_FAILURE = 5, 0.1
"""After a failure the store is left alone five times as long as that took, or half a second."""
_MOST_CONFLICTS = 100
_CONFLICT_PAUSE = 0.005


class SharedStore(Store):
    """Optimistic updates: change the state last seen, and write it if the store still has that.

    The state last seen is also what the process goes on from while the store is down.
    """

    shared = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen = MemoryStore()
        self._down_until: float | None = None
        self._down_since = 0.0
        self._sharers = 0
        """How many processes share budgets. A tenant's own record shows only some of them."""

    @abstractmethod
    def _swap(self, name: str, expected: bytes, new: bytes, lifetime: float) -> bytes:
        """Return the stored record, which is empty if absent. If it is `expected`, store `new`."""

    @abstractmethod
    def _counts(self, name: str) -> bytes:
        """The second record that format 1 kept for a pool."""

    def _has_just_restarted(self) -> bool:
        return False

    @abstractmethod
    def _names(self) -> set[str]: ...

    def update(self, pool: str, change: Change[T], now: Callable[[], float] = time.time) -> T:
        if (began := time.monotonic()) >= (self._down_until or 0.0):
            try:
                with self._naming_errors():
                    return self._update(pool, change, now)
            except StoreError as error:
                pause = _PAUSE_FACTOR * max(time.monotonic() - began, _QUICK_FAILURE)
                was_down, self._down_until = self._down_until, time.monotonic() + pause
                if not was_down:
                    self._down_since = now()
                    logger.warning(
                        "%s Going on from this process's memory until it is back.", error
                    )

        def alone(own: PoolState) -> tuple[PoolState, T]:
            sharers = outage.sharers(own, self.process)
            if not is_pool(pool):
                # No heartbeat keeps a tenant's record fresh, so what it shows as left may be gone.
                sharers = self._sharers if self._down_since - own.changed_at <= SILENCE else 0
            return change(outage.cut_off(own, self.process, sharers, now()))

        return self._seen.update(pool, alone)

    def reconnect(self) -> None:
        self._down_until = self._down_until and time.monotonic()

    def recent(self) -> list[str]:
        return self._seen.recent()

    def snapshot(self) -> dict[str, PoolState]:
        with self._naming_errors():
            return {name: self._read(name)[0] for name in self._names() if is_pool(name)}

    def _read(self, name: str) -> tuple[PoolState, bytes]:
        stored = self._swap(name, b"", b"", 0.0)
        return decode(name, stored, self._counts), stored

    def _update(self, pool: str, change: Change[T], now: Callable[[], float]) -> T:
        own = self._seen.update(pool, lambda state: (state, state))
        state, stored = self._read(pool) if own is NEW_POOL else (own, encode(own))
        if own is NEW_POOL and stored and is_pool(pool) and self._has_just_restarted():
            # It may have loaded an old snapshot, whose book others are about to bring up to date.
            state = replace(state, account=replace(state.account, open_book=""))
        for conflicts in range(_MOST_CONFLICTS):
            opened = outage.with_named_book(state)
            new, result = change(opened)
            new = state if new is opened and state is NEW_POOL else new
            wanted = encode(new)
            if (conflicts and wanted == stored) or (
                found := self._swap(pool, stored, wanted, new.lifetime)
            ) == stored:
                self._remember(pool, new)
                if own.account.open_book not in ("", new.account.open_book) and is_pool(pool):
                    in_background(True, self._restore_tenants, now)
                return result
            state, stored = decode(pool, found, self._counts), found
            if own is not NEW_POOL:
                state = outage.merged(state, own, self.process, now())
            if conflicts > 2:
                time.sleep(random.SystemRandom().uniform(0, _CONFLICT_PAUSE))
        raise StoreError("other processes kept changing it")

    def _restore_tenants(self, now: Callable[[], float]) -> None:
        """Merge every tenant's copy into the store, which has been down or has lost data."""
        for name in filterfalse(is_pool, self._seen.names()):
            self.update(name, lambda state: (state, None), now)

    def _remember(self, pool: str, state: PoolState) -> None:
        self._seen.update(pool, lambda _: (state, None))
        if is_pool(pool):
            self._sharers = outage.sharers(state, self.process)
        if self._down_until is not None:
            self._down_until = None
            logger.info("The store %s is back.", self.name)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).rstrip(".")
            raise StoreError(f"The store {self.name} cannot be used: {reason}.") from error

    def __repr__(self) -> str:
        return repr(self.name)
