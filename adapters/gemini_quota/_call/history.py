"""What has happened to a call so far. All times are monotonic."""

import math
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.permit import Hold, Urgency
from gemini_quota._ledger.remedy import STOCK_TRIES, Action, Strike, remedy_for
from gemini_quota._pool.silences import Speed
from gemini_quota._report.advice import SkipReason
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind


class Candidate(Struct, frozen=True):
    """What the call knows about one model of its chain."""

    pool: str
    skip_reason: SkipReason | None = None
    """Why the model can never take this call."""
    hold: Hold | None = None
    """Why the ledger turned the call away. It is cleared whenever time has passed."""
    urgency: Urgency = Urgency.NORMAL
    """How urgently the call had asked when it got `hold`."""
    cause: Diagnosis = Diagnosis(Kind.OTHER)
    """The latest reason why the model has not answered."""
    error: Exception | None = None
    failures: int = 0
    """How many refusals in a row have had the same remedy."""
    tries: int = STOCK_TRIES
    """After this many failures, the call prefers the next model."""
    failing_since: float = 0.0
    not_before: float = 0.0
    """The end of the call's own backoff."""
    waited: float = 0.0
    first_sent: float = math.inf
    speed: Speed | None = None
    """How quickly it has lately answered. Only a call with a deadline looks this up."""
    unreliable: bool = False
    """Other calls have lately had to give up its requests."""
    is_batch: bool = False

    @property
    def exhausted(self) -> bool:
        return self.failing and self.failures >= self.tries

    @property
    def failing(self) -> bool:
        """Whether the model gives errors that name no limit, which a retry may or may not cure."""
        remedy = remedy_for(self.cause)
        return remedy.action is Action.BACK_OFF and remedy.scope != "call"

    def held(self, hold: Hold, urgency: Urgency) -> Self:
        # If the hold is for the call's own error, keep that error: it has the server's message.
        same = hold.cause.kind is self.cause.kind and remedy_for(hold.cause) is remedy_for(
            self.cause
        )
        cause = self.cause if same or hold.cause.kind is Kind.DEADLINE else hold.cause
        return replace(self, hold=hold, urgency=urgency, cause=cause)

    def refused(self, error: Exception, cause: Diagnosis, jitter: float, now: float) -> Self:
        remedy = remedy_for(cause)
        again = self.failures > 0 and remedy.action is remedy_for(self.cause).action
        failures = self.failures + 1 if again else 1
        backs_off = remedy.action is Action.BACK_OFF
        pause = remedy.retry_in(Strike(failures, cause.retry_after, jitter)) if backs_off else 0
        return replace(
            self,
            error=error,
            cause=cause,
            failures=failures,
            failing_since=self.failing_since if again else now,
            not_before=now + pause,
        )


class History(Struct, frozen=True):
    candidates: tuple[Candidate, ...]
    has_fallback: bool = False
    """The framework has another model to try if this call fails."""
    renews: bool = False
    """Whether `max_wait` starts again each time the model answers any call, as in bulk work."""
    repeatable: bool = True
    """False if a second request beside the first would start its work twice."""
    deadline: float = math.inf
    """When the call's own deadline or its job's timeout passes, whichever is first."""
    in_flight: tuple[tuple[int, float], ...] = ()
    """For each request that has no outcome yet, its model's index and when it was sent."""
    attempts: int = 0
    timeouts: int = 0
    """How many requests were silent for the whole of a default timeout."""
    waited: float = 0.0
    spent: float = 0.0
    """The part of `waited` that counts against `max_wait`."""
    delayed_by: Diagnosis | None = None
    """The budget that has cost the call a good part of its time."""

    def as_seen(self, index: int) -> Candidate:
        """The candidate for messages, in which a silent request or a pool's hold is the cause."""
        candidate = self.candidates[index]
        if index in dict(self.in_flight):
            budget = None if candidate.unreliable else self.delayed_by
            return replace(candidate, cause=budget or Case.DEADLINE.diagnosis, hold=None)
        for other in self.candidates[:index]:
            covers = other.pool == candidate.pool and remedy_for(other.cause).covers_pool
            if covers and other.hold and not candidate.skip_reason:
                return candidate.held(other.hold, other.urgency)
        return candidate

    def fails_everywhere(self, index: int, cause: Diagnosis) -> bool:
        """Whether another model of the pool fails in the same way, or there is no other to try."""
        others = [
            other
            for at, other in enumerate(self.candidates)
            if at != index and other.pool == self.candidates[index].pool and not other.skip_reason
            if other.cause.kind is cause.kind
            or remedy_for(other.cause).action is not Action.NEXT_MODEL
        ]
        return not others or any(other.cause.kind is cause.kind for other in others)

    def with_candidate(self, index: int, candidate: Candidate, **changes: Any) -> Self:
        candidates = (*self.candidates[:index], candidate, *self.candidates[index + 1 :])
        return replace(self, candidates=candidates, **changes)

    def held(self, index: int, hold: Hold, urgency: Urgency) -> Self:
        """Record a hold. One on the whole pool also explains why its other models were failing."""
        pool = self.candidates[index].pool if remedy_for(hold.cause).scope == "pool" else None
        candidates = (
            each.held(hold, urgency)
            if at == index or (each.pool == pool and each.failing)
            else each
            for at, each in enumerate(self.candidates)
        )
        return replace(self, candidates=tuple(candidates))

    def ended_by(self, case: Case) -> Self:
        """The history to report when the call ends for a reason that no model has caused."""
        ended = (
            each if each.skip_reason else replace(each, cause=case.diagnosis, hold=None)
            for each in self.candidates
        )
        return replace(self, candidates=tuple(ended), in_flight=())

    def sent(self, index: int, now: float) -> Self:
        candidate = self.candidates[index]
        candidate = replace(candidate, first_sent=min(candidate.first_sent, now))
        return self.with_candidate(index, candidate, attempts=self.attempts + 1)

    def afresh(self) -> Self:
        """Forget the holds, since time has passed and the ledger may now reply otherwise."""
        fresh = (
            replace(c, hold=None, urgency=Urgency.NORMAL) if c.hold else c for c in self.candidates
        )
        return replace(self, candidates=tuple(fresh))

    def slept(self, index: int, seconds: float, *, counts: bool) -> Self:
        counted, candidate = seconds if counts else 0.0, self.candidates[index]
        return self.with_candidate(
            index,
            replace(candidate, waited=candidate.waited + counted),
            waited=self.waited + seconds,
            spent=self.spent + counted,
        ).afresh()
