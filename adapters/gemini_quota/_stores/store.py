"""What the ledger needs of a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from gemini_quota._ledger.state import PoolState

T = TypeVar("T")
Change = Callable[[PoolState], tuple[PoolState, T]]

MOST_POOLS = 10_000


class StoreError(ConnectionError):
    """A shared store could not be used."""


class Store(ABC):
    shared = False
    """Other processes use it too, and its operations block."""

    @property
    def skew(self) -> float:
        """How far the store's clock is ahead of ours."""
        return 0.0

    @property
    def cut_off(self) -> bool:
        """Whether this process has lost a shared store, and is going on from its own copy."""
        return False

    @abstractmethod
    def update(self, pool: str, change: Change[T]) -> T:
        """Apply `change` atomically. It may run more than once, and this never fails."""

    @abstractmethod
    def recent(self) -> list[str]:
        """The few pools that this process has used last."""

    @abstractmethod
    def snapshot(self) -> dict[str, PoolState]:
        """Every pool's state. Raises `StoreError`."""
