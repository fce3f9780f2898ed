"""What came of one run, and its words."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.callers import number_of
from benchmarks.workload import Traffic
from gemini_quota.testing import Request


class Call(NamedTuple):
    began: float
    ended: float
    answered: bool


@dataclass(frozen=True, kw_only=True)
class Score:
    """Of one stream of calls. Percentiles are of the answered ones."""

    name: str
    job: bool
    answers: int
    lost: int
    finished: float
    median: float = 0
    p95: float = 0
    p99: float = 0

    @classmethod
    def of(cls, traffic: Traffic, calls: Sequence[Call]) -> "Score":
        scored = [call for call in calls if call.began >= traffic.measured_from]
        times = sorted(call.ended - call.began for call in scored if call.answered)
        shares = {"median": 0.5, "p95": 0.95, "p99": 0.99} if times else {}
        return cls(
            name=traffic.name,
            job=traffic.callers is not None,
            answers=len(times),
            lost=len(scored) - len(times),
            finished=max((call.ended for call in calls), default=0),
            **{name: times[math.ceil(share * len(times)) - 1] for name, share in shares.items()},
        )

    @property
    def seconds(self) -> float:
        """What its user waits for: a job's end, or a slow call."""
        return self.finished if self.job else self.p95

    @property
    def time(self) -> str:
        return f"{'' if self.job else 'p95 '}{self.seconds:,.{2 if self.seconds < 10 else 1}f} s"


@dataclass(frozen=True, kw_only=True)
class Result:
    scores: Sequence[Score]
    refused: int
    answered_by: dict[str, int]
    shrunk: int = 0
    sent_twice: int = 0
    """Requests that were served although an earlier one for the same prompt had been."""

    @classmethod
    def of(cls, scores: Sequence[Score], log: Sequence[Request], sizes: Sequence[int]) -> "Result":
        """`sizes` has the tokens of each prompt, by its number."""
        served = [request for request in log if not request.refused]
        answered = [request for request in served if not request.hung]
        return cls(
            scores=scores,
            refused=len(log) - len(served),
            answered_by=dict(Counter(request.model for request in answered)),
            shrunk=sum(r.input_tokens < sizes[number_of(r.text)] for r in answered),
            sent_twice=len(served) - len({number_of(request.text) for request in served}),
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Result":
        return cls(**fields | {"scores": [Score(**score) for score in fields["scores"]]})

    @property
    def lost(self) -> int:
        return sum(score.lost for score in self.scores)

    @property
    def seconds(self) -> float:
        return self.scores[0].seconds

    def served(self, models: Sequence[str]) -> str:
        total = sum(self.answered_by.values())
        parts = [
            f"{model.removeprefix('gemini-').removesuffix('-latest').title()} {count / total:.1%}"
            for model in models
            if len(models) > 1 and (count := self.answered_by.get(model))
        ]
        notes = {"shrunk": self.shrunk, "sent twice": self.sent_twice}
        return ", ".join([*parts, *(f"{count} {note}" for note, count in notes.items() if count)])
