"""One guarded call, which carries out the steps that `next_step` chooses."""

import math
from concurrent.futures import Future
from typing import Any, Generic

from msgspec.structs import replace

from gemini_quota._call import batch_row, rejections
from gemini_quota._call.bill import cost_so_far
from gemini_quota._call.effects import Announce, Compute, Request, Sleep, Steps, UseStore
from gemini_quota._call.exchange import Exchange, Reading, T
from gemini_quota._call.failure import cut_too_slow, not_repeated
from gemini_quota._call.flight import Flight
from gemini_quota._call.history import Candidate, History
from gemini_quota._call.next_step import UNKNOWN_MODELS_SHARE, next_step
from gemini_quota._call.options import FOREVER
from gemini_quota._call.plan import DEFAULT_TIMEOUT, Plan, Planner
from gemini_quota._call.policy import Policy
from gemini_quota._call.recorder import Recorder, has_remedy
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.reservations import Reservations
from gemini_quota._call.sizes import PromptSize
from gemini_quota._call.steps import Fail, Listen, Send, Wait
from gemini_quota._call.target import Target
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted
from gemini_quota._ledger import prices
from gemini_quota._ledger.permit import Hold, Permit, TooLarge
from gemini_quota._ledger.remedy import HOUR, STOCK_TRIES
from gemini_quota._pool.model import Grant
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._report.advice import too_large
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._sdk.window import thinks_long
from gemini_quota._shrink.checkpoints import checked_by
from gemini_quota._values.cases import Case
from gemini_quota._values.price import Usage

_SURELY_LATE = 20.0
"""The least silence that counts as a hang before a model's first answer. Most take under 15 s."""
_LONGEST_SLEEP = 30 * 24 * HOUR
"""A thread's timeout cannot be infinite, and on Windows it is at most 49 days."""
_SLOW_STORE = 0.25
"""A reply from the store that takes this many seconds is reported as a wait."""


class _OutOfTimeError(Exception):
    """A stream was silent for longer than the deadline, or its job's timeout has passed."""


