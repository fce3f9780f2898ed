"""A store in this process's memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from typing import Any, Self

from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.store import LIFETIME, MOST_RECORDS, Change, Store, T, is_pool

_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


on_fork(child=_renew_lock)


class MemoryStore(Store):
    """A ledger for the guards that are given this object, apart from the rest of the process."""

    def __init__(self) -> None:
        self._pools: OrderedDict[str, tuple[PoolState, float]] = OrderedDict()

    def update(self, name: str, change: Change[T], clock: Callable[[], float] = time.time) -> T:
        with _lock:
            old, _ = self._pools.get(name, (NEW_POOL, 0.0))
            new, result = change(old, clock())
            if new is not old:
                self._pools[name] = (new, time.monotonic())
                self._pools.move_to_end(name)
                self._drop_oldest()
            return result

    def _drop_oldest(self) -> None:
        while len(self._pools) > 1:
            _, written = next(iter(self._pools.values()))
            expired = time.monotonic() > written + LIFETIME
            if not (expired or len(self._pools) > MOST_RECORDS):
                return
            self._pools.popitem(last=False)

    def recent(self) -> list[str]:
        with _lock:
            return list(islice(filter(is_pool, reversed(self._pools)), 8))

    def snapshot(self) -> dict[str, PoolState]:
        with _lock:
            return {pool: state for pool, (state, _) in self._pools.items() if is_pool(pool)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return "MemoryStore()"
