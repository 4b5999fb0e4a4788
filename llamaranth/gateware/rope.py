"""Rotary position embedding of a vector of heads."""

import math

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.attention import rope
from hw.lib.pipeline import assign, fires
from llamaranth.gateware.values import ELEMENT, ResultQueue, heads_config, small_core
from model_tools.errors import InputError
from model_tools.formats import TILE
from model_tools.reference.units import phase_steps


class Rope(wiring.Component):
    """Turns elements 2k and 2k + 1 of each head by `position` * theta**(-2k / head_dim) radians.

    Ports:
        position: It must hold while a vector's first element is on offer.
        i: A vector of any number of whole heads.
        o: The same, turned.
        saturated: Pulses when a result is clipped.

    Latency: 7 cycles from a pair's second element. A new position first takes a few cycles for each
    pair of a head. Throughput: 1 element per cycle. Reference: `reference.units.rope`.
    """

    position: Signal
    i: stream.Interface
    o: stream.Interface
    saturated: Signal

    def __init__(self, *, head_dim: int, context: int, theta: float = 10000.0) -> None:
        if not isinstance(theta, int | float) or not 1 <= theta < math.inf:
            raise InputError(f"theta must be a number from 1 up, not {theta!r}")
        config = heads_config(heads=1, kv_heads=1, head_dim=head_dim, context=context, theta=theta)
        self._head_dim, self._frequencies = head_dim, phase_steps(config).tolist()
        self._core = small_core(max_head_dim=max(head_dim, 8), max_context=max(context, TILE))
        vector = stream.Signature(ELEMENT)
        super().__init__(
            {"position": In(range(context)), "i": In(vector), "o": Out(vector), "saturated": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rope = unit = rope.Rope(core=self._core)
        m.submodules.results = results = ResultQueue(core=self._core, latency_cycles=unit.LATENCY)
        wiring.connect(m, results.o, wiring.flipped(self.o))
        m.d.sync += self.saturated.eq(unit.saturated)

        index = Signal(range(self._head_dim))
        with m.If(fires(self.i)):
            m.d.sync += index.eq(Mux(index == self._head_dim - 1, 0, index + 1))
        m.d.comb += [
            unit.i.valid.eq(fires(self.i)),
            *assign(unit.i.p, value=self.i.p.value, index=index, tag=self.i.p.last),
            results.i.valid.eq(unit.o.valid),
            *assign(results.i.p, value=unit.o.p.value, last=unit.o.p.tag),
        ]

        pair = Signal(range(len(self._frequencies)))
        last_pair = pair == len(self._frequencies) - 1
        m.d.comb += assign(unit.frequencies.p, data=Array(self._frequencies)[pair], last=last_pair)
        has_table = Signal()
        with m.FSM():
            with m.State("IDLE"), m.If(self.i.valid):
                m.d.sync += [unit.position.eq(self.position), pair.eq(0), has_table.eq(1)]
                m.next = "FREQUENCIES"
                with m.If(has_table & (unit.position == self.position)):
                    m.next = "TURN"
            with m.State("FREQUENCIES"):
                m.d.comb += unit.frequencies.valid.eq(1)
                with m.If(unit.frequencies.ready):
                    m.d.sync += pair.eq(pair + 1)
                    with m.If(last_pair):
                        m.next = "TABLE"
            with m.State("TABLE"), m.If(unit.loaded):
                m.next = "TURN"
            with m.State("TURN"):
                m.d.comb += self.i.ready.eq(~results.full)
                with m.If(fires(self.i) & self.i.p.last):
                    m.next = "IDLE"
        return m
