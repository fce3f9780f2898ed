"""Applying the ledger's functions to one record in a store."""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from gemini_quota._ledger import caps
from gemini_quota._ledger.account import Cost
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.outage import is_cut_off
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._pool import heartbeat
from gemini_quota._runtime.clock import Clock
from gemini_quota._stores.store import Store, is_pool

T = TypeVar("T")
Entry = Callable[[PoolState, float], PoolState]
"""A change that nobody needs a reply to."""


class LedgerClient:
    def __init__(self, store: Store, clock: Clock, name: str) -> None:
        self.store = store
        self.seen = NEW_POOL
        """The state after this process's last update."""
        self.update_time = 0.0
        """A moving average of the seconds that an update takes."""
        self._clock, self._name = clock, name
        self._lock = threading.Lock()
        self._unsent: deque[Entry] = deque()

    def now(self) -> float:
        return self._clock.now() + self.store.skew

    def defer(self, entry: Entry) -> None:
        """Make this change with the next update. This never blocks."""
        self._unsent.append(entry)

    def resize(self, ask: Ask, cost: Cost) -> Ask:
        """Reserve this cost instead, for a request in flight. This never blocks."""
        if cost == ask.cost:
            return ask
        new = replace(ask, cost=cost)
        self.defer(lambda s, now: replace(s, account=caps.resized(s.account, ask, new, now)))
        return new

    def read(self) -> PoolState:
        return self.update(lambda state, _: (state, state))

    def report(self, ask: Ask) -> list[Limit]:
        """Write what was deferred. Returns the request's budgets that have just passed 80%."""

        def warned(state: PoolState, now: float) -> tuple[PoolState, list[Limit]]:
            account, news = caps.newly_warned(state.account, ask, now)
            return replace(state, account=account) if news else state, news

        return self.update(warned)

    def update(self, change: Callable[[PoolState, float], tuple[PoolState, T]]) -> T:
        with self._lock:
            unsent = [self._unsent.popleft() for _ in range(len(self._unsent))]

            def apply(old: PoolState, now: float) -> tuple[PoolState, tuple[PoolState, T]]:
                state = old.after_clock_step(now)
                account = state.account.heard_from(now)
                state = state if account is state.account else replace(state, account=account)
                for entry in unsent:
                    state = entry(state, now)
                state, result = change(state, now)
                state = old if state is old else replace(state, changed_at=now)
                return state, (state, result)

            began = self._clock.monotonic()
            try:
                self.seen, result = self.store.update(self._name, apply, self.now)
            except KeyboardInterrupt:
                self._unsent.extendleft(reversed(unsent))  # They may be other threads' answers.
                raise
            self.update_time += (self._clock.monotonic() - began - self.update_time) / 4
            if self.store.shared:
                heartbeat.keep(self, needed=self._needs_heartbeat())
            return result

    def close(self) -> None:
        """Write what is left, and give up this process's share of any budget."""

        def left(state: PoolState, now: float) -> tuple[PoolState, None]:
            part = replace(state.account.own.part, members=0)
            return replace(state, account=state.account.holding(part, now)), None

        self.store.reconnect()
        self.update(left)

    def _needs_heartbeat(self) -> bool:
        """Whether others depend on this process: for its spending, or to know that it is alive."""
        account = self.seen.account
        if is_cut_off(account):
            return True
        # An idle process keeps its share of a pool's budget, and can restore the pool's record.
        part = account.own.part
        is_member = part.members and is_pool(self._name)
        return bool(is_member or part.in_flight.requests or part.unpaced.requests)
