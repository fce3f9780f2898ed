"""Draw each model's traffic by the minute."""

import math
import warnings
from datetime import UTC, timedelta
from pathlib import Path

from gemini_quota._cli.summary import Summary, Totals, Usage
from gemini_quota._cli.terminal import printable
from gemini_quota._runtime.extras import needs_extra

with needs_extra("plot", "--plot"):
    import matplotlib as mpl
    from matplotlib.axes import Axes
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

MAX_MODELS = 8
_LONGEST_NAME = 40


def draw(summary: Summary, path: Path) -> None:
    usages = sorted(summary.usages, key=lambda usage: -usage.events.total())[:MAX_MODELS]
    # Names come from the file: a dollar sign is not mathematics, nor a missing glyph a problem.
    with (
        mpl.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=(12, 0.9 + 2.1 * len(usages)), dpi=110, layout="constrained")
        grid = figure.subplots(len(usages), 2, sharex=True, squeeze=False)
        for usage, (left, right) in zip(usages, grid, strict=True):
            name = f"{_short(usage.model)} in pool {_short(usage.pool)}"
            left.set_title(name, loc="left", fontweight="bold")
            _panel(left, summary, usage, "requests", usage.suggested_limits.get("rpm"))
            _panel(right, summary, usage, "input_tokens", usage.suggested_limits.get("tpm"))

        marks = {
            mark.get_label(): mark
            for axes in figure.axes
            for mark in axes.get_legend_handles_labels()[0]
        }
        figure.legend(handles=marks.values(), loc="outside upper right", ncols=3, frameon=False)
        figure.supxlabel(_caption(summary), fontsize="medium")
        figure.savefig(path)


def _panel(axes: Axes, summary: Summary, usage: Usage, measure: str, limit: int | None) -> None:
    step = timedelta(minutes=summary.step)
    count = math.ceil((summary.end - summary.start) / step)
    times = [summary.start + number * step for number in range(count + 1)]
    edges = date2num(times)  # type: ignore[no-untyped-call]
    values = [getattr(usage.curve.get(number, Totals()), measure) for number in range(count)]
    axes.stairs(values, edges, fill=True, color="#9dbfe0", label="answered")
    if refused := [number for number, point in usage.curve.items() if point.refusals]:
        middles = [(edges[number] + edges[number + 1]) / 2 for number in refused]
        heights = [values[number] for number in refused]
        axes.plot(middles, heights, "x", color="#c0392b", ms=5, clip_on=False, label="refusals")
    if limit:
        axes.axhline(limit, color="#555555", linestyle="--", linewidth=1, label="suggested limit")

    axes.set_ylabel(f"{measure.replace('_', ' ')} a minute")
    axes.set_ylim(0, 1.1 * max(*values, limit or 1))
    axes.set_xlim(edges[0], edges[-1])
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    dates = AutoDateLocator(UTC, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(dates)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(dates, UTC))  # type: ignore[no-untyped-call]
    axes.spines[["top", "right"]].set_visible(False)


def _caption(summary: Summary) -> str:
    caption = "Times are UTC."
    if summary.step > 1:
        caption += f" Each point is the busiest minute of {summary.step:,}."
    if len(summary.usages) > MAX_MODELS:
        caption += f" These are the busiest {MAX_MODELS} of {len(summary.usages):,} models."
    return caption


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
