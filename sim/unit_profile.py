"""When each unit was busy and what the array waited for, from the probes of `sim.probes`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from model_tools.formats import Ints
from model_tools.stream.encoding import Op
from sim.probe_names import ARRAY_STATES, LAYER_SHIFT, PROBES, UNITS, WAITS
from sim.profiler import place_of


@dataclass(frozen=True, kw_only=True)
class TrackStretch:
    """`track` was set in `cycles` of the cycles from `start` until `end`.

    A track is a unit, or one of the array's `WAITS`. `layer` and `operation` are what the array was
    at, or awaited the results of.
    """

    track: str
    step: int
    layer: int | None
    operation: str
    start: int
    end: int
    cycles: int

    @property
    def of_array(self) -> bool:
        """Such stretches count every cycle once."""
        return self.track in ARRAY_STATES


def decode_stretches(records: Ints) -> list[TrackStretch]:
    """In the order in which they start."""
    stretches = []
    for probe, step, place, start, end, cycles in records.tolist():
        layer, op = divmod(place, 1 << LAYER_SHIFT)
        layer, operation = place_of(layer, Op(op))
        track = PROBES[probe]
        stretches.append(
            TrackStretch(
                track=track,
                step=step,
                layer=layer,
                operation=operation,
                start=start,
                end=end,
                cycles=cycles,
            )
        )
    return sorted(stretches, key=lambda stretch: stretch.start)


def track_totals(stretches: Iterable[TrackStretch]) -> Counter[str]:
    totals = Counter[str]()
    for stretch in stretches:
        totals[stretch.track] += stretch.cycles
    return totals


def array_by_operation(stretches: Iterable[TrackStretch]) -> dict[str, Counter[str]]:
    """The array's cycles in each of its states, for each operation in order of appearance."""
    operations: dict[str, Counter[str]] = defaultdict(Counter)
    for stretch in stretches:
        if stretch.of_array:
            operations[stretch.operation][stretch.track] += stretch.cycles
    return dict(operations)


def array_report(totals: Counter[str]) -> dict[str, Any]:
    return {"busy": totals["array"], "waiting": {wait: totals[wait] for wait in WAITS}}


def units_report(stretches: Iterable[TrackStretch]) -> dict[str, dict[str, Any]]:
    """For each unit its `busy` cycles, and for the array the rest by what it was `waiting` for."""
    totals = track_totals(stretches)
    return {unit: {"busy": totals[unit]} for unit in UNITS} | {"array": array_report(totals)}


def track_title(track: str) -> str:
    return f"array waits: {track}" if track in WAITS else track


def perfetto_tracks(stretches: Sequence[TrackStretch], microseconds: float) -> list[dict[str, Any]]:
    """Trace events that give each track a thread. A cycle takes `microseconds`."""
    used = track_totals(stretches)
    threads = {track: 2 + number for number, track in enumerate(PROBES) if used[track]}
    events: list[dict[str, Any]] = [
        {
            "name": "thread_name",
            "ph": "M",
            "pid": 1,
            "tid": thread,
            "args": {"name": track_title(track)},
        }
        for track, thread in threads.items()
    ]
    for each in stretches:
        times = {"ts": each.start * microseconds, "dur": (each.end - each.start) * microseconds}
        event = {"name": each.operation, "ph": "X", "pid": 1, "tid": threads[each.track]}
        events.append(event | times | {"args": {"cycles": each.cycles}})
    return events
