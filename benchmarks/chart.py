"""The comparison as a picture: for each workload, who was refused how often and took how long."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import OURS, PEERS, Contender
from benchmarks.race import Result
from benchmarks.workloads import Workload

_COLOURS = dict(
    zip(
        OURS + PEERS,
        ("#14508c", "#4f9bdc", "#6e6e6e", "#a8a8a8", "#e3c79c", "#b9853a"),
        strict=True,
    )
)
_BLANK = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
_BAR = 0.8 / len(_COLOURS)


def draw(results: dict[Workload, dict[Contender, Result]], path: Path) -> None:
    figure = Figure(figsize=(10, 9), dpi=120, layout="constrained")
    refusals, times = figure.subplots(1, 2, sharey=True)
    for position, (contender, colour) in enumerate(_COLOURS.items()):
        own = {workload: everyone[contender] for workload, everyone in results.items()}
        places = [row + _BAR * (position - (len(_COLOURS) - 1) / 2) for row in range(len(own))]
        style = {"height": 0.9 * _BAR, "color": colour}

        bars = refusals.barh(places, [r.refused for r in own.values()], **style)
        bars.set_label(contender.label)
        counts = [f"{r.refused}" + (f" ({r.lost} lost)" if r.lost else "") for r in own.values()]
        refusals.bar_label(bars, counts, padding=3, fontsize=8)

        bars = times.barh(places, [r.seconds / w.possible for w, r in own.items()], **style)
        seconds = [f"{r.seconds:.{1 if w.brief else 0}f} s" for w, r in own.items()]
        times.bar_label(bars, seconds, padding=3, fontsize=8, bbox=_BLANK)

    refusals.set_yticks(range(len(results)), [workload.name for workload in results])
    refusals.set_ylim(len(results) - 0.5, -0.5)
    times.set_xscale("log")
    times.set_xlim(left=0.5)
    times.xaxis.set_major_formatter("{x:g}")
    times.axvline(1, color="black", linewidth=0.8, linestyle=":", zorder=0)
    _dress(refusals, "Requests refused")
    _dress(times, "Time, in multiples of possible (log scale)")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.supxlabel("Shorter is better. Measured against a simulator, not Gemini.", fontsize=9)
    figure.savefig(path)


def _dress(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.margins(x=0.12)
