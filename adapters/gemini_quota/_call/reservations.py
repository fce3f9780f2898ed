"""What a call holds in its pools, and must give back: a place in line, and grants."""

import threading
from collections.abc import Callable

from gemini_quota._call.target import Target
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.permit import Ask, Hold, TooLarge
from gemini_quota._ledger.refusals import Refusal, Ruling
from gemini_quota._pool.model import Grant
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._values.diagnosis import Diagnosis, Kind

_SILENCE = Diagnosis(Kind.NETWORK)


class Reservations:
    def __init__(self, waiter: Waiter) -> None:
        self.waiter = waiter
        # A cancelled task closes its reservations while a thread may still be admitting it.
        self._lock = threading.Lock()
        self._closed = False
        self._in_line_for: Target | None = None
        self._grants: dict[Grant, tuple[Target, Callable[[], float] | None]] = {}
        self._hung: set[Grant] = set()

    def ask(
        self, target: Target, ask: Ask, *, by_lease: bool = False
    ) -> Grant | Hold | TooLarge | None:
        """Blocks, unless `by_lease`, which gives a grant or nothing."""
        with self._lock:
            if self._closed:
                return None
            self.waiter.party = target.party
            reply = target.model.admit(ask, target.line(ask), self.waiter, by_lease=by_lease)
            if isinstance(reply, Grant):
                self._grants[reply] = target, None
                self.leave_line()
                return reply
            return None if by_lease else reply

    def sending(self, grant: Grant, target: Target, cost_so_far: Callable[[], float]) -> None:
        self._grants[grant] = target, cost_so_far

    def hung(self, grant: Grant) -> None:
        """When it is given back, its silence counts against the model's health."""
        self._hung.add(grant)

    def hand_in(self, grant: Grant) -> bool:
        """Returns whether it was still held. The caller then tells the pool what became of it."""
        return bool(self._grants.pop(grant, None))

    def join_line(self, target: Target, hold: Hold, now: float) -> None:
        if self._in_line_for is not target:
            self.leave_line()
        self._in_line_for = target
        target.pool.queue.join(target.line(), self.waiter, hold, now)

    def leave_line(self) -> None:
        if target := self._in_line_for:
            self._in_line_for = None
            target.pool.queue.leave(target.line(), self.waiter)

    def give_back(self, grant: Grant, charged: Charged, dollars: float = 0.0) -> None:
        """Blocks. For a request that says nothing about the quota."""
        if grant in self._hung:
            self.refused(grant, Refusal(grant.permit, _SILENCE, charged=charged, dollars=dollars))
        elif held := self._grants.pop(grant, None):
            held[0].model.abandoned(grant, charged, dollars)

    def refused(self, grant: Grant, refusal: Refusal) -> tuple[Ruling, Hold | None] | None:
        """Blocks. The grant is held until now, in case the call is cancelled before this runs."""
        held = self._grants.pop(grant, None)
        return held and held[0].model.refused(grant, refusal)

    def abandon(self, *, but: Grant | None = None) -> None:
        """Blocks, if there is a grant to give back."""
        for grant, (_, cost_so_far) in list(self._grants.items()):
            if grant is not but and cost_so_far:
                self.give_back(grant, Charged.ESTIMATE, cost_so_far())
            elif grant is not but:
                self.give_back(grant, Charged.NOTHING)

    def close(self) -> None:
        """Blocks."""
        with self._lock:
            self._closed = True
            self.leave_line()
            self.abandon()
