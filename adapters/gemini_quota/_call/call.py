"""One call: it carries out each next step, and records what comes of it."""

import math
import random
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Generic

from gemini_quota._call import rejections
from gemini_quota._call.effects import Announce, Compute, Request, Sleep, Steps, UseStore
from gemini_quota._call.exchange import Exchange, Reading, T
from gemini_quota._call.flight import Flight
from gemini_quota._call.history import Candidate, History
from gemini_quota._call.holdings import Holdings
from gemini_quota._call.next_step import next_step
from gemini_quota._call.options import FOREVER
from gemini_quota._call.plan import DEFAULT_TIMEOUT, Plan, Planner
from gemini_quota._call.policy import Policy
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.sizes import Estimate
from gemini_quota._call.steps import Fail, Listen, Send, Wait
from gemini_quota._call.target import Target
from gemini_quota._classify import classify
from gemini_quota._ledger import prices
from gemini_quota._ledger.outcomes import Charged, Refusal
from gemini_quota._ledger.permit import Hold, Permit, TooLarge, Urgency
from gemini_quota._ledger.remedy import HOUR, STOCK_TRIES, Action, remedy_for
from gemini_quota._pool.model import Grant
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._report.advice import TOO_LARGE
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._shrink.tokens import load_tokenizer
from gemini_quota._values.cases import OUT_OF_TIME
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink

_SLOW_STORE = 0.25
"""Seconds at the store that count as a wait."""

# Of the system, so that neither a seeded application nor a fork makes callers retry in step.
_jitter = random.SystemRandom().random


