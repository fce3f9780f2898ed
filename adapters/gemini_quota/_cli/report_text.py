"""The report for a terminal."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from gemini_quota._cli import terminal
from gemini_quota._cli.event_table import OUTCOMES, EventTable, Totals
from gemini_quota._cli.summary import ModelSummary, Summary
from gemini_quota._cli.terminal import heading, labelled, printable, shortened
from gemini_quota._report.advice import counted, dollars, duration

MAX_LABELS = 20  # About a screenful.


def headline(summary: Summary) -> Iterator[str]:
    totals = summary.totals
    yield (
        f"{summary.start:%Y-%m-%d %H:%M} to {summary.end:%Y-%m-%d %H:%M} UTC: "
        f"{counted(totals['answers'], 'answer')}, {counted(totals['refusals'], 'refusal')}, "
        f"{duration(totals['waited'])} waited"
    )
    if totals["calls"] or not totals["untraced"]:
        yield f"Calls: {_outcomes(totals)}. Estimated cost: {_cost(totals)}"
    if warnings := totals["budget_warnings"]:
        yield f"A budget passed 80% {counted(warnings, 'time')}."
    if untraced := totals["untraced"]:
        yield f"The first release logged {counted(untraced, 'answer')}, with no cost or outcome."


def figures(summary: Summary, table: EventTable) -> Iterator[str]:
    for model in summary.models:
        yield f"\n{_section(model, summary.totals['answers'])}"
    if len(summary.models) > 1 and summary.totals["cost"]:
        yield f"\n{heading('All models')}\n{_table('Day (Pacific)', summary.days)}"
    yield from _dearest(table, "label")
    yield from _dearest(table, "tenant", "budget_warnings")


def degraded(table: EventTable) -> Iterator[str]:
    """One line for each call. It is not wrapped, so that grep finds all of it."""
    for call in table.degraded():
        changes = ", ".join(_change(*change) for change in (call["shrunk"] or {}).items())
        parts = _words(" and ".join(call["outcomes"])), changes, call["detail"]
        when, story = call["time"][:19].replace("T", " "), "; ".join(filter(None, parts))
        fields = call["label"] or "-", call["call"] or "-", when, call["model"], story
        yield printable("  ".join(fields))


def _dearest(table: EventTable, field: str, *more: str) -> Iterator[str]:
    ranked = table.by(field)
    if dearest := dict(islice(ranked, MAX_LABELS)):
        rows = _table(field.title(), dearest, "calls", *OUTCOMES, *more)
        yield f"\n{heading(f'{field.title()}s, by estimated cost')}\n{rows}"
    if others := sum(1 for _ in ranked):
        yield f"  --json has {counted(others, f'more {field}')}."


def _section(model: ModelSummary, all_answers: int) -> str:
    totals, peak = model.totals, model.peak_minute
    peaks = counted(peak["requests"], "request"), counted(peak["input_tokens"], "input token")
    refusals, failures = (
        ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        for kinds in model.kinds.values()
    )
    remedies = {name: totals[f"{name}s"] for name in ("wait", "fallback", "shrink")}
    limits = ", ".join(f"{name}={limit:_}" for name, limit in model.suggested_limits.items())
    facts = [
        ("Answers", f"{totals['answers']:,} ({totals['answers'] / (all_answers or 1):.0%} of all)"),
        ("Degraded calls", _outcomes(totals) if any(map(totals.get, OUTCOMES)) else None),
        ("Estimated cost", _cost(totals) if totals["answers"] or totals["cost"] else None),
        ("Peak minute", ", ".join(peaks)),
        ("Refusals", refusals or "none"),
        ("Failures", failures),
        ("Remedies", ", ".join(counted(count, name) for name, count in remedies.items() if count)),
        ("Answers waited", duration(totals["waited"]) if totals["waited"] else None),
        ("Suggested", f"Limits({limits})" if limits else "nothing: no minute limit is known"),
    ]
    columns = "requests", "input_tokens", "output_tokens", "refusals"
    days = _table("Day (Pacific)", model.days, *columns)
    return f"{heading(f'{model.model} in pool {model.pool}')}\n{labelled(facts)}\n\n{days}"


def _table(title: str, rows: dict[str, Totals], *columns: str) -> str:
    lines = [(title, *(_words(column).capitalize() for column in columns), "Cost")]
    for name, totals in rows.items():
        lines.append((shortened(name), *(f"{totals[each]:,}" for each in columns), _cost(totals)))
    return terminal.table(lines)


def _cost(totals: Totals) -> str:
    """An unknown cost must not read as nothing."""
    known, unknown = totals["cost"], totals["unpriced"] + totals["untraced"]
    if unknown and known:
        return f"{dollars(known)} + {counted(unknown, 'call')} of unknown cost"
    if unknown:
        return "no price" if totals["unpriced"] else "not recorded"
    return dollars(known) if totals["calls"] else "-"


def _outcomes(totals: Totals) -> str:
    shown = (name for name in OUTCOMES if totals[name] or name != "handed_over")
    return ", ".join(f"{totals[name]:,} {_words(name)}" for name in shown)


def _change(setting: str, change: Any) -> str:
    if not isinstance(change, dict):
        return _words(setting)
    return (
        f"{_words(setting)} from {change.get('before') or 'the default'} to {change.get('after')}"
    )


def _words(name: str) -> str:
    return name.replace("_", " ")
