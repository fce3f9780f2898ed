"""The result of one run, and how it is printed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from benchmarks.callers import number_of
from benchmarks.workload import Traffic, Workload
from gemini_quota.testing import Request


class Call(NamedTuple):
    began: float
    ended: float
    answered: bool
    chunks: int = 0


@dataclass(frozen=True, kw_only=True)
class Score:
    """The result of one stream of calls. Percentiles count only the answered calls."""

    name: str
    job: bool
    answers: int
    lost: int
    finished: float
    median: float = 0
    p95: float = 0
    p99: float = 0
    percentile: int = 95
    lost_midway: int = 0
    """Streams that failed after their first chunk."""
    slowest_loss: float = 0
    """The most seconds from a call to its error."""
    settled: str = ""
    """The figures of the later calls alone, in words, if the traffic asks for them."""

    @classmethod
    def of(cls, traffic: Traffic, calls: Sequence[Call]) -> "Score":
        settled = ""
        if second := traffic.settled_after:
            later = [call for call in calls if call.began >= second]
            score = cls.of(replace(traffic, settled_after=None), later)
            settled = f"from minute {second / 60:g}: {score.lost:,} lost, {score.time}"
        times = sorted(call.ended - call.began for call in calls if call.answered)
        lost = [call for call in calls if not call.answered]
        shares = {"median": 0.5, "p95": 0.95, "p99": 0.99} if times else {}
        return cls(
            name=traffic.name,
            job=traffic.callers is not None,
            answers=len(times),
            lost=len(lost),
            lost_midway=sum(call.chunks > 0 for call in lost),
            slowest_loss=max((call.ended - call.began for call in lost), default=0),
            percentile=traffic.percentile,
            settled=settled,
            finished=max((call.ended for call in calls), default=0),
            **{name: times[math.ceil(share * len(times)) - 1] for name, share in shares.items()},
        )

    @property
    def seconds(self) -> float:
        """The time that matters to the user: when a job ends, or how long a slow call takes."""
        return self.finished if self.job else getattr(self, f"p{self.percentile}")

    @property
    def time(self) -> str:
        seconds = f"{self.seconds:,.{2 if self.seconds < 10 else 1}f} s"
        time = seconds if self.job else f"p{self.percentile} {seconds}"
        return f"{time} ({self.settled})" if self.settled else time

    @property
    def losses(self) -> str:
        midway = f"{self.lost_midway:,} midway, " if self.lost_midway else ""
        return f"{self.lost:,} ({midway}within {self.slowest_loss:,.0f} s)" if self.lost else "0"

    def __str__(self) -> str:
        return f"{self.name}: {self.answers} answered, lost {self.losses}, {self.time}"


@dataclass(frozen=True, kw_only=True)
class Result:
    scores: Sequence[Score]
    refused: int
    answered_by: dict[str, int]
    shrunk: int = 0
    sent_twice: int = 0
    """Requests that were served although an earlier one for the same prompt had been."""
    quota_used: float | None = None
    """The share of a minute limit that was used, in the whole minutes when it was contended."""
    stopped: bool = False
    """Whether the run was stopped for too many refusals, in which case its scores mean nothing."""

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
        parts += [f"{count} {note}" for note, count in notes.items() if count]
        if self.quota_used is not None:
            parts.append(f"{self.quota_used:.1%} of the quota")
        return ", ".join(parts)


def quota_used(
    workload: Workload, scores: Sequence[Score], log: Sequence[Request], start: float
) -> float | None:
    quota = workload.quotas.get(workload.models[0])
    jobs_end = max((score.finished for score in scores if score.job), default=0)
    began, ended = workload.busy or (0, jobs_end)
    minutes = (ended - began) // 60
    if not (len(scores) > 1 and minutes and quota and (limit := quota.tpm or quota.rpm)):
        return None
    served = [r for r in log if not r.refused and 0 <= r.time - start - began < 60 * minutes]
    used = sum(request.input_tokens for request in served) if quota.tpm else len(served)
    return used / (limit * minutes)