class Call(Generic[T]):
    """A driver runs `whole`. For a stream it runs `begin`, `next_chunk` and then `end_stream`."""

    def __init__(self, policy: Policy, exchange: Exchange[T], *, streaming: bool = False) -> None:
        self.policy, self.exchange, self.scopes = policy, exchange, policy.scopes
        self._options = options = policy.options
        self._kind = streaming, options.priority
        self._now = policy.clock.monotonic
        size, wall = PromptSize.of(exchange), policy.clock.now()
        self._targets = [
            Target(policy, options, exchange, index, size) for index in range(len(exchange.routes))
        ]
        candidates = tuple(
            Candidate(
                target.pool.name,
                rejections.known_skip_reason(exchange, target, wall),
                # Flex refuses when it has no spare capacity, so a quick retry does not help.
                tries=1 if target.route.tier == "flex" else STOCK_TRIES,
                is_batch=target.route.tier == "batch",
            )
            for target in self._targets
        )
        self._own_deadline = self._deadline(policy.start)
        self._history = History(
            candidates,
            exchange.has_fallback,
            renews=exchange.bulk,
            repeatable=exchange.repeatable,
            deadline=min(self._own_deadline, options.job_ends),
        )
        self._history = batch_row.skip_if_too_late(self._history, self._now())
        self._reporter = Reporter(policy, options, exchange, self._targets)
        self._planner = Planner(exchange, options, streaming=streaming)
        patient = exchange.bulk or options.max_wait >= FOREVER
        self.reservations = Reservations(Waiter(self._now(), self._targets[0].load, patient))
        self._recorder = Recorder(
            policy.clock, options, exchange, self.reservations, self._reporter, self._planner
        )
        self._extra_requests = self._targets[0].pool.extra_requests
        self._flights: list[Flight] = []
        self._answering: Flight
        if exchange.shrinkable:
            policy.adopt(exchange.first_project)

    def whole(self) -> Steps[T]:
        answer, reading = yield from self.begin()
        yield from self._recorder.answered(self._answering, replace(reading, finished=True))
        annotated = self.annotate(answer, reading, settled=True)
        self._reporter.answered(self._history, self._answering, reading)
        return annotated

    def begin(self) -> Steps[tuple[Any, Reading]]:
        """Run the call until it has an answer, or a stream's first content."""
        if not prices.is_loaded():
            yield Compute(prices.load)
        for target in self._targets:
            target.check_price()
        rejections.check_batch(self.exchange, self._targets[0], self._now())
        self._extra_requests.earn()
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
        """Read the next chunk of the stream that has begun."""
        deadline = min(self._deadline(self._now()), self._options.job_ends)
        if self._now() >= deadline:
            raise _OutOfTimeError
        chunk: Future[Any] = yield Request(self._answering.plan.attempt, deadline < math.inf)
        chunk.add_done_callback(self._wake)
        try:
            while not chunk.done():
                if (left := deadline - self._now()) <= 0:
                    raise _OutOfTimeError
                yield from self._sleep(left)
            return chunk.result()
        finally:
            chunk.cancel()

    def end_stream(self, reading: Reading, text: str, error: BaseException | None) -> Steps[None]:
        """Settle a stream that has delivered `text`. Raises if it failed and cannot be resumed."""
        flight = self._answering
        if isinstance(error, _OutOfTimeError):
            self._reporter.bill.add(flight, reading)
            case = Case.JOB_TIMEOUT if self._now() >= self._options.job_ends else Case.DEADLINE
            if case is Case.DEADLINE:
                self.reservations.hung(flight.grant)
            raise self._reporter.broken_stream(self._history.out_of_time(case), flight.target, text)
        if isinstance(error, Exception) and has_remedy(cause := classify(error)):
            history = yield from self._recorder.refused(
                self._history, flight, error, cause, reading
            )
            if not reading.resumes:
                raise self._reporter.broken_stream(history, flight.target, text)
        else:
            yield from self._recorder.answered(flight, reading)
            if error:
                raise error
        self._reporter.answered(self._history, flight, reading)

    def annotate(self, answer: T, reading: Reading, *, settled: bool = False) -> T:
        report = self._reporter.report(self._history, self._answering, reading, settled=settled)
        if (tape := self._answering.plan.attempt.tape) and not reading.fault:
            tape.keep(report)
        endpoint = self._answering.target.route.project.endpoint
        foreign = endpoint != self.exchange.first_project.endpoint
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
        """End the call with this exception. The driver then closes its `reservations`."""
        self._give_up_flights()
        if not isinstance(error, rejections.Divide):
            self._reporter.failed(self._history, error)

    def _send(self, step: Send) -> Steps[None]:
        if self._reporter.job_is_stopping:
            yield from self._sleep(1.0)  # The interrupt follows, once the job's answers are in.
            return
        target, began = self._targets[step.index], self._now()
        if step.extra and not self._extra_requests.spend():
            self._turned_away(step, Hold(Case.DEADLINE.diagnosis, 0.0, 1.0))
            return
        ask = target.ask(
            step.urgency, was_refused=self._history.candidates[step.index].failures > 0
        )
        grant: Any = self.reservations.ask(target, ask, by_lease=True) or (
            yield UseStore(lambda: self.reservations.ask(target, ask))
        )
        if (delay := self._now() - began) >= _SLOW_STORE and self.policy.store.shared:
            self._history = replace(self._history, waited=self._history.waited + delay)
            self._reporter.store_was_slow(target, delay)
        if not isinstance(grant, Grant):
            if step.extra:
                self._extra_requests.refund()
            self._turned_away(step, grant)
            return
        if self._now() >= self._history.deadline:
            return
        history, is_batch = self._history, target.route.tier == "batch"
        # The spend limit is the standard tier's, so a batch row is never reshaped for it.
        steps = 0 if is_batch else self._options.steps(grant.permit.pressure)

        def check_deadline() -> None:
            if self._now() >= history.deadline:
                raise cut_too_slow(self.exchange, history)

        def make_plan() -> Plan:
            with checked_by(check_deadline):
                return self._planner.plan(target, steps, after_timeout=history.timeouts > 0)

        plan = (yield Compute(make_plan)) if steps else make_plan()
        if is_batch:
            plan = batch_row.with_ticket(
                plan,
                self.policy,
                self._options,
                self.scopes,
                history,
                target,
                grant,
                self._reporter,
            )
        if self.exchange.record:
            plan = replace(plan, attempt=self.exchange.record(plan.attempt))
        self._reporter.sending(history, target, grant.permit, plan, extra=step.extra)
        self._history = history.sent(target.index, self._now())
        expected = target.notes.sizes.expected(target.estimate, target.route, self.exchange)
        flight = Flight(self.exchange, target, grant, plan, self.policy.clock, expected, step.extra)
        self._flights.append(flight)
        self.reservations.sending(grant, target, lambda: cost_so_far(flight))
        flight.outcome = yield Request(plan.attempt, detached=history.deadline < math.inf)
        flight.outcome.add_done_callback(self._wake)

    def _turned_away(self, step: Send, reply: Hold | TooLarge) -> None:
        if isinstance(reply, Hold):
            self._history = self._history.held(step.index, reply, step.urgency)
        else:
            self._change(step.index, cause=reply.cause, skip_reason=too_large(reply.cause))

    def _wait(self, step: Wait) -> Steps[None]:
        target, began = self._targets[step.index], self._now()
        self.reservations.waiter.wakes_at = began + step.seconds
        if step.in_line:
            self.reservations.join_line(target, step.hold, began)
        else:
            self.reservations.leave_line()
        if event := self._reporter.waiting(self._history, target, step.hold):
            yield Announce(event)
        yield from self._sleep(step.seconds)
        history = self._history.slept(step.index, self._now() - began, counts=step.counts)
        if history.renews:
            unserved = self._now() - target.model.traffic.answered_at
            history = replace(history, spent=min(history.spent, unserved))
        self._history = history

    def _sleep(self, seconds: float) -> Steps[None]:
        yield Sleep(min(seconds, _LONGEST_SLEEP), self.reservations.waiter.bell)
        # Change the bell before the next decision, so that a ring during it is not lost.
        self.reservations.waiter.bell = Bell()

    def _give_up(self) -> Exception:
        first = self._history.candidates[0]
        if self.exchange.requests > 1 and first.skip_reason and not first.is_batch:
            return rejections.Divide(self.exchange.requests // 2)
        history, now = self._history, self._now()
        without_job = replace(history, deadline=self._own_deadline)
        would_go_on = not isinstance(next_step(self._options, without_job, now), Fail)
        if history.deadline < self._own_deadline and would_go_on:
            history = history.out_of_time(Case.JOB_TIMEOUT)
        elif now >= history.deadline and not history.attempts and not history.waited:
            history = history.out_of_time(Case.DEADLINE)
        return self._reporter.nothing_left(history)

    def _land(self, flight: Flight) -> Steps[bool]:
        """Record a request's outcome. Returns whether the call ends with it."""
        target, error = flight.target, flight.outcome.exception()
        if not isinstance(error, Exception | None):
            raise error
        reading = self.exchange.read_error(error) if error else flight.outcome.result()[1]
        if reading is None:
            assert error is not None
            self._history = yield from self._recorder.failed(self._history, flight, error)
            if not self.exchange.repeatable and may_have_been_accepted(classify(error), error):
                raise not_repeated(self.exchange, self._history, target, self.policy.clock.now())
            return False
        silence = flight.age
        target.notes.slow |= silence > DEFAULT_TIMEOUT or thinks_long(reading.version or "")
        target.model.silences.note(silence, self._kind)
        if probed := flight.grant.permit.probing:
            self._reporter.recovered(target, probed.cause)
            yield UseStore(lambda: target.model.reopen(flight.grant))
        why = self.exchange.repeatable and self._planner.why_ask_again(flight.plan, reading)
        if why or error:
            yield from self._recorder.answered(flight, reading)
        if why:
            self._reporter.asking_again(target, why)
            return False
        self._answering, self._history = flight, replace(self._history, in_flight=())
        if flight.extra and any(f.target is target and f.sent < flight.sent for f in self._flights):
            self._extra_requests.refund()
        if self._flights:
            self._give_up_flights(winner=(target, flight.reported(reading)))
            yield UseStore(lambda: self.reservations.abandon(but=flight.grant))
        return True

    def _give_up_flights(self, winner: tuple[Target, Usage] | None = None) -> None:
        flights, self._flights = self._flights, []
        for flight in flights:
            flight.outcome.cancel()
            # The same model's answer to the same request says how long this one would be.
            twin = winner[1] if winner and winner[0] is flight.target else Usage()
            self._reporter.bill.add(flight, Reading(usage=twin))
            if self._now() < self._options.job_ends:  # A job's timeout is no fault of the model.
                self._judge_silence(flight)

    def _judge_silence(self, flight: Flight) -> None:
        """Hold a request that was given up against its model, if it had had long enough."""
        silences, deadline = flight.target.model.silences, self._options.deadline or 0.0
        speed = silences.speed(self._kind)
        late = speed.slow if speed else UNKNOWN_MODELS_SHARE * deadline
        hung = flight.age >= (late if speed else max(late, _SURELY_LATE))
        if self._now() >= self._history.deadline:
            late = min(late, deadline / 2)
        if hung:
            self.reservations.hung(flight.grant)
        if hung or (deadline and flight.age >= late):
            silences.note_miss(self._kind)

    def _up_to_date(self) -> History:
        """The history with the requests in flight and, under a deadline, each model's speed."""
        in_flight = tuple((flight.target.index, flight.sent) for flight in self._flights)
        if in_flight != self._history.in_flight:
            self._history = replace(self._history, in_flight=in_flight)
        for target in self._targets if self._options.deadline else ():
            silences, kind = target.model.silences, self._kind
            speed, unreliable = silences.speed(kind), silences.is_unreliable(kind)
            self._change(target.index, speed=speed, unreliable=unreliable)
        return self._history

    def _change(self, index: int, **changes: Any) -> None:
        candidate = replace(self._history.candidates[index], **changes)
        self._history = self._history.with_candidate(index, candidate)

    def _deadline(self, start: float) -> float:
        """When the deadline passes, taken a little early to leave time for raising the error."""
        seconds = self._options.deadline
        return start + seconds - min(0.1, seconds / 20) if seconds else math.inf

    def _wake(self, _: object) -> None:
        ring(self.reservations.waiter.bell)
