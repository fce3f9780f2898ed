"""Adds up events that come in any order, in a temporary database so that memory stays flat."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from gemini_quota._values.events import NEXT_FALLBACK, UNUSABLE, Event

Totals = Counter[str]
"""The `_FIGURES` of some events, by name."""

OUTCOMES = ("failed", "cut", "fell_back", "handed_over")
"""The ways in which a call can be degraded. An answer can be both cut and from a fallback."""

_FIELDS = (
    "call", "type", "pool", "model", "label", "tenant", "code", "detail",
    "requests", "input_tokens", "output_tokens", "wait", "cost",
)  # fmt: skip
# A call fell back if another model than its first answered. A `fallback` event alone does not show
# that, since under a deadline the first model can still win. Dropped documents belong to no call.
_SCHEMA = f"""
CREATE TABLE events (time, shrunk, {", ".join(_FIELDS)});
CREATE INDEX fallbacks ON events (call, time) WHERE type = 'fallback';
CREATE VIEW judged AS
SELECT
    *,
    unanswered AND NOT handed_over AS failed,
    usable AND shrunk NOTNULL OR type = 'shrink' AND model = 'retrieval' AS cut,
    usable AND left_first_model AS fell_back
FROM (
    SELECT
        this.*,
        this.type = 'answer' AS answered,
        this.type IN ('answer', 'failure') AND this.call NOTNULL AS ends_call,
        this.type = 'answer' AND this.code IS NOT '{UNUSABLE}' AS usable,
        this.type = 'failure' OR this.type = 'answer' AND this.code IS '{UNUSABLE}' AS unanswered,
        this.type = 'failure' AND EXISTS (
            SELECT 1 FROM events WHERE type = 'fallback' AND call = this.call
            AND instr(detail, 'using {NEXT_FALLBACK}')
        ) AS handed_over,
        first.call NOTNULL AND (first.pool, first.model) != (this.pool, this.model)
            AS left_first_model,
        first.model || ': ' || first.detail AS first_fallback
    FROM events AS this LEFT JOIN events AS first ON first.rowid = (
        SELECT rowid FROM events WHERE type = 'fallback' AND call = this.call
        ORDER BY time, rowid LIMIT 1
    )
);
"""
_FIGURES = {
    **{
        f"{name}s": f"type = '{name}'"
        for name in ("answer", "refusal", "wait", "fallback", "shrink")
    },
    **{name: f"{name} * answered" for name in ("requests", "input_tokens", "output_tokens")},
    **{name: name for name in OUTCOMES},
    "budget_warnings": "type = 'budget'",
    "waited": "wait * answered",
    "calls": "ends_call",
    "cost": "ifnull(cost, 0.0) * (answered OR unanswered)",
    "unpriced": "ends_call AND cost ISNULL",
    # The first release logged no calls and no costs.
    "untraced": "answered AND call ISNULL",
}


class EventTable:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # SQLite keeps this in a private, temporary file.
        self._database.executescript(_SCHEMA)

    def add(self, event: Event) -> None:
        shrunk = msgspec.json.encode(event.shrunk) if event.shrunk else None
        row = event.time.timestamp(), shrunk, *(getattr(event, name) for name in _FIELDS)
        self._database.execute(f"INSERT INTO events VALUES (?{', ?' * (len(row) - 1)})", row)

    def minutes(self) -> tuple[int, int]:
        """The first and the last minute that have an event, counted from the epoch."""
        first, last = self._database.execute("SELECT min(time), max(time) FROM events").fetchone()
        return int(first // 60), int(last // 60)

    def by_minute(self) -> Iterator[tuple[Any, Totals]]:
        """The totals for each pool, model and minute."""
        return self._totals("pool, model, CAST(time / 60 AS INTEGER)", "GROUP BY 1, 2, 3")

    def by(self, field: str) -> Iterator[tuple[str, Totals]]:
        """The totals for each value of a field, such as each label. The dearest comes first."""
        order = f"WHERE {field} NOTNULL GROUP BY 1 ORDER BY sum({_FIGURES['cost']}) DESC, 1"
        return ((name, totals) for (name,), totals in self._totals(field, order))

    def degraded(self) -> Iterator[dict[str, Any]]:
        """Each degraded call, by label and then by time. Those without a label come last."""
        for label, call, time, pool, model, shrunk, detail, *flags in self._database.execute(
            "SELECT label, call, time, pool, model, shrunk, "
            "CASE WHEN fell_back OR handed_over THEN first_fallback "
            "WHEN NOT usable THEN detail END, "
            f"{', '.join(OUTCOMES)} FROM judged WHERE {' OR '.join(OUTCOMES)} "
            "ORDER BY label ISNULL, label, time, call"
        ):
            when = datetime.fromtimestamp(time, UTC).isoformat()
            yield {"label": label, "call": call, "time": when, "pool": pool, "model": model} | {
                "outcomes": [name for name, flag in zip(OUTCOMES, flags, strict=True) if flag],
                "shrunk": shrunk and msgspec.json.decode(shrunk),
                "detail": detail,
            }

    def close(self) -> None:
        self._database.close()

    def _totals(self, keys: str, grouping: str) -> Iterator[tuple[Any, Totals]]:
        sums, count = ", ".join(map("sum({})".format, _FIGURES.values())), len(_FIGURES)
        for row in self._database.execute(f"SELECT {keys}, {sums} FROM judged {grouping}"):
            yield row[:-count], Counter(dict(zip(_FIGURES, row[-count:], strict=True)))
