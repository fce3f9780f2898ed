"""The report for a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from gemini_quota._cli.summary import Summary, Usage
from gemini_quota._cli.terminal import counted, heading, labelled, printable, shortened, table
from gemini_quota._cli.trail import OUTCOMES, Degraded, Trail
from gemini_quota._report.advice import duration

MAX_LABELS = 20


def headline(summary: Summary) -> str:
    answers = sum(usage.events["answer"] for usage in summary.usages)
    refusals = sum(usage.events["refusal"] for usage in summary.usages)
    waited = sum(usage.waited for usage in summary.usages)
    cost = summary.cost
    lines = [
        f"{summary.start:%Y-%m-%d %H:%M} to {summary.end:%Y-%m-%d %H:%M} UTC: "
        f"{counted(answers, 'answer')}, {counted(refusals, 'refusal')}, {duration(waited)} waited"
    ]
    if answers > cost.unrecorded or summary.outcomes.total():
        lines.append(f"Calls: {_outcomes(summary.outcomes)}. Estimated cost: {cost}")
    if cost.unrecorded:
        lines.append(
            f"Version 0.1 logged {counted(cost.unrecorded, 'answer')} here. "
            "It did not record cost, or which calls failed, were cut or fell back."
        )
    return "\n".join(lines)


def figures(summary: Summary, trail: Trail) -> Iterator[str]:
    answers = sum(usage.events["answer"] for usage in summary.usages)
    for usage in summary.usages:
        yield f"\n{_section(usage, answers)}"
    if len(summary.usages) > 1 and summary.cost.known:
        days = [(day, str(cost)) for day, cost in summary.daily_costs.items()]
        yield f"\n{heading('All models')}\n{table([('Day (Pacific)', 'Estimated cost'), *days])}"
    yield from _labels(trail)


def degraded(trail: Trail) -> Iterator[str]:
    """A line for each call, unwrapped so that grep finds all of it."""
    for call in trail.degraded():
        when = f"{call.time:%Y-%m-%d %H:%M:%S}"
        fields = call.label or "-", call.call or "-", when, call.model, _story(call)
        yield printable("  ".join(fields))


def _section(usage: Usage, all_answers: int) -> str:
    events = usage.events
    peaks = f"{counted(usage.peak_rpm, 'request')}, {counted(usage.peak_tpm, 'input token')}"
    refusals = ", ".join(f"{count:,} {kind}" for kind, count in usage.refusals.most_common())
    remedies = [
        counted(events[name], name) for name in ("wait", "fallback", "shrink") if events[name]
    ]
    limits = ", ".join(f"{name}={limit:_}" for name, limit in usage.suggested_limits.items())
    facts = [
        ("Answers", f"{events['answer']:,} ({events['answer'] / (all_answers or 1):.0%} of all)"),
        ("Degraded calls", _outcomes(usage.outcomes) if usage.outcomes.total() else None),
        ("Estimated cost", str(usage.cost) if events["answer"] or usage.cost.known else None),
        ("Peak minute", peaks),
        ("Refusals", refusals or "none"),
        ("Remedies", ", ".join(remedies)),
        ("Answers waited", duration(usage.waited) if usage.waited else None),
        ("Suggested", f"Limits({limits})" if limits else "nothing: no minute limit is known"),
    ]
    days = [("Day (Pacific)", "Requests", "Input tokens", "Output tokens", "Refusals", "Cost")]
    for day, totals in usage.days.items():
        counts = totals.requests, totals.input_tokens, totals.output_tokens, totals.refusals
        requests, inputs, outputs, refused = map("{:,}".format, counts)
        cost = str(totals.cost) if totals.requests or totals.cost.known else "-"
        days.append((day, requests, inputs, outputs, refused, cost))
    return f"{heading(f'{usage.model} in pool {usage.pool}')}\n{labelled(facts)}\n\n{table(days)}"


def _labels(trail: Trail) -> Iterator[str]:
    labels = trail.by_label()
    rows = [
        (shortened(label), f"{calls:,}", *(f"{outcomes[name]:,}" for name in OUTCOMES), str(cost))
        for label, (calls, cost, outcomes) in islice(labels, MAX_LABELS)
    ]
    if rows:
        header = "Label", "Calls", *(_words(name).capitalize() for name in OUTCOMES), "Cost"
        yield f"\n{heading('Labels, by estimated cost')}\n{table([header, *rows])}"
    if others := sum(1 for _ in labels):
        yield f"  --json has {counted(others, 'more label')}."


def _outcomes(counts: Counter[str]) -> str:
    shown = (name for name in OUTCOMES if counts[name] or name != "handed_over")
    return ", ".join(f"{counts[name]:,} {_words(name)}" for name in shown)


def _story(call: Degraded) -> str:
    changes = [_change(setting, change) for setting, change in (call.shrunk or {}).items()]
    parts = " and ".join(map(_words, call.outcomes)), ", ".join(changes), call.detail
    return "; ".join(filter(None, parts))


def _change(setting: str, change: Any) -> str:
    if not isinstance(change, dict):
        return _words(setting)
    before = change.get("before") or "the default"
    return f"{_words(setting)} from {before} to {change.get('after')}"


def _words(name: str) -> str:
    return name.replace("_", " ")
