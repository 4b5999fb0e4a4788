"""RMSNorm of a vector."""

import math

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw.lib import arithmetic
from hw.lib.arithmetic import FLOAT, MULTIPLY_LATENCY, NORMALISE_LATENCY
from hw.lib.pipeline import assign, delay, delay_valid, fires, wire
from hw.lib.queue import Queue
from hw.matrix import rms_norm
from llamaranth.gateware.values import ELEMENT, ResultQueue, give_wide, require, small_core
from model_tools.errors import InputError
from model_tools.formats import Floats
from model_tools.reference.units import norm_floor

_WEIGHTED = data.StructLayout({"value": FLOAT, "last": 1})


class RmsNorm(wiring.Component):
    """x / sqrt(mean(x * x) + eps), times a gain for each element.

    Ports:
        i: The vector, of `dim` elements.
        gains: Its gains, each of which is taken with its element.
        o: The result.
        saturated: Pulses when a result is clipped.

    Latency: 24 cycles from the last element. The next vector waits for the last result to start.
    Throughput: 1 element per cycle in, and then 1 out. Reference: `reference.units.head_norm`.
    """

    i: stream.Interface
    gains: stream.Interface
    o: stream.Interface
    saturated: Signal

    def __init__(self, *, dim: int, eps: float = 1e-5) -> None:
        require("dim", dim, 1, 1 << 14)
        if not isinstance(eps, int | float) or not 0 <= eps <= 1:
            raise InputError(f"eps must be a number from 0 to 1, not {eps!r}")
        self._dim, self._eps, self._core = dim, eps, small_core(max_dim=max(dim, 16))
        vector = stream.Signature(ELEMENT)
        super().__init__(
            {"i": In(vector), "gains": In(vector), "o": Out(vector), "saturated": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.norm = norm = rms_norm.RmsNorm(core=self._core)
        depth = 1 << self._dim.bit_length()
        m.submodules.weighted = weighted = Queue(payload=_WEIGHTED, depth=depth, always_ready=True)
        m.submodules.results = results = ResultQueue(core=self._core, latency_cycles=0)
        wiring.connect(m, results.o, wiring.flipped(self.o))

        filling = Signal(init=1)
        draining = Signal()
        taking = wire(m, "taking", filling & self.i.valid & self.gains.valid)
        m.d.comb += [self.i.ready.eq(taking), self.gains.ready.eq(taking)]
        self._sum(m, norm, weighted.i, taking)
        with m.If(taking & self.i.p.last):
            m.d.sync += filling.eq(0)
        with m.If(norm.done):
            m.d.sync += draining.eq(1)

        element = weighted.o.p
        m.d.comb += weighted.o.ready.eq(draining & ~results.full)
        with m.If(fires(weighted.o) & element.last):
            m.d.sync += [draining.eq(0), filling.eq(1)]
        clipped = give_wide(
            m,
            results,
            valid=delay_valid(m, "scaling", fires(weighted.o), MULTIPLY_LATENCY),
            value=arithmetic.multiply(m, "scaled", element.value, norm.scalar),
            last=delay(m, "last_scaled", element.last, MULTIPLY_LATENCY),
        )
        m.d.sync += self.saturated.eq(clipped)
        return m

    def _sum(
        self, m: Module, norm: rms_norm.RmsNorm, weighted: stream.Interface, taking: Signal
    ) -> None:
        """`norm` sums the squares, and gives `weighted` each element times its gain."""
        first = Signal(init=1)
        with m.If(taking):
            m.d.sync += first.eq(self.i.p.last)
        # The unit divides by the root of the sum, so the gains bring the root of `dim`.
        root = Floats.from_real(math.sqrt(self._dim))
        root = arithmetic.make_float(m, "root", int(root.mantissa), int(root.exponent))
        gain = arithmetic.from_wide(m, "gain", self.gains.p.value)
        value = arithmetic.from_wide(m, "float", self.i.p.value)
        latency, row = NORMALISE_LATENCY + MULTIPLY_LATENCY, norm.i.p
        m.d.comb += [
            norm.floor.as_value().eq(int(norm_floor(self._eps, self._dim).packed())),
            norm.i.valid.eq(delay_valid(m, "summing", taking, latency)),
            row.value.eq(delay(m, "value", value, MULTIPLY_LATENCY)),
            row.gain_or_bias.eq(arithmetic.multiply(m, "whole_gain", gain, root)),
            row.tag.first.eq(delay(m, "first", first, latency)),
            row.tag.last.eq(delay(m, "last", self.i.p.last, latency)),
            weighted.valid.eq(norm.o.valid),
        ]
        last = delay(m, "last_weighted", row.tag.last, norm.LATENCY)
        m.d.comb += assign(weighted.p, value=norm.o.p.value, last=last)
