"""What a call tells people: its events, and its `QuotaError`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.history import Candidate, History
from gemini_quota._call.plan import Plan
from gemini_quota._call.policy import Policy
from gemini_quota._call.target import Target
from gemini_quota._ledger.midnight import names_reset
from gemini_quota._ledger.permit import Hold
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._report.advice import advice, cause, duration
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.error import QuotaError
from gemini_quota._values.events import EventType

_SETTINGS = {
    "input_tokens": "input tokens",
    "thinking": "thinking",
    "max_output_tokens": "the output cap",
}


class Reporter:
    def __init__(self, policy: Policy, exchange: Exchange[Any], targets: Sequence[Target]) -> None:
        self._policy, self._exchange, self._targets = policy, exchange, targets
        self._passed_over: set[int] = set()
        self._waiting_for: tuple[int, Kind] | None = None
        self._shrunk: dict[str, Any] = {}

    def waiting(self, target: Target, hold: Hold) -> None:
        """Once for each wait, however often the call wakes during it."""
        if self._waiting_for != (waiting_for := (target.index, hold.cause.kind)):
            self._waiting_for = waiting_for
            how_long = duration(hold.wait) if hold.wait else "for its turn"
            detail = f"{cause(hold.cause)}; waiting {how_long}."
            self._emit("wait", target, hold.cause, detail, wait=round(hold.wait, 3))

    def passing_over(self, history: History, instead: Target | None) -> None:
        """With no model `instead`, the framework takes over."""
        self._waiting_for = None
        for target in self._targets[: instead.index if instead else None]:
            if target.index not in self._passed_over:
                self._passed_over.add(target.index)
                candidate = history.as_seen(target.index)
                other = _named(instead, beside=target) if instead else "the next fallback"
                detail = f"{self._why(candidate)}; using {other} instead."
                self._emit("fallback", target, candidate.cause, detail)

    def changes(self, target: Target, plan: Plan) -> None:
        """How the request differs from what the user asked for."""
        if plan.attempt.thinking is not None and "thinking" not in plan.shrunk:
            level = plan.thinking.level or "its default"
            detail = f"it does not accept the thinking setting; using {level}."
            self._emit("shrink", target, Diagnosis(Kind.BAD_REQUEST), detail)
        if plan.shrunk and plan.shrunk != self._shrunk:
            self._shrunk = plan.shrunk
            changes = ", ".join(
                f"{_SETTINGS[setting]} from {change['before'] or 'the default'} "
                f"to {change['after']}"
                for setting, change in plan.shrunk.items()
            )
            detail = f"under the spend limit, lowered {changes}."
            self._emit("shrink", target, Diagnosis(Kind.SPEND_RATE), detail)

    def refused(self, target: Target, diagnosis: Diagnosis, tokens: int) -> None:
        self._emit("refusal", target, diagnosis, f"{cause(diagnosis)}.", input_tokens=tokens)

    def recovered(self, target: Target, ended: Diagnosis) -> None:
        self._emit("recovery", target, ended, "answering again.")

    def answered(
        self, target: Target, input_tokens: int, output_tokens: int, waited: float
    ) -> None:
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        self._emit("answer", target, None, "answered.", wait=round(waited, 3), **usage)

    def failure(self, history: History) -> QuotaError:
        return self._error("No Gemini model can take this request now.", history, self._targets)

    def broken_stream(self, history: History, target: Target, partial: str) -> QuotaError:
        headline = "The stream broke off. What it had delivered is in .partial."
        return self._error(headline, history, [target], partial)

    def _error(
        self, headline: str, history: History, targets: Sequence[Target], partial: str | None = None
    ) -> QuotaError:
        lines, tried = [headline], []
        for target in targets:
            candidate = history.as_seen(target.index)
            if known := candidate.cause.kind is not Kind.OTHER:
                tried.append(candidate)
            if known or candidate.excuse:
                fix = candidate.excuse.advice if candidate.excuse else advice(candidate.cause.kind)
                lines.append(f"{_named(target, beside=targets[0])}: {self._why(candidate)}. {fix}")
        returning = [(back, candidate) for candidate in tried if (back := self._back_at(candidate))]
        last = (tried or history.candidates)[-1]
        retry_at, first_back = min(returning, key=lambda pair: pair[0], default=(None, last))
        error = self._exchange.error(
            "\n  ".join(lines),
            diagnosis=first_back.cause,
            attempts=history.attempts,
            retry_at=retry_at,
            partial=partial,
        )
        errors = (candidate.error for candidate in (first_back, *reversed(tried)))
        error.__cause__ = next(filter(None, errors), None)
        return error

    def _back_at(self, candidate: Candidate) -> datetime | None:
        """When the model should be back. Some closures only name the time of the next probe."""
        if (hold := candidate.hold) and remedy_for(hold.cause).ends != "unknown":
            return datetime.fromtimestamp(self._policy.clock.now() + hold.wait, UTC)
        return None

    def _why(self, candidate: Candidate) -> str:
        why, hold = (
            candidate.excuse.cause if candidate.excuse else cause(candidate.cause),
            candidate.hold,
        )
        if not (hold and hold.wait and (back := self._back_at(candidate))):
            return why
        if remedy_for(hold.cause).ends == "at reset":
            guess = "" if names_reset(hold.cause.retry_after) else " at the earliest"
            return f"{why} until {back:%H:%M} UTC, in {duration(hold.wait)}{guess}"
        return f"{why}, next try in {duration(hold.wait)}"

    def _emit(
        self, type: EventType, target: Target, why: Diagnosis | None, detail: str, **figures: Any
    ) -> None:
        details = target.load._asdict() | figures
        if why:
            details |= {"kind": why.kind, "status": why.status, "code": why.code}
            details |= {"quota_id": why.quota_id, "limit": why.limit}
        pool, model = target.pool.name, target.route.bucket
        self._policy.emit(type, pool=pool, model=model, detail=detail, **details)


def _named(target: Target, *, beside: Target) -> str:
    name = target.route.bucket
    return name if target.pool is beside.pool else f"{name} of pool {target.pool.name}"
