"""One model of one pool, as this process deals with it: what it knows alone, then the ledger."""

import functools
import math
import threading
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import closure, outcomes
from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.claims import BACKGROUND_MARK
from gemini_quota._ledger.minute import too_large
from gemini_quota._ledger.outcomes import Answer, Charged
from gemini_quota._ledger.permit import Admission, Ask, Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.refusals import Refusal, Ruling, refused
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._ledger.state import Closure
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.leases import Leases
from gemini_quota._pool.local_closure import LocalClosure
from gemini_quota._pool.silences import Silences
from gemini_quota._pool.traffic import Slot, Traffic
from gemini_quota._pool.wait_queue import LineName, Waiter, WaitQueue
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Diagnosis, Kind

# Another process cannot wake our calls, so the first in a line looks for itself.
_POLL_SECONDS = (0.2, 5.0)
_CALLS_FOR_A_PROBE = 4
"""Once this many calls have passed over a model that is down, the next probes it early."""
_NO_LEASE = Hold(Diagnosis(Kind.RATE_LIMIT), 0.0, 0.0)
_HEAD_START = 3.0
"""Longer than the rounding and jitter of a server's delay, and a request's transit."""


class Grant(Struct, frozen=True, eq=False):
    """All that a request holds while it is in flight."""

    permit: Permit
    slot: Slot


