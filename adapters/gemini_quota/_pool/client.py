"""Applying the ledger's functions to one record in a store."""

import atexit
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakSet

from gemini_quota._ledger.outcomes import Answer, answered, merged
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.store import Store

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
        self.before_exit: list[Callable[[], None]] = []
        self._clock, self._name = clock, name
        self._lock = threading.Lock()
        self._unsent: deque[Answer | Entry] = deque()
        if store.shared:
            _clients.add(self)

    def now(self) -> float:
        return self._clock.now() + self.store.skew

    def defer(self, entry: Answer | Entry) -> None:
        """Make this change with the next update. This never blocks."""
        self._unsent.append(entry)

    def read(self) -> PoolState:
        return self.update(lambda state, _: (state, state))

    def update(self, change: Callable[[PoolState, float], tuple[PoolState, T]]) -> T:
        with self._lock:
            unsent = [self._unsent.popleft() for _ in range(len(self._unsent))]
            answers = merged(entry for entry in unsent if isinstance(entry, Answer))
            entries = [entry for entry in unsent if not isinstance(entry, Answer)]

            def apply(state: PoolState) -> tuple[PoolState, tuple[PoolState, T]]:
                now = self.now()
                state = state.after_clock_step(now)
                for answer in answers:
                    state = answered(state, answer, now)
                for entry in entries:
                    state = entry(state, now)
                state, result = change(state, now)
                return state, (state, result)

            began = self._clock.monotonic()
            self.seen, result = self.store.update(self._name, apply)
            self.update_time += (self._clock.monotonic() - began - self.update_time) / 4
            return result

    def close(self) -> None:
        for give_back in self.before_exit:
            give_back()
        if self._unsent and not self.store.cut_off:
            self.read()


_clients: WeakSet[LedgerClient] = WeakSet()
on_fork(child=_clients.clear)


@atexit.register
def _report_last_answers() -> None:
    for client in list(_clients):
        client.close()
