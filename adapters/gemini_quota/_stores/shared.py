"""Everything that SQLite and Redis have in common: all but the raw reads and writes."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gemini_quota._ledger.state import PoolState
from gemini_quota._report.log import logger
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.codec import ABSENT, decode, encode
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._stores.store import Change, Store, StoreError, T

TIMEOUT = 1.0
"""A store that takes longer than this is treated as down."""
RECONNECT_AFTER = 5.0
_MOST_CONFLICTS = 100


class SharedStore(Store):
    """Optimistic updates: change the state last seen, and write it if the store still has that.

    The state last seen is also what the process goes on from while the store is down.
    """

    shared = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen = MemoryStore()
        self._lock = threading.Lock()
        self._reached = False
        self._down_until: float | None = None
        on_fork(before=self._before_fork, parent=self._lock.release, child=self._lock.release)

    @abstractmethod
    def _swap(self, pool: str, expected: bytes, new: bytes, lifetime: float) -> bytes:
        """Return what is stored. If that is `expected`, and `new` differs, store `new`."""

    @abstractmethod
    def _records(self) -> dict[str, bytes]: ...

    @abstractmethod
    def _delete(self, pools: list[str]) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    @property
    def cut_off(self) -> bool:
        return self._down_until is not None

    def update(self, pool: str, change: Change[T]) -> T:
        if not self._down():
            with suppress(StoreError), self._connection(on_failure=self._went_down):
                # It may have gone down while this thread waited for its turn.
                if not self._down():
                    return self._update(pool, change)
        return self._seen.update(pool, change)

    def recent(self) -> list[str]:
        return self._seen.recent()

    def snapshot(self) -> dict[str, PoolState]:
        with self._connection():
            return {pool: decode(pool, stored) for pool, stored in self._records().items()}

    def clear(self, pool: str | None = None) -> None:
        self._seen.clear(pool)
        with self._connection():
            self._delete(list(self._records()) if pool is None else [pool])

    def _update(self, pool: str, change: Change[T]) -> T:
        if not self._reached:
            # The change will need the store's time.
            self._swap(pool, ABSENT, ABSENT, 0.0)
            self._reached = True
        state = self._seen.update(pool, lambda state: (state, state))
        stored, fresh = encode(state), False
        deadline = time.monotonic() + 2 * TIMEOUT
        for _ in range(_MOST_CONFLICTS):
            new, result = change(state)
            wanted = encode(new)
            if (fresh and wanted == stored) or (
                found := self._swap(pool, stored, wanted, new.lifetime)
            ) == stored:
                self._remember(pool, new)
                return result
            if time.monotonic() > deadline:
                break
            state, stored, fresh = decode(pool, found), found, True
        raise StoreError("other processes kept changing it")

    def _remember(self, pool: str, state: PoolState) -> None:
        self._seen.update(pool, lambda _: (state, None))
        if self._down_until is not None:
            self._down_until = None
            logger.info("The store %s is back.", self.name)

    @contextmanager
    def _connection(
        self, on_failure: Callable[[StoreError], None] = lambda _: None
    ) -> Iterator[None]:
        locked = self._lock.acquire(timeout=2 * TIMEOUT)
        try:
            if not locked:
                raise StoreError("it is too slow")
            yield
        except Exception as error:
            if locked:
                self._disconnect()
            failure = StoreError(f"The store {self.name} cannot be used: {str(error).rstrip('.')}.")
            on_failure(failure)
            raise failure from error
        finally:
            if locked:
                self._lock.release()

    def _down(self) -> bool:
        down_until = self._down_until
        return down_until is not None and time.monotonic() < down_until

    def _went_down(self, error: StoreError) -> None:
        if self._down_until is None:
            logger.warning("%s Going on from this process's memory until it is back.", error)
        self._down_until = time.monotonic() + RECONNECT_AFTER

    def _before_fork(self) -> None:
        """No connection may cross a fork, least of all in the middle of an operation."""
        self._lock.acquire()
        self._disconnect()

    def __repr__(self) -> str:
        return repr(self.name)
