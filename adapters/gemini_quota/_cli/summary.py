"""Sums up a log for each model of each pool."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from gemini_quota._classify.violations import Violation
from gemini_quota._cli.event_table import EventTable, Totals
from gemini_quota._ledger.midnight import pacific
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Kind
from gemini_quota._values.events import Event

_MOST_POINTS = 1_000  # About as many as a plot is wide in pixels.


class ModelSummary:
    """One model of one pool. A call and its cost count under the model where the call ended."""

    def __init__(self, pool: str, model: str) -> None:
        self.pool, self.model = pool, model
        self.totals, self.peak_minute = Totals(), Totals()
        self.days = defaultdict[str, Totals](Totals)
        self.curve = defaultdict[int, Totals](Totals)
        """For each of the summary's steps, the highest figures of any minute in that step."""
        self.kinds = {"refusal": Counter[str](), "failure": Counter[str]()}
        self._latest_refusals: dict[str, Event] = {}

    @property
    def suggested_limits(self) -> dict[str, int]:
        """The minute limits that refused a request: the server's figure, or else the peak."""
        limits = {
            name: self._latest_refusals[measure].limit or self.peak_minute[measure]
            for name, measure in (("rpm", "requests"), ("tpm", "input_tokens"))
            if measure in self._latest_refusals
        }
        return {name: limit for name, limit in limits.items() if limit}

    def add(self, event: Event) -> None:
        if event.type in self.kinds:
            self.kinds[event.type][event.kind or Kind.OTHER] += 1
        over_limit = event.kind is Kind.RATE_LIMIT and event.quota_id != IDENTICAL_PAYLOAD
        if event.type == "refusal" and over_limit:
            measure = Violation(event.quota_id or "").dimension or ""
            if self._latest_refusals.get(measure, event).time <= event.time:
                self._latest_refusals[measure] = event


@dataclass(frozen=True, slots=True)
class Summary:
    start: datetime
    end: datetime
    step: int
    """How many minutes one point of a curve stands for."""
    models: list[ModelSummary]
    totals: Totals
    days: dict[str, Totals]


def summarise(events: Iterable[Event], table: EventTable) -> Summary | None:
    """Put the events into `table` and sum them up. Returns `None` if there are none."""
    models: dict[tuple[str, str], ModelSummary] = {}
    for event in events:
        if (key := (event.pool, event.model)) not in models:
            models[key] = ModelSummary(*key)
        models[key].add(event)
        table.add(event)
    if not models:
        return None

    first, last = table.minutes()
    step, days = (last - first) // _MOST_POINTS + 1, defaultdict[str, Totals](Totals)
    for (pool, name, minute), totals in table.by_minute():
        model, day = models[pool, name], str(datetime.fromtimestamp(minute * 60, pacific()).date())
        for running in (model.totals, model.days[day], days[day]):
            running += totals
        for highest in (model.peak_minute, model.curve[(minute - first) // step]):
            highest |= totals

    start, end = (datetime.fromtimestamp(minute * 60, UTC) for minute in (first, last + 1))
    ranked = sorted(models.values(), key=lambda m: (-m.totals["answers"], m.pool, m.model))
    return Summary(
        start, end, step, ranked, sum(days.values(), Totals()), dict(sorted(days.items()))
    )
