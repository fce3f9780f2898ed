"""Admitting one model's requests: by what this process knows, and by the ledger."""

import math
import threading
from collections.abc import Hashable

from msgspec.structs import replace

from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask, Hold, Urgency
from gemini_quota._ledger.pacing import gauges_for, too_large
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._ledger.state import Closure
from gemini_quota._pool.accounts import Held, reserve_everywhere
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.leases import Leases
from gemini_quota._pool.local_closure import LocalClosure
from gemini_quota._pool.silences import Silences
from gemini_quota._pool.traffic import Slot, Traffic
from gemini_quota._pool.wait_queue import LineName, Waiter, WaitQueue
from gemini_quota._runtime.clock import Clock

_SHORTEST_POLL, _LONGEST_POLL = 0.2, 5.0
"""Another process cannot wake our calls, so they poll at a tenth of their wait, within these."""
_POLL_FOR_EACH_LINE = 0.1
"""The more lines wait in a fleet, the less often each needs to ask for the room to be used."""
_CALLS_FOR_A_PROBE = 4
"""Once this many calls have passed over a model that is down, the next probes it early."""


class Model:
    """Methods that say so block on the store. The others never do."""

    def __init__(self, ledger: LedgerClient, queue: WaitQueue, clock: Clock) -> None:
        self.traffic = Traffic()
        self.ledger, self.queue, self.clock = ledger, queue, clock
        self.local, self.leases = LocalClosure(), Leases(ledger)
        self._asking = threading.Lock()
        self._passed_over = 0
        self._silences: dict[Hashable, Silences] = {}

    def silences(self, kind: Hashable) -> Silences:
        """Kept for each kind of call, since a stream begins sooner and bulk work may be slower."""
        return self._silences.get(kind) or self._silences.setdefault(kind, Silences())

    def admit(
        self, ask: Ask, line: LineName, waiter: Waiter, *, by_lease: bool = False
    ) -> tuple[Ask, Slot, Held] | Hold | None:
        """Blocks, unless `by_lease`, with which a busy process's calls need not leave their loop.

        The reply is `None` if no lease can serve the request.
        """
        accounts = line.accounts
        if by_lease and (not self.leases.any_held or any(a.ledger.store.shared for a in accounts)):
            return None
        now, ask = self.clock.monotonic(), self._informed(ask)

        def unless_stopped(hold: Hold) -> Hold:
            """A budget that is used up is the reason to give, whatever else holds the call."""
            stops = (account.known_stop(ask) for account in accounts if not hold.account)
            return next(filter(None, stops), hold)

        if ask.urgency < Urgency.INSISTENT and (hold := self.queue.hold_for(line, waiter, now)):
            never_fits = too_large(gauges_for(self.ledger.seen, ask, self.ledger.now()), ask)
            return never_fits or unless_stopped(hold)
        slot: Slot | Hold = Slot(now, 0, waiter.order)
        if not ask.batch:  # A row in a batch job takes no connection, and no seat at the server.
            slot = self.traffic.take(waiter.order, now, background=ask.background)
        if isinstance(slot, Hold):
            return unless_stopped(slot)

        local = self.local.admit(ask, now)
        ask = self._placed(ask, line, waiter)
        ledger = self.leases.draw if by_lease else self._ask_ledger
        reply, held = (
            (unless_stopped(local), {})
            if isinstance(local, Hold)
            else reserve_everywhere(accounts, ask, ledger)
        )
        closed = reply.probing if isinstance(reply, Ask) else reply
        if closed and remedy_for(closed.cause).raises_pressure:
            # Spending shows only as answers end, so one success says little about the room left.
            self.traffic.start_slowly(closed.cause, now)
        if not isinstance(reply, Ask):
            self.traffic.give_back(slot)
            self.local.release(local)
            self._passed_over += isinstance(reply, Hold) and reply.skip and not reply.account
            return reply
        ask = replace(reply, probing=local) if isinstance(local, Closure) else reply
        if ask.probing:
            self._passed_over = 0
        return ask, slot, held

    def would_admit(self, ask: Ask) -> Ask | Hold:
        """Blocks. What the ledger would say, with nothing taken."""
        return admit(self.ledger.read(), self._informed(ask), self.ledger.now())[1]

    def forget(self) -> None:
        self.local.answered(math.inf)
        self.leases.give_back()
        self.traffic.forget()

    def _informed(self, ask: Ask) -> Ask:
        eager = Urgency.EAGER if self._passed_over >= _CALLS_FOR_A_PROBE - 1 else Urgency.NORMAL
        urgency = max(ask.urgency, eager)
        times = dict(sorted(self.traffic.refusal_times.copy()))  # The longest of each kind.
        return replace(ask, urgency=urgency, refusal_times=times) if urgency or times else ask

    def _ask_ledger(self, ask: Ask) -> Ask | Hold:
        if not self.ledger.store.shared:
            return self.ledger.update(lambda state, now: admit(state, ask, now))
        if leased := self.leases.draw(ask):
            return leased
        with self._asking:
            # Another thread may have taken a lease while this one waited.
            if not (leased := self.leases.draw(ask, counts=False)) and self.leases.wanted:
                self.leases.renew(ask)
                leased = self.leases.draw(ask, counts=False)
            reply = leased or self.ledger.update(lambda state, now: admit(state, ask, now))
        if isinstance(reply, Hold):
            poll = min(max(reply.wait / 10, _SHORTEST_POLL), _LONGEST_POLL)
            rivals = max(
                (len(meter.claims) for meter in self.ledger.seen.meters.values()), default=0
            )
            crowd = _POLL_FOR_EACH_LINE * max(0, rivals - 1)
            return replace(reply, recheck=max(min(reply.recheck, poll), crowd))
        return reply

    def _placed(self, ask: Ask, line: LineName, waiter: Waiter) -> Ask:
        """The ask with its place among the lines of every process, in the ledger's time."""
        offset = self.ledger.now() - self.clock.monotonic()
        if behind := self.queue.behind(line, waiter):
            first, last = behind.first_arrival + offset, behind.last_arrival + offset
            behind = replace(behind, first_arrival=first, last_arrival=last)
        name = f"{self.ledger.store.process}-{hash(line._replace(accounts=())):x}"
        return replace(ask, line=name, arrived=waiter.arrived + offset, behind=behind)