class Model:
    """Methods that say so block on the store. The others never do."""

    def __init__(self, ledger: LedgerClient, queue: WaitQueue, clock: Clock, process: str) -> None:
        self.traffic = Traffic()
        self.silences = Silences()
        self._ledger, self._queue, self._clock, self._process = ledger, queue, clock, process
        self._local = LocalClosure()
        self._leases = Leases(ledger)
        self._asking = threading.Lock()
        self._passed_over = 0
        self._queue_moved_at = -math.inf

    def admit_by_lease(self, ask: Ask, line: LineName, waiter: Waiter) -> Grant | None:
        """For a busy process, whose calls then need not leave their event loop."""
        if not self._leases.any_held:
            return None
        reply = self._admit(
            ask, line, waiter, lambda placed: self._leases.draw(placed) or _NO_LEASE
        )
        return reply if isinstance(reply, Grant) else None

    def admit(self, ask: Ask, line: LineName, waiter: Waiter) -> Grant | Hold | TooLarge:
        """Blocks."""
        return self._admit(ask, line, waiter, self._ask_ledger)

    def _admit(
        self, ask: Ask, line: LineName, waiter: Waiter, ledger: Callable[[Ask], Admission]
    ) -> Grant | Hold | TooLarge:
        now, ask = self._clock.monotonic(), self._informed(ask)
        if hold := self._turn(ask, line, waiter, now):
            return too_large(self._ledger.seen.current(ask.model, self._ledger.now()), ask) or hold
        if isinstance(
            slot := self.traffic.take(waiter.order, now, background=ask.background), Diagnosis
        ):
            return Hold(slot, 0.0, 1.0)

        local = self._local.admit(ask, now)
        reply = local if isinstance(local, Hold) else ledger(self._placed(ask, line, waiter))
        cause = reply.probing and reply.probing.cause if isinstance(reply, Permit) else reply.cause
        if cause and remedy_for(cause).raises_pressure:
            # Spending shows only as answers end, so one success says little about the room left.
            self.traffic.start_slowly(cause, now)
        if not isinstance(reply, Permit):
            self.traffic.give_back(slot)
            self._local.release(local)
            self._passed_over += isinstance(reply, Hold) and reply.skip
            return reply
        permit = replace(reply, probing=local) if isinstance(local, Closure) else reply
        if permit.probing:
            self._passed_over = 0
        if now - waiter.arrived > 2 * _HEAD_START:
            self._queue_moved_at = now
        return Grant(permit, slot)

    def would_admit(self, ask: Ask) -> Admission:
        """Blocks. What the ledger would say, with nothing taken."""
        return admit(self._ledger.read(), self._informed(ask), self._ledger.now())[1]

    def reopen(self, grant: Grant) -> None:
        """Blocks. The probe has begun to answer, and a stream may be long in ending."""
        ends = functools.partial(closure.is_ended_by_answer, permit=grant.permit)
        self._local.answered(grant.slot.taken)
        self._ledger.defer(lambda s, now: closure.reopen(s, grant.permit.ask.scopes, now, ends))
        self.report()

    def answered(
        self, grant: Grant, input_tokens: int, dollars: float, names: tuple[str, str] | None
    ) -> bool:
        """Returns whether to `report` it now. Otherwise it goes with the next request."""
        ledger, permit = self._ledger, self._in_present(grant.permit)
        answer = Answer(permit, ledger.now(), input_tokens, dollars, names)
        self.traffic.answered(grant.slot, self._clock.monotonic())
        self._local.answered(grant.slot.taken)
        ledger.defer(answer)
        self._queue.wake()
        awaited = permit.ask.declared or permit.ask.budget or not ledger.seen.calm(permit.ask.model)
        return not ledger.store.shared or bool(awaited and not self._leases.wanted)

    def report(self) -> None:
        """Blocks."""
        self._ledger.read()
        self._queue.wake()

    def refused(self, grant: Grant, refusal: Refusal) -> tuple[Ruling, Hold | None]:
        """Blocks. Also returns what the closure, if there is one now, tells the next caller."""
        now, cause = self._clock.monotonic(), refusal.diagnosis
        remedy, permit = remedy_for(cause), self._in_present(grant.permit)
        self.traffic.note_refusal_time(cause.kind, now - grant.slot.taken)
        down = False
        if remedy.action is Action.BACK_OFF and remedy.scope != "call" and not permit.probing:
            down = self.traffic.refused(grant.slot, cause, remedy, now)
        else:
            self.traffic.give_back(grant.slot)
        refusal = replace(refusal, permit=permit, down=down)
        self._local.release(permit.probing)

        ruling = self._ledger.update(lambda state, at: refused(state, refusal, at))
        if remedy.scope == "process":
            ruling = Ruling(cause, self._local.refused(refusal, grant.slot.taken, now))
        else:
            now = self._ledger.now()
        if ruling.closure:
            self._leases.give_back()
        self._queue.wake()
        ask = Ask(permit.ask.model, permit.ask.load)
        return ruling, closure.hold_by(ruling.closure, ask, now) if ruling.closure else None

    def abandoned(self, grant: Grant, charged: Charged, dollars: float) -> None:
        """Blocks."""
        self.traffic.give_back(grant.slot)
        self._local.release(grant.permit.probing)
        self._ledger.defer(
            lambda state, now: outcomes.abandoned(state, grant.permit, now, charged, dollars)
        )
        self.report()

    def forget(self) -> None:
        self._local.answered(math.inf)
        self._leases.give_back()
        self.traffic.forget()

    def _informed(self, ask: Ask) -> Ask:
        eager = Urgency.EAGER if self._passed_over >= _CALLS_FOR_A_PROBE - 1 else Urgency.NORMAL
        urgency = max(ask.urgency, eager)
        times = self.traffic.refusal_times
        return replace(ask, urgency=urgency, refusal_times=times) if urgency or times else ask

    def _turn(self, ask: Ask, line: LineName, waiter: Waiter, now: float) -> Hold | None:
        if ask.urgency is Urgency.INSISTENT:
            return None
        # Processes that have lost their store all wake as a new minute begins. If each holds its
        # new calls briefly then, everybody's waiting calls go first.
        wait = min(self._queue_moved_at, waiter.arrived) + _HEAD_START - now
        paced = ask.declared or not self._ledger.seen.calm(ask.model)
        if self._ledger.store.cut_off and paced and wait > 0:
            return Hold(Diagnosis(Kind.RATE_LIMIT), wait, wait)
        return self._queue.hold_for(line, waiter, now)

    def _ask_ledger(self, ask: Ask) -> Admission:
        if not self._ledger.store.shared:
            return self._ledger.update(lambda state, now: admit(state, ask, now))
        if permit := self._leases.draw(ask):
            return permit
        with self._asking:
            # Another thread may have taken a lease while this one waited.
            if not (permit := self._leases.draw(ask, counts=False)) and self._leases.wanted:
                self._leases.renew(ask)
                permit = self._leases.draw(ask, counts=False)
            reply = permit or self._ledger.update(lambda state, now: admit(state, ask, now))
        if isinstance(reply, Hold):
            soonest, latest = _POLL_SECONDS
            poll = min(max(reply.wait / 10, soonest), latest)
            return replace(reply, recheck=min(reply.recheck, poll))
        return reply

    def _placed(self, ask: Ask, line: LineName, waiter: Waiter) -> Ask:
        """With its place among the queues of every process, in the ledger's time."""
        offset = self._ledger.now() - self._clock.monotonic()
        if behind := self._queue.behind(line, waiter):
            first, last = behind.first_arrival + offset, behind.last_arrival + offset
            behind = replace(behind, first_arrival=first, last_arrival=last)
        mark = BACKGROUND_MARK if line.background else ""
        name = f"{self._process}{mark}{line.size}{hash(line.rest) % 997}{line.declared or ''}"
        return replace(ask, line=name, arrived=waiter.arrived + offset, behind=behind)

    def _in_present(self, permit: Permit) -> Permit:
        """The wall clock may have been set back since it was issued."""
        now = self._ledger.now()
        return permit if permit.sent <= now + 1 else replace(permit, sent=now)
