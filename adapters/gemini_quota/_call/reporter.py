"""What a call tells people: its events, its report, and its exception."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from secrets import token_hex
from typing import Any, NamedTuple

from gemini_quota._call.attempt import Attempt
from gemini_quota._call.blocks import Blocks
from gemini_quota._call.candidate import Candidate
from gemini_quota._call.failure import name_of, quota_error, why
from gemini_quota._call.history import History
from gemini_quota._call.plan import flaw_of
from gemini_quota._call.policy import Policy
from gemini_quota._call.spec import CallSpec, Reading
from gemini_quota._classify import classify
from gemini_quota._ledger.ask import Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._report.advice import cause, duration
from gemini_quota._report.log import warn_once
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.error import QuotaError
from gemini_quota._values.events import NEXT_FALLBACK, UNUSABLE, Event, EventType
from gemini_quota._values.route import Project, Route

_SETTINGS = {
    "input_tokens": "input tokens",
    "thinking": "thinking",
    "max_output_tokens": "the output cap",
}
_BUDGETS = {Scope.TENANT: "this tenant's budget for the {}", Scope.JOB: "the job's max_cost"}
_LONG_WAIT = 5 * MINUTE
"""After this long, the log repeats that a call is waiting, so that it does not seem hung."""
_REFITTED = Diagnosis(Kind.BAD_REQUEST)


class Ending(NamedTuple):
    event: Event
    calls: int
    """How many calls a job counts: one for each embedded text, and none for a continuation."""
    seconds: float
    candidates: Sequence[Candidate]


class Onlooker(ABC):
    """The methods through which calls tell their job what they do."""

    is_stopping = False
    """Ctrl-C has been pressed, so its calls send no new requests."""

    @abstractmethod
    def sending(self, call: str, dollars: float, *, in_batch_job: bool) -> None: ...

    @abstractmethod
    def ended(self, ending: Ending) -> None: ...

    @abstractmethod
    def served(self, calls: int) -> None:
        """Count answers that came from a cache or a job's file."""


def jobs_of(blocks: Blocks) -> list[Onlooker]:
    return [block.job for block in blocks if isinstance(block.job, Onlooker)]


def free_report(
    policy: Policy, blocks: Blocks, home: Project, first: Route, route: Route, calls: int = 1
) -> dict[str, Any]:
    """Report an answer from a cache or a job's file. Only a fallback's answer has events."""
    pool = policy.pool_of(route.project, home)
    if route is not first:
        emit = functools.partial(policy.emit, blocks=blocks, call=token_hex(8), requests=0)
        detail = f"using the cached answer of {route.entry} instead."
        emit("fallback", pool=policy.pool_of(first.project, home), model=first.entry, detail=detail)
        emit("answer", pool=pool, model=route.entry, cost=0.0, detail="answered from the cache.")
    for job in jobs_of(blocks):
        job.served(calls)
    return {
        "model": route.name,
        "attempts": 0,
        "waited": 0.0,
        "shrunk": None,
        "pool": pool,
        "cost": 0.0,
        "tier": route.tier or "standard",
    }


