"""One pool's ledger, as this process uses it."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from gemini_quota._ledger import outcomes
from gemini_quota._ledger.admission import Admission, Ask, Hold, Ticket, TooLarge, admit, too_large
from gemini_quota._ledger.outcomes import Answer, Refusal, Ruling
from gemini_quota._ledger.remedy import Action
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._ledger.window import NO_LOAD, Load
from gemini_quota._pool.head_start import HeadStart
from gemini_quota._pool.wait_queue import Lobby, Waiter
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._stores.store import Store
from gemini_quota._values.diagnosis import Diagnosis, Kind

T = TypeVar("T")

# While all is well nobody needs to hear of an answer at once, so answers travel in batches, with
# a later admission. That keeps a call to one round trip, and that one mostly a read.
_BATCH_SECONDS = 1.0
_BATCH_SIZE = 64

# Another process cannot ring our bells, so the first call in a line looks for itself.
_POLL_SECONDS = (0.2, 5.0)


class Ledger:
    def __init__(self, store: Store, clock: Clock, pool: str) -> None:
        self.pool = pool
        self.lobby = Lobby()
        self.process = os.urandom(6).hex()
        self._store = store
        self._clock = clock
        self._seen = NEW_POOL
        self._unreported: deque[Answer] = deque()
        self._head_start = HeadStart()
        # A broken network says nothing about the next host's, so it has a ledger of its own.
        self._network = MemoryStore()
        self._network_failed = False

    def admit(self, ask: Ask, waiter: Waiter) -> Admission:
        if not self._network_failed:
            return self._admit(ask, waiter)
        local = self._locally(lambda state, now: admit(state, Ask(ask.model, ask.load), now))
        if not isinstance(local, Ticket):
            return local
        admission = self._admit(ask, waiter)
        if isinstance(admission, Ticket):
            return replace(admission, network_probe=local.sent)
        self._release_network(ask.model, local.sent)
        return admission

    def too_large(self, ask: Ask) -> TooLarge | None:
        """By what we last heard, so that a request need not queue to learn it."""
        return too_large(self._seen.current(ask.model, self.now()), ask)

    def _admit(self, ask: Ask, waiter: Waiter) -> Admission:
        report = self._batch_due() or not self._seen.calm(ask.model)
        if not self._store.shared:
            return self._update(lambda state, now: admit(state, ask, now), report=report)
        skew, behind = self._store.skew, self.lobby.behind(ask.line, waiter)
        if behind:
            first, last = behind.first_arrival + skew, behind.last_arrival + skew
            behind = replace(behind, first_arrival=first, last_arrival=last)
        process = f"{self.process}{ask.line[1] or ''}"
        ask = replace(ask, arrived=waiter.arrived + skew, process=process, behind=behind)
        if self._store.cut_off:
            ask = replace(ask, not_before=self._head_start.not_before(ask.model, ask.arrived))
        admission = self._update(lambda state, now: admit(state, ask, now), report=report)
        if isinstance(admission, Ticket):
            self._head_start.admitted(admission, ask.arrived)
        if self._unreported and not self._seen.calm(ask.model):
            self.read()
        if isinstance(admission, Hold):
            soonest, latest = _POLL_SECONDS
            poll = min(max(admission.wait / 10, soonest), latest)
            return replace(admission, recheck=min(admission.recheck, poll))
        return admission

    def answered(
        self, ticket: Ticket, load: Load, output_tokens: int, *, whole: bool
    ) -> Diagnosis | None:
        """Returns the cause of the closure that this answer ended, if any."""
        answer = Answer(ticket, self.now(), load, output_tokens, whole)
        ended = None
        if self._network_failed:
            ended = self._locally(lambda state, now: outcomes.answered(state, answer, now))
            self._network_failed = not self._locally(lambda state, _: (state, _all_calm(state)))
        # Nobody waits for the rest of a stream, so that too can go with the next change.
        if self.defers(ticket) or not load.requests:
            self._unreported.append(answer)
            return ended
        ended = self._update(lambda state, now: outcomes.answered(state, answer, now)) or ended
        self.lobby.announce()
        return ended

    def defers(self, ticket: Ticket) -> bool:
        """Whether an answer to this ticket can be recorded without the store."""
        return not (ticket.reserved or self._network_failed) and self._seen.calm(ticket.model)

    def refused(self, refusal: Refusal) -> Ruling:
        if refusal.diagnosis.kind is Kind.NETWORK:
            self.abandoned(refusal.ticket)
            self._network_failed = True
            ruling = self._locally(lambda state, now: outcomes.refused(state, refusal, now))
        else:
            self._release_network(refusal.ticket.model, refusal.ticket.network_probe)
            ruling = self._update(lambda state, now: outcomes.refused(state, refusal, now))
        closed = ruling.action is Action.NEXT_MODEL and not ruling.too_large
        self.lobby.announce(closed=refusal.ticket.model if closed else None)
        return ruling

    def abandoned(self, ticket: Ticket) -> None:
        if not self.defers(ticket):
            self._release_network(ticket.model, ticket.network_probe)
            self._update(lambda state, now: (outcomes.abandoned(state, ticket, now), None))
            self.lobby.announce()

    def read(self) -> PoolState:
        return self._update(lambda state, _: (state, state))

    def forget(self) -> None:
        """Drop what this process knows beyond the store, and have its waiters ask again."""
        self._unreported.clear()
        self._network.clear()
        self.lobby.announce()

    def now(self) -> float:
        return self._clock.now() + self._store.skew

    def _batch_due(self) -> bool:
        with suppress(IndexError):
            waited = self.now() - self._unreported[0].at
            return waited >= _BATCH_SECONDS or len(self._unreported) >= _BATCH_SIZE
        return False

    def _update(
        self, change: Callable[[PoolState, float], tuple[PoolState, T]], *, report: bool = True
    ) -> T:
        answers = []
        with suppress(IndexError):
            while report and self._unreported:
                answers.append(self._unreported.popleft())

        def apply(state: PoolState) -> tuple[PoolState, T]:
            now = self.now()
            for answer in outcomes.merged(answers):
                state, _ = outcomes.answered(state, answer, now)
            state, result = change(state, now)
            self._seen = state
            return state, result

        return self._store.update(self.pool, apply)

    def _release_network(self, model: str, probed_at: float | None) -> None:
        if probed_at is not None:
            probe = Ticket(model, NO_LOAD, probed_at)
            self._locally(lambda state, now: (outcomes.abandoned(state, probe, now), None))

    def _locally(self, change: Callable[[PoolState, float], tuple[PoolState, T]]) -> T:
        return self._network.update(self.pool, lambda state: change(state, self.now()))


def _all_calm(state: PoolState) -> bool:
    return all(map(state.calm, state.models))


_ledgers = functools.lru_cache(maxsize=4096)(Ledger)
_lock = threading.Lock()


def ledger_for(store: Store, clock: Clock, pool: str) -> Ledger:
    """The one ledger that every guard, thread and task of this process uses for a pool."""
    with _lock:
        return _ledgers(store, clock, pool)


def _start_afresh() -> None:
    """A forked child has none of its parent's waiting calls."""
    global _lock
    _lock = threading.Lock()
    _ledgers.cache_clear()


on_fork(child=_start_afresh)
