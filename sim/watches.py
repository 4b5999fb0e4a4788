"""The main signals of a design, gathered in a scope `watch` of its waveform.

They are attached after the design has been elaborated, and only read it. States and operations
are spelt out as ASCII. `sim.layout` lists them for a viewer.
"""

from collections.abc import Iterator, Mapping
from enum import EnumType
from typing import Any

from amaranth import Fragment, Module, Signal, Value
from amaranth.lib import data, wiring

from hw.attention.multi_head import MultiHeadAttention
from hw.attention.rope import Rope
from hw.core.core import Core
from hw.decoder.datapath import Datapath
from hw.decoder.decoder import Decoder
from hw.decoder.dispatcher import Dispatcher
from hw.decoder.feed_forward import FeedForward
from hw.matrix.rms_norm import RmsNorm
from model_tools.formats import WIDE
from model_tools.stream.encoding import Op
from sim.hierarchy import state_machines, units
from sim.layout import SCOPE, Watch

_VECTOR_UNITS = {
    "rms_norm": RmsNorm,
    "rope": Rope,
    "attention": MultiHeadAttention,
    "swiglu": FeedForward,
}
# Submodules that nearly every path starts with, and that a name need not repeat.
_ENCLOSING = ("core", "engine", "decoder", "datapath")
# A value, and for one that is shown as text, the name of each of its values.
_Shown = Any | tuple[Any, Mapping[int, str]]


def add_watches(design: Any) -> str:
    """Attach them to the fragment `design`: a core's units, or else a lone unit's ports.

    Returns comments for the end of its Verilog, which `sim.layout` reads.
    """
    groups = _core_groups(design) if units(design, Core) else {"ports": _ports(design)}
    groups["states"] = {
        "_".join(part for part in path if part not in _ENCLOSING) or "top": (state, names)
        for path, state, names in state_machines(design)
    }

    m, comments = Module(), []
    for group, members in groups.items():
        m.submodules[group] = inner = Module()
        for name, shown in members.items():
            if watch := _watch(inner, group, name, shown):
                comments.append(watch.comment())
    design.add_subfragment(Fragment.get(m, None), SCOPE)
    return "".join(comments)


def _watch(m: Module, group: str, name: str, shown: _Shown) -> Watch | None:
    if not isinstance(shown, tuple) and isinstance(shown.shape(), EnumType):
        shown = shown, {member.value: member.name for member in shown.shape()}
    if isinstance(shown, tuple):
        value, names = shown
        letters = max(map(len, names.values()))
        signal = Signal(8 * letters, name=name)
        with m.Switch(Value.cast(value)):
            for number, text in names.items():
                with m.Case(number):
                    m.d.comb += signal.eq(int.from_bytes(text.ljust(letters).encode()))
        return Watch(group, name, len(signal), "text")

    value = Value.cast(shown)
    if not len(value):
        return None
    # Amaranth drops a module that has only new names for signals, and no logic.
    m.d.comb += Signal(value.shape(), name=name).eq(value | 0)
    radix = "signed" if value.shape().signed else "hex" if len(value) >= 32 else "decimal"
    return Watch(group, name, len(value), radix)


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A structure's leaves."""
    if isinstance(value, data.View) and isinstance(value.shape(), data.StructLayout):
        for field, _ in value.shape():
            yield from _fields(f"{name}_{field}", value[field])
    else:
        yield name, value


def _ports(design: Any) -> dict[str, _Shown]:
    unit = units(design, wiring.Component)[0]
    return {
        name: leaf
        for path, _, value in unit.signature.flatten(unit)
        for name, leaf in _fields("_".join(str(part) for part in path if part != "payload"), value)
    }


def _core_groups(design: Any) -> dict[str, dict[str, _Shown]]:
    core, decoder = units(design, Core)[0], units(design, Decoder)[0]
    dispatcher, trace = units(design, Dispatcher)[0], units(design, Datapath)[0].trace
    bus, columns = core.memory, range(len(trace.p.columns))
    groups: dict[str, dict[str, _Shown]] = {
        "step": {
            "position": decoder.position,
            "layer": decoder.progress.layer,
            "operation": _operation(decoder.progress.op),
            "sample": decoder.token,
        },
        "memory": {
            "read_request": bus.ar.valid,
            "read_address": bus.ar.p.addr,
            "read_beat": bus.r.valid,
            "write_beat": bus.w.valid,
        },
        "array": {
            "has_word": dispatcher.words.valid,
            "beat": dispatcher.beats.valid,
            "awaits_vector": dispatcher.waiting,
            "paused": dispatcher.pause,
        },
        "rows": {"row_operation": _operation(trace.p.op)},
    }
    for column in columns:
        value = trace.p.value.word_select(column, WIDE.bits).as_signed()
        groups["rows"] |= {f"valid_{column}": trace.p.columns[column], f"value_{column}": value}
    for name, kind in _VECTOR_UNITS.items():
        unit: Any = units(design, kind)[0]
        taken = unit.i.p.value if kind is Rope else unit.i.p.wide
        groups[name] = {"in_valid": unit.i.valid, "in_value": taken, "out_valid": unit.o.valid}
        groups[name] |= _fields("out_value", unit.o.p.value)
    return groups


def _operation(op: Any) -> _Shown:
    return op, {member.value: member.name for member in Op}
