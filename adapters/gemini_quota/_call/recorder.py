"""Records a request's outcome in the pool, on the bill and in the call's history."""

import random

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call import batch_row, rejections
from gemini_quota._call.attempt import Attempt
from gemini_quota._call.effects import Steps, UseStore
from gemini_quota._call.history import History
from gemini_quota._call.options import Options
from gemini_quota._call.plan import Planner
from gemini_quota._call.refit import SIGNATURES
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.reservations import Reservations
from gemini_quota._call.spec import CallSpec, Reading
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted, wants_signatures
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
    spec: CallSpec
    reservations: Reservations
    reporter: Reporter
    planner: Planner

    def answered(self, attempt: Attempt, reading: Reading) -> Steps[None]:
        target, tokens = attempt.target, attempt.reported(reading).input_tokens or attempt.tokens
        dollars = self.reporter.bill.add(attempt, reading)
        if not self.reservations.hand_in(attempt.grant):
            return  # A thread that reads ahead has done the rest.
        if attempt.ticket:
            whole, dollars = dollars, attempt.ticket.left_to_book(dollars)
            # What an interrupted run booked for this row is in the store, but not in this job.
            for account in self.options.accounts if whole != dollars else ():
                account.book(whole - dollars)
        names = (target.route.name, reading.version) if reading.version else None
        if target.model.answered(attempt.grant, tokens, dollars, names):
            for budget in (yield UseStore(lambda: target.model.report(attempt.grant))):
                self.reporter.nearly_spent(target, budget.diagnosis)

    def failed(
        self, history: History, attempt: Attempt, error: Exception, reading: Reading
    ) -> Steps[History]:
        """Record a failure. Raises `error` itself if it has no remedy and we did not cause it."""
        target, clock = attempt.target, self.clock
        cause = classify(error)
        if attempt.ticket and (attempt.ticket.verdict or has_remedy(cause)):
            steps = batch_row.failed(
                history, attempt, error, cause, self.reservations, self.reporter
            )
            return (yield from steps)
        if has_remedy(cause):
            return (yield from self.refused(history, attempt, error, cause, reading))
        if cause.kind is not Kind.OTHER:
            self.reporter.refused(attempt, cause)
        charged, dollars = self._book_failure(attempt, error, cause, reading)
        yield UseStore(lambda: self.reservations.give_back(attempt.grant, charged, dollars))
        rejections.learn_batch(self.spec, target, cause, clock.monotonic())
        candidate = history.candidates[target.index]
        if SIGNATURES[0] in attempt.plan.left_out and candidate.error and wants_signatures(cause):
            # Leaving them out was a wrong guess. What the model objected to is its earlier error.
            error, cause = candidate.error, classify(candidate.error)
        elif self.planner.withdraws(target, attempt.plan, cause):
            return history.with_candidate(target.index, replace(candidate, error=error))
        if reason := rejections.skip_reason_for(self.spec, target, cause, clock.now()):
            candidate = replace(candidate, skip_reason=reason, cause=cause, error=error)
            return history.with_candidate(target.index, candidate)
        if target.index:  # A framework's own message would name the first model.
            error.add_note(f"This error is from the fallback {target.route.entry}.")
        raise error

    def refused(
        self,
        history: History,
        attempt: Attempt,
        error: Exception,
        cause: Diagnosis,
        reading: Reading,
    ) -> Steps[History]:
        """Record a failure that has a remedy. `reading` is what had arrived before it."""
        target, now, jitter = attempt.target, self.clock.monotonic(), _jitter()
        shrink, traffic = self.options.shrink, target.model.traffic
        self.reporter.refused(attempt, cause)
        charged, dollars = self._book_failure(attempt, error, cause, reading)
        candidate = history.candidates[target.index].refused(error, cause, jitter, now)
        if attempt.timed_out and attempt.plan.default_timeout and not reading.has_begun:
            if traffic.answered_at <= attempt.sent:
                # The model has answered nobody meanwhile, so the one retry goes to the next.
                candidate = replace(candidate, tries=1)
            traffic.timed_out_at = now
            history = replace(history, timeouts=history.timeouts + 1)

        lasted = now - candidate.failing_since
        everywhere = history.fails_everywhere(target.index, cause)
        refusal = Refusal(
            attempt.grant.permit,
            cause,
            jitter,
            charged,
            dollars=dollars,
            about=attempt.subject_of(cause),
            lasted=lasted,
            may_be_spending=everywhere and not target.route.project.vertex,
            most_pressure=int((shrink or Shrink()).max_steps),
        )
        ruling, hold = yield UseStore(lambda: self.reservations.refused(attempt.grant, refusal))
        rejections.divide_if_never_fits(self.spec, target, ruling.cause, lasted, now)
        if ruling.too_large:
            candidate = replace(candidate, skip_reason=TOO_LARGE)
        elif hold and hold.skip:
            candidate = candidate.held(hold, Urgency.NORMAL)
        elif cause.status == 500 and candidate.failures >= _MOST_INTERNAL_ERRORS:
            # The model is not down, so this request is at fault. A patient call would never end.
            candidate = replace(candidate, skip_reason=skip_reason_from(cause))
        return history.with_candidate(target.index, candidate)

    def _book_failure(
        self, attempt: Attempt, error: Exception, cause: Diagnosis, reading: Reading
    ) -> tuple[Charged, float]:
        """Google may bill a stream that had begun, a timeout, and a background interaction."""
        reported = reading.has_begun or reading.usage.input_tokens
        may_run = not self.spec.repeatable and may_have_been_accepted(cause, error)
        charged = Charged.ESTIMATE if reported or may_run else attempt.charged_for(cause)
        if charged is Charged.ESTIMATE:
            return charged, self.reporter.bill.add(attempt, reading, by_gemini=True)
        attempt.dollars = 0.0
        return charged, 0.0
