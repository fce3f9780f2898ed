"""A call's `QuotaError`: what happened to each model, when it is back, and what to do."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gemini_quota._call.history import Candidate, History
from gemini_quota._call.spec import CallSpec
from gemini_quota._call.target import Target
from gemini_quota._ledger.midnight import names_reset
from gemini_quota._ledger.remedy import HOUR, remedy_for
from gemini_quota._report.advice import advice, cause, duration, tool_advice
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.error import QuotaError


def quota_error(
    headline: str,
    spec: CallSpec,
    history: History,
    targets: Sequence[Target],
    now: float,
) -> QuotaError:
    lines, tried = [headline], []
    for target in targets:
        candidate = history.as_seen(target.index)
        if known := candidate.cause.kind is not Kind.OTHER:
            tried.append(candidate)
        if known or candidate.skip_reason:
            fix = _advice(spec, target, candidate)
            lines.append(f"{named(target, beside=targets[0])}: {why(candidate, now)}. {fix}")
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


def not_repeated(spec: CallSpec, history: History, target: Target, now: float) -> QuotaError:
    headline = "The request may have been accepted, so it is not sent again."
    return quota_error(headline, spec, history, [target], now)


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


def named(target: Target, *, beside: Target) -> str:
    name = target.route.entry
    return name if target.pool is beside.pool else f"{name} of pool {target.pool.name}"


def _advice(spec: CallSpec, target: Target, candidate: Candidate) -> str:
    if candidate.skip_reason:
        return candidate.skip_reason.advice
    last = len(spec.routes) - 1
    if target.route.tools and "tools" in remedy_for(candidate.cause).may_be_about:
        return tool_advice(target.route.tools)
    diagnosis = replace(candidate.cause, model=target.route.name)
    return advice(diagnosis, may_fall_back=spec.generates and target.index == last)


def _back_at(candidate: Candidate, now: float) -> datetime | None:
    """When the model should be back, or `None` if only the time of its next probe is known."""
    if (hold := candidate.hold) and remedy_for(hold.cause).ends != "unknown":
        return datetime.fromtimestamp(now + hold.wait, UTC)
    return None
