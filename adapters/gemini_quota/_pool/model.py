"""Admitting and settling one model's requests: by what this process knows, and by the ledger."""

import functools
import math
import threading
from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import breaker, outcomes
from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outcomes import Answer, Charged
from gemini_quota._ledger.pacing import gauges_for, too_large
from gemini_quota._ledger.permit import Admission, Ask, Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.refusals import Refusal, Ruling, refused
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._ledger.state import Closure, LineId
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import Held, Party, reserve_everywhere
from gemini_quota._pool.client import LedgerClient
from gemini_quota._pool.leases import Leases
from gemini_quota._pool.local_closure import LocalClosure
from gemini_quota._pool.silences import Silences
from gemini_quota._pool.traffic import Slot, Traffic
from gemini_quota._pool.wait_queue import LineName, Waiter, WaitQueue
from gemini_quota._runtime.clock import Clock

_SHORTEST_POLL, _LONGEST_POLL = 0.2, 5.0
"""Another process cannot wake our calls, so they poll at a tenth of their wait, within these."""
_CLOSE = 0.05
"""An estimate that is this close may stand for an answer's cost, should its process be killed."""
_CALLS_FOR_A_PROBE = 4
"""Once this many calls have passed over a model that is down, the next probes it early."""


class Grant(Struct, eq=False):
    """All that a request holds while it is in flight."""

    permit: Permit
    slot: Slot
    party: Party
    held: Held
    tenant_pays: float = math.inf
    """The most that its tenant is charged, which is less if Gemini has failed to answer."""

    def settle(self, charged: Charged, dollars: float) -> None:
        """Settle it in the party's accounts, whose records change with their next update."""
        for account, own in self.held.items():
            most = self.tenant_pays if account.scope is Scope.TENANT else math.inf
            account.settle(own, charged, min(dollars, most))


