"""What has happened to a call so far. All times are monotonic."""

import math
from copy import copy
from dataclasses import dataclass

from gemini_quota._call.candidate import Candidate
from gemini_quota._ledger.ask import Hold, Urgency
from gemini_quota._ledger.remedy import Action, remedy_for
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis
from gemini_quota._values.price import Usage


@dataclass(slots=True)
class History:
    candidates: list[Candidate]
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
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    """The tokens of its answers."""
    dollars: float | None = 0.0
    """The cost of all its requests, also of those given up. `None` if a model has no price."""

    @property
    def cost(self) -> float | None:
        return self.dollars and round(self.dollars, 9)

    def as_seen(self, candidate: Candidate) -> Candidate:
        """A copy for messages, in which a silent request or a pool's hold is the cause."""
        seen = copy(candidate)
        if candidate.index in dict(self.in_flight):
            budget = None if candidate.unreliable else self.delayed_by
            seen.cause, seen.hold = budget or Case.DEADLINE.diagnosis, None
            return seen
        for other in self.candidates[: candidate.index]:
            covers = other.pool is candidate.pool and remedy_for(other.cause).covers_pool
            if covers and other.hold and not candidate.skip_reason:
                seen.held(other.hold, other.urgency)
                break
        return seen

    def fails_everywhere(self, candidate: Candidate) -> bool:
        """Whether another model of the pool fails in the same way, or there is no other to try."""
        others = (each for each in self.candidates if each is not candidate)
        causes = [
            each.cause for each in others if each.pool is candidate.pool and not each.skip_reason
        ]
        none_left = all(remedy_for(cause).action is Action.NEXT_MODEL for cause in causes)
        return none_left or any(cause.kind is candidate.cause.kind for cause in causes)

    def held(self, candidate: Candidate, hold: Hold, urgency: Urgency) -> None:
        """Record a hold. One on the whole pool also explains why its other models were failing."""
        pool = candidate.pool if remedy_for(hold.cause).scope == "pool" else None
        for each in self.candidates:
            if each is candidate or (each.pool is pool and each.failing):
                each.held(hold, urgency)

    def ended_by(self, case: Case) -> None:
        """The call ends for a reason that no model has caused."""
        self.in_flight = ()
        for each in self.candidates:
            if not each.skip_reason:
                each.cause, each.hold = case.diagnosis, None

    def forget_holds(self) -> None:
        """Time has passed, so the ledger may now reply otherwise."""
        for each in self.candidates:
            each.hold, each.urgency = None, Urgency.NORMAL
