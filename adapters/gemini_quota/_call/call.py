"""One guarded call, which carries out the steps that `next_step` chooses."""

import math
import threading
from collections.abc import Sized
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

from gemini_quota._call import batch_row, recorder, rejections
from gemini_quota._call.attempt import Attempt
from gemini_quota._call.blocks import scopes_of
from gemini_quota._call.candidate import Candidate
from gemini_quota._call.effects import Compute, Either, Sleep, Spawn, Steps, UseStore
from gemini_quota._call.failure import cut_too_slow, quota_error
from gemini_quota._call.history import History
from gemini_quota._call.next_step import UNKNOWN_MODELS_SHARE, next_step
from gemini_quota._call.options import FOREVER
from gemini_quota._call.plan import DEFAULT_TIMEOUT, Plan, Planner
from gemini_quota._call.quote import ask_for, check_price
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.script_job import warn_if_outside
from gemini_quota._call.sizes import PromptSize
from gemini_quota._call.spec import CallSpec, Outcome, Reading
from gemini_quota._call.steps import Fail, Listen, Send, Step, Wait
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted, refused_unsent
from gemini_quota._ledger import prices
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._pool.reservation import Reservation
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._report.advice import REJECTS_REQUEST, too_large
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._runtime.interrupt import check_interrupt
from gemini_quota._runtime.threads import in_background, running_loop
from gemini_quota._sdk.names import thinks_long
from gemini_quota._shrink.checkpoints import checked_by
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.route import Route

_SURELY_LATE = 20.0
"""The least silence that counts as a hang before a model's first answer. Most take under 15 s."""
_LONGEST_SLEEP = 30 * 24 * HOUR
"""A thread's timeout cannot be infinite, and on Windows it is at most 49 days."""
_LONG_DELAY = 0.1
"""If a budget takes this share of the deadline, a call that then runs out of time names it."""
_SLOW_STORE = 0.25
"""A reply from the store that takes this many seconds is reported as a wait."""


class _OutOfTimeError(Exception):
    """A stream was silent for longer than the deadline, or its job's timeout has passed."""


class Wire(Protocol):
    """What a call needs from the wire."""

    spec: CallSpec
    in_task: bool

    def route(self, index: int) -> Route:
        """Build a fallback's request, and return its true route. It blocks."""

    def send(self, plan: Plan) -> Steps[Any]:
        """Send exactly one request, and return its `Outcome`."""


