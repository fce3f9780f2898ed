"""All that an admitted request holds while it is in flight, and the ways to settle it."""

import functools
import math
import threading
from collections.abc import Callable

from msgspec.structs import replace

from gemini_quota._ledger import breaker, outcomes
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outcomes import Answer, Charged
from gemini_quota._ledger.refusals import Refusal, refused
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import Accounts, Held
from gemini_quota._pool.model import Model
from gemini_quota._pool.traffic import Slot
from gemini_quota._values.diagnosis import Diagnosis, Kind

_CLOSE = 0.05
"""An estimate that is this close may stand for an answer's cost, should its process be killed."""
_SLOWER_THAN_A_STORE = 0.1
_SILENCE = Diagnosis(Kind.NETWORK)


class Reservation:
    """Only the first settlement counts, since a cancelled call may race with its own threads."""

    def __init__(self, model: Model, accounts: Accounts, ask: Ask, slot: Slot, held: Held) -> None:
        self.ask, self.sent = ask, slot.taken
        self.tenant_pays = math.inf
        """The most that its tenant is charged, which is less if Gemini has failed to answer."""
        self.has_hung = False
        """If it is given up, its silence counts against the model's health."""
        self.cost_so_far: Callable[[], float] | None = None
        """It is set once the request has been sent."""
        self._model, self._accounts, self._slot, self._held = model, accounts, slot, held
        self._settled = threading.Lock()

    @property
    def is_settled(self) -> bool:
        return self._settled.locked()

    def submitted(self) -> None:
        """From now on a batch row counts as spent if this process dies."""
        cost = self.ask.cost._replace(expected=self.ask.load.dollars)
        self.ask = self._model.ledger.resize(self.ask, cost)
        self._held = {each: each.ledger.resize(own, cost) for each, own in self._held.items()}

    def reopen(self) -> None:
        """Blocks. End the closure as its probe begins to answer, since a stream may be long."""
        model, ends = self._model, functools.partial(breaker.is_ended_by_answer, ask=self.ask)
        model.local.answered(self.sent)
        model.ledger.defer(lambda state, now: breaker.reopen(state, self.ask.meters, now, ends))
        model.ledger.read()
        model.queue.wake()

    def answered(self, input_tokens: int, dollars: float, names: tuple[str, str] | None) -> bool:
        """Returns whether to `report` it now. Otherwise the next request or heartbeat does that."""
        if not self._settled.acquire(blocking=False):
            return False
        model, ledger, ask = self._model, self._model.ledger, self._in_present()
        model.traffic.answered(self._slot, model.clock.monotonic(), dollars)
        model.local.answered(self.sent)
        answer = Answer(ask, ledger.now(), Load(ask.load.requests, input_tokens, dollars), names)
        ledger.defer(lambda state, now: outcomes.answered(state, answer, now))
        self._pay(Charged.ESTIMATE, dollars)
        model.queue.wake()
        is_worth_a_trip = ask.budgets or answer.at - ask.sent > _SLOWER_THAN_A_STORE
        if model.leases.any_held and model.traffic.is_idle and is_worth_a_trip:
            model.leases.give_back()  # If its worker were now terminated, it would count as spent.
            return True
        if self._held or not ledger.store.shared:
            return True
        # A round trip is saved if the estimate was right, and nobody waits for the news.
        is_news = abs(dollars - ask.load.dollars) > _CLOSE * dollars or ask.budgets or ask.batch
        return bool(is_news or not ledger.seen.is_calm(ask.meters)) and not model.leases.any_held

    def report(self) -> list[Limit]:
        """Blocks. Write the answer. Returns the budgets that it has taken past 80%."""
        warnings = [] if self._model.leases.any_held else self._model.ledger.report(self.ask)
        warnings += [b for each, own in self._held.items() for b in each.ledger.report(own)]
        self._model.queue.wake(self._accounts)
        return warnings

    def refused(self, refusal: Refusal) -> Hold | None:
        """Blocks. Returns what now holds a request like this one."""
        if not self._settled.acquire(blocking=False):
            return None
        model, ask, cause = self._model, self._in_present(), refusal.diagnosis
        now, remedy = model.clock.monotonic(), remedy_for(cause)
        model.traffic.refusal_times.append((cause.kind, now - self.sent))
        if remedy.action is Action.BACK_OFF and remedy.scope != "call" and not ask.probing:
            refusal = replace(refusal, down=model.traffic.refused(self._slot, cause, remedy, now))
        else:
            model.traffic.give_back(self._slot)
        model.local.release(ask.probing)
        hold = model.ledger.update(lambda state, at: refused(state, ask, refusal, at))
        if remedy.scope == "process":
            hold = model.local.refused(replace(ask, sent=self.sent), refusal, now)
        if hold:
            model.leases.give_back()
        self._pay_now(refusal.charged, refusal.dollars)
        return hold

    def give_back(self, charged: Charged, dollars: float = 0.0) -> None:
        """Blocks. For a request that says nothing about the quota."""
        model = self._model
        if self.has_hung:
            self.refused(Refusal(_SILENCE, charged=charged, dollars=dollars))
        elif self._settled.acquire(blocking=False):
            model.traffic.give_back(self._slot)
            model.local.release(self.ask.probing)
            model.ledger.defer(lambda s, at: outcomes.abandoned(s, self.ask, at, charged, dollars))
            model.ledger.read()
            self._pay_now(charged, dollars)

    def abandon(self) -> None:
        """Blocks. Its call no longer waits for it."""
        if self.cost_so_far:
            self.give_back(Charged.ESTIMATE, self.cost_so_far())
        else:
            self.give_back(Charged.NOTHING)

    def _pay(self, charged: Charged, dollars: float) -> None:
        """Settle it in the call's accounts, whose records change with their next update."""
        for account, own in self._held.items():
            most = self.tenant_pays if account.scope is Scope.TENANT else math.inf
            account.settle(own, charged, min(dollars, most))

    def _pay_now(self, charged: Charged, dollars: float) -> None:
        self._pay(charged, dollars)
        for account in self._held:
            account.ledger.read()
        self._model.queue.wake(self._accounts)

    def _in_present(self) -> Ask:
        """The ask, corrected if the wall clock has been set back since it was admitted."""
        now = self._model.ledger.now()
        return self.ask if self.ask.sent <= now + 1 else replace(self.ask, sent=now)