class Reporter:
    def __init__(self, spec: CallSpec, history: History) -> None:
        self._spec, self._history, self._id = spec, history, token_hex(8)
        self._jobs, self._began = jobs_of(spec.caller.blocks), spec.policy.clock.monotonic()
        self._latest = self._history.candidates[0]
        self._passed_over: set[int] = set()
        self._waiting_for: tuple[int, Kind] | None = None
        self._shrunk: dict[str, Any] = {}
        self._ended = False

    @property
    def job_is_stopping(self) -> bool:
        return any(job.is_stopping for job in self._jobs)

    def waiting(self, candidate: Candidate, hold: Hold) -> Event | None:
        """Emit one event for each wait, and return the copy that the framework announces.

        A service may stream that copy to its clients, so it says nothing of the project's quota.
        """
        how_long = duration(hold.wait) if hold.wait else "for its turn"
        if self._history.waited >= _LONG_WAIT:
            progress = (
                f"{candidate.route.entry}: {cause(hold.cause)}; {candidate.pool.queue.length} in "
                f"line, one for {duration(self._history.waited)} now, and waiting {how_long}."
            )
            interval = max(_LONG_WAIT, self._history.waited / 4)
            warn_once(candidate.model, progress, again_after=interval, now=self._now)
        if self._waiting_for == (waiting_for := (candidate.index, hold.cause.kind)):
            return None
        self._waiting_for = waiting_for
        detail = f"{cause(hold.cause)}; waiting {how_long}."
        event = self._emit("wait", candidate, hold.cause, detail, wait=round(hold.wait, 3))
        detail = f"the model cannot take the request yet; waiting {how_long}."
        return replace(event, pool="", quota_id=None, limit=None, detail=detail)

    def store_was_slow(self, candidate: Candidate, seconds: float) -> None:
        detail = f"the store took {duration(seconds)} to reply."
        self._emit("wait", candidate, None, detail, wait=round(seconds, 3))

    def waiting_for_job(self, candidate: Candidate, detail: str) -> None:
        """Report the wait for a job of the Batch API. One of its calls does so for all."""
        self._emit("wait", candidate, None, detail)

    def sending(self, attempt: Attempt) -> None:
        """Emit an event for each way in which this request differs from what the user asked for."""
        candidate, plan = attempt.candidate, attempt.plan
        self._latest, self._waiting_for = candidate, None
        self._passing_over(candidate)
        for job in self._jobs:
            job.sending(
                self._id, attempt.reservation.ask.load.dollars, in_batch_job=candidate.is_batch
            )
        if attempt.extra:
            detail = "a request has been silent for unusually long; sending another beside it."
            self._emit("wait", candidate, Case.DEADLINE.diagnosis, detail)
        if plan.thinking is not None and "thinking" not in plan.shrunk:
            level = plan.thinking.level or "its default"
            detail = f"it does not accept the thinking setting; using {level}."
            self._emit("shrink", candidate, _REFITTED, detail)
        if left_out := ", ".join(sorted(plan.left_out)):
            self._emit("shrink", candidate, _REFITTED, f"it rejects {left_out}; asking without.")
        if plan.shrunk and plan.shrunk != self._shrunk:
            self._shrunk = plan.shrunk
            changes = ", ".join(
                f"{_SETTINGS[setting]} from {change['before'] or 'the default'} "
                f"to {change['after']}"
                for setting, change in plan.shrunk.items()
            )
            detail = f"under the spend limit, lowered {changes}."
            self._emit("shrink", candidate, Diagnosis(Kind.SPEND_RATE), detail, shrunk=plan.shrunk)

    def refused(self, attempt: Attempt, diagnosis: Diagnosis) -> None:
        detail = f"{cause(diagnosis)}."
        self._emit("refusal", attempt.candidate, diagnosis, detail, input_tokens=attempt.tokens)

    def asking_again(self, candidate: Candidate, reason: str) -> None:
        self._emit("refusal", candidate, None, f"{reason}; asking again.")

    def nearly_spent(self, candidate: Candidate, budget: Limit) -> None:
        name = _BUDGETS.get(budget.scope, "your budget for the {}").format(budget.period)
        self._emit("budget", candidate, budget.diagnosis, f"80% of {name} is used.")

    def recovered(self, candidate: Candidate, ended: Diagnosis) -> None:
        self._emit("recovery", candidate, ended, "answering again.")

    def answered(self, attempt: Attempt, reading: Reading) -> dict[str, Any]:
        """Emit the call's last event, and return its report."""
        candidate, shrunk = attempt.candidate, attempt.plan.shrunk or None
        flaw = flaw_of(reading, self._spec)
        detail, code = (f"{flaw}.", UNUSABLE) if flaw else ("answered.", None)
        self._end("answer", candidate, None, detail, shrunk=shrunk, code=code)
        return {
            "model": candidate.route.name,
            "attempts": self._history.attempts,
            "waited": round(self._history.waited, 3),
            "shrunk": shrunk,
            "pool": candidate.pool.name,
            "cost": self._history.cost,
            "tier": reading.tier or candidate.route.tier or "standard",
        }

    def failed(self, error: BaseException) -> None:
        diagnosis = classify(error) if isinstance(error, Exception) else None
        if diagnosis is None:
            detail = "the call was cancelled."
        elif diagnosis.kind is Kind.OTHER:
            detail = f"the call failed with {type(error).__name__}."
        else:
            detail = f"the call failed, because {cause(diagnosis)}."
        self._end("failure", self._latest, diagnosis, detail, shrunk=self._shrunk or None)

    def nothing_left(self) -> QuotaError:
        if self._history.has_fallback:
            self._passing_over(None)
        ruled_out = all(c.skip_reason or (c.hold and c.hold.skip) for c in self._history.candidates)
        deadline = None if ruled_out else self._spec.options.deadline
        when = f"within its deadline of {duration(deadline)}" if deadline else "now"
        headline = f"No Gemini model can take this request {when}."
        return quota_error(headline, self._history, self._history.candidates)

    @property
    def _now(self) -> float:
        return self._spec.policy.clock.now()

    def _passing_over(self, instead: Candidate | None) -> None:
        """Report each model that is skipped. Without `instead`, the framework falls back."""
        for candidate in self._history.candidates[: instead.index if instead else None]:
            if candidate.index not in self._passed_over:
                self._passed_over.add(candidate.index)
                seen = self._history.as_seen(candidate)
                other = name_of(instead, beside=candidate) if instead else NEXT_FALLBACK
                detail = f"{why(seen, self._now)}; using {other} instead."
                self._emit("fallback", candidate, seen.cause, detail)

    def _end(
        self,
        type: EventType,
        candidate: Candidate,
        reason: Diagnosis | None,
        detail: str,
        **figures: Any,
    ) -> None:
        if self._ended:
            return
        self._ended, usage = True, self._history.usage
        event = self._emit(
            type,
            candidate,
            reason,
            detail,
            wait=round(self._history.waited, 3),
            cost=self._history.cost,
            input_tokens=usage.input_tokens or candidate.load.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            **figures,
        )
        seconds = self._spec.policy.clock.monotonic() - self._began
        for job in self._jobs:
            job.ended(Ending(event, self._spec.calls, seconds, self._history.candidates))

    def _emit(
        self,
        type: EventType,
        candidate: Candidate,
        reason: Diagnosis | None,
        detail: str,
        **figures: Any,
    ) -> Event:
        load = candidate.load
        details = {"requests": load.requests, "input_tokens": load.input_tokens} | figures
        if reason:
            details |= {"kind": reason.kind, "status": reason.status, "code": reason.code}
            details |= {"quota_id": reason.quota_id, "limit": reason.limit}
        details |= {"pool": candidate.pool.name, "model": candidate.route.entry, "call": self._id}
        return self._spec.policy.emit(type, self._spec.caller.blocks, detail=detail, **details)
