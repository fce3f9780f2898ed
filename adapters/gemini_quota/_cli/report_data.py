"""The report as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from gemini_quota._cli.event_file import EventFile
from gemini_quota._cli.summary import Summary, Totals, Usage
from gemini_quota._cli.trail import OUTCOMES, Trail


def overview(summary: Summary, events: EventFile) -> dict[str, object]:
    return {
        "start": summary.start.isoformat(),
        "end": summary.end.isoformat(),
        **_outcomes(summary.outcomes),
        **summary.cost.as_data(),
        "untraced_answers": summary.cost.unrecorded,
        "broken": events.broken,
        "broken_lines": list(events.problems),
    }


def figures(summary: Summary, trail: Trail) -> dict[str, object]:
    return {
        "days": {day: cost.as_data() for day, cost in summary.daily_costs.items()},
        "models": [_model(usage) for usage in summary.usages],
        "labels": (
            {"label": label, "calls": calls, **_outcomes(outcomes), **cost.as_data()}
            for label, (calls, cost, outcomes) in trail.by_label()
        ),
    }


def degraded(trail: Trail) -> Iterator[dict[str, object]]:
    return (asdict(call) | {"time": call.time.isoformat()} for call in trail.degraded())


def _model(usage: Usage) -> dict[str, object]:
    return {
        "pool": usage.pool,
        "model": usage.model,
        "answers": usage.events["answer"],
        **_outcomes(usage.outcomes),
        **usage.cost.as_data(),
        "peak_rpm": usage.peak_rpm,
        "peak_tpm": usage.peak_tpm,
        "refusals": dict(usage.refusals.most_common()),
        "waits": usage.events["wait"],
        "waited": round(usage.waited, 3),
        "fallbacks": usage.events["fallback"],
        "shrinks": usage.events["shrink"],
        "days": {day: _day(totals) for day, totals in usage.days.items()},
        "suggested_limits": usage.suggested_limits or None,
    }


def _day(totals: Totals) -> dict[str, object]:
    return {**asdict(totals), **totals.cost.as_data()}


def _outcomes(counts: Counter[str]) -> dict[str, int]:
    return {name: counts[name] for name in OUTCOMES}
