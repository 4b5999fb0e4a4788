"""Where the cycles went, from the counters that the core shows on its profile port."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hw.interfaces.profile import SPAN
from hw.interfaces.register_map import ACTIVITIES
from model_tools.formats import Ints
from model_tools.stream.encoding import Op
from sim.recorder import SPAN_WORDS

_NAMES = {Op.SCORES: "attention", Op.EMBED: "embedding", Op.CLASSIFY: "classifier"}
_OUTSIDE_LAYERS = (Op.SETUP, Op.ROTATIONS, Op.EMBED, Op.NORM, Op.CLASSIFY)


@dataclass(frozen=True, kw_only=True)
class Span:
    """The cycles from `start` in which one operation's words were due on the bus, by activity."""

    step: int
    layer: int | None
    operation: str
    start: int
    counts: dict[str, int]

    @property
    def cycles(self) -> int:
        return sum(self.counts.values())


def place_of(layer: int, op: Op) -> tuple[int | None, str]:
    """An operation's layer, if it is in one, and its name."""
    return None if op in _OUTSIDE_LAYERS else layer, _NAMES.get(op, op.name.lower())


def decode_spans(words: Ints) -> list[Span]:
    """The spans of one run, up to the end of its last step."""
    spans: list[Span] = []
    before, step, start = dict.fromkeys(ACTIVITIES, 0), 0, 0
    for record in words.reshape(-1, SPAN_WORDS).astype("<u4"):
        shown: Any = SPAN.from_bits(int.from_bytes(record.tobytes(), "little") % (1 << SPAN.size))
        # The counters wrap, but not twice in one operation.
        counts = {name: (shown.counts[name] - before[name]) % (1 << 32) for name in ACTIVITIES}
        before, op = {name: shown.counts[name] for name in ACTIVITIES}, Op(shown.op)
        layer, name = place_of(shown.layer, op)
        spans.append(Span(step=step, layer=layer, operation=name, start=start, counts=counts))
        step, start = step + shown.step_end, start + spans[-1].cycles
    return [span for span in spans if span.step < step and span.cycles]


def totals(spans: Iterable[Span], *fields: str) -> dict[tuple[Any, ...], dict[str, int]]:
    """Cycles by activity, for each value of the spans' `fields`, in order of appearance."""
    sums: dict[tuple[Any, ...], dict[str, int]] = defaultdict(lambda: dict.fromkeys(ACTIVITIES, 0))
    for span in spans:
        for name, cycles in span.counts.items():
            sums[tuple(getattr(span, field) for field in fields)][name] += cycles
    return dict(sums)


def perfetto_trace(spans: Sequence[Span], microseconds: float) -> dict[str, Any]:
    """The Trace Event JSON that Perfetto opens. A cycle takes `microseconds`."""
    thread = {"name": "thread_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "bus"}}
    events: list[dict[str, Any]] = [thread]

    def add(name: str, start: int, counts: dict[str, int]) -> None:
        times = {"ts": start * microseconds, "dur": sum(counts.values()) * microseconds}
        events.append({"name": name, "ph": "X", "pid": 1, "tid": 1, "args": counts} | times)

    by_step, by_layer = totals(spans, "step"), totals(spans, "step", "layer")
    for span in spans:
        if counts := by_step.pop((span.step,), None):
            add(f"step {span.step}", span.start, counts)
        if span.layer is not None and (counts := by_layer.pop((span.step, span.layer), None)):
            add(f"layer {span.layer}", span.start, counts)
        add(span.operation, span.start, span.counts)
        shares = {name: 100 * cycles / span.cycles for name, cycles in span.counts.items()}
        events.append(
            {"name": "bus %", "ph": "C", "pid": 1, "ts": span.start * microseconds, "args": shares}
        )
    return {"traceEvents": events, "displayTimeUnit": "ns"}
