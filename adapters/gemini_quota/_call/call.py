"""One call: it carries out each next step, and records what comes of it."""

import random
import threading
from dataclasses import dataclass, replace
from typing import Any, Generic

from gemini_quota._call.effects import Compute, Request, Sleep, Steps, UseStore
from gemini_quota._call.exchange import Exchange, Reading, T
from gemini_quota._call.history import Candidate, Excuse, History
from gemini_quota._call.next_step import Fail, Send, Wait, next_step
from gemini_quota._call.plan import Plan, Planner
from gemini_quota._call.policy import Policy
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.target import Target
from gemini_quota._classify import classify
from gemini_quota._ledger.outcomes import Refusal
from gemini_quota._ledger.permit import Hold, TooLarge, Urgency
from gemini_quota._ledger.remedy import STOCK_TRIES, Action, remedy_for
from gemini_quota._pool.model import Grant
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._runtime.clock import Bell
from gemini_quota._shrink.settings import lacks_cache
from gemini_quota._shrink.tokens import load_tokenizer, size
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink

_NO_CACHE = Excuse(
    "it cannot use the request's cached content, which belongs to another model",
    "Give it a cache of its own.",
)
_TOO_LARGE = Excuse(
    "the request alone is larger than its minute limit",
    "Shorten the request, or add a model with a higher limit.",
)

# Of the system, so that neither a seeded application nor a fork makes callers retry in step.
_jitter = random.SystemRandom().random


class Divide(Exception):  # noqa: N818 (a signal to `embed`, which users never see)
    """A batch is too large for the minute limit."""


@dataclass(frozen=True, slots=True)
class Flight:
    """One request that has been sent."""

    target: Target
    grant: Grant
    plan: Plan

    @property
    def tokens(self) -> int:
        cut = self.plan.attempt.cut
        return cut.tokens_after if cut else self.grant.permit.load.input_tokens


