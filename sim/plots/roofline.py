"""A run's passes, under the limits that its memory and its array set."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from sim.plots.figures import BLUE, GREEN, GREY, RED, new_figure

_STYLES = (("o", BLUE), ("s", RED), ("^", GREEN))
# How far the axes reach beyond the points and the roof's corner, as a factor.
_MARGIN = 4


class PassWork(NamedTuple):
    """`macs` are the multiply-adds that its kept tokens need."""

    macs: float
    payload_bytes: float
    cycles: int


def roofline(
    passes: Mapping[str, Sequence[PassWork]],
    title: str,
    *,
    bytes_per_cycle: float,
    macs_per_cycle: int,
) -> Figure:
    """`passes` has up to three kinds, by their names in the legend."""
    figure = new_figure(title, width=6, height=4)
    axes, corner = figure.subplots(), macs_per_cycle / bytes_per_cycle
    every = [each for kind in passes.values() for each in kind]
    intensities = [corner, *(each.macs / each.payload_bytes for each in every)]
    left, right = min(intensities) / _MARGIN, max(intensities) * _MARGIN

    memory_roof = f"Memory: {bytes_per_cycle:.4g} bytes a cycle"
    axes.plot(
        [left, corner], [left * bytes_per_cycle, macs_per_cycle], color="black", label=memory_roof
    )
    array_roof = f"Array: {macs_per_cycle:,} multiply-adds a cycle"
    axes.plot([corner, right], [macs_per_cycle] * 2, "--", color=GREY, label=array_roof)
    for (name, kind), (marker, colour) in zip(passes.items(), _STYLES, strict=False):
        points = [(each.macs / each.payload_bytes, each.macs / each.cycles) for each in kind]
        if points:
            axes.plot(
                *zip(*points, strict=True), marker, color=colour, fillstyle="none", label=name
            )

    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.set(xlim=(left, right), xlabel="Multiply-adds a byte of payload")
    axes.set(ylim=(None, 2 * macs_per_cycle), ylabel="Multiply-adds a cycle")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", fontsize=8)
    return figure
