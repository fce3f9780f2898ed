"""One pool, as every guard, thread and task of this process shares it."""

import functools
from collections.abc import Callable
from weakref import WeakValueDictionary

from gemini_quota._ledger.ask import Hold
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._ledger.state import POOL, Meter, PoolState
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.model import Model
from gemini_quota._pool.silences import ExtraRequests
from gemini_quota._pool.wait_queue import LineName, WaitQueue
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.fork import fork_safe_lock, on_fork
from gemini_quota._stores.store import Store, tenant_record


class Pool:
    def __init__(self, store: Store, clock: Clock, name: str) -> None:
        self.name = name
        self.ledger = LedgerClient(store, clock, name)
        self.queue = WaitQueue(self._leads)
        self.extra_requests = ExtraRequests()
        self._clock = clock
        self._models: dict[str, Model] = {}
        self._tenants: WeakValueDictionary[str, LedgerClient] = WeakValueDictionary()
        if store.is_default:
            self.ledger.defer(PoolState.after_restart)

    def model(self, name: str) -> Model:
        return self._models.get(name) or self._models.setdefault(
            name, Model(self.ledger, self.queue, self._clock)
        )

    def tenant(self, digest: str) -> LedgerClient:
        """The record of a tenant's spending. The tenant's calls in progress share one client."""
        with _lock:
            record = tenant_record(self.name, digest)
            return self._tenants.setdefault(
                digest, LedgerClient(self.ledger.store, self._clock, record)
            )

    def forget(self) -> None:
        """Blocks. Forget all but the money spent, so that budgets still hold."""
        for model in list(self._models.values()):
            model.forget()
        self.ledger.update(
            lambda s, _: (PoolState(account=s.account.without_days(), payer=s.payer), None)
        )
        self.queue.wake()

    def _leads(self, line: LineName, hold: Hold) -> Callable[[str], float]:
        """The leads in dollars if those hold the line, and otherwise in the model's limits."""
        state = self.ledger.seen
        model, pool = (
            state.meters.get(n) or Meter() for n in (state.shared_name(line.model), POOL)
        )
        by_dollars = pool.leads and remedy_for(hold.cause).scope == "pool"
        return pool.lead if by_dollars else model.lead


_pools = functools.lru_cache(maxsize=4096)(Pool)
_lock = fork_safe_lock()
on_fork(child=_pools.cache_clear)  # A forked child has none of its parent's waiting calls.


def pool_named(store: Store, clock: Clock, name: str) -> Pool:
    with _lock:
        return _pools(store, clock, name)
