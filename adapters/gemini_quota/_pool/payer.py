"""Which pool's record holds the money that a guard spends, whichever pool answers.

That pool is the *payer*, and its tenants' records are named after it. As a rule it is the pool of
the guard's first model. But a Vertex project has a pool in each region, and a store that outlives
a key has a pool for each key. Such an *owner* of money has a small record of its own, in which its
first call of each month names its pool as the payer. Every budget starts afresh with the month, so
no money is ever moved.
"""

import functools
import math
import os
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger.outage import is_cut_off
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Period
from gemini_quota._pool.client import LedgerClient
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.store import Store, owner_record
from gemini_quota._values.route import Project, fingerprint

STORE = "store"
"""The owner of what is spent with a key or a project from the environment, on a named store."""
_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT")


class Owner(NamedTuple):
    pool: str
    """The pool of its first model."""
    name: str | None = None
    """It is set if other pools may have the same owner."""

    @classmethod
    def of(cls, first: Project, *, store_is_named: bool) -> "Owner":
        given = (fingerprint(os.environ.get(name, "").strip()) for name in _VARIABLES)
        if store_is_named and first.owner in given:
            return cls(first.credential, STORE)
        return cls(first.credential, first.owner + first.proxy if first.vertex else None)


class Payer:
    def __init__(self, store: Store, clock: Clock, owner: Owner) -> None:
        self.pool = owner.pool
        """The payer, as last looked up."""
        self._own_pool = owner.pool
        self._ledger = LedgerClient(store, clock, owner_record(owner.name or ""))
        self._month_ends, self._due = 0.0, -math.inf if owner.name else math.inf

    @property
    def is_due(self) -> bool:
        return self._ledger.now() >= self._due

    def look_up(self) -> str:
        """Blocks. Looking again each minute restores a record that the store has lost."""

        def named(state: PoolState, now: float) -> tuple[PoolState, str]:
            if state.payer and Period.MONTH.end(state.payer_named_at) == Period.MONTH.end(now):
                return state, state.payer
            pool = self.pool if now < self._month_ends else self._own_pool
            return replace(state, payer=pool, payer_named_at=now), pool

        if self.is_due:
            self.pool, now = self._ledger.update(named), self._ledger.now()
            self._month_ends = Period.MONTH.end(now)
            is_guess = is_cut_off(self._ledger.seen.account)
            self._due = now if is_guess else min(now + MINUTE, self._month_ends)
        return self.pool


payer_for = functools.lru_cache(maxsize=4096)(Payer)
on_fork(child=payer_for.cache_clear)
