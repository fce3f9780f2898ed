"""How a call treats a model on the batch tier.

A row waits in a job for minutes or hours, so it has no timeout and is never sent twice at once.
Its failure says nothing about the model's limits or health, so the ledger does not hear of it.
"""

import functools
import math

from msgspec.structs import replace

from gemini_quota._call.attempt import Attempt
from gemini_quota._call.effects import Steps, UseStore
from gemini_quota._call.history import Candidate, History
from gemini_quota._call.options import Options
from gemini_quota._call.plan import Plan
from gemini_quota._call.policy import Policy
from gemini_quota._call.reporter import Reporter
from gemini_quota._call.reservations import Reservations
from gemini_quota._call.spec import Reading
from gemini_quota._call.target import Target
from gemini_quota._call.ticket import TOO_LATE, Ticket
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.remedy import HOUR, MINUTE, STOCK_TRIES, Action, remedy_for
from gemini_quota._pool.model import Grant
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


def skip_if_too_late(history: History, now: float) -> History:
    """A job that the call could not wait for would be paid for in vain."""
    for index, candidate in enumerate(history.candidates):
        has_choice = candidate.is_batch and _has_fallback(history, index)
        if has_choice and _until(history, index, now) - now < _SMALL_JOB:
            candidate = _skipped(candidate, TOO_LATE.skip_reason, TOO_LATE.cause)
            history = history.with_candidate(index, candidate)
    return history


def with_ticket(
    plan: Plan,
    policy: Policy,
    options: Options,
    scopes: Scopes,
    history: History,
    target: Target,
    grant: Grant,
    reporter: Reporter,
) -> Plan:
    has_fallback = _has_fallback(history, target.index)
    patience = 0.0 if has_fallback else min(options.max_wait, _MOST_PATIENCE)
    ticket = Ticket(
        clock=policy.clock,
        scopes=scopes,
        tenant=options.tenant,
        until=_until(history, target.index, policy.clock.monotonic()),
        has_fallback=has_fallback,
        patience=max(patience, _LEAST_PATIENCE),
        reserved=grant.permit.ask.load.dollars,
        ledger_is_shared=policy.store.shared,
        announce=functools.partial(reporter.waiting_for_job, target),
        on_submit=functools.partial(target.model.submitted, grant),
    )
    return replace(plan, timeout=_NO_TIMEOUT, ticket=ticket)


def failed(
    history: History,
    attempt: Attempt,
    error: Exception,
    cause: Diagnosis,
    reservations: Reservations,
    reporter: Reporter,
) -> Steps[History]:
    """After a passing error the row goes into a later job. Otherwise the call moves on."""
    assert attempt.ticket
    index, verdict = attempt.target.index, attempt.ticket.verdict
    # Gemini may bill a row that we have stopped waiting for.
    dollars = reporter.bill.add(attempt, Reading()) if verdict is TOO_LATE else 0.0
    charged = Charged.ESTIMATE if dollars else Charged.NOTHING
    yield UseStore(lambda: reservations.give_back(attempt.grant, charged, dollars))
    candidate = replace(history.candidates[index], error=error, cause=cause)
    if verdict:
        candidate = _skipped(candidate, verdict.skip_reason, verdict.cause)
        if verdict.is_final:
            others = tuple(replace(each, skip_reason=_NOT_TRIED) for each in history.candidates)
            history = replace(history, candidates=history.candidates[:index] + others[index:])
    else:
        reporter.refused(attempt, cause)
        most = STOCK_TRIES if _has_fallback(history, index) else _MOST_JOBS
        if remedy_for(cause).action is Action.NEXT_MODEL or history.attempts >= most:
            candidate = _skipped(candidate, skip_reason_from(cause), cause)
    return history.with_candidate(index, candidate)


def _has_fallback(history: History, index: int) -> bool:
    later = history.candidates[index + 1 :]
    return history.has_fallback or any(not (each.skip_reason or each.is_batch) for each in later)


def _until(history: History, index: int, now: float) -> float:
    if history.deadline < math.inf and _has_fallback(history, index):
        return history.deadline - _FALLBACKS_SHARE * (history.deadline - now)
    # The call keeps its own deadline. This only ends a thread that it has left behind.
    return history.deadline + 0.5


def _skipped(candidate: Candidate, skip_reason: SkipReason, cause: Diagnosis) -> Candidate:
    return replace(candidate, skip_reason=skip_reason, cause=cause)
