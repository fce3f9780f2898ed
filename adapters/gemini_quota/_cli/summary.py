"""Add up events, for each model of each pool."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gemini_quota._classify.violations import Violation
from gemini_quota._cli.cost import Cost
from gemini_quota._cli.trail import Tally, Trail
from gemini_quota._ledger.midnight import pacific
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Kind
from gemini_quota._values.events import Event

MAX_POINTS = 1_000
_LIMIT_NAMES = {"requests": "rpm", "input_tokens": "tpm"}


@dataclass(slots=True)
class Totals:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    refusals: int = 0
    cost: Cost = field(default=Cost())


@dataclass(slots=True)
class Usage:
    """One model of one pool. Requests and tokens are those answered, as a quota counts them."""

    pool: str
    model: str
    events: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    waited: float = 0.0
    peak_rpm: int = 0
    peak_tpm: int = 0
    days: dict[str, Totals] = field(default_factory=dict)
    curve: dict[int, Totals] = field(default_factory=dict)
    """The busiest minute's figures in each of the summary's steps, by the step's number."""
    limits_met: dict[str, tuple[datetime, int | None]] = field(default_factory=dict)
    """When "rpm" or "tpm" last refused a request, and the figure that the server gave."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of the calls that ended on this model, as is its cost."""
    outcome_curve: dict[int, Counter[str]] = field(default_factory=dict)
    """As `curve`."""

    @property
    def cost(self) -> Cost:
        return sum((day.cost for day in self.days.values()), Cost())

    @property
    def suggested_limits(self) -> dict[str, int]:
        """Only a limit that was met is known: as the server stated it, else as much as passed."""
        peaks = {"rpm": self.peak_rpm, "tpm": self.peak_tpm}
        limits = {name: stated or peaks[name] for name, (_, stated) in self.limits_met.items()}
        return {name: limit for name, limit in sorted(limits.items()) if limit}

    def add_event(self, event: Event) -> None:
        self.events[event.type] += 1
        if event.type == "answer":
            self.waited += event.wait
        elif event.type == "refusal":
            self.refusals[event.kind or Kind.OTHER] += 1
            if name := _limit_name(event):
                latest = self.limits_met.get(name)
                if latest is None or latest[0] <= event.time:
                    self.limits_met[name] = event.time, event.limit

    def add_traffic(self, minute: int, traffic: Totals, step: int) -> None:
        self.peak_rpm = max(self.peak_rpm, traffic.requests)
        self.peak_tpm = max(self.peak_tpm, traffic.input_tokens)
        day = self._day(minute)
        day.requests += traffic.requests
        day.input_tokens += traffic.input_tokens
        day.output_tokens += traffic.output_tokens
        day.refusals += traffic.refusals
        point = self.curve.setdefault(step, Totals())
        point.requests = max(point.requests, traffic.requests)
        point.input_tokens = max(point.input_tokens, traffic.input_tokens)
        point.refusals = max(point.refusals, traffic.refusals)

    def add_calls(self, minute: int, tally: Tally, step: int) -> None:
        self._day(minute).cost += tally.cost
        if tally.outcomes.total():
            self.outcomes += tally.outcomes
            self.outcome_curve[step] = self.outcome_curve.get(step, Counter()) | tally.outcomes

    def _day(self, minute: int) -> Totals:
        """Of a minute since the epoch."""
        day = datetime.fromtimestamp(minute * 60, pacific()).date()
        return self.days.setdefault(str(day), Totals())


@dataclass(frozen=True, slots=True)
class Summary:
    start: datetime
    end: datetime
    """The end of the last minute with an event."""
    step: int
    """Minutes to a point of each curve."""
    usages: list[Usage]

    @property
    def outcomes(self) -> Counter[str]:
        return sum((usage.outcomes for usage in self.usages), Counter())

    @property
    def cost(self) -> Cost:
        return sum((usage.cost for usage in self.usages), Cost())

    @property
    def daily_costs(self) -> dict[str, Cost]:
        costs: dict[str, Cost] = {}
        for usage in self.usages:
            for day, totals in usage.days.items():
                costs[day] = costs.get(day, Cost()) + totals.cost
        return dict(sorted(costs.items()))


def summarise(events: Iterable[Event], trail: Trail) -> Summary | None:
    """`None` if there are no events. They may come in any order, and also fill `trail`."""
    usages: dict[tuple[str, str], Usage] = {}

    def rows() -> Iterator[tuple[str | int, ...]]:
        for event in events:
            key = event.pool, event.model
            if key not in usages:
                usages[key] = Usage(*key)
            usages[key].add_event(event)
            trail.add(event)
            served = event.requests, event.input_tokens, event.output_tokens
            counts = served if event.type == "answer" else (0, 0, 0)
            yield *key, int(event.time.timestamp() // 60), *counts, event.type == "refusal"

    # A nameless database lives in a temporary file, so sorting by minute takes little memory.
    with closing(sqlite3.connect("")) as database:
        database.execute(
            "CREATE TABLE events (pool, model, minute, requests, input, output, refused)"
        )
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows())
        if not usages:
            return None
        first, last = database.execute("SELECT min(minute), max(minute) FROM events").fetchone()
        step = (last - first) // MAX_POINTS + 1
        for pool, model, minute, *figures in database.execute(
            "SELECT pool, model, minute, sum(requests), sum(input), sum(output), sum(refused) "
            "FROM events GROUP BY pool, model, minute ORDER BY pool, model, minute"
        ):
            usages[pool, model].add_traffic(minute, Totals(*figures), (minute - first) // step)

    trail.finish()
    for pool, model, minute, tally in trail.by_minute():
        usages[pool, model].add_calls(minute, tally, (minute - first) // step)

    start, end = (datetime.fromtimestamp(minute * 60, UTC) for minute in (first, last + 1))
    in_order = sorted(
        usages.values(), key=lambda usage: (-usage.events["answer"], usage.pool, usage.model)
    )
    return Summary(start, end, step, in_order)


def _limit_name(refusal: Event) -> str | None:
    if refusal.kind is not Kind.RATE_LIMIT or refusal.quota_id == IDENTICAL_PAYLOAD:
        return None
    return _LIMIT_NAMES.get(Violation(refusal.quota_id or "").dimension or "")
