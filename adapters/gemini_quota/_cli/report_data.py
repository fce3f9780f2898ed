"""The report as JSON."""

from collections.abc import Iterator

from gemini_quota._cli.event_file import EventFile
from gemini_quota._cli.event_table import OUTCOMES, EventTable, Totals
from gemini_quota._cli.summary import ModelSummary, Summary


def overview(summary: Summary, events: EventFile) -> dict[str, object]:
    return {
        "start": summary.start,
        "end": summary.end,
        **_with_cost(summary.totals, *OUTCOMES, "budget_warnings"),
        "untraced_answers": summary.totals["untraced"],
        "broken": events.broken,
        "broken_lines": list(events.problems),
    }


def figures(summary: Summary, table: EventTable) -> dict[str, object]:
    return {
        "days": {day: _with_cost(totals) for day, totals in summary.days.items()},
        "models": [_model(model) for model in summary.models],
        "labels": _by(table, "label"),
        "tenants": _by(table, "tenant", "budget_warnings"),
    }


def _by(table: EventTable, field: str, *more: str) -> Iterator[dict[str, object]]:
    for name, totals in table.by(field):
        yield {field: name, **_with_cost(totals, "calls", *OUTCOMES, *more)}


def _model(model: ModelSummary) -> dict[str, object]:
    daily = "requests", "input_tokens", "output_tokens", "refusals"
    return {
        "pool": model.pool,
        "model": model.model,
        **_with_cost(model.totals, "answers", *OUTCOMES, "waits", "fallbacks", "shrinks"),
        "peak_rpm": model.peak_minute["requests"],
        "peak_tpm": model.peak_minute["input_tokens"],
        **{f"{name}s": dict(kinds.most_common()) for name, kinds in model.kinds.items()},
        "waited": round(model.totals["waited"], 3),
        "days": {day: _with_cost(totals, *daily) for day, totals in model.days.items()},
        "suggested_limits": model.suggested_limits or None,
    }


def _with_cost(totals: Totals, *names: str) -> dict[str, object]:
    """The named figures and the cost. A cost that is wholly unknown is `None`, and not 0."""
    unknown = totals["unpriced"] + totals["untraced"]
    cost = round(totals["cost"], 9) if totals["cost"] or not unknown else None
    return {**{name: totals[name] for name in names}, "cost": cost, "unknown_cost_calls": unknown}
