"""The comparison as a picture: for each workload, the calls lost, the refusals and the time."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.contenders import (
    LITELLM,
    OURS,
    PYDANTIC_AI,
    STOCK_LANGCHAIN,
    TUNED_LANGCHAIN,
    Contender,
)
from benchmarks.result import Result
from benchmarks.workload import Workload

_COLOURS = dict(
    zip(
        (*OURS, STOCK_LANGCHAIN, TUNED_LANGCHAIN, PYDANTIC_AI, LITELLM),
        ("#14508c", "#4f9bdc", "#6e6e6e", "#a8a8a8", "#e3c79c", "#b9853a"),
        strict=True,
    )
)
_PANELS = {
    "lost": "Calls lost",
    "refused": "Requests refused",
    "seconds": "Seconds: p95, or the whole job",
}
_BAR = 0.8 / len(_COLOURS)


def draw(results: dict[Workload, dict[Contender, Result]], path: Path) -> None:
    figure = Figure(figsize=(11, 1.1 * len(results) + 1), dpi=120, layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (measure, title) in zip(panels, _PANELS.items(), strict=True):
        for position, (contender, colour) in enumerate(_COLOURS.items()):
            own = [everyone[contender] for everyone in results.values()]
            values = [0 if result.stopped else getattr(result, measure) for result in own]
            labels = ["stopped" if r.stopped else f"{getattr(r, measure):,.0f}" for r in own]
            offset = _BAR * (position - (len(_COLOURS) - 1) / 2)
            places = [row + offset for row in range(len(values))]
            bars = axes.barh(places, values, height=0.9 * _BAR, color=colour, label=contender.label)
            axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.set_xscale("symlog", linthresh=10)
        axes.set_xlim(0, 4 * max(axes.dataLim.xmax, 10))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(range(len(results)), [workload.name for workload in results])
    panels[0].set_ylim(len(results) - 0.5, -0.5)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    note = "Shorter is better; log scale above 10. Measured against a simulator, not Gemini."
    figure.supxlabel(note, fontsize=9)
    figure.savefig(path)
