"""How each call ended and what it cost, from events that come in any order."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from gemini_quota._cli.cost import Cost
from gemini_quota._values.events import NEXT_FALLBACK, UNUSABLE, Event

OUTCOMES = ("failed", "cut", "fell_back", "handed_over")
"""An answer can be both cut and from a fallback."""

_TABLES = """
CREATE TABLE endings (call, time, pool, model, label, type, cost, shrunk, detail);
CREATE TABLE fallbacks (call, time, pool, model, detail, hands_over);
"""
# Under a deadline, a model that was passed over can still win. Only the first one is no fallback.
_CALLS = """
CREATE INDEX in_order ON fallbacks (call, time);
CREATE VIEW calls AS
SELECT *, type = 'failure' AND NOT handed_over AS failed FROM (
    SELECT
        ending.*,
        ending.type = 'shrink' OR ending.type = 'answer' AND ending.shrunk NOTNULL AS cut,
        ending.type = 'answer' AND passed.call NOTNULL
            AND (passed.pool, passed.model) != (ending.pool, ending.model) AS fell_back,
        ending.type = 'failure'
            AND EXISTS (SELECT 1 FROM fallbacks WHERE call = ending.call AND hands_over)
            AS handed_over,
        passed.model || ': ' || passed.detail AS first_fallback
    FROM endings AS ending LEFT JOIN fallbacks AS passed ON passed.rowid = (
        SELECT rowid FROM fallbacks WHERE call = ending.call ORDER BY time, rowid LIMIT 1
    )
);
"""
_TALLY = """
sum(type != 'shrink' AND call NOTNULL), total(cost) AS dollars,
sum(type != 'shrink' AND call NOTNULL AND cost ISNULL), sum(type = 'answer' AND call ISNULL),
sum(failed), sum(cut), sum(fell_back), sum(handed_over)
"""


class Tally(NamedTuple):
    calls: int
    cost: Cost
    outcomes: Counter[str]


@dataclass(frozen=True, slots=True)
class Degraded:
    label: str | None
    call: str | None
    time: datetime
    pool: str
    model: str
    outcomes: list[str]
    shrunk: dict[str, Any] | None
    detail: str | None
    """Why it failed, why it left its first model, or which documents it lost."""


class Trail:
    """It lives in a temporary file, since a log may have as many labels as lines."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)

    def add(self, event: Event) -> None:
        where = event.call, event.time.timestamp(), event.pool, event.model
        # Documents are dropped before the call that reads them begins, so that cut stands alone.
        dropped_documents = event.type == "shrink" and event.model == "retrieval"
        if event.type in ("answer", "failure") or dropped_documents:
            shrunk = msgspec.json.encode(event.shrunk) if event.shrunk else None
            ending = "failure" if event.code == UNUSABLE else event.type
            detail = None if ending == "answer" else event.detail
            self._database.execute(
                "INSERT INTO endings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*where, event.label, ending, event.cost, shrunk, detail),
            )
        elif event.type == "fallback" and event.call:
            self._database.execute(
                "INSERT INTO fallbacks VALUES (?, ?, ?, ?, ?, ?)",
                (*where, event.detail, f"using {NEXT_FALLBACK}" in event.detail),
            )

    def finish(self) -> None:
        """After the last `add`, and before any reading."""
        self._database.executescript(_CALLS)

    def by_minute(self) -> Iterator[tuple[str, str, int, Tally]]:
        """For each pool, model and minute since the epoch."""
        for pool, model, minute, *figures in self._database.execute(
            f"SELECT pool, model, CAST(time / 60 AS INTEGER), {_TALLY} FROM calls GROUP BY 1, 2, 3"
        ):
            yield pool, model, minute, _tally(*figures)

    def by_label(self) -> Iterator[tuple[str, Tally]]:
        """The dearest first."""
        for label, *figures in self._database.execute(
            f"SELECT label, {_TALLY} FROM calls WHERE label NOTNULL "
            "GROUP BY label ORDER BY dollars DESC, label"
        ):
            yield label, _tally(*figures)

    def degraded(self) -> Iterator[Degraded]:
        """By label, then by time. Those without a label come last."""
        for label, call, time, pool, model, shrunk, detail, *flags in self._database.execute(
            "SELECT label, call, time, pool, model, shrunk, "
            "CASE WHEN fell_back OR handed_over THEN first_fallback ELSE detail END, "
            f"{', '.join(OUTCOMES)} FROM calls WHERE {' OR '.join(OUTCOMES)} "
            "ORDER BY label ISNULL, label, time, call"
        ):
            outcomes = [name for name, flag in zip(OUTCOMES, flags, strict=True) if flag]
            changes = shrunk and msgspec.json.decode(shrunk)
            when = datetime.fromtimestamp(time, UTC)
            yield Degraded(label, call, when, pool, model, outcomes, changes, detail)

    def close(self) -> None:
        self._database.close()


def _tally(calls: int, known: float, unpriced: int, unrecorded: int, *counts: int) -> Tally:
    outcomes = Counter(dict(zip(OUTCOMES, counts, strict=True)))
    return Tally(calls, Cost(known, unpriced, unrecorded), outcomes)
