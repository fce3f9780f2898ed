"""`gemini-quota report`: traffic, refusals and waits from a file of events."""

from collections.abc import Callable
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TextIO

import click

from gemini_quota._cli.event_file import EventFile
from gemini_quota._cli.summary import Summary, Usage, summarise
from gemini_quota._cli.terminal import (
    TEXT_FILE,
    echo_json,
    heading,
    json_option,
    labelled,
    printable,
    table,
)
from gemini_quota._report.advice import duration


@click.command()
@click.argument("file", metavar="EVENTS.jsonl", type=TEXT_FILE)
@click.option(
    "--plot",
    metavar="FILE.png",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also draw each minute's traffic and refusals. SVG and PDF work too.",
)
@json_option
def report(file: TextIO, plot: Path | None, as_json: bool) -> None:
    """Summarise the events that the JsonLines hook wrote.

    Gives peaks, daily totals, refusals, waits and suggested Limits for each model of each pool.
    Broken lines are named and left out, and make the exit status 1.
    """
    draw = _plotter(plot) if plot else None
    events = EventFile(file)
    summary = summarise(events)
    if summary:
        if as_json:
            echo_json(_as_data(summary, events))
        else:
            click.echo(_as_text(summary))
    for number, problem in events.problems.items():
        click.echo(printable(f"Line {number} is not an event: {problem}"), err=True)
    if summary is None:
        raise click.ClickException(
            "No events found. Give the UTF-8 file that QuotaGuard(on_event=JsonLines(path)) writes."
        )
    if draw and plot:
        try:
            draw(summary, plot)
        except OSError as error:
            raise click.FileError(str(plot), error.strerror) from error
    if events.broken:
        raise click.ClickException(f"The report leaves out {_count(events.broken, 'broken line')}.")


def _plotter(path: Path) -> Callable[[Summary, Path], None]:
    """Fail before a long file is read, not after."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("Use a name ending in .png, .svg or .pdf.", param_hint="--plot")
    try:
        from gemini_quota._cli.plot import draw
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error
    return draw


def _as_data(summary: Summary, events: EventFile) -> dict[str, object]:
    return {
        "start": summary.start.isoformat(),
        "end": summary.end.isoformat(),
        "models": [
            {
                "pool": usage.pool,
                "model": usage.model,
                "answers": usage.events["answer"],
                "peak_rpm": usage.peak_rpm,
                "peak_tpm": usage.peak_tpm,
                "refusals": dict(usage.refusals.most_common()),
                "waits": usage.events["wait"],
                "waited": round(usage.waited, 3),
                "fallbacks": usage.events["fallback"],
                "shrinks": usage.events["shrink"],
                "days": {day: asdict(totals) for day, totals in usage.days.items()},
                "suggested_limits": usage.suggested_limits or None,
            }
            for usage in summary.usages
        ],
        "broken": events.broken,
        "broken_lines": list(events.problems),
    }


def _as_text(summary: Summary) -> str:
    answers = sum(usage.events["answer"] for usage in summary.usages)
    refusals = sum(usage.events["refusal"] for usage in summary.usages)
    waited = sum(usage.waited for usage in summary.usages)
    overview = (
        f"{summary.start:%Y-%m-%d %H:%M} to {summary.end:%Y-%m-%d %H:%M} UTC: "
        f"{_count(answers, 'answer')}, {_count(refusals, 'refusal')}, {duration(waited)} waited"
    )
    return "\n\n".join([overview, *(_section(usage, answers) for usage in summary.usages)])


def _section(usage: Usage, all_answers: int) -> str:
    events = usage.events
    peaks = f"{_count(usage.peak_rpm, 'request')}, {_count(usage.peak_tpm, 'input token')}"
    refusals = ", ".join(f"{count:,} {kind}" for kind, count in usage.refusals.most_common())
    remedies = [
        _count(events[name], name) for name in ("wait", "fallback", "shrink") if events[name]
    ]
    limits = ", ".join(f"{name}={limit:_}" for name, limit in usage.suggested_limits.items())
    facts = [
        ("Answers", f"{events['answer']:,} ({events['answer'] / (all_answers or 1):.0%} of all)"),
        ("Peak minute", peaks),
        ("Refusals", refusals or "none"),
        ("Remedies", ", ".join(remedies)),
        ("Answers waited", duration(usage.waited) if usage.waited else None),
        ("Suggested", f"Limits({limits})" if limits else "nothing: no minute limit is known"),
    ]
    days = [
        ("Day (Pacific)", "Requests", "Input tokens", "Output tokens", "Refusals"),
        *((day, *map("{:,}".format, astuple(totals))) for day, totals in usage.days.items()),
    ]
    return f"{heading(f'{usage.model} in pool {usage.pool}')}\n{labelled(facts)}\n\n{table(days)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