class Call:
    """In a `with` block, run `begin`, read the reply that it returns, and then run `end`."""

    def __init__(self, wire: Wire, start: float) -> None:
        """The deadline counts from `start`."""
        self._wire, self.spec = wire, (spec := wire.spec)
        self.policy, self._options = spec.policy, (options := spec.options)
        self.scopes, self._now = scopes_of(spec.caller.blocks), spec.policy.clock.monotonic
        self._kind, size = (spec.streams, options.priority), PromptSize.of(spec)
        self._candidates = [self._candidate(index, size) for index in range(len(spec.routes))]
        self._own_deadline = self._deadline(start)
        self._history = History(
            self._candidates,
            spec.caller.has_fallback,
            renews=spec.caller.bulk,
            repeatable=spec.repeatable,
            deadline=min(self._own_deadline, options.job_ends),
        )
        batch_row.skip_if_too_late(self._history, self._now())
        self._reporter, self._planner = Reporter(spec, self._history), Planner(spec)
        patient = spec.caller.bulk or options.max_wait >= FOREVER
        self._waiter = Waiter(self._now(), self._candidates[0].load, patient, options.tenant or "")
        self._extra_requests = self._candidates[0].pool.extra_requests
        self._attempts: list[Attempt] = []
        self._answering: Attempt
        # A cancelled task gives back what it holds while a thread may still be admitting it.
        self._lock, self._is_closed = threading.Lock(), False
        self._reservations: list[Reservation] = []
        if spec.shrinkable:
            self.policy.adopt(spec.home)

        # Ctrl-C would not reach a request that blocks a batch's thread or an event loop.
        is_deaf = not wire.in_task and (self.scopes or running_loop())
        self.detaches = bool(is_deaf or self._history.deadline < math.inf)
        """Its requests run beside it, so that it can end without them."""
        self.reads_ahead = self.detaches or options.is_capped
        """A stream that waited for its reader would hold a budget that the reader may need."""

    def __enter__(self) -> Self:
        warn_if_outside(self.spec.caller.blocks)
        if self._wire.in_task:
            loop = running_loop()
            self._waiter.is_stranded = lambda: not loop.is_running()
        elif self.spec.caller.blocks_loop:
            self._waiter.order *= -1  # It blocks the loop's tasks, so it must go ahead of them.
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._give_up_attempts(by_gemini=isinstance(error, Exception))
            if not isinstance(error, rejections.Divide):
                self._reporter.failed(error)
            in_background(self._wire.in_task and self.policy.store.shared, self._close)

    def begin(self) -> Steps[Any]:
        """Run the call until a reply has ended or a stream has content, and return that outcome."""
        if not prices.is_loaded():
            yield Compute(prices.load)
        yield from self._find_payer()
        for candidate in self._candidates:
            check_price(candidate)
        rejections.check_batch(self._candidates[0])
        self._extra_requests.earn()
        while True:
            check_interrupt(self.scopes)
            for attempt in [attempt for attempt in self._attempts if attempt.outcome.done()]:
                self._attempts.remove(attempt)
                self._history.forget_holds()
                if (yield from self._land(attempt)):
                    return attempt.outcome.result()
            match step := self._next_step():
                case Send(index) if self._candidates[index].route.turns is None:
                    yield from self._build(self._candidates[index])
                case Send(index):
                    yield from self._send(self._candidates[index], step)
                case Wait(index):
                    yield from self._wait(self._candidates[index], step)
                case Listen(seconds):
                    yield from self._sleep(seconds)
                    self._history.forget_holds()
                case Fail():
                    raise self._give_up()

    def listen(self, arrived: Sized) -> Steps[None]:
        """Sleep until more of the stream that has begun has arrived."""
        check_interrupt(self.scopes)
        deadline = min(self._deadline(now := self._now()), self._options.job_ends)
        while now < deadline and not arrived:
            yield from self._sleep(deadline - now)
            now = self._now()
        if not arrived or now >= self._options.job_ends:
            raise _OutOfTimeError

    def end(self, outcome: Outcome) -> Steps[dict[str, Any]]:
        """Settle the call and return its report. Raises if the reply failed and cannot resume."""
        attempt, reading, error = self._answering, outcome.reading, outcome.error
        if isinstance(error, _OutOfTimeError):
            attempt.book(reading, by_gemini=True)
            attempt.reservation.has_hung = has_hung = self._now() < self._options.job_ends
            self._history.ended_by(Case.DEADLINE if has_hung else Case.JOB_TIMEOUT)
            raise self._broken("broke off")
        if (
            isinstance(error, Exception)
            and not outcome.has_ended
            and recorder.has_remedy(cause := classify(error))
        ):
            yield from recorder.refused(attempt, error, cause, reading, self._reporter)
            if not reading.resumes:
                raise self._broken("broke off")
        else:
            yield from self.settle(reading)
            if reading.reason == "MAX_TOKENS" and (budget := attempt.reservation.ask.capped_by):
                self._history.ended_by(budget)
                cap = f"{attempt.plan.max_output:,} tokens"
                raise self._broken(f"was cut at {cap}, since a budget had no room for more")
            if error:
                raise error
        return self._reporter.answered(attempt, reading)

    def settle(self, reading: Reading) -> Steps[None]:
        """Pay for the answer, which its reader may have yet to read."""
        yield from recorder.answered(self._answering, reading, self._reporter)

    def wake(self, _: object = None) -> None:
        ring(self._waiter.bell)

    def destination(self) -> Steps[int]:
        """The model that the call would go to or wait for now, or else the last."""
        if self._options.priority == "background":  # A job that is resumed must buy nothing twice.
            return len(self._candidates) - 1
        yield from self._find_payer()
        while isinstance(step := next_step(self._options, self._history, self._now()), Send):
            if (candidate := self._candidates[step.index]).route.turns is None:
                yield from self._build(candidate)
                continue
            reply = yield UseStore(partial(candidate.model.would_admit, self._ask(candidate, step)))
            if isinstance(reply, Ask):
                break
            self._turned_away(candidate, step, reply)
        return step.index if isinstance(step, Send | Wait) else len(self._candidates) - 1

    def _find_payer(self) -> Steps[None]:
        if self.spec.payer.is_due:
            yield UseStore(self.spec.payer.look_up)

    def _candidate(self, index: int, size: PromptSize) -> Candidate:
        route, policy = self.spec.routes[index], self.policy
        pool = policy.pool(policy.pool_of(route.project, self.spec.home))
        candidate = Candidate(self.spec, size, index, route, pool)
        candidate.skip_reason = rejections.known_skip_reason(candidate)
        # Flex and provisioned throughput refuse when they are full, so a quick retry is no help.
        if route.tier == "flex" or route.dedicated:
            candidate.tries = 1
        if candidate.is_batch:
            traffic = candidate.model.traffic
            candidate.answered_before = traffic.answers, traffic.dollars
        return candidate

    def _build(self, guess: Candidate) -> Steps[None]:
        """Have a fallback's request built, now that its turn has come."""
        try:
            self.spec.routes[guess.index] = yield Compute(lambda: self._wire.route(guess.index))
        except ValueError as error:
            if not refused_unsent(error):
                raise
            guess.skip_reason, guess.error = REJECTS_REQUEST, error
        else:
            self._candidates[guess.index] = self._candidate(guess.index, guess.size)

    def _next_step(self) -> Step:
        """It depends on the requests in flight and, under a deadline, on each model's speed."""
        in_flight = ((each.candidate.index, each.reservation.sent) for each in self._attempts)
        self._history.in_flight = tuple(in_flight)
        for candidate in self._candidates if self._options.deadline else ():
            silences = candidate.model.silences(self._kind)
            candidate.speed, candidate.unreliable = silences.speed(), silences.is_unreliable()
        return next_step(self._options, self._history, self._now())

    def _ask(self, candidate: Candidate, step: Send) -> Ask:
        later = self._candidates[step.index + 1 :]
        return ask_for(candidate, later, step.urgency, may_cap=self._planner.may_cap(candidate))

    def _reserve(
        self, candidate: Candidate, ask: Ask, *, by_lease: bool = False
    ) -> Reservation | Hold | None:
        """Blocks, unless `by_lease`, which gives a reservation or nothing."""
        assert candidate.line
        with self._lock:
            if self._is_closed:
                return None
            reply = candidate.model.admit(ask, candidate.line, self._waiter, by_lease=by_lease)
            if not isinstance(reply, tuple):
                return None if by_lease else reply
            self._waiter.leave_line()
            self._reservations = [each for each in self._reservations if not each.is_settled]
            self._reservations.append(Reservation(candidate.model, candidate.accounts, *reply))
            return self._reservations[-1]

    def _abandon(self, but: Reservation | None = None) -> None:
        """Blocks."""
        for reservation in self._reservations:
            if not (reservation is but or reservation.is_settled):
                reservation.abandon()

    def _close(self) -> None:
        """Blocks."""
        with self._lock:
            self._is_closed = True
            self._waiter.leave_line()
            self._abandon()

    def _send(self, candidate: Candidate, step: Send) -> Steps[None]:
        if self._reporter.job_is_stopping:
            yield from self._sleep(1.0)  # The interrupt follows, once the job's answers are in.
            return
        history, began = self._history, self._now()
        if step.extra and not self._extra_requests.spend():
            self._turned_away(candidate, step, Hold(Case.DEADLINE.diagnosis, 0.0, 1.0))
            return
        reserve = partial(self._reserve, candidate, self._ask(candidate, step))
        reply: Any = reserve(by_lease=True) or (yield UseStore(reserve))
        if (delay := self._now() - began) >= _SLOW_STORE and self.policy.store.shared:
            history.waited += delay
            self._reporter.store_was_slow(candidate, delay)
        if not isinstance(reply, Reservation):
            if step.extra:
                self._extra_requests.refund()
            self._turned_away(candidate, step, reply)
            return
        if self._now() >= history.deadline:
            return
        plan = yield from self._plan(candidate, reply)
        attempt = Attempt(history, candidate, reply, plan, step.extra)
        self._attempts.append(attempt)
        self._reporter.sending(attempt)
        history.attempts += 1
        candidate.first_sent = min(candidate.first_sent, self._now())
        if self.detaches:
            attempt.outcome = yield Spawn(self._wire.send(plan))
        else:
            attempt.outcome.set_result((yield from self._wire.send(plan)))
        attempt.outcome.add_done_callback(self.wake)

    def _plan(self, candidate: Candidate, reservation: Reservation) -> Steps[Plan]:
        history, ask = self._history, reservation.ask

        def check_deadline() -> None:
            if self._now() >= history.deadline:
                raise cut_too_slow(self.spec, history)

        def make_plan(steps: int = 0) -> Plan:
            with checked_by(check_deadline):
                return self._planner.plan(candidate, ask, steps, after_timeout=history.timeouts > 0)

        if candidate.is_batch:  # The spend limit is the standard tier's, so it reshapes no row.
            return batch_row.with_ticket(
                make_plan(), self.scopes, history, reservation, self._reporter
            )
        steps = self._options.steps(ask.pressure)
        return (yield Compute(partial(make_plan, steps))) if steps else make_plan()

    def _turned_away(self, candidate: Candidate, step: Send, hold: Hold) -> None:
        if hold.is_for_ever:
            candidate.skip(too_large(hold.cause), hold.cause)
        else:
            self._history.held(candidate, hold, step.urgency)

    def _wait(self, candidate: Candidate, step: Wait) -> Steps[None]:
        history, waiter, began = self._history, self._waiter, self._now()
        waiter.wakes_at = began + step.seconds
        if step.in_line:
            if not candidate.line:  # It was held along with another model of its pool.
                self._ask(candidate, Send(step.index))
            assert candidate.line
            waiter.join_line(candidate.pool.queue, candidate.line, step.hold, began)
        else:
            waiter.leave_line()
        if event := self._reporter.waiting(candidate, step.hold):
            caller = self.spec.caller
            yield Either(partial(caller.announce, event), partial(caller.aannounce, event))
        yield from self._sleep(step.seconds)
        history.forget_holds()
        history.waited += (slept := self._now() - began)
        # A call that blocks an event loop may be waiting for a stream on that loop.
        if step.counts or (waiter.order < 0 and step.hold.lacks_room):
            history.spent += slept
            candidate.waited += slept
        is_long = history.waited >= _LONG_DELAY * (self._options.deadline or 0.0)
        if is_long and step.hold.cause.kind is Kind.BUDGET:
            history.delayed_by = step.hold.cause
        if history.renews:
            history.spent = min(history.spent, self._now() - candidate.model.traffic.answered_at)

    def _sleep(self, seconds: float) -> Steps[None]:
        yield Sleep(min(seconds, _LONGEST_SLEEP), self._waiter.bell, self.scopes)
        # Change the bell before the next decision, so that a ring during it is not lost.
        self._waiter.bell = Bell()

    def _give_up(self) -> Exception:
        first, history, now = self._candidates[0], self._history, self._now()
        if self.spec.requests > 1 and first.skip_reason and not first.is_batch:
            return rejections.Divide(self.spec.requests // 2)
        without_job = replace(history, deadline=self._own_deadline)
        would_go_on = not isinstance(next_step(self._options, without_job, now), Fail)
        if history.deadline < self._own_deadline and would_go_on:
            history.ended_by(Case.JOB_TIMEOUT)
        elif now >= history.deadline and not history.attempts and not history.waited:
            history.ended_by(Case.DEADLINE)
        return self._reporter.nothing_left()

    def _broken(self, how: str) -> Exception:
        headline = f"The stream {how}. What it had delivered is in .partial."
        return quota_error(headline, self._history, [self._answering.candidate])

    def _land(self, attempt: Attempt) -> Steps[bool]:
        """Record a request's outcome. Returns whether the call ends with it."""
        candidate, reservation = attempt.candidate, attempt.reservation
        reading = (outcome := attempt.outcome.result()).reading
        if isinstance(error := outcome.error, Exception):
            yield from recorder.failed(attempt, error, reading, self._reporter)
            if not self.spec.repeatable and may_have_been_accepted(classify(error), error):
                headline = "The request may have been accepted, so it is not sent again."
                raise quota_error(headline, self._history, [candidate])
            return False
        silence, model = attempt.age, reading.version or candidate.route.name
        candidate.notes.slow |= silence > DEFAULT_TIMEOUT or thinks_long(model)
        candidate.model.silences(self._kind).note(silence)
        if probed := reservation.ask.probing:
            self._reporter.recovered(candidate, probed.cause)
            yield UseStore(reservation.reopen)
        candidate.refit.answered()
        if why := self.spec.repeatable and self._planner.why_ask_again(attempt.plan, reading):
            yield from recorder.answered(attempt, reading, self._reporter)
            outcome.discard()
            self._reporter.asking_again(candidate, why)
            if budget := reservation.ask.capped_by:
                self._history.delayed_by = budget.diagnosis
            return False
        self._answering, self._history.in_flight = attempt, ()
        rivals = (each.reservation for each in self._attempts if each.candidate is candidate)
        if attempt.extra and any(each.sent < reservation.sent for each in rivals):
            self._extra_requests.refund()
        if self._attempts:
            self._give_up_attempts(by_gemini=True)
            yield UseStore(partial(self._abandon, but=reservation))
        return True

    def _give_up_attempts(self, *, by_gemini: bool) -> None:
        attempts, self._attempts = self._attempts, []
        for attempt in attempts:
            if not attempt.outcome.cancel():
                attempt.outcome.result().discard()
            attempt.book(Reading(), by_gemini=by_gemini)
            if self._now() < self._options.job_ends:  # A job's timeout is no fault of the model.
                self._judge_silence(attempt)

    def _judge_silence(self, attempt: Attempt) -> None:
        """Hold a request that was given up against its model, if it had had long enough."""
        silences = attempt.candidate.model.silences(self._kind)
        speed, deadline = silences.speed(), self._options.deadline or 0.0
        late = speed.slow if speed else UNKNOWN_MODELS_SHARE * deadline
        hung = attempt.age >= (late if speed else max(late, _SURELY_LATE))
        attempt.reservation.has_hung = hung
        if self._now() >= self._history.deadline:
            late = min(late, deadline / 2)
        if hung or (deadline and attempt.age >= late and not self._history.delayed_by):
            silences.note_miss()

    def _deadline(self, start: float) -> float:
        """When the deadline passes, taken a little early to leave time for raising the error."""
        seconds = self._options.deadline
        return start + seconds - min(0.1, seconds / 20) if seconds else math.inf
