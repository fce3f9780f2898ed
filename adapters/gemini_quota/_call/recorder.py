"""Records an attempt's outcome in the pool and in the call's history."""

import random

from gemini_quota._call import batch_row, rejections
from gemini_quota._call.attempt import Attempt
from gemini_quota._call.effects import Steps, UseStore
from gemini_quota._call.refit import SIGNATURES
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.spec import Reading
from gemini_quota._classify import classify
from gemini_quota._classify.rejections import may_have_been_accepted, wants_signatures
from gemini_quota._ledger.ask import Urgency
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.refusals import Refusal
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._report.advice import TOO_LARGE, skip_reason_from
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink

_MOST_INTERNAL_ERRORS = 16
"""Even if half of all requests get a 500, luck gives this many in a row once in 65,000 calls."""

# With the system's generator, neither a seeded application nor a fork makes callers retry in step.
_jitter = random.SystemRandom().random


def has_remedy(cause: Diagnosis) -> bool:
    return remedy_for(cause).action is not Action.RAISE


def answered(attempt: Attempt, reading: Reading, reporter: Reporter) -> Steps[None]:
    dollars, reservation = attempt.book(reading), attempt.reservation
    if attempt.ticket and not reservation.is_settled:
        whole, dollars = dollars, attempt.ticket.left_to_book(dollars)
        # What an interrupted run booked for this row is in the store, but not in this job.
        for account in attempt.spec.options.accounts if whole != dollars else ():
            account.book(whole - dollars)
    names = (attempt.candidate.route.name, reading.version) if reading.version else None
    if reservation.answered(
        attempt.reported(reading).input_tokens or attempt.tokens, dollars, names
    ):
        for budget in (yield UseStore(reservation.report)):
            reporter.nearly_spent(attempt.candidate, budget)


def failed(attempt: Attempt, error: Exception, reading: Reading, reporter: Reporter) -> Steps[None]:
    """Record a failure. Raises `error` itself if it has no remedy and we did not cause it."""
    candidate, cause = attempt.candidate, classify(error)
    if attempt.ticket and (attempt.ticket.verdict or has_remedy(cause)):
        return (yield from batch_row.failed(attempt, error, cause, reporter))
    if has_remedy(cause):
        return (yield from refused(attempt, error, cause, reading, reporter))
    if cause.kind is not Kind.OTHER:
        reporter.refused(attempt, cause)
    charged, dollars = _book_failure(attempt, error, cause, reading)
    yield UseStore(lambda: attempt.reservation.give_back(charged, dollars))
    rejections.learn_batch(candidate, cause)
    if SIGNATURES[0] in attempt.plan.left_out and candidate.error and wants_signatures(cause):
        # Leaving them out was a wrong guess. What the model objected to is its earlier error.
        error, cause = candidate.error, classify(candidate.error)
    elif candidate.refit.withdraw(attempt.plan.optional, cause):
        candidate.error = error
        return
    if reason := rejections.skip_reason_for(candidate, cause):
        candidate.error = error
        return candidate.skip(reason, cause)
    if candidate.index:  # A framework's own message would name the first model.
        error.add_note(f"This error is from the fallback {candidate.route.entry}.")
    raise error


def refused(
    attempt: Attempt, error: Exception, cause: Diagnosis, reading: Reading, reporter: Reporter
) -> Steps[None]:
    """Record a failure that has a remedy. `reading` is what had arrived before it."""
    candidate, history, traffic = (
        attempt.candidate,
        attempt.history,
        attempt.candidate.model.traffic,
    )
    now, jitter = attempt.spec.policy.clock.monotonic(), _jitter()
    reporter.refused(attempt, cause)
    charged, dollars = _book_failure(attempt, error, cause, reading)
    candidate.refused(error, cause, jitter, now)
    if attempt.timed_out and attempt.plan.default_timeout and not reading.has_begun:
        if traffic.answered_at <= attempt.reservation.sent:
            # The model has answered nobody meanwhile, so the one retry goes to the next.
            candidate.tries = 1
        traffic.timed_out_at = now
        history.timeouts += 1

    refusal = Refusal(
        cause,
        jitter,
        charged,
        dollars=dollars,
        about=attempt.subject_of(cause),
        lasted=now - candidate.failing_since,
        may_be_spending=history.fails_everywhere(candidate) and not candidate.route.project.vertex,
        most_pressure=int((attempt.spec.options.shrink or Shrink()).max_steps),
    )
    hold = yield UseStore(lambda: attempt.reservation.refused(refusal))
    if not (hold and remedy_for(hold.cause).raises_pressure):
        rejections.divide_if_never_fits(candidate, refusal.lasted, now)
    if hold and hold.is_for_ever:
        candidate.skip_reason = TOO_LARGE
    elif hold and hold.skip:
        candidate.held(hold, Urgency.NORMAL)
    elif cause.status == 500 and candidate.failures >= _MOST_INTERNAL_ERRORS:
        # The model is not down, so this request is at fault. A patient call would never end.
        candidate.skip_reason = skip_reason_from(cause)


def _book_failure(
    attempt: Attempt, error: Exception, cause: Diagnosis, reading: Reading
) -> tuple[Charged, float]:
    """Google may bill a stream that had begun, a timeout, and a background interaction."""
    may_run = not attempt.spec.repeatable and may_have_been_accepted(cause, error)
    if reading.has_begun or reading.usage.input_tokens or may_run or attempt.timed_out:
        return Charged.ESTIMATE, attempt.book(reading, by_gemini=True)
    attempt.dollars = 0.0
    # Google's billing FAQ says that a 400 or a 500 counts against the quota.
    counts = cause.status is not None and (cause.status == 400 or cause.status >= 500)
    return Charged.QUOTA if counts else Charged.NOTHING, 0.0
