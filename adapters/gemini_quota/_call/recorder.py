"""Records a request's outcome in the pool, on the bill and in the call's history."""

import random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call import batch_row, rejections
from gemini_quota._call.effects import Steps, UseStore
from gemini_quota._call.exchange import Exchange, Reading
from gemini_quota._call.flight import Flight
from gemini_quota._call.history import History
from gemini_quota._call.options import Options
from gemini_quota._call.plan import Planner
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.reservations import Reservations
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.permit import Urgency
from gemini_quota._ledger.refusals import Refusal
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._report.advice import TOO_LARGE, skip_reason_from
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink

_MOST_INTERNAL_ERRORS = 16
"""Even if half of all requests get a 500, luck gives this many in a row once in 65,000 calls."""

# With the system's generator, neither a seeded application nor a fork makes callers retry in step.
_jitter = random.SystemRandom().random


def has_remedy(cause: Diagnosis) -> bool:
    return remedy_for(cause).action is not Action.RAISE


class Recorder(Struct, frozen=True):
    clock: Clock
    options: Options
    exchange: Exchange[Any]
    reservations: Reservations
    reporter: Reporter
    planner: Planner

    def answered(self, flight: Flight, reading: Reading) -> Steps[None]:
        target, tokens = flight.target, flight.reported(reading).input_tokens or flight.tokens
        dollars = self.reporter.bill.add(flight, reading)
        if flight.ticket:
            whole, dollars = dollars, flight.ticket.left_to_book(dollars)
            # What an interrupted run booked for this row is in the store, but not in this job.
            for account in self.options.accounts if whole != dollars else ():
                account.book(whole - dollars)
        names = (target.route.name, reading.version) if reading.version else None
        self.reservations.hand_in(flight.grant)
        if target.model.answered(flight.grant, tokens, dollars, names):
            for budget in (yield UseStore(lambda: target.model.report(flight.grant))):
                self.reporter.nearly_spent(target, budget.diagnosis)

    def failed(self, history: History, flight: Flight, error: Exception) -> Steps[History]:
        """Record a failure. Raises `error` itself if it has no remedy and we did not cause it."""
        target, clock = flight.target, self.clock
        cause = classify(error)
        if flight.ticket and (flight.ticket.verdict or has_remedy(cause)):
            steps = batch_row.failed(
                history, flight, error, cause, self.reservations, self.reporter
            )
            return (yield from steps)
        if has_remedy(cause):
            return (yield from self.refused(history, flight, error, cause))
        if cause.kind is not Kind.OTHER:
            self.reporter.refused(flight, cause)
        charged, dollars = self._book_failure(flight, error, cause)
        yield UseStore(lambda: self.reservations.give_back(flight.grant, charged, dollars))
        rejections.learn_batch(self.exchange, target, cause, error, clock.monotonic())
        if self.planner.withdraws(target, flight.plan, cause):
            return history
        if skip_reason := rejections.skip_reason_for(
            self.exchange, target, cause, error, clock.now()
        ):
            candidate = history.candidates[target.index]
            candidate = replace(candidate, skip_reason=skip_reason, cause=cause, error=error)
            return history.with_candidate(target.index, candidate)
        raise error

    def refused(
        self,
        history: History,
        flight: Flight,
        error: Exception,
        cause: Diagnosis,
        begun: Reading | None = None,
    ) -> Steps[History]:
        """Record a failure that has a remedy. `begun` is what a broken stream had delivered."""
        target, now, jitter = flight.target, self.clock.monotonic(), _jitter()
        shrink, traffic = self.options.shrink, target.model.traffic
        self.reporter.refused(flight, cause)
        charged, dollars = self._book_failure(flight, error, cause, begun)
        candidate = history.candidates[target.index].refused(error, cause, jitter, now)
        if flight.timed_out and flight.plan.default_timeout and not begun:
            if traffic.answered_at <= flight.sent:
                # The model has answered nobody meanwhile, so the one retry goes to the next.
                candidate = replace(candidate, tries=1)
            traffic.timed_out_at = now
            history = replace(history, timeouts=history.timeouts + 1)

        lasted = now - candidate.failing_since
        everywhere = history.fails_everywhere(target.index, cause)
        refusal = Refusal(
            flight.grant.permit,
            cause,
            jitter,
            charged,
            dollars=dollars,
            about=flight.subject_of(cause),
            lasted=lasted,
            may_be_spending=everywhere and not target.route.project.vertex,
            most_pressure=int((shrink or Shrink()).max_steps),
        )
        ruling, hold = yield UseStore(lambda: self.reservations.refused(flight.grant, refusal))
        rejections.divide_if_never_fits(self.exchange, target, ruling.cause, lasted, now)
        if ruling.too_large:
            candidate = replace(candidate, skip_reason=TOO_LARGE)
        elif hold and hold.skip:
            candidate = candidate.held(hold, Urgency.NORMAL)
        elif cause.status == 500 and candidate.failures >= _MOST_INTERNAL_ERRORS:
            # The model is not down, so this request is at fault. A patient call would never end.
            candidate = replace(candidate, skip_reason=skip_reason_from(cause))
        return history.with_candidate(target.index, candidate)

    def _book_failure(
        self, flight: Flight, error: Exception, cause: Diagnosis, begun: Reading | None = None
    ) -> tuple[Charged, float]:
        """Google may bill a stream that had begun, a timeout, and a background interaction."""
        reported = begun or self.exchange.usage_before(error)
        may_run = not self.exchange.repeatable and may_have_been_accepted(cause, error)
        charged = Charged.ESTIMATE if reported or may_run else flight.charged_for(cause)
        if charged is Charged.ESTIMATE:
            return charged, self.reporter.bill.add(flight, reported or Reading())
        flight.dollars = 0.0
        return charged, 0.0