class Call(Generic[T]):
    """A driver runs `begin`, then `finish` or `end_stream`. If it is stopped, it calls `close`."""

    def __init__(self, policy: Policy, exchange: Exchange[T], *, streaming: bool = False) -> None:
        self.policy, self._exchange = policy, exchange
        self._options, self._now = policy.options, policy.clock.monotonic
        routes, estimate = exchange.routes, size(exchange.turns)
        self._targets = [Target.of(policy, exchange, at, estimate) for at in range(len(routes))]
        candidates = tuple(
            Candidate(target.pool.name, _NO_CACHE if lacks_cache(target.route, routes[0]) else None)
            for target in self._targets
        )
        self._history = History(candidates, exchange.has_fallback, renews=exchange.bulk)
        self._reporter = Reporter(policy, exchange, self._targets)
        self._planner = Planner(exchange, self._options.shrink, streaming=streaming)
        self._waiter = Waiter(self._now(), self._targets[0].load, patient=exchange.bulk)
        # What `close` must give back. A cancelled task closes while a thread may be admitting it.
        self._lock = threading.RLock()
        self._closed = False
        self._waiting_for: Target | None = None
        self._grants: dict[Grant, Target] = {}
        self._unsent: Grant | None = None
        self.flight: Flight
        """The request that is answering."""
        if exchange.shrinkable:
            policy.adopt(routes[0].account)

    def go_first(self) -> None:
        """For a call that blocks an event loop: the tasks ahead of it could never move."""
        self._waiter.order *= -1

    def begin(self) -> Steps[tuple[Any, Reading]]:
        """Up to an answer, or a stream's first content."""
        while True:
            match step := next_step(self._options, self._history, self._now()):
                case Send():
                    if (flight := (yield from self._admit(step))) is None:
                        continue
                    outcome = yield Request(flight.plan.attempt)
                    self._history = self._history.afresh()
                    if (yield from self._land(flight, outcome)):
                        return outcome  # type: ignore[no-any-return]
                case Wait():
                    yield from self._wait(step)
                case Fail():
                    raise self._give_up()

    def finish(self, reading: Reading) -> Steps[None]:
        """The answer is over. Settle what it used."""
        flight, target = self.flight, self.flight.target
        tokens = reading.input_tokens or flight.tokens
        del self._grants[flight.grant]
        target.model.answered(flight.grant, tokens, reading.output_tokens)
        as_estimated = not (flight.plan.attempt.cut or target.route.cache)
        if as_estimated and not any(turn.fixed_tokens for turn in self._exchange.turns):
            target.notes.calibrate(target.estimate, reading.input_tokens)
        self._reporter.answered(target, tokens, reading.output_tokens, self._history.waited)
        if target.model.has_news(flight.grant):
            yield UseStore(target.model.report)

    def end_stream(self, reading: Reading, text: str, error: Exception | None) -> Steps[None]:
        """Raises, if the stream failed after it had delivered `text`."""
        if error is None or remedy_for(diagnosis := classify(error)).action is Action.RAISE:
            yield from self.finish(reading)
            if error:
                raise error
            return
        yield from self._record_refusal(self.flight, error, diagnosis)
        raise self._reporter.broken_stream(self._history, self.flight.target, text)

    def annotate(self, answer: T, reading: Reading) -> T:
        route, plan = self.flight.target.route, self.flight.plan
        cut_short = reading.cut_short and plan.attempt.max_output is not None
        shrunk = plan.shrunk | ({"truncated": True} if cut_short else {})
        report: dict[str, Any] = {
            "model": route.name,
            "attempts": self._history.attempts,
            "waited": round(self._history.waited, 3),
            "shrunk": shrunk or None,
        }
        endpoint = route.account.endpoint
        home = self._exchange.home or self._exchange.routes[0].account.endpoint
        return self._exchange.annotate(answer, report, None if endpoint == home else endpoint)

    def close(self) -> None:
        """Give back whatever the call still holds. Blocks on the store, if it holds anything."""
        with self._lock:
            self._closed = True
            self._leave_line()
            while self._grants:
                grant, target = self._grants.popitem()
                target.model.abandoned(grant, counted=grant is not self._unsent)

    def _admit(self, step: Send) -> Steps[Flight | None]:
        target, candidate = self._targets[step.index], self._history.candidates[step.index]
        reply = yield UseStore(lambda: self._ask(target, step.urgency, candidate.failures > 0))
        if isinstance(reply, TooLarge):
            self._update(target, replace(candidate, cause=reply.cause, excuse=_TOO_LARGE))
            return None
        if isinstance(reply, Hold):
            self._update(target, candidate.held(reply, step.urgency))
            return None
        self._reporter.passing_over(self._history, target)
        steps, history = self._options.steps(reply.permit.pressure), self._history

        def make_plan() -> Plan:
            return self._planner.plan(target, steps, after_timeout=history.timeouts > 0)

        plan = (yield Compute(make_plan)) if steps else make_plan()
        self._reporter.changes(target, plan)
        self._history, self._unsent = replace(history, attempts=history.attempts + 1), None
        return Flight(target, reply, plan)

    def _ask(self, target: Target, urgency: Urgency, was_refused: bool) -> object:
        ask = replace(target.ask, load=target.load, urgency=urgency, was_refused=was_refused)
        with self._lock:
            if self._closed:
                return None
            reply = target.model.admit(ask, target.line, self._waiter)
            if isinstance(reply, Grant):
                self._grants[reply], self._unsent = target, reply
                self._leave_line()
            return reply

    def _wait(self, step: Wait) -> Steps[None]:
        target, waiter, began = self._targets[step.index], self._waiter, self._now()
        if self._waiting_for is not target or not step.in_line:
            self._leave_line()
        waiter.wakes_at = began + step.seconds
        if step.in_line:
            self._waiting_for = target
            target.pool.queue.join(target.line, waiter, step.hold, began)
        self._reporter.waiting(target, step.hold)
        yield Sleep(step.seconds, waiter.bell if step.in_line else Bell())
        # A new bell before we look, so that no ring between looking and sleeping is lost.
        waiter.bell, now = Bell(), self._now()
        history = self._history.slept(step.index, now - began, counts=step.counts)
        if history.renews:
            unserved = now - target.model.traffic.answered_at
            history = replace(history, spent=min(history.spent, unserved))
        self._history = history

    def _land(self, flight: Flight, outcome: tuple[Any, Reading] | Exception) -> Steps[bool]:
        """Returns whether the outcome is the call's answer."""
        capped = flight.plan.attempt.max_output is not None
        if not isinstance(outcome, Exception):
            reading = outcome[1]
            self._planner.heard(flight.target, self._now() - flight.grant.slot.taken)
        elif capped and self._exchange.means_cut_short(outcome):
            reading = Reading(cut_short=True)
        else:
            yield from self._failed(flight, outcome)
            return False
        self.flight = flight
        if probed := flight.grant.permit.probing:
            self._reporter.recovered(flight.target, probed.cause)
            yield UseStore(lambda: flight.target.model.reopen(flight.grant))
        if again := self._planner.asks_again(flight.plan, reading):
            yield from self.finish(reading)
        return not again

    def _failed(self, flight: Flight, error: Exception) -> Steps[None]:
        """Raises `error` itself where no remedy applies."""
        target, diagnosis = flight.target, classify(error)
        if remedy_for(diagnosis).action is not Action.RAISE:
            yield from self._record_refusal(flight, error, diagnosis)
            return
        if diagnosis.kind is not Kind.OTHER:
            self._reporter.refused(target, diagnosis, flight.tokens)
        del self._grants[flight.grant]
        yield UseStore(lambda: target.model.abandoned(flight.grant, counted=False))
        if not self._planner.withdraws(target, flight.plan, diagnosis):
            raise error

    def _record_refusal(self, flight: Flight, error: Exception, cause: Diagnosis) -> Steps[None]:
        target, now, jitter = flight.target, self._now(), _jitter()
        self._reporter.refused(target, cause, flight.tokens)
        candidate = self._history.candidates[target.index].refused(error, cause, jitter, now)
        if self._planner.timed_out(flight.plan, target, now - flight.grant.slot.taken):
            traffic = target.model.traffic
            if traffic.answered_at < flight.grant.slot.taken - flight.plan.attempt.timeout:
                # Nothing shows that it is alive, so the one retry is better spent elsewhere.
                candidate = replace(candidate, failures=STOCK_TRIES)
            traffic.timed_out_at = now
            self._history = replace(self._history, timeouts=self._history.timeouts + 1)
        refusal = Refusal(
            flight.grant.permit,
            cause,
            jitter,
            lasted=now - candidate.failing_since,
            everywhere=self._history.fails_everywhere(target.index, cause),
            most_pressure=int((self._options.shrink or Shrink()).max_steps),
        )
        del self._grants[flight.grant]
        ruling, hold = yield UseStore(lambda: target.model.refused(flight.grant, refusal))
        if remedy_for(ruling.cause).raises_pressure and self._options.shrink:
            load_tokenizer()
        if ruling.too_large:
            candidate = replace(candidate, excuse=_TOO_LARGE)
        elif hold and hold.skip:
            candidate = candidate.held(hold, Urgency.NORMAL)
        self._update(target, candidate)

    def _update(self, target: Target, candidate: Candidate) -> None:
        self._history = self._history.with_candidate(target.index, candidate)

    def _leave_line(self) -> None:
        if target := self._waiting_for:
            self._waiting_for = None
            target.pool.queue.leave(target.line, self._waiter)

    def _give_up(self) -> Exception:
        if self._exchange.requests > 1 and self._history.candidates[0].excuse:
            return Divide()
        if self._history.has_fallback:
            self._reporter.passing_over(self._history, None)
        return self._reporter.failure(self._history)
