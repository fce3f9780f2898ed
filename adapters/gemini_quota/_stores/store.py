"""A process's own copies of the records. In memory, these are the whole store."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar

from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._runtime.fork import fork_safe_lock

T = TypeVar("T")
Change = Callable[[PoolState, float], tuple[PoolState, T]]

MOST_RECORDS = 100_000
"""Beyond this many pools and tenants, memory and SQLite drop those that were used longest ago."""
LIFETIME = 32 * 24 * 3600
"""A record is kept for this many seconds after its last change, which outlasts any budget."""
_TENANT, _OWNER, JOURNAL, RECEIPTS = "@tenant ", "@owner ", "@journal ", "@receipts "
_lock = fork_safe_lock()


def tenant_record(pool: str, digest: str) -> str:
    return f"{_TENANT}{digest} {pool}"


def owner_record(owner: str) -> str:
    return _OWNER + owner


def is_pool(record: str) -> bool:
    return not record.startswith((_TENANT, _OWNER, JOURNAL, RECEIPTS))


class StoreError(ConnectionError):
    """A shared store could not be used."""


@dataclass(slots=True, eq=False)
class Copy:
    """A record as this process last saw it."""

    name: str
    state: PoolState = NEW_POOL
    used_at: float = 0.0
    lock: Any = None
    mirror: Any = None
    """What the kind of store itself needs to remember."""


class Store:
    shared = False
    """Other processes use it too, and its operations block."""
    is_default = False
    """Nobody has named it, so its user does not expect what it holds to outlive a restart."""
    process = ""
    """The name by which a shared store tells this process from the others."""

    def __init__(self) -> None:
        self._copies: OrderedDict[str, Copy] = OrderedDict()

    @property
    def skew(self) -> float:
        """How far the store's clock is ahead of ours."""
        return 0.0

    def reconnect(self) -> None:
        """Try the store with the next update, even if it has only just failed."""

    def update(self, name: str, change: Change[T], clock: Callable[[], float] = time.time) -> T:
        """Apply `change` to a record. It may run more than once, and this never fails."""
        copy = self._copy(name)
        with _lock:
            copy.state, result = change(copy.state, clock())
        return result

    def recent(self) -> list[str]:
        """The few pools that this process has used last."""
        with _lock:
            return list(islice(filter(is_pool, reversed(self._copies)), 8))

    def snapshot(self) -> dict[str, PoolState]:
        """Every pool's state. Raises `StoreError`."""
        with _lock:
            written = (copy for copy in self._copies.values() if copy.state is not NEW_POOL)
            return {copy.name: copy.state for copy in written if is_pool(copy.name)}

    def _copy(self, name: str) -> Copy:
        with _lock:
            copy = self._copies.get(name) or Copy(name, lock=self.shared and threading.Lock())
            self._copies[name], copy.used_at = copy, time.monotonic()
            self._copies.move_to_end(name)
            while (oldest := next(iter(self._copies.values()))) is not copy and (
                len(self._copies) > MOST_RECORDS or copy.used_at > oldest.used_at + LIFETIME
            ):
                del self._copies[oldest.name]
        return copy


class MemoryStore(Store):
    """A ledger for the guards that are given this object, apart from the rest of the process."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return "MemoryStore()"
