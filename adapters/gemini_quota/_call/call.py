"""One guarded call, which carries out the steps that `next_step` chooses."""

import math
from collections.abc import Sized
from functools import partial
from typing import Any, Protocol, Self

from msgspec.structs import replace

from gemini_quota._call import batch_row, rejections
from gemini_quota._call.attempt import Attempt
from gemini_quota._call.bill import cost_so_far
from gemini_quota._call.blocks import scopes_of
from gemini_quota._call.effects import Compute, Either, Sleep, Spawn, Steps, UseStore
from gemini_quota._call.failure import cut_too_slow, not_repeated
from gemini_quota._call.history import Candidate, History
from gemini_quota._call.next_step import UNKNOWN_MODELS_SHARE, next_step
from gemini_quota._call.options import FOREVER
from gemini_quota._call.plan import DEFAULT_TIMEOUT, Plan, Planner
from gemini_quota._call.recorder import Recorder, has_remedy
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.reservations import Reservations
from gemini_quota._call.script_job import warn_if_outside
from gemini_quota._call.sizes import PromptSize
from gemini_quota._call.spec import CallSpec, Outcome, Reading
from gemini_quota._call.steps import Fail, Listen, Send, Wait
from gemini_quota._call.target import Target
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted, refused_unsent
from gemini_quota._ledger import prices
from gemini_quota._ledger.permit import Hold, Permit, TooLarge
from gemini_quota._ledger.remedy import HOUR, STOCK_TRIES
from gemini_quota._pool.model import Grant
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
        self.policy, blocks = (policy := spec.caller.policy), spec.caller.blocks
        self._options, self.scopes = (options := policy.options_in(blocks)), scopes_of(blocks)
        self._kind = spec.streams, options.priority
        self._now = policy.clock.monotonic
        size, self._payer = PromptSize.of(spec), policy.payer(spec.home)
        self._targets = [
            Target(policy, options, spec, self._payer, n, size) for n in range(len(spec.routes))
        ]
        candidates = tuple(map(self._candidate, self._targets))
        self._own_deadline = self._deadline(start)
        self._history = History(
            candidates,
            spec.caller.has_fallback,
            renews=spec.caller.bulk,
            repeatable=spec.repeatable,
            deadline=min(self._own_deadline, options.job_ends),
        )
        self._history = batch_row.skip_if_too_late(self._history, self._now())
        self._reporter = Reporter(policy, blocks, options, spec, self._targets)
        self._planner = Planner(spec, options)
        patient = spec.caller.bulk or options.max_wait >= FOREVER
        self.reservations = Reservations(Waiter(self._now(), self._targets[0].load, patient))
        self._recorder = Recorder(
            policy.clock, options, spec, self.reservations, self._reporter, self._planner
        )
        self._extra_requests = self._targets[0].pool.extra_requests
        self._attempts: list[Attempt] = []
        self._answering: Attempt
        if spec.shrinkable:
            policy.adopt(spec.home)

        # Ctrl-C would not reach a request that blocks a batch's thread or an event loop.
        is_deaf = not wire.in_task and (self.scopes or running_loop())
        self.detaches = bool(is_deaf or self._history.deadline < math.inf)
        """Its requests run beside it, so that it can end without them."""
        self.reads_ahead = self.detaches or self._targets[0].is_capped
        """A stream that waited for its reader would hold a budget that the reader may need."""

    def __enter__(self) -> Self:
        warn_if_outside(self.spec.caller.blocks)
        waiter, loop = self.reservations.waiter, running_loop()
        if self._wire.in_task:
            waiter.is_stranded = lambda: not loop.is_running()
        elif self.spec.caller.blocks_loop:
            waiter.order *= -1  # A sync call blocks the loop's tasks, so it must go ahead of them.
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._give_up_attempts(by_gemini=isinstance(error, Exception))
            if not isinstance(error, rejections.Divide):
                self._reporter.failed(self._history, error)
            in_background(self._wire.in_task and self.policy.store.shared, self.reservations.close)

    def begin(self) -> Steps[Any]:
        """Run the call until a reply has ended or a stream has content, and return that outcome."""
        if not prices.is_loaded():
            yield Compute(prices.load)
        yield from self._find_payer()
        for target in self._targets:
            target.check_price()
        rejections.check_batch(self.spec, self._targets[0], self._now())
        self._extra_requests.earn()
        while True:
            check_interrupt(self.scopes)
            for attempt in [attempt for attempt in self._attempts if attempt.outcome.done()]:
                self._attempts.remove(attempt)
                self._history = self._history.afresh()
                if (yield from self._land(attempt)):
                    return attempt.outcome.result()
            match step := next_step(self._options, self._up_to_date(), self._now()):
                case Send(index) if self._targets[index].route.turns is None:
                    yield from self._build(self._targets[index])
                case Send():
                    yield from self._send(step)
                case Wait():
                    yield from self._wait(step)
                case Listen(seconds):
                    yield from self._sleep(seconds)
                    self._history = self._history.afresh()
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
            self._reporter.bill.add(attempt, reading, by_gemini=True)
            case = Case.JOB_TIMEOUT if self._now() >= self._options.job_ends else Case.DEADLINE
            if case is Case.DEADLINE:
                self.reservations.hung(attempt.grant)
            raise self._reporter.broken_stream(self._history.ended_by(case), attempt.target)
        if (
            isinstance(error, Exception)
            and not outcome.has_ended
            and has_remedy(cause := classify(error))
        ):
            history = yield from self._recorder.refused(
                self._history, attempt, error, cause, reading
            )
            if not reading.resumes:
                raise self._reporter.broken_stream(history, attempt.target)
        else:
            yield from self.settle(reading)
            if reading.reason == "MAX_TOKENS" and (budget := attempt.grant.permit.ask.capped_by):
                raise self._reporter.cut_stream(self._history.ended_by(budget), attempt)
            if error:
                raise error
        self._reporter.answered(self._history, attempt, reading)
        return self._reporter.report(self._history, attempt, reading)

    def settle(self, reading: Reading) -> Steps[None]:
        """Pay for the answer, which its reader may have yet to read."""
        yield from self._recorder.answered(self._answering, reading)

    def wake(self, _: object = None) -> None:
        ring(self.reservations.waiter.bell)

    def destination(self) -> Steps[int]:
        """The model that the call would go to or wait for now, or else the last."""
        if self._options.priority == "background":  # A job that is resumed must buy nothing twice.
            return len(self._targets) - 1
        yield from self._find_payer()
        while isinstance(step := next_step(self._options, self._history, self._now()), Send):
            if (target := self._targets[step.index]).route.turns is None:
                yield from self._build(target)
                continue
            ask = target.ask(step.urgency, may_cap=self._planner.may_cap(target))
            reply = yield UseStore(lambda: target.model.would_admit(ask))  # noqa: B023
            if isinstance(reply, Permit):
                break
            self._turned_away(step, reply)
        return step.index if isinstance(step, Send | Wait) else len(self._targets) - 1

    def _find_payer(self) -> Steps[None]:
        if self._payer.is_due:
            yield UseStore(self._payer.look_up)

    def _candidate(self, target: Target) -> Candidate:
        # Flex and provisioned throughput refuse when they are full, so a quick retry is no help.
        is_scarce = target.route.tier == "flex" or target.route.dedicated
        return Candidate(
            target.pool.name,
            rejections.known_skip_reason(self.spec, target, self.policy.clock.now()),
            tries=1 if is_scarce else STOCK_TRIES,
            is_batch=target.route.tier == "batch",
        )

    def _build(self, guess: Target) -> Steps[None]:
        """Have a fallback's request built, now that its turn has come."""
        spec, index = self.spec, guess.index
        try:
            spec.routes[index] = yield Compute(lambda: self._wire.route(index))
        except ValueError as error:
            if not refused_unsent(error):
                raise
            self._change(index, skip_reason=REJECTS_REQUEST, error=error)
            return
        target = Target(self.policy, self._options, spec, self._payer, index, guess.estimate)
        self._targets[index] = target
        self._history = self._history.with_candidate(index, self._candidate(target))

    def _send(self, step: Send) -> Steps[None]:
        if self._reporter.job_is_stopping:
            yield from self._sleep(1.0)  # The interrupt follows, once the job's answers are in.
            return
        target, began = self._targets[step.index], self._now()
        if step.extra and not self._extra_requests.spend():
            self._turned_away(step, Hold(Case.DEADLINE.diagnosis, 0.0, 1.0))
            return
        was_refused = self._history.candidates[step.index].failures > 0
        ask = target.ask(
            step.urgency, was_refused=was_refused, may_cap=self._planner.may_cap(target)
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
                raise cut_too_slow(self.spec, history)

        def make_plan() -> Plan:
            with checked_by(check_deadline):
                ask, after_timeout = grant.permit.ask, history.timeouts > 0
                return self._planner.plan(target, ask, steps, after_timeout=after_timeout)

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
        self._reporter.sending(history, target, grant.permit, plan, extra=step.extra)
        self._history = history.sent(target.index, self._now())
        expected = target.notes.sizes.expected(target.estimate, target.route, self.spec)
        attempt = Attempt(self.spec, target, grant, plan, self.policy.clock, expected, step.extra)
        self._attempts.append(attempt)
        self.reservations.sending(grant, target, lambda: cost_so_far(attempt))
        if self.detaches:
            attempt.outcome = yield Spawn(self._wire.send(plan))
        else:
            attempt.outcome.set_result((yield from self._wire.send(plan)))
        attempt.outcome.add_done_callback(self.wake)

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
            caller = self.spec.caller
            yield Either(partial(caller.announce, event), partial(caller.aannounce, event))
        yield from self._sleep(step.seconds)
        # A call that blocks an event loop may be waiting for a stream on that loop.
        blocks = self.reservations.waiter.order < 0 and step.hold.lacks_room
        history = self._history.slept(step.index, self._now() - began, counts=step.counts or blocks)
        is_long = history.waited >= _LONG_DELAY * (self._options.deadline or 0.0)
        if is_long and step.hold.cause.kind is Kind.BUDGET:
            history = replace(history, delayed_by=step.hold.cause)
        if history.renews:
            unserved = self._now() - target.model.traffic.answered_at
            history = replace(history, spent=min(history.spent, unserved))
        self._history = history

    def _sleep(self, seconds: float) -> Steps[None]:
        yield Sleep(min(seconds, _LONGEST_SLEEP), self.reservations.waiter.bell, self.scopes)
        # Change the bell before the next decision, so that a ring during it is not lost.
        self.reservations.waiter.bell = Bell()

    def _give_up(self) -> Exception:
        first = self._history.candidates[0]
        if self.spec.requests > 1 and first.skip_reason and not first.is_batch:
            return rejections.Divide(self.spec.requests // 2)
        history, now = self._history, self._now()
        without_job = replace(history, deadline=self._own_deadline)
        would_go_on = not isinstance(next_step(self._options, without_job, now), Fail)
        if history.deadline < self._own_deadline and would_go_on:
            history = history.ended_by(Case.JOB_TIMEOUT)
        elif now >= history.deadline and not history.attempts and not history.waited:
            history = history.ended_by(Case.DEADLINE)
        return self._reporter.nothing_left(history)

    def _land(self, attempt: Attempt) -> Steps[bool]:
        """Record a request's outcome. Returns whether the call ends with it."""
        target, outcome = attempt.target, attempt.outcome.result()
        reading = outcome.reading
        if isinstance(error := outcome.error, Exception):
            self._history = yield from self._recorder.failed(self._history, attempt, error, reading)
            if not self.spec.repeatable and may_have_been_accepted(classify(error), error):
                raise not_repeated(self.spec, self._history, target, self.policy.clock.now())
            return False
        silence = attempt.age
        target.notes.slow |= silence > DEFAULT_TIMEOUT or thinks_long(
            reading.version or target.route.name
        )
        target.model.silences(self._kind).note(silence)
        if probed := attempt.grant.permit.probing:
            self._reporter.recovered(target, probed.cause)
            yield UseStore(lambda: target.model.reopen(attempt.grant))
        if why := self.spec.repeatable and self._planner.why_ask_again(attempt.plan, reading):
            yield from self._recorder.answered(attempt, reading)
            outcome.discard()
            self._reporter.asking_again(target, why)
            if budget := attempt.grant.permit.ask.capped_by:
                self._history = replace(self._history, delayed_by=budget.diagnosis)
            return False
        self._answering, self._history = attempt, replace(self._history, in_flight=())
        if attempt.extra and any(
            f.target is target and f.sent < attempt.sent for f in self._attempts
        ):
            self._extra_requests.refund()
        if self._attempts:
            self._give_up_attempts(by_gemini=True)
            yield UseStore(lambda: self.reservations.abandon(but=attempt.grant))
        return True

    def _give_up_attempts(self, *, by_gemini: bool) -> None:
        attempts, self._attempts = self._attempts, []
        for attempt in attempts:
            if not attempt.outcome.cancel():
                attempt.outcome.result().discard()
            self._reporter.bill.add(attempt, Reading(), by_gemini=by_gemini)
            if self._now() < self._options.job_ends:  # A job's timeout is no fault of the model.
                self._judge_silence(attempt)

    def _judge_silence(self, attempt: Attempt) -> None:
        """Hold a request that was given up against its model, if it had had long enough."""
        silences = attempt.target.model.silences(self._kind)
        speed, deadline = silences.speed(), self._options.deadline or 0.0
        late = speed.slow if speed else UNKNOWN_MODELS_SHARE * deadline
        hung = attempt.age >= (late if speed else max(late, _SURELY_LATE))
        if self._now() >= self._history.deadline:
            late = min(late, deadline / 2)
        if hung:
            self.reservations.hung(attempt.grant)
        if hung or (deadline and attempt.age >= late and not self._history.delayed_by):
            silences.note_miss()

    def _up_to_date(self) -> History:
        """The history with the requests in flight and, under a deadline, each model's speed."""
        in_flight = tuple((attempt.target.index, attempt.sent) for attempt in self._attempts)
        if in_flight != self._history.in_flight:
            self._history = replace(self._history, in_flight=in_flight)
        for target in self._targets if self._options.deadline else ():
            silences = target.model.silences(self._kind)
            self._change(target.index, speed=silences.speed(), unreliable=silences.is_unreliable())
        return self._history

    def _change(self, index: int, **changes: Any) -> None:
        candidate = replace(self._history.candidates[index], **changes)
        self._history = self._history.with_candidate(index, candidate)

    def _deadline(self, start: float) -> float:
        """When the deadline passes, taken a little early to leave time for raising the error."""
        seconds = self._options.deadline
        return start + seconds - min(0.1, seconds / 20) if seconds else math.inf
