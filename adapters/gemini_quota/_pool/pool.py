"""One pool, as every guard, thread and task of this process shares it."""

import functools
import os
import threading

from msgspec.structs import replace

from gemini_quota._ledger.state import PoolState
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.model import Model
from gemini_quota._pool.silences import ExtraRequests
from gemini_quota._pool.wait_queue import WaitQueue
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.store import Store


class Pool:
    def __init__(self, store: Store, clock: Clock, name: str) -> None:
        self.name = name
        self.ledger = LedgerClient(store, clock, name)
        self.queue = WaitQueue()
        self.extra_requests = ExtraRequests()
        self._clock = clock
        self._process = os.urandom(6).hex()
        self._models: dict[str, Model] = {}

    def model(self, name: str) -> Model:
        return self._models.get(name) or self._models.setdefault(
            name, Model(self.ledger, self.queue, self._clock, self._process)
        )

    def pressure(self) -> int:
        """Blocks."""
        return self.ledger.read().pressure(self.ledger.now())

    def forget(self) -> None:
        """Blocks. Forget all but the money spent, so that budgets still hold."""
        for model in list(self._models.values()):
            model.forget()

        def forgotten(state: PoolState, _: float) -> tuple[PoolState, None]:
            return PoolState(account=replace(state.account, today={})), None

        self.ledger.update(forgotten)
        self.queue.wake()


_pools = functools.lru_cache(maxsize=4096)(Pool)
_lock = threading.Lock()


def pool_named(store: Store, clock: Clock, name: str) -> Pool:
    with _lock:
        return _pools(store, clock, name)


def _start_afresh() -> None:
    """A forked child has none of its parent's waiting calls."""
    global _lock
    _lock = threading.Lock()
    _pools.cache_clear()


on_fork(child=_start_afresh)
