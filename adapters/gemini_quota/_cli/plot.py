"""Draw each model's traffic and degraded calls by the minute."""

import math
import os
import warnings
from datetime import UTC, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from gemini_quota._cli.summary import ModelSummary, Summary
from gemini_quota._cli.terminal import shortened
from gemini_quota._runtime.extras import needs_extra

with needs_extra("plot", "--plot"):
    import matplotlib as mpl
    from matplotlib.axes import Axes
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

_MOST_MODELS = 8  # More rows would not fit on a page.
_OUTCOME_COLOURS = {
    "failed": "#c0392b",
    "cut": "#e69f00",
    "fell_back": "#5e4fa2",
    "handed_over": "#999999",
}


def draw(summary: Summary, path: Path) -> None:
    models = summary.models[:_MOST_MODELS]
    # Names come from the log, and may hold a dollar sign or a character that the font lacks.
    with (
        mpl.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        columns = 3 if any(map(summary.totals.get, _OUTCOME_COLOURS)) else 2
        size = 6 + 3 * columns, 0.9 + 2.1 * len(models)
        figure = Figure(figsize=size, dpi=110, layout="constrained")
        grid = figure.subplots(len(models), columns, sharex=True, squeeze=False)
        edges = _edges(summary)
        for model, (requests, tokens, *outcomes) in zip(models, grid, strict=True):
            name = f"{shortened(model.model)} in pool {shortened(model.pool)}"
            requests.set_title(name, loc="left", fontweight="bold")
            _traffic(requests, edges, model, "requests", model.suggested_limits.get("rpm"))
            _traffic(tokens, edges, model, "input_tokens", model.suggested_limits.get("tpm"))
            for axes in outcomes:
                _outcomes(axes, edges, model)

        marks = {
            mark.get_label(): mark
            for axes in figure.axes
            for mark in axes.get_legend_handles_labels()[0]
        }
        figure.legend(handles=marks.values(), loc="outside upper right", ncols=7, frameon=False)
        figure.supxlabel(_caption(summary), fontsize="medium")
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def _edges(summary: Summary) -> list[float]:
    step = timedelta(minutes=summary.step)
    count = math.ceil((summary.end - summary.start) / step)
    times = [summary.start + number * step for number in range(count + 1)]
    return list(date2num(times))  # type: ignore[no-untyped-call]


def _traffic(
    axes: Axes, edges: list[float], model: ModelSummary, measure: str, limit: int | None
) -> None:
    values = [model.curve[number][measure] for number in range(len(edges) - 1)]
    axes.stairs(values, edges, fill=True, color="#9dbfe0", label="answered")
    if refused := [number for number, point in model.curve.items() if point["refusals"]]:
        middles = [(edges[number] + edges[number + 1]) / 2 for number in refused]
        heights = [values[number] for number in refused]
        axes.plot(middles, heights, "x", color="#c0392b", ms=5, clip_on=False, label="refusals")
    if limit:
        axes.axhline(limit, color="#555555", linestyle="--", linewidth=1, label="suggested limit")
    _frame(axes, edges, measure.replace("_", " "), max(*values, limit or 1))


def _outcomes(axes: Axes, edges: list[float], model: ModelSummary) -> None:
    """Draw stacked bars. They are outlined, so that one bad minute in a week still shows."""
    base = [0] * (len(edges) - 1)
    for outcome, colour in _OUTCOME_COLOURS.items():
        if counts := {at: point[outcome] for at, point in model.curve.items() if point[outcome]}:
            style: dict[str, Any] = {"color": colour, "edgecolor": colour, "linewidth": 0.6}
            starts, bottoms = [edges[at] for at in counts], [base[at] for at in counts]
            bars = starts, list(counts.values()), edges[1] - edges[0], bottoms
            axes.bar(*bars, align="edge", label=outcome.replace("_", " "), **style)
            base = [height + counts.get(at, 0) for at, height in enumerate(base)]
    _frame(axes, edges, "degraded calls", max(*base, 1))


def _frame(axes: Axes, edges: list[float], measure: str, highest: int) -> None:
    axes.set_ylabel(f"{measure} a minute")
    axes.set_ylim(0, 1.1 * highest)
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
    if len(summary.models) > _MOST_MODELS:
        caption += f" These are the busiest {_MOST_MODELS} of {len(summary.models):,} models."
    return caption
