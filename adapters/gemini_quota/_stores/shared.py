"""Everything that SQLite and Redis have in common: all but the raw reads and writes."""

import random
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from gemini_quota._ledger.state import PoolState
from gemini_quota._report.log import logger
from gemini_quota._stores.codec import ABSENT, Records, decode, encode
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._stores.store import Change, Store, StoreError, T

TIMEOUT = 1.0
"""A store that takes longer than this for one operation is treated as down."""
RECONNECT_AFTER = 5.0
_MOST_CONFLICTS = 100
_CONFLICT_PAUSE = 0.005

Lifetimes = tuple[float, float]
"""In seconds, of each record."""


class SharedStore(Store):
    """Optimistic updates: change the state last seen, and write it if the store still has that.

    The state last seen is also what the process goes on from while the store is down.
    """

    shared = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen = MemoryStore()
        self._reached = False
        self._down_until: float | None = None

    @abstractmethod
    def _swap(self, pool: str, expected: Records, new: Records, lifetimes: Lifetimes) -> Records:
        """Return what is stored. If that is `expected`, store each record that differs."""

    @abstractmethod
    def _records(self) -> dict[str, Records]: ...

    @property
    def cut_off(self) -> bool:
        return self._down_until is not None

    def update(self, pool: str, change: Change[T]) -> T:
        if time.monotonic() >= (self._down_until or 0.0):
            try:
                with self._naming_errors():
                    return self._update(pool, change)
            except StoreError as error:
                was_down, self._down_until = self._down_until, time.monotonic() + RECONNECT_AFTER
                if not was_down:
                    logger.warning(
                        "%s Going on from this process's memory until it is back.", error
                    )
        return self._seen.update(pool, change)

    def recent(self) -> list[str]:
        return self._seen.recent()

    def snapshot(self) -> dict[str, PoolState]:
        with self._naming_errors():
            return {pool: decode(pool, stored) for pool, stored in self._records().items()}

    def _update(self, pool: str, change: Change[T]) -> T:
        if not self._reached:
            # The change will need the store's time.
            self._swap(pool, ABSENT, ABSENT, (0.0, 0.0))
            self._reached = True
        state = self._seen.update(pool, lambda state: (state, state))
        stored = encode(state)
        for conflicts in range(_MOST_CONFLICTS):
            new, result = change(state)
            wanted = encode(new)
            if (conflicts and wanted == stored) or (
                found := self._swap(pool, stored, wanted, (new.lifetime, new.counts_lifetime))
            ) == stored:
                self._remember(pool, new)
                return result
            state, stored = decode(pool, found), found
            if conflicts > 2:
                time.sleep(random.SystemRandom().uniform(0, _CONFLICT_PAUSE))
        raise StoreError("other processes kept changing it")

    def _remember(self, pool: str, state: PoolState) -> None:
        self._seen.update(pool, lambda _: (state, None))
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
