"""What a workload is made of: streams of calls, and the Gemini that they meet."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from benchmarks.callers import SHORT
from gemini_quota.testing import Conditions, Quota, Spend

PRO, FLASH, LITE = CHAIN = ("gemini-pro-latest", "gemini-flash-latest", "gemini-flash-lite-latest")


class Arrival(NamedTuple):
    second: float
    tokens: int


Arrivals = Callable[[Random], list[Arrival]]
"""A function that lists the calls in order of time."""


def at_random(a_minute: float, *, minutes: float, tokens: int) -> Arrivals:
    def draw(dice: Random) -> list[Arrival]:
        arrivals, second = [], 0.0
        while (second := second + dice.expovariate(a_minute / 60)) < 60 * minutes:
            arrivals.append(Arrival(second, tokens))
        return arrivals

    return draw


def every(seconds: float, *, calls: int, tokens: int) -> Arrivals:
    return lambda _: [Arrival(seconds * number, tokens) for number in range(calls)]


def at_once(calls: int, *, tokens: int) -> Arrivals:
    return every(0, calls=calls, tokens=tokens)


def starting(second: float, arrivals: Arrivals) -> Arrivals:
    return lambda dice: [Arrival(second + own.second, own.tokens) for own in arrivals(dice)]


def from_trace(path: Path, *, minutes: float, step: int) -> Arrivals:
    """Every `step`th row of the first minutes of one of Azure's LLM inference traces."""

    def read(_: Random) -> list[Arrival]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))[::step]
        times = [datetime.fromisoformat(row["TIMESTAMP"]) for row in rows]
        arrivals = (
            Arrival((at - times[0]).total_seconds(), max(int(row["ContextTokens"]), SHORT))
            for at, row in zip(times, rows, strict=True)
        )
        return [arrival for arrival in arrivals if arrival.second < 60 * minutes]

    return read


@dataclass(frozen=True)
class Traffic:
    name: str
    arrivals: Arrivals
    callers: int | None = None
    """If set, this is a job: each of these callers takes the next prompt when its last is done."""
    streamed: bool = False
    guard: Callable[[], Any] | None = None
    """Builds the guard for these calls, if it is not the default one. Peers do not use it."""
    tenants: int = 0
    """How many tenants take turns to make these calls. The peers have no such notion."""
    settled_after: float | None = None
    """The calls from this second on also get figures of their own, beside those for all calls."""
    percentile: int = 95
    """The percentile of the calls' times that is reported. A job reports its end instead."""


class Outage(NamedTuple):
    model: str
    start: float = 0
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    key: str
    """Its name on the command line."""
    name: str
    description: str
    traffic: tuple[Traffic, ...]
    models: tuple[str, ...] = (FLASH,)
    quotas: dict[str, Quota] = field(default_factory=dict)
    spend: Spend | None = None
    conditions: dict[str, Conditions] = field(default_factory=lambda: {"*": Conditions()})
    latency: float = 0
    outage: Outage | None = None
    rival: Arrivals | None = None
    """Another client's requests to the first model. They share the quota and are not scored."""
    retry_soon: bool = False
    """Tells the peers that failures pass in seconds. Otherwise they fall back, or wait long."""
    timeout: float | None = None
    """Seconds after which the peers give up on a request."""
    busy: tuple[float, float] | None = None
    """The seconds between which the limit's use is measured. By default, those of the job."""
    most_refusals: int = 5_000
    """A run is stopped after this many, since each takes as much processor time as an answer."""
    ideal_answer: float | None = None
    """Seconds that every answer takes, where an ideal queue is to be worked out."""

    def arrivals(self, seed: int) -> list[list[Arrival]]:
        return [traffic.arrivals(Random(f"{seed} {traffic.name}")) for traffic in self.traffic]
