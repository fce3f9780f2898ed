"""What the ledger needs of a store."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from gemini_quota._ledger.state import PoolState
from gemini_quota._runtime.fork import on_fork

T = TypeVar("T")
Change = Callable[[PoolState, float], tuple[PoolState, T]]

MOST_RECORDS = 100_000
"""Beyond this many pools and tenants, memory and SQLite drop those that were used longest ago."""
LIFETIME = 32 * 24 * 3600
"""A record is kept for this many seconds after its last change, which outlasts any budget."""
_TENANT, _OWNER, JOURNAL, RECEIPTS = "@tenant ", "@owner ", "@journal ", "@receipts "
_process = os.urandom(4).hex()


def tenant_record(pool: str, digest: str) -> str:
    return f"{_TENANT}{digest} {pool}"


def owner_record(owner: str) -> str:
    return _OWNER + owner


def is_pool(record: str) -> bool:
    return not record.startswith((_TENANT, _OWNER, JOURNAL, RECEIPTS))


def _rename_process() -> None:
    global _process
    _process = os.urandom(4).hex()


on_fork(child=_rename_process)


class StoreError(ConnectionError):
    """A shared store could not be used."""


class Store(ABC):
    shared = False
    """Other processes use it too, and its operations block."""
    is_default = False
    """Nobody has named it, so its user does not expect what it holds to outlive a restart."""

    @property
    def process(self) -> str:
        """The name under which this process's requests and claims are recorded."""
        return f"{_process}{id(self) % 0xFFFFFB:x}"

    @property
    def skew(self) -> float:
        """How far the store's clock is ahead of ours."""
        return 0.0

    def reconnect(self) -> None:  # noqa: B027 (only a shared store can be down)
        """Try the store with the next update, even if it has only just failed."""

    @abstractmethod
    def update(self, name: str, change: Change[T], clock: Callable[[], float] = time.time) -> T:
        """Apply `change` to a record. It may run more than once, and this never fails."""

    @abstractmethod
    def recent(self) -> list[str]:
        """The few pools that this process has used last."""

    @abstractmethod
    def snapshot(self) -> dict[str, PoolState]:
        """Every pool's state. Raises `StoreError`."""
