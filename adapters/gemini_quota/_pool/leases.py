"""A busy process's leases on one model, which it renews before they run out."""

import threading
from collections import deque

from gemini_quota._ledger import lease, outcomes
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._pool import heartbeat
from gemini_quota._pool.client import LedgerClient
from gemini_quota._runtime.threads import in_background

_BUSY = 0.2
"""The share of its time that a process may spend at the store before it takes leases."""
_FEWEST_CALLS, _SHORTEST_SPAN = 5, 0.1
"""A smaller sample than this says nothing about the rate of calls."""
_RENEW_WITH = 1 / 3
"""A lease is renewed when this share of its size or its life is left."""


class Leases:
    def __init__(self, ledger: LedgerClient) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._held: dict[str, Ask] = {}
        self._sizes: dict[str, int] = {}
        self._renewing: set[str] = set()
        self._asked: deque[float] = deque()
        self._asked_at = self._rate = 0.0

    def draw(self, ask: Ask, *, counts: bool = True) -> Ask | None:
        """The request, if its line's lease admits it. This never blocks."""
        now, key = self._ledger.now(), ask.line
        with self._lock:
            if counts:
                self._asked.append(now)
                while not 0 <= now - self._asked[0] <= 1:
                    self._asked.popleft()
                calls, span = len(self._asked), max(now - self._asked[0], _SHORTEST_SPAN)
                self._asked_at, self._rate = now, calls / span if calls >= _FEWEST_CALLS else 0.0
            if not (drawn := key in self._held and lease.draw(self._held[key], ask, now)):
                return None
            one, left = drawn
            self._held[key], wanted = left, self.wanted
            low = left.load.requests <= _RENEW_WITH * self._sizes[key]
            old = now - left.sent >= (1 - _RENEW_WITH) * lease.LIFE
            if renews := (low or old) and wanted and key not in self._renewing:
                self._renewing.add(key)
        if renews:
            in_background(True, self.renew, ask)
        return one

    @property
    def wanted(self) -> int:
        """How many calls to lease for, or 0 if asking the store for each is cheap enough."""
        recent = self._ledger.now() - self._asked_at <= 1
        busy = recent and self._rate * self._ledger.update_time > _BUSY
        return round(self._rate * lease.LIFE) if busy else 0

    @property
    def any_held(self) -> bool:
        return bool(self._held)

    def renew(self, ask: Ask) -> None:
        """Blocks."""
        key, calls = ask.line, self.wanted
        try:
            new = self._ledger.update(lambda state, now: lease.lease(state, ask, calls, now))
            with self._lock:
                self._return(self._held.pop(key, None))
                if new:
                    self._held[key], self._sizes[key] = new, new.load.requests
                    heartbeat.keep(self, needed=True)
        finally:
            self._renewing.discard(key)

    def give_back(self, *, older_than: float = -1.0) -> None:
        with self._lock:
            for key, left in list(self._held.items()):
                if abs(self._ledger.now() - left.sent) > older_than:
                    self._return(self._held.pop(key))
            heartbeat.keep(self, needed=self.any_held)

    def read(self) -> None:
        """With each heartbeat, a process that has gone idle gives back what it has not used."""
        self.give_back(older_than=lease.LIFE)

    def close(self) -> None:
        self.give_back()
        self._ledger.close()

    def _return(self, left: Ask | None) -> None:
        if left:
            self._ledger.defer(lambda s, now: outcomes.abandoned(s, left, now, Charged.NOTHING))
