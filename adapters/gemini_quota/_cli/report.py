"""`gemini-quota report`: traffic, cost and degraded calls from a file of events."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import click

from gemini_quota._cli import report_data, report_text
from gemini_quota._cli.event_file import EventFile
from gemini_quota._cli.event_table import EventTable
from gemini_quota._cli.summary import Summary, summarise
from gemini_quota._cli.terminal import TEXT_FILE, echo_json, json_option, printable
from gemini_quota._report.advice import counted
from gemini_quota._values.events import Event
from gemini_quota._values.tenant import tenant_digest


@click.command()
@click.argument("file", metavar="EVENTS.jsonl", type=TEXT_FILE)
@click.option(
    "--plot",
    metavar="FILE.png",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also draw each minute's traffic, refusals and degraded calls. SVG and PDF work too.",
)
@click.option(
    "--degraded", is_flag=True, help="List the calls that failed, were cut or fell back, by label."
)
@click.option("--tenant", metavar="NAME", help="Only this tenant's calls. A digest works too.")
@json_option
def report(
    file: TextIO, plot: Path | None, degraded: bool, tenant: str | None, as_json: bool
) -> None:
    """Summarise the events that the JsonLines hook wrote.

    Gives peaks, daily totals, refusals, waits and suggested Limits for each model of each pool,
    and the estimated cost by model, day, label and tenant.
    Broken lines are named and left out, and make the exit status 1.
    """
    draw = _plotter(plot) if plot else None
    events = EventFile(file)
    with closing(EventTable()) as table:
        summary = summarise(events if tenant is None else _of_tenant(events, tenant), table)
        if summary and as_json:
            body = (
                {"degraded": table.degraded()} if degraded else report_data.figures(summary, table)
            )
            echo_json({**report_data.overview(summary, events), **body})
        elif summary:
            parts = report_text.degraded(table) if degraded else report_text.figures(summary, table)
            for part in chain(report_text.headline(summary), parts):
                click.echo(part)
    for number, problem in events.problems.items():
        click.echo(printable(f"Line {number} is not an event: {problem}"), err=True)
    if summary is None and tenant is not None:
        raise click.ClickException(f"The log has no events of the tenant {tenant!r}.")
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
        left_out = counted(events.broken, "broken line")
        raise click.ClickException(f"The report leaves out {left_out}.")


def _of_tenant(events: EventFile, name: str) -> Iterator[Event]:
    """The log holds only digests. These events carry the name, so that the report shows it."""
    digests = tenant_digest(name), name
    shown = name.encode(errors="backslashreplace").decode()  # SQLite takes no surrogates.
    return (replace(event, tenant=shown) for event in events if event.tenant in digests)


def _plotter(path: Path) -> Callable[[Summary, Path], None]:
    """Check the name and import matplotlib now, so that a mistake shows before a long read."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("Use a name ending in .png, .svg or .pdf.", param_hint="--plot")
    try:
        from gemini_quota._cli.plot import draw
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error
    return draw