class Call(Generic[T]):
    """A driver runs `whole`; or for a stream `begin`, each `next_chunk`, and `end_stream`."""

    def __init__(self, policy: Policy, exchange: Exchange[T], *, streaming: bool = False) -> None:
        self.policy, self.exchange, self._streaming = policy, exchange, streaming
        self._options = options = policy.options
        self._now = policy.clock.monotonic
        size, wall = Estimate.of(exchange), policy.clock.now()
        self._targets = [
            Target(policy, options, exchange, index, size) for index in range(len(exchange.routes))
        ]
        candidates = tuple(
            Candidate(
                target.pool.name,
                rejections.known_excuse(exchange, target, wall),
                # Flex is for when there is room, so one refusal is its answer.
                tries=1 if target.route.tier == "flex" else STOCK_TRIES,
            )
            for target in self._targets
        )
        self._history = History(
            candidates, exchange.has_fallback, renews=exchange.bulk, deadline=self._deadline()
        )
        self._reporter = Reporter(policy, options, exchange, self._targets)
        self._planner = Planner(exchange, options, streaming=streaming)
        patient = exchange.bulk or options.max_wait >= FOREVER
        self.holdings = Holdings(Waiter(self._now(), self._targets[0].load, patient))
        self._flights: list[Flight] = []
        self._answering: Flight
        if exchange.shrinkable:
            policy.adopt(exchange.first_account)

    def whole(self) -> Steps[T]:
        answer, reading = yield from self.begin()
        yield from self._settle(self._answering, reading)
        annotated = self.annotate(answer, reading, settled=True)
        self._reporter.answered(self._history, self._answering, reading)
        return annotated

    def begin(self) -> Steps[tuple[Any, Reading]]:
        """Up to an answer, or a stream's first content."""
        if not prices.is_loaded():
            yield Compute(prices.load)
        for target in self._targets:
            target.check_price()
        rejections.check_batch(self.exchange, self._targets[0])
        self._targets[0].pool.extra_requests.earn()
        while True:
            for flight in [flight for flight in self._flights if flight.outcome.done()]:
                self._flights.remove(flight)
                self._history = self._history.afresh()
                if (yield from self._land(flight)):
                    return flight.outcome.result()
            match step := next_step(self._options, self._up_to_date(), self._now()):
                case Send():
                    yield from self._send(step)
                case Wait():
                    yield from self._wait(step)
                case Listen(seconds):
                    yield from self._sleep(seconds)
                    self._history = self._history.afresh()
                case Fail():
                    raise self._give_up()

    def next_chunk(self) -> Steps[Any]:
        """Of the stream that is answering."""
        deadline = self._deadline()
        chunk: Future[Any] = yield Request(self._answering.plan.attempt, deadline < math.inf)
        chunk.add_done_callback(self._wake)
        try:
            while not chunk.done():
                if (left := deadline - self._now()) <= 0:
                    raise TimeoutError("The stream was silent for longer than the deadline.")
                yield from self._sleep(left)
            return chunk.result()
        finally:
            chunk.cancel()

    def end_stream(self, reading: Reading, text: str, error: Exception | None) -> Steps[None]:
        """Raises, if the stream failed after it had delivered `text`."""
        flight = self._answering
        if error and remedy_for(cause := classify(error)).action is not Action.RAISE:
            yield from self._refused(flight, error, cause, Charged.ESTIMATE)
            raise self._reporter.broken_stream(self._history, flight.target, text)
        yield from self._settle(flight, reading)
        if error:
            raise error
        self._reporter.answered(self._history, flight, reading)

    def annotate(self, answer: T, reading: Reading, *, settled: bool = False) -> T:
        report = self._reporter.report(self._history, self._answering, reading, settled=settled)
        endpoint = self._answering.target.route.account.endpoint
        foreign = endpoint != self.exchange.first_account.endpoint
        return self.exchange.annotate(answer, report, endpoint if foreign else None)

    def destination(self) -> Steps[int | None]:
        """The model that the call would go to or wait for now. Nothing is sent or taken."""
        while isinstance(step := next_step(self._options, self._history, self._now()), Send):
            target = self._targets[step.index]
            ask = target.ask(step.urgency)
            reply = yield UseStore(lambda: target.model.would_admit(ask))  # noqa: B023
            if isinstance(reply, Permit):
                break
            self._turned_away(step, reply)
        return step.index if isinstance(step, Send | Wait) else None

    def stop(self, error: BaseException) -> None:
        """The call has ended with this exception. Its `holdings` are yet to be closed."""
        self._give_up_flights()
        if not isinstance(error, rejections.Divide):
            self._reporter.failed(self._history, error)

    # Steps

    def _send(self, step: Send) -> Steps[None]:
        target, began = self._targets[step.index], self._now()
        if step.extra and not target.pool.extra_requests.spend():
            self._turned_away(step, Hold(OUT_OF_TIME, 0.0, 1.0))
            return
        ask = target.ask(step.urgency, was_refused=self._candidate(target).failures > 0)
        grant = yield UseStore(lambda: self.holdings.ask(target, ask))
        if (delay := self._now() - began) >= _SLOW_STORE and self.policy.store.shared:
            self._history = replace(self._history, waited=self._history.waited + delay)
            self._reporter.store_was_slow(target, delay)
        if not isinstance(grant, Grant):
            target.pool.extra_requests.spend(-step.extra)
            self._turned_away(step, grant)
            return
        steps, history = self._options.steps(grant.permit.pressure), self._history

        def make_plan() -> Plan:
            return self._planner.plan(target, steps, after_timeout=history.timeouts > 0)

        plan = (yield Compute(make_plan)) if steps else make_plan()
        self._reporter.sending(history, target, grant.permit, plan, extra=step.extra)
        self._history = history.sent(target.index, self._now())
        self.holdings.sending(grant, target)
        outcome = yield Request(plan.attempt, detached=history.deadline < math.inf)
        outcome.add_done_callback(self._wake)
        self._flights.append(Flight(target, grant, plan, outcome))

    def _turned_away(self, step: Send, reply: Hold | TooLarge) -> None:
        target = self._targets[step.index]
        if isinstance(reply, Hold):
            self._history = self._history.held(step.index, reply, step.urgency)
        else:
            self._update(
                target, replace(self._candidate(target), cause=reply.cause, excuse=TOO_LARGE)
            )

    def _wait(self, step: Wait) -> Steps[None]:
        target, began = self._targets[step.index], self._now()
        self.holdings.waiter.wakes_at = began + step.seconds
        if step.in_line:
            self.holdings.join_line(target, step.hold, began)
        else:
            self.holdings.leave_line()
        if event := self._reporter.waiting(self._history, target, step.hold):
            yield Announce(event)
        yield from self._sleep(step.seconds)
        history = self._history.slept(step.index, self._now() - began, counts=step.counts)
        if history.renews:
            unserved = self._now() - target.model.traffic.answered_at
            history = replace(history, spent=min(history.spent, unserved))
        self._history = history

    def _sleep(self, seconds: float) -> Steps[None]:
        yield Sleep(min(seconds, HOUR), self.holdings.waiter.bell)
        # A new bell before we look, so that no ring between looking and sleeping is lost.
        self.holdings.waiter.bell = Bell()

    def _give_up(self) -> Exception:
        if self.exchange.requests > 1 and self._history.candidates[0].excuse:
            return rejections.Divide(self.exchange.requests // 2)
        return self._reporter.nothing_left(self._history)

    # Outcomes

    def _land(self, flight: Flight) -> Steps[bool]:
        """Returns whether its outcome is the call's."""
        target, error = flight.target, flight.outcome.exception()
        if not isinstance(error, Exception | None):
            raise error
        reading = self.exchange.read_error(error) if error else flight.outcome.result()[1]
        if reading is None:
            assert error is not None
            yield from self._failed(flight, error)
            return False
        silence = self._now() - flight.sent
        target.notes.slow |= silence > DEFAULT_TIMEOUT
        target.model.silences.note(silence, streaming=self._streaming)
        if probed := flight.grant.permit.probing:
            self._reporter.recovered(target, probed.cause)
            yield UseStore(lambda: target.model.reopen(flight.grant))
        why = self._planner.why_ask_again(flight.plan, reading)
        if why or error:
            yield from self._settle(flight, reading)
        if why:
            self._reporter.asking_again(target, why)
            return False
        self._answering = flight
        if self._give_up_flights():
            yield UseStore(lambda: self.holdings.abandon(but=flight.grant))
        return True

    def _settle(self, flight: Flight, reading: Reading) -> Steps[None]:
        """Tell the pool what an answer has used."""
        target, tokens = flight.target, reading.input_tokens or flight.tokens
        dollars = self._reporter.bill.add_answer(flight, reading)
        if not flight.plan.attempt.cut:
            target.notes.sizes.learn(target.estimate, target.route.cache, reading)
        names = (target.route.name, reading.version) if reading.version else None
        self.holdings.hand_in(flight.grant)
        if target.model.answered(flight.grant, tokens, dollars, names):
            yield UseStore(target.model.report)

    def _failed(self, flight: Flight, error: Exception) -> Steps[None]:
        """Raises `error` itself where no remedy applies."""
        target, cause = flight.target, classify(error)
        charged = flight.charged_for(cause, self._now())
        if remedy_for(cause).action is not Action.RAISE:
            yield from self._refused(flight, error, cause, charged)
            return
        if cause.kind is not Kind.OTHER:
            self._reporter.refused(flight, cause)
        yield UseStore(lambda: self.holdings.give_back(flight.grant, charged))
        rejections.learn_batch(self.exchange, target, cause, error)
        if self._planner.withdraws(target, flight.plan, cause):
            return
        if not (
            excuse := rejections.excuse_for(self.exchange, target, cause, self.policy.clock.now())
        ):
            raise error
        self._update(
            target, replace(self._candidate(target), excuse=excuse, cause=cause, error=error)
        )

    def _refused(
        self, flight: Flight, error: Exception, cause: Diagnosis, charged: Charged
    ) -> Steps[None]:
        target, now, jitter = flight.target, self._now(), _jitter()
        self._reporter.refused(flight, cause)
        if charged is Charged.ESTIMATE:
            self._reporter.bill.add_estimate(flight)
        candidate = self._candidate(target).refused(error, cause, jitter, now)
        if flight.timed_out(now) and flight.plan.default_timeout:
            traffic = target.model.traffic
            if traffic.answered_at < flight.sent - DEFAULT_TIMEOUT:
                # Nothing shows that it is alive, so the one retry is better spent elsewhere.
                candidate = replace(candidate, tries=1)
            traffic.timed_out_at = now
            self._history = replace(self._history, timeouts=self._history.timeouts + 1)
        refusal = Refusal(
            flight.grant.permit,
            cause,
            jitter,
            charged,
            about=flight.subject_of(cause),
            lasted=now - candidate.failing_since,
            may_be_spending=self._history.fails_everywhere(target.index, cause)
            and not target.route.account.vertex,
            most_pressure=int((self._options.shrink or Shrink()).max_steps),
        )
        self.holdings.hand_in(flight.grant)
        ruling, hold = yield UseStore(lambda: target.model.refused(flight.grant, refusal))
        if remedy_for(ruling.cause).raises_pressure and self._options.shrink:
            load_tokenizer()
        if ruling.too_large:
            candidate = replace(candidate, excuse=TOO_LARGE)
        elif hold and hold.skip:
            candidate = candidate.held(hold, Urgency.NORMAL)
        self._update(target, candidate)

    def _give_up_flights(self) -> bool:
        flights, self._flights = self._flights, []
        for flight in flights:
            flight.outcome.cancel()
            self._reporter.bill.add_estimate(flight)
        return bool(flights)

    # History

    def _up_to_date(self) -> History:
        """With the requests in flight and, where time matters, how quick each model has been."""
        in_flight = tuple((flight.target.index, flight.sent) for flight in self._flights)
        if in_flight != self._history.in_flight:
            self._history = replace(self._history, in_flight=in_flight)
        for target in self._targets if self._options.deadline else ():
            speed = target.model.silences.speed(streaming=self._streaming)
            self._update(target, replace(self._candidate(target), speed=speed))
        return self._history

    def _candidate(self, target: Target) -> Candidate:
        return self._history.candidates[target.index]

    def _update(self, target: Target, candidate: Candidate) -> None:
        self._history = self._history.with_candidate(target.index, candidate)

    def _deadline(self) -> float:
        """A little early, to leave time for raising the error."""
        seconds = self._options.deadline
        return self._now() + seconds - min(0.1, seconds / 20) if seconds else math.inf

    def _wake(self, _: object) -> None:
        ring(self.holdings.waiter.bell)