class Model:
    """Methods that say so block on the store. The others never do."""

    def __init__(self, ledger: LedgerClient, queue: WaitQueue, clock: Clock) -> None:
        self.traffic = Traffic()
        self.answers, self.dollars = 0, 0.0
        """How many answers it has given this process, and what they cost."""
        self._ledger, self._queue, self._clock = ledger, queue, clock
        self._local = LocalClosure()
        self._leases = Leases(ledger)
        self._asking = threading.Lock()
        self._passed_over = 0
        self._silences: dict[Hashable, Silences] = {}

    def silences(self, kind: Hashable) -> Silences:
        """Kept for each kind of call, since a stream begins sooner and bulk work may be slower."""
        return self._silences.get(kind) or self._silences.setdefault(kind, Silences())

    def admit(
        self, ask: Ask, line: LineName, waiter: Waiter, *, by_lease: bool = False
    ) -> Grant | Hold | TooLarge | None:
        """Blocks, unless `by_lease`, with which a busy process's calls need not leave their loop.

        The reply is `None` if no lease can serve the request.
        """
        accounts = waiter.party.accounts
        if by_lease and (not self._leases.any_held or any(a.ledger.store.shared for a in accounts)):
            return None
        now, ask = self._clock.monotonic(), self._informed(ask)

        def unless_stopped(hold: Hold) -> Hold | TooLarge:
            """A budget that is used up is the reason to give, whatever else holds the call."""
            stops = (account.known_stop(ask) for account in accounts if not hold.by_account)
            return next(filter(None, stops), hold)

        if ask.urgency < Urgency.INSISTENT and (hold := self._queue.hold_for(line, waiter, now)):
            never_fits = too_large(gauges_for(self._ledger.seen, ask, self._ledger.now()), ask)
            return never_fits or unless_stopped(hold)
        slot: Slot | Hold = Slot(now, 0, waiter.order)
        if not ask.batch:  # A row in a batch job takes no connection, and no seat at the server.
            slot = self.traffic.take(waiter.order, now, background=ask.background)
        if isinstance(slot, Hold):
            return unless_stopped(slot)

        local = self._local.admit(ask, now)
        ask = self._placed(ask, line, waiter)
        ledger = self._leases.draw if by_lease else self._ask_ledger
        reply, held = (
            (unless_stopped(local), {})
            if isinstance(local, Hold)
            else reserve_everywhere(accounts, ask, ledger)
        )
        closed = reply.probing if isinstance(reply, Permit) else reply
        if closed and remedy_for(closed.cause).raises_pressure:
            # Spending shows only as answers end, so one success says little about the room left.
            self.traffic.start_slowly(closed.cause, now)
        if not isinstance(reply, Permit):
            self.traffic.give_back(slot)
            self._local.release(local)
            self._passed_over += isinstance(reply, Hold) and reply.skip and not reply.by_account
            return reply
        permit = replace(reply, probing=local) if isinstance(local, Closure) else reply
        if permit.probing:
            self._passed_over = 0
        return Grant(permit, slot, waiter.party, held)

    def submitted(self, grant: Grant) -> None:
        """From now on a batch row counts as spent if this process dies."""
        ask = grant.permit.ask
        cost = ask.cost._replace(expected=ask.load.dollars)
        grant.permit = replace(grant.permit, ask=self._ledger.resize(ask, cost))
        grant.held = {each: each.ledger.resize(own, cost) for each, own in grant.held.items()}

    def would_admit(self, ask: Ask) -> Admission:
        """Blocks. What the ledger would say, with nothing taken."""
        return admit(self._ledger.read(), self._informed(ask), self._ledger.now())[1]

    def reopen(self, grant: Grant) -> None:
        """Blocks. End the closure as its probe begins to answer, since a stream may be long."""
        ends = functools.partial(breaker.is_ended_by_answer, permit=grant.permit)
        self._local.answered(grant.slot.taken)
        self._ledger.defer(lambda s, now: breaker.reopen(s, grant.permit.ask.meters, now, ends))
        self._ledger.read()
        self._queue.wake()

    def answered(
        self, grant: Grant, input_tokens: int, dollars: float, names: tuple[str, str] | None
    ) -> bool:
        """Returns whether to `report` it now. Otherwise the next request or heartbeat does that."""
        ledger, permit = self._ledger, self._in_present(grant.permit)
        answer = Answer(
            permit, ledger.now(), Load(permit.ask.load.requests, input_tokens, dollars), names
        )
        self.traffic.answered(grant.slot, self._clock.monotonic())
        self._local.answered(grant.slot.taken)
        self.answers, self.dollars = self.answers + 1, self.dollars + dollars
        ledger.defer(answer)
        grant.settle(Charged.ESTIMATE, dollars)
        self._queue.wake()
        if grant.held or not ledger.store.shared:
            return True
        # A round trip is saved if the estimate was right, and nobody waits for the news.
        ask = permit.ask
        is_news = abs(dollars - ask.load.dollars) > _CLOSE * dollars or ask.budgets or ask.batch
        return bool(is_news or not ledger.seen.is_calm(ask.meters)) and not self._leases.any_held

    def report(self, grant: Grant) -> list[Limit]:
        """Blocks. Write a request's outcome. Returns the budgets that it has taken past 80%."""
        warnings = [] if self._leases.any_held else self._ledger.report(grant.permit.ask)
        warnings += [b for each, own in grant.held.items() for b in each.ledger.report(own)]
        self._queue.wake(grant.party)
        return warnings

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
        _pay(grant, refusal.charged, refusal.dollars)
        self._queue.wake(grant.party)
        ask = Ask(permit.ask.model, permit.ask.load)
        return ruling, breaker.hold_by(ruling.closure, ask, now) if ruling.closure else None

    def abandoned(self, grant: Grant, charged: Charged, dollars: float) -> None:
        """Blocks."""
        self.traffic.give_back(grant.slot)
        self._local.release(grant.permit.probing)
        self._ledger.defer(
            lambda state, now: outcomes.abandoned(state, grant.permit, now, charged, dollars)
        )
        self._ledger.read()
        _pay(grant, charged, dollars)
        self._queue.wake(grant.party)

    def forget(self) -> None:
        self._local.answered(math.inf)
        self._leases.give_back()
        self.traffic.forget()

    def _informed(self, ask: Ask) -> Ask:
        eager = Urgency.EAGER if self._passed_over >= _CALLS_FOR_A_PROBE - 1 else Urgency.NORMAL
        urgency = max(ask.urgency, eager)
        times = self.traffic.refusal_times
        return replace(ask, urgency=urgency, refusal_times=times) if urgency or times else ask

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
            poll = min(max(reply.wait / 10, _SHORTEST_POLL), _LONGEST_POLL)
            return replace(reply, recheck=min(reply.recheck, poll))
        return reply

    def _placed(self, ask: Ask, line: LineName, waiter: Waiter) -> Ask:
        """The ask with its place among the lines of every process, in the ledger's time."""
        offset = self._ledger.now() - self._clock.monotonic()
        if behind := self._queue.behind(line, waiter):
            first, last = behind.first_arrival + offset, behind.last_arrival + offset
            behind = replace(behind, first_arrival=first, last_arrival=last)
        name = LineId(self._ledger.store.process, hash(line))
        return replace(ask, line=name, arrived=waiter.arrived + offset, behind=behind)

    def _in_present(self, permit: Permit) -> Permit:
        """The permit, corrected if the wall clock has been set back since it was issued."""
        now = self._ledger.now()
        return permit if permit.sent <= now + 1 else replace(permit, sent=now)


def _pay(grant: Grant, charged: Charged, dollars: float) -> None:
    grant.settle(charged, dollars)
    for account in grant.held:
        account.ledger.read()
