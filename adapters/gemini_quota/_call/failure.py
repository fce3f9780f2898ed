"""A call's `QuotaError`: what happened to each model, when it is back, and what to do."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gemini_quota._call.candidate import Candidate
from gemini_quota._call.history import History
from gemini_quota._call.spec import CallSpec
from gemini_quota._ledger.midnight import names_reset
from gemini_quota._ledger.remedy import HOUR, remedy_for
from gemini_quota._report.advice import advice, cause, duration, tool_advice
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.error import QuotaError


def quota_error(headline: str, history: History, named: Sequence[Candidate]) -> QuotaError:
    spec, lines, tried = named[0].spec, [headline], []
    now = spec.policy.clock.now()
    for candidate in map(history.as_seen, named):
        if known := candidate.cause.kind is not Kind.OTHER:
            tried.append(candidate)
        if known or candidate.skip_reason:
            name = name_of(candidate, beside=named[0])
            lines.append(f"{name}: {why(candidate, now)}. {_advice(candidate)}")
    returning = [(back, candidate) for candidate in tried if (back := _back_at(candidate, now))]
    # A fallback's 400 is not why the call has failed.
    last = ([c for c in tried if not c.skip_reason] or tried or history.candidates)[-1]
    retry_at, first_back = min(returning, key=lambda pair: pair[0], default=(None, last))
    error = spec.caller.error(
        "\n  ".join(lines),
        diagnosis=first_back.cause,
        attempts=history.attempts,
        retry_at=retry_at,
    )
    errors = (candidate.error for candidate in (first_back, *reversed(tried)))
    error.__cause__ = next(filter(None, errors), None)
    return error


def cut_too_slow(spec: CallSpec, history: History) -> QuotaError:
    return spec.caller.error(
        "The deadline passed while the guard was shortening the prompt for the spend limit. "
        "Pass a longer deadline, or shrink=False to send the prompt as it is.",
        diagnosis=Case.DEADLINE.diagnosis,
        attempts=history.attempts,
    )


def why(candidate: Candidate, now: float) -> str:
    """Why a model has not answered, and until when, as a clause."""
    clause, hold = (
        candidate.skip_reason.cause if candidate.skip_reason else cause(candidate.cause),
        candidate.hold,
    )
    if not (hold and hold.wait and (back := _back_at(candidate, now))):
        return clause
    if remedy_for(hold.cause).ends != "at reset":
        return f"{clause}, next try in {duration(hold.wait)}"
    guessed = hold.cause.status and not names_reset(hold.cause.retry_after)
    day = f"{back:%Y-%m-%d} " if hold.wait > 24 * HOUR else ""
    span = duration(hold.wait) + (" at the earliest" if guessed else "")
    return f"{clause} until {day}{back:%H:%M} UTC, in {span}"


def name_of(candidate: Candidate, *, beside: Candidate) -> str:
    name = candidate.route.entry
    return name if candidate.pool is beside.pool else f"{name} of pool {candidate.pool.name}"


def _advice(candidate: Candidate) -> str:
    if candidate.skip_reason:
        return candidate.skip_reason.advice
    is_last = candidate.index == len(candidate.spec.routes) - 1
    if candidate.route.tools and "tools" in remedy_for(candidate.cause).may_be_about:
        return tool_advice(candidate.route.tools)
    diagnosis = replace(candidate.cause, model=candidate.route.name)
    return advice(diagnosis, may_fall_back=candidate.spec.generates and is_last)


def _back_at(candidate: Candidate, now: float) -> datetime | None:
    """When the model should be back, or `None` if only the time of its next probe is known."""
    if (hold := candidate.hold) and remedy_for(hold.cause).ends != "unknown":
        return datetime.fromtimestamp(now + hold.wait, UTC)
    return None
