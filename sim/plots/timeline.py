"""What the bus, the array and each unit do in a window of cycles."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from hw.interfaces.register_map import ACTIVITIES
from sim.plots.figures import BLUE, GREEN, GREY, ORANGE, RED, SKY, new_figure
from sim.probe_names import PROBES, WAITS
from sim.profiler import Span
from sim.unit_profile import TrackStretch, track_title

_BUS_LEGEND = {
    "payload": ("moves payload", BLUE),
    "overhead": ("moves overhead", SKY),
    "memory": ("waits for memory", ORANGE),
    "arithmetic": ("waits for arithmetic", "#dddddd"),
}
_WIDTH_INCHES, _TRACK_INCHES = 9, 0.22
# Of the window: the room that a letter of an operation's name takes, flat and upright.
_FLAT_LETTER, _UPRIGHT_NAME = 1 / 115, 1 / 100
_BAR_HEIGHT = 0.85


def timeline(
    spans: Sequence[Span], stretches: Sequence[TrackStretch], window: range, title: str
) -> Figure:
    """A bar's height is the share of its cycles in which its track was set."""
    spans = [
        each
        for each in spans
        if each.start < window.stop and each.start + each.cycles > window.start
    ]
    stretches = [each for each in stretches if each.start < window.stop and each.end > window.start]
    tracks = [track for track in PROBES if any(each.track == track for each in stretches)]

    heights = [0.65, 0.7, _TRACK_INCHES * len(tracks)]
    figure = new_figure(title, width=_WIDTH_INCHES, height=sum(heights) + 1.3)
    names, bus, units = figure.subplots(3, sharex=True, height_ratios=heights)
    _draw_operations(names, [bus, units], stretches, window)
    _draw_bus(bus, spans)
    _draw_tracks(units, tracks, stretches)
    units.set(xlim=(window.start, window.stop), xlabel="Cycle")
    units.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axes in (names, bus, units):
        axes.tick_params(labelsize=8)
    figure.legend(loc="outside lower center", ncols=len(ACTIVITIES), frameon=False, fontsize=8)
    return figure


def _draw_operations(
    axes: Axes, ruled: Sequence[Axes], stretches: Sequence[TrackStretch], window: range
) -> None:
    """The names of the array's operations, with a rule where each starts."""
    of_array = (each for each in stretches if each.of_array)
    for (_, _, name), group in groupby(
        of_array, lambda each: (each.step, each.layer, each.operation)
    ):
        parts = list(group)
        start, end = (
            max(parts[0].start, window.start),
            min(max(each.end for each in parts), window.stop),
        )
        share = (end - start) / len(window)
        if share < _UPRIGHT_NAME:
            continue
        rotation = 0 if share > len(name) * _FLAT_LETTER else 90
        axes.text(
            (start + end) / 2, 0.05, name, rotation=rotation, ha="center", va="bottom", size=8
        )
        for each in (axes, *ruled):
            each.axvline(start, color=GREY, linewidth=0.4)
    axes.set_axis_off()


def _draw_bus(axes: Axes, spans: Sequence[Span]) -> None:
    starts, widths = [span.start for span in spans], [span.cycles for span in spans]
    below = [0.0] * len(spans)
    for name in ACTIVITIES:
        shares = [100 * span.counts[name] / span.cycles for span in spans]
        label, colour = _BUS_LEGEND[name]
        axes.bar(starts, shares, widths, below, align="edge", color=colour, label=f"Bus {label}")
        below = [low + share for low, share in zip(below, shares, strict=True)]
    axes.set(ylim=(0, 100), yticks=(0, 50, 100))
    axes.set_ylabel("bus, %", size=8, rotation=0, ha="right", va="center")


def _draw_tracks(axes: Axes, tracks: Sequence[str], stretches: Sequence[TrackStretch]) -> None:
    for row, track in enumerate(reversed(tracks)):
        own = [each for each in stretches if each.track == track]
        starts, widths = [each.start for each in own], [each.end - each.start for each in own]
        heights = [_BAR_HEIGHT * each.cycles / (each.end - each.start) for each in own]
        colour = RED if track in WAITS else BLUE if track == "array" else GREEN
        # An outline keeps a stretch visible that is narrower than a dot.
        axes.bar(starts, heights, widths, row, align="edge", color=colour, ec=colour, lw=0.2)
        axes.axhline(row, color="#dddddd", linewidth=0.4, zorder=0)
    middles = [row + _BAR_HEIGHT / 2 for row in range(len(tracks))]
    axes.set_yticks(middles, [track_title(track) for track in reversed(tracks)])
    axes.set_ylim(0, len(tracks))
    axes.tick_params(axis="y", length=0)
