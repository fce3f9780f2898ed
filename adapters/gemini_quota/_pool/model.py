"""One model of one pool, as this process deals with it: what it knows alone, then the ledger."""

import functools
import math
import threading
from dataclasses import dataclass, replace

from gemini_quota._ledger import closure, outcomes
from gemini_quota._ledger.admission import admit, too_large
from gemini_quota._ledger.outcomes import Answer, Refusal, Ruling
from gemini_quota._ledger.permit import Ask, Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._ledger.state import Closure, PoolState
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.traffic import Slot, Traffic
from gemini_quota._pool.wait_queue import LineName, Waiter, WaitQueue
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Diagnosis, Kind

# Another process cannot wake our calls, so the first in a line looks for itself.
_POLL_SECONDS = (0.2, 5.0)
_CALLS_FOR_A_PROBE = 4
"""Once this many calls have passed over a model that is down, the next probes it early."""
_HEAD_START = 3.0
"""Longer than the rounding and jitter of a server's delay, and a request's transit."""


@dataclass(frozen=True, slots=True, eq=False)
class Grant:
    """All that a request holds while it is in flight."""

    permit: Permit
    slot: Slot


class Model:
    """Methods that say so block on the store. The others never do."""

    def __init__(self, ledger: LedgerClient, queue: WaitQueue, clock: Clock, process: str) -> None:
        self.traffic = Traffic()
        self._ledger, self._queue, self._clock, self._process = ledger, queue, clock, process
        self._lock = threading.Lock()
        self._closure: Closure | None = None
        """For a cause that concerns this process alone. Its times are monotonic."""
        self._passed_over = 0
        self._queue_moved_at = -math.inf

    def admit(self, ask: Ask, line: LineName, waiter: Waiter) -> Grant | Hold | TooLarge:
        """Blocks."""
        now = self._clock.monotonic()
        eager = Urgency.EAGER if self._passed_over >= _CALLS_FOR_A_PROBE - 1 else Urgency.NORMAL
        ask = replace(ask, urgency=max(ask.urgency, eager), refusal_time=self.traffic.refusal_time)
        if hold := self._turn(ask, line, waiter, now):
            return too_large(self._ledger.seen.current(ask.model, self._ledger.now()), ask) or hold
        if isinstance(slot := self.traffic.take(now), Diagnosis):
            return Hold(slot, 0.0, 1.0)

        probing = self._probe_locally(ask, now)
        reply = probing if isinstance(probing, Hold) else self._ask_ledger(ask, line, waiter)
        cause = reply.probing and reply.probing.cause if isinstance(reply, Permit) else reply.cause
        if cause and remedy_for(cause).raises_pressure:
            # Spending shows only as answers end, so one success says little about the room left.
            self.traffic.start_slowly(cause, now)
        if isinstance(reply, Permit):
            self._passed_over *= not (reply.probing or probing)
            if now - waiter.arrived > 2 * _HEAD_START:
                self._queue_moved_at = now
            permit = replace(reply, probing=probing) if isinstance(probing, Closure) else reply
            return Grant(permit, slot)
        self.traffic.give_back(slot)
        if isinstance(probing, Closure):
            self._release_probe(probing)
        self._passed_over += isinstance(reply, Hold) and reply.skip
        return reply

    def reopen(self, grant: Grant) -> None:
        """Blocks. The probe has begun to answer, and a stream may be long in ending."""
        ends = functools.partial(closure.is_ended_by_answer, permit=grant.permit)
        self._closure = None
        self._ledger.defer(lambda state, now: state.reopened(grant.permit.model, now, ends))
        self.report()

    def answered(self, grant: Grant, input_tokens: int, output_tokens: int) -> None:
        """The ledger hears of it with the next `report` or request."""
        permit = self._in_present(grant.permit)
        answer = Answer(permit, self._ledger.now(), input_tokens, output_tokens)
        self.traffic.answered(grant.slot, self._clock.monotonic())
        if self._closure and grant.slot.taken > self._closure.at:
            self._closure = None
        self._ledger.defer(lambda state, now: outcomes.answered(state, answer, now))
        self._queue.wake()

    def has_news(self, grant: Grant) -> bool:
        """Whether other callers need to hear of this request's answer before our next request."""
        return not (self._ledger.store.shared and self._ledger.seen.calm(grant.permit.model))

    def report(self) -> None:
        """Blocks."""
        self._ledger.read()
        self._queue.wake()

    def refused(self, grant: Grant, refusal: Refusal) -> tuple[Ruling, Hold | None]:
        """Blocks. Also returns what the closure, if there is one now, tells the next caller."""
        now, cause = self._clock.monotonic(), refusal.diagnosis
        remedy, permit = remedy_for(cause), self._in_present(grant.permit)
        self.traffic.note_refusal_time(now - grant.slot.taken)
        down = False
        if remedy.action is Action.BACK_OFF and remedy.scope != "call" and not permit.probing:
            down = self.traffic.refused(grant.slot, cause, remedy, now)
        else:
            self.traffic.give_back(grant.slot)
        refusal = replace(refusal, permit=permit, down=down)
        self._release_probe(permit.probing)

        if remedy.scope == "process":
            self._ledger.update(lambda s, at: (outcomes.abandoned(s, permit, at, counted=False), 0))
            local = replace(refusal, permit=replace(permit, sent=grant.slot.taken))
            with self._lock:
                self._closure = outcomes.model_closure(self._closure, cause, local, now)
                ruling = Ruling(cause, self._closure)
        else:
            ruling = self._ledger.update(lambda state, at: outcomes.refused(state, refusal, at))
            now = self._ledger.now()
        self._queue.wake()
        ask = Ask(permit.model, permit.load)
        return ruling, closure.hold_by(ruling.closure, ask, now) if ruling.closure else None

    def abandoned(self, grant: Grant, *, counted: bool) -> None:
        """Blocks."""
        self.traffic.give_back(grant.slot)
        self._release_probe(grant.permit.probing)
        self._ledger.defer(lambda s, now: outcomes.abandoned(s, grant.permit, now, counted=counted))
        self.report()

    def forget(self) -> None:
        self._closure = None
        self.traffic.forget()

    def _turn(self, ask: Ask, line: LineName, waiter: Waiter, now: float) -> Hold | None:
        if ask.urgency is Urgency.INSISTENT:
            return None
        # Processes that have lost their store all wake as a new minute begins. If each holds its
        # new calls briefly then, everybody's waiting calls go first.
        wait = min(self._queue_moved_at, waiter.arrived) + _HEAD_START - now
        if self._ledger.store.cut_off and wait > 0:
            return Hold(Diagnosis(Kind.RATE_LIMIT), wait, wait)
        return self._queue.hold_for(line, waiter, now)

    def _ask_ledger(self, ask: Ask, line: LineName, waiter: Waiter) -> Permit | Hold | TooLarge:
        behind = self._queue.behind(line, waiter)
        name = f"{self._process}/{line.size}{line.declared or ''}"

        def change(state: PoolState, at: float) -> tuple[PoolState, Permit | Hold | TooLarge]:
            offset = at - self._clock.monotonic()
            claim = behind and replace(
                behind,
                first_arrival=behind.first_arrival + offset,
                last_arrival=behind.last_arrival + offset,
            )
            placed = replace(ask, line=name, arrived=waiter.arrived + offset, behind=claim)
            return admit(state, placed, at)

        reply = self._ledger.update(change)
        if isinstance(reply, Hold) and self._ledger.store.shared:
            soonest, latest = _POLL_SECONDS
            poll = min(max(reply.wait / 10, soonest), latest)
            return replace(reply, recheck=min(reply.recheck, poll))
        return reply

    def _probe_locally(self, ask: Ask, now: float) -> Closure | Hold | None:
        """The local closure that this request is to probe, or that holds it back."""
        with self._lock:
            if self._closure and closure.probe_has_passed(self._closure, ask, now):
                self._closure = None
            if self._closure is None or ask.urgency is Urgency.INSISTENT:
                return None
            if hold := closure.hold_by(self._closure, ask, now):
                return hold
            self._closure = replace(self._closure, probed_at=now)
            return self._closure

    def _release_probe(self, probed: Closure | None) -> None:
        with self._lock:
            if probed and self._closure is probed:
                self._closure = replace(probed, probed_at=None)

    def _in_present(self, permit: Permit) -> Permit:
        """The wall clock may have been set back since it was issued."""
        return (
            permit if permit.sent <= (now := self._ledger.now()) + 1 else replace(permit, sent=now)
        )
