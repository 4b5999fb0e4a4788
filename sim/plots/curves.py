"""Speed against one other thing: a position, a latency, or a core's area."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from sim.plots.figures import BLUE, GREY, new_figure

# So that labels do not overlap, each is above the last by this share of the highest speed.
_LABEL_GAP = 0.03


def utilisation_curves(
    curves: Mapping[str, Mapping[int, float]], against: str, title: str
) -> Figure:
    """A line of bus utilisation for each model."""
    figure = new_figure(title, width=6, height=3.6)
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(list(points), [100 * share for share in points.values()], "o-", label=name)
    axes.set(xlabel=against, ylabel="Bus utilisation, %", ylim=(0, 100))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    return figure


class CorePoint(NamedTuple):
    luts: int
    speed: float
    label: str
    fits: bool


def speed_against_area(
    cores: Sequence[CorePoint], title: str, *, speed_unit: str, key: str
) -> Figure:
    """A line joins those that no smaller core beats. `key` says what their labels are."""
    figure = new_figure(title, width=6.5, height=4.2)
    axes = figure.subplots()
    for fits, marker, colour, name in (
        (True, "o", BLUE, "Fits"),
        (False, "x", GREY, "Does not fit"),
    ):
        if points := [(core.luts, core.speed) for core in cores if core.fits == fits]:
            axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=4, label=name)

    front: list[CorePoint] = []
    for core in sorted(cores, key=lambda core: (core.luts, -core.speed)):
        if not front or core.speed > front[-1].speed:
            front.append(core)
    luts, speeds = [core.luts for core in front], [core.speed for core in front]
    name = f"Fastest for its size, labelled {key}"
    axes.step(luts, speeds, where="post", color=BLUE, linewidth=0.7, label=name)
    labelled = 0.0
    for core in front:
        if core.speed > labelled + _LABEL_GAP * speeds[-1]:
            labelled = core.speed
            axes.annotate(
                core.label, core[:2], (-3, 3), textcoords="offset points", ha="right", size=7
            )

    axes.set(xlabel="LUTs", ylabel=speed_unit, xlim=(0, None), ylim=(0, 1.1 * speeds[-1]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure
