"""Probes that tell a harness what each unit does in every cycle.

They are attached to a design after it has been elaborated, and only read its units' ports. So they
change nothing in a simulation, and no build has them.
"""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, ClockSignal, Const, Fragment, Instance, Module, Mux, Signal, Value

from hw.attention.kv_cache import KvCache
from hw.attention.rope import Rope
from hw.attention.softmax import OnlineSoftmax
from hw.core.core import Core
from hw.core.profiler import Profiler
from hw.decoder.decoder import Decoder
from hw.decoder.dispatcher import Dispatcher
from hw.decoder.feed_forward import FeedForward
from hw.decoder.sampler import Sampler
from hw.interfaces.operations import TILE_OPS, is_op
from hw.lib.pipeline import fires
from hw.matrix.feeder import Feeder
from hw.matrix.rms_norm import RmsNorm
from hw.matrix.scaler import RowScaler
from hw.memory.address_generator import AddressGenerator
from hw.recurrent.block import RecurrentBlock
from model_tools.stream.encoding import Op
from sim.hierarchy import fragments_of, units
from sim.probe_names import LAYER_SHIFT, PROBES

_PROBE = """
module llamaranth_probe #(parameter NUMBER = 0) (input clk, input [31:0] value);
  import "DPI-C" function void note_probe(input int number, input int value);
  always @(posedge clk) if (value != 0) note_probe(NUMBER, value);
endmodule
"""


def add_probes(design: Any) -> str:
    """Attach them to the core in the fragment `design`. Returns the Verilog that they need."""
    [(_, core)] = fragments_of(design, Core)
    [profiler], [decoder] = units(core, Profiler), units(core, Decoder)
    m, progress = Module(), decoder.progress
    op = Mux(progress.op == Op.MIX, Op.SCORES, progress.op)
    values = {
        **_array_states(m, core, running=profiler.busy),
        **{name: _any(busy) for name, busy in _other_units(core).items()},
        "running": profiler.busy,
        "step_end": profiler.step_end,
        "place": op | (progress.layer << LAYER_SHIFT),
    }
    for number, name in enumerate(PROBES):
        value = Signal(32, name=f"{name}_value")
        m.d.comb += value.eq(values[name])
        m.submodules[name] = Instance(
            "llamaranth_probe", p_NUMBER=number, i_clk=ClockSignal(), i_value=value
        )
    core.add_subfragment(Fragment.get(m, None), "probes")
    return _PROBE


def _any(conditions: Iterable[Value]) -> Value:
    return Cat(*conditions).any()


def _array_states(m: Module, core: Any, *, running: Value) -> dict[str, Value]:
    [dispatcher], [feeder] = units(core, Dispatcher), units(core, Feeder)
    [generator] = units(core, AddressGenerator)
    offered, op = dispatcher.micro_ops.valid, dispatcher.micro_ops.p.op
    started = Signal()  # The micro-op on offer.
    m.d.sync += started.eq(
        running & (started | dispatcher.micro_op_start) & ~fires(dispatcher.micro_ops)
    )

    is_table = is_op(op, Op.SETUP, Op.ROTATIONS)
    starved = started & ~dispatcher.words.valid & ~is_table & (op != Op.STATE)
    attending = generator.instructions.valid & (generator.instructions.p.op == Op.SCORES)
    return {
        "array": dispatcher.beats.valid,
        "weights": starved & ~is_op(op, *TILE_OPS),
        "cache": starved,
        "drain": feeder.words.valid & ~feeder.pause,
        "full_queue": feeder.words.valid,
        "tables": started & is_table,
        "state": started,
        "vector": dispatcher.waiting,
        "tile": offered & ~dispatcher.can_start,
        "cache_write": ~offered & attending,
        "control": Const(1),
    }


def _other_units(core: Any) -> dict[str, list[Value]]:
    def taking(kind: type[Any]) -> list[Value]:
        return [unit.i.valid for unit in units(core, kind)]

    return {
        "scaler": taking(RowScaler),
        "rms_norm": taking(RmsNorm),
        "rope": taking(Rope),
        "softmax": taking(OnlineSoftmax),
        "swiglu": taking(FeedForward),
        "cache_writer": [fires(unit.o) for unit in units(core, KvCache)],
        "sampler": taking(Sampler),
        "recurrent": [
            fires(unit.words) | (unit.rows.valid & (unit.rows.p.tag.op == Op.PROJECT))
            for unit in units(core, RecurrentBlock)
        ],
    }
