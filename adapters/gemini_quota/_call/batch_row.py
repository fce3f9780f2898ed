"""How a call treats a model on the batch tier.

A row waits in a job for minutes or hours, so it has no timeout and is never sent twice at once.
Its failure says nothing about the model's limits or health, so the ledger does not hear of it.
"""

import functools
import math

from msgspec.structs import replace

from gemini_quota._call.attempt import Attempt
from gemini_quota._call.effects import Steps, UseStore
from gemini_quota._call.history import History
from gemini_quota._call.plan import Plan
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.spec import Reading
from gemini_quota._call.ticket import TOO_LATE, Ticket
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.remedy import HOUR, MINUTE, STOCK_TRIES, Action, remedy_for
from gemini_quota._pool.reservation import Reservation
from gemini_quota._report.advice import SkipReason, skip_reason_from
from gemini_quota._runtime.interrupt import Scopes
from gemini_quota._values.diagnosis import Diagnosis

_SMALL_JOB = 6 * MINUTE
"""Even a job of a few rows takes one to six minutes."""
_FALLBACKS_SHARE = 1 / 3
"""Of the time left before the deadline, since a whole job's rows reach the fallback at once."""
_NO_TIMEOUT = 1_000 * HOUR
_MOST_JOBS = 16
"""For one row that has no fallback. With half of all rows failing, one in 65,000 is then lost."""
_LEAST_PATIENCE, _MOST_PATIENCE = 10 * MINUTE, 24 * HOUR
"""For a Batch API that accepts no job. Between the two, `max_wait` decides."""
_NOT_TRIED = SkipReason("it was not tried", "A fallback does not replace a job that was stopped.")


def skip_if_too_late(history: History, now: float) -> None:
    """A job that the call could not wait for would be paid for in vain."""
    for row in history.candidates:
        has_choice = row.is_batch and _has_fallback(history, row.index)
        if has_choice and _until(history, row.index, now) - now < _SMALL_JOB:
            row.skip(TOO_LATE.skip_reason, TOO_LATE.cause)


def with_ticket(
    plan: Plan, scopes: Scopes, history: History, reservation: Reservation, reporter: Reporter
) -> Plan:
    candidate, has_fallback = history.candidates[plan.index], _has_fallback(history, plan.index)
    policy, options = candidate.spec.policy, candidate.spec.options
    patience = 0.0 if has_fallback else min(options.max_wait, _MOST_PATIENCE)
    ticket = Ticket(
        clock=policy.clock,
        scopes=scopes,
        tenant=options.tenant,
        until=_until(history, plan.index, policy.clock.monotonic()),
        has_fallback=has_fallback,
        patience=max(patience, _LEAST_PATIENCE),
        reserved=reservation.ask.load.dollars,
        ledger_is_shared=policy.store.shared,
        announce=functools.partial(reporter.waiting_for_job, candidate),
        on_submit=reservation.submitted,
    )
    return replace(plan, timeout=_NO_TIMEOUT, ticket=ticket)


def failed(attempt: Attempt, error: Exception, cause: Diagnosis, reporter: Reporter) -> Steps[None]:
    """After a passing error the row goes into a later job. Otherwise the call moves on."""
    assert attempt.ticket
    history, candidate, verdict = attempt.history, attempt.candidate, attempt.ticket.verdict
    # Gemini may bill a row that we have stopped waiting for.
    dollars = attempt.book(Reading()) if verdict is TOO_LATE else 0.0
    charged = Charged.ESTIMATE if dollars else Charged.NOTHING
    yield UseStore(lambda: attempt.reservation.give_back(charged, dollars))
    candidate.error, candidate.cause = error, cause
    if verdict:
        candidate.skip(verdict.skip_reason, verdict.cause)
        for later in history.candidates[candidate.index + 1 :] if verdict.is_final else ():
            later.skip_reason = _NOT_TRIED
    else:
        reporter.refused(attempt, cause)
        most = STOCK_TRIES if _has_fallback(history, candidate.index) else _MOST_JOBS
        if remedy_for(cause).action is Action.NEXT_MODEL or history.attempts >= most:
            candidate.skip_reason = skip_reason_from(cause)


def _has_fallback(history: History, index: int) -> bool:
    later = history.candidates[index + 1 :]
    return history.has_fallback or any(not (each.skip_reason or each.is_batch) for each in later)


def _until(history: History, index: int, now: float) -> float:
    if history.deadline < math.inf and _has_fallback(history, index):
        return history.deadline - _FALLBACKS_SHARE * (history.deadline - now)
    # The call keeps its own deadline. This only ends a thread that it has left behind.
    return history.deadline + 0.5
