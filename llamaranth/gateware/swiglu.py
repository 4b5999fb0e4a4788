"""The gate between a feed-forward's matrices."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.decoder.feed_forward import FeedForward
from hw.lib import arithmetic
from hw.lib.arithmetic import NORMALISE_LATENCY
from hw.lib.pipeline import delay, delay_valid, fires
from llamaranth.gateware.values import ELEMENT, ResultQueue, give_wide, small_core


class SwiGlu(wiring.Component):
    """gate * sigmoid(gate) * up.

    Ports:
        i: A gate and its up value in turn, as a matrix gives them whose rows alternate so.
        o: An element for each pair.
        saturated: Pulses when a result is clipped.

    Latency: 17 cycles from the up value. Throughput: 1 element of `i` per cycle.
    Reference: `reference.units.swiglu`.
    """

    i: stream.Interface
    o: stream.Interface
    saturated: Signal

    def __init__(self) -> None:
        vector = stream.Signature(ELEMENT)
        super().__init__({"i": In(vector), "o": Out(vector), "saturated": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m, core = Module(), small_core()
        m.submodules.feed_forward = unit = FeedForward(core=core)
        m.submodules.results = results = ResultQueue(core=core, latency_cycles=0)
        wiring.connect(m, results.o, wiring.flipped(self.o))

        late = delay(m, "late", self.i.p, NORMALISE_LATENCY)
        m.d.comb += [
            self.i.ready.eq(~results.full),
            unit.i.valid.eq(delay_valid(m, "valid", fires(self.i), NORMALISE_LATENCY)),
            unit.i.p.value.eq(arithmetic.from_wide(m, "float", self.i.p.value)),
            unit.i.p.wide.eq(late.value),
            unit.i.p.tag.last.eq(late.last),
        ]
        hidden = unit.o.p
        clipped = give_wide(
            m, results, valid=unit.o.valid, value=hidden.value, last=hidden.place.done
        )
        m.d.sync += self.saturated.eq(clipped)
        return m
