"""What a call tells people: its events, and the message of its `QuotaError`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from gemini_quota._call.lane import Lane
from gemini_quota._call.policy import Policy
from gemini_quota._ledger.admission import Hold
from gemini_quota._ledger.midnight import names_reset
from gemini_quota._ledger.remedy import REMEDIES
from gemini_quota._report.advice import advice, cause, duration
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.events import EventType

_SETTINGS = {
    "input_tokens": "input tokens",
    "thinking": "thinking",
    "max_output_tokens": "the output cap",
}


class Narrator:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._passed_over: set[int] = set()
        self._waiting_for: tuple[int, Kind] | None = None
        self._shrunk: dict[str, Any] = {}

    def waiting(self, lane: Lane, hold: Hold) -> None:
        """Once for each wait, however often the call wakes during it."""
        if self._waiting_for != (waiting_for := (lane.index, hold.cause.kind)):
            self._waiting_for = waiting_for
            how_long = duration(hold.wait) if hold.wait else "for its turn"
            detail = f"{cause(hold.cause)}; waiting {how_long}."
            self._emit("wait", lane, hold.cause, detail, wait=round(hold.wait, 3))

    def passing_over(self, lanes: Sequence[Lane], instead: Lane | None) -> None:
        """With no lane `instead`, the framework takes over."""
        self._waiting_for = None
        for lane in lanes:
            if lane.index not in self._passed_over:
                self._passed_over.add(lane.index)
                other = _named(instead, beside=lane) if instead else "the next fallback"
                detail = f"{self._why(lane)}; using {other} instead."
                self._emit("fallback", lane, lane.cause, detail)

    def shrinking(self, lane: Lane, shrunk: dict[str, Any]) -> None:
        if shrunk and shrunk != self._shrunk:
            self._shrunk = shrunk
            changes = ", ".join(
                f"{_SETTINGS[setting]} from {change['before'] or 'the default'} "
                f"to {change['after']}"
                for setting, change in shrunk.items()
            )
            detail = f"under the spend limit, lowered {changes}."
            self._emit("shrink", lane, Diagnosis(Kind.SPEND_RATE), detail)

    def refitting(self, lane: Lane, level: str | None) -> None:
        detail = f"it does not accept the thinking setting; using {level or 'its default'}."
        self._emit("shrink", lane, Diagnosis(Kind.BAD_REQUEST), detail)

    def refused(self, lane: Lane, diagnosis: Diagnosis, tokens: int) -> None:
        self._emit("refusal", lane, diagnosis, f"{cause(diagnosis)}.", input_tokens=tokens)

    def recovered(self, lane: Lane, ended: Diagnosis) -> None:
        self._emit("recovery", lane, ended, "answering again.")

    def answered(self, lane: Lane, input_tokens: int, output_tokens: int, waited: float) -> None:
        if not self._policy.hears_answers:
            return
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        self._emit("answer", lane, None, "answered.", wait=round(waited, 3), **usage)

    def failure(self, headline: str, lanes: Sequence[Lane]) -> str:
        lines = [
            f"{_named(lane, beside=lanes[0])}: {self._why(lane)}. "
            f"{lane.excuse[1] if lane.excuse else advice(lane.cause.kind)}"
            for lane in lanes
        ]
        return "\n  ".join([headline, *lines])

    def back_at(self, lane: Lane) -> datetime | None:
        """When the model should be back. Some closures only name the time of the next probe."""
        hold = lane.hold
        if hold and (REMEDIES[hold.cause.kind].passes or hold.cause.kind is Kind.DAILY_QUOTA):
            return datetime.fromtimestamp(self._policy.clock.now() + hold.wait, UTC)
        return None

    def _why(self, lane: Lane) -> str:
        why = lane.excuse[0] if lane.excuse else cause(lane.cause)
        if not (lane.hold and lane.hold.wait and (back := self.back_at(lane))):
            return why
        if lane.cause.kind is Kind.DAILY_QUOTA:
            guess = "" if names_reset(lane.hold.cause.retry_after) else " at the earliest"
            return f"{why} until {back:%H:%M} UTC, in {duration(lane.hold.wait)}{guess}"
        return f"{why}, next try in {duration(lane.hold.wait)}"

    def _emit(
        self, type: EventType, lane: Lane, why: Diagnosis | None, detail: str, **figures: Any
    ) -> None:
        details = {"requests": lane.load.requests, "input_tokens": lane.tokens} | figures
        if why:
            details |= {"kind": why.kind, "status": why.status, "code": why.code}
            details |= {"quota_id": why.quota_id, "limit": why.limit}
        self._policy.emit(type, pool=lane.ledger.pool, model=lane.model, detail=detail, **details)


def _named(lane: Lane, *, beside: Lane) -> str:
    same_pool = lane.ledger.pool == beside.ledger.pool
    return lane.model if same_pool else f"{lane.model} of pool {lane.ledger.pool}"
