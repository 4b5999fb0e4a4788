"""The vectors that the MAC array multiplies by."""

from amaranth import Array, Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.interfaces.payloads import SLOTS, Payloads
from hw.lib.arithmetic import EXPONENT, FLOAT
from hw.lib.pipeline import at_most, delay, delay_valid, flow, register, wire
from hw.lib.queue import ram
from model_tools.formats import EXPONENT_BITS, MANTISSA_BITS

ACTIVATIONS = data.ArrayLayout(signed(MANTISSA_BITS), 8)


class VectorRam(wiring.Component):
    """Takes floats one at a time, and gives them back eight at a time with one exponent.

    A slot tracks the largest exponent of its vector as it is written, so narrowing needs no pass
    of its own: a read shifts each mantissa down to that exponent.

    Ports:
        write: The elements, each with its place.
        done: Pulses after a write so marked. From the next cycle its `exponent` is final, and
            from the one after, all its elements can be read.
        read: A vector word to read, in every cycle.
        exponent: That of the slot in `read`, at once.
        activations: The eight mantissas.

    Latency: 3 cycles. Throughput: 1 write and 1 read per cycle.
    Reference: `reference.arithmetic.narrow`.
    """

    LATENCY = 3

    write: stream.Interface
    done: Signal
    read: data.View
    exponent: Signal
    activations: data.View

    def __init__(self, *, core: CoreConfig) -> None:
        self._depth = core.vector_words
        payloads = Payloads(core)
        super().__init__(
            {
                "write": In(flow(payloads.vector_write)),
                "done": Out(1),
                "read": In(payloads.vector_read),
                "exponent": Out(EXPONENT),
                "activations": Out(ACTIVATIONS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writing = delay_valid(m, "writing", self.write.valid, 1)
        written = register(m, "written", self.write.p)
        place, value = written.place, written.value
        m.d.comb += self.done.eq(writing & place.done)

        # Attention's outputs may come between the elements of a tile, so each slot keeps its place.
        places = Array(Signal.like(place.target, name=f"following_{n}") for n in range(SLOTS))
        following = places[place.target_slot]
        address = wire(m, "address", Mux(place.first, place.target, following))
        with m.If(writing):
            m.d.sync += following.eq((address | place.align.replicate(3)) + 1)

        largest = Array(Signal(EXPONENT, name=f"largest_{slot}") for slot in range(SLOTS))
        with m.If(writing & (place.new_vector | (value.exponent > largest[place.target_slot]))):
            m.d.sync += largest[place.target_slot].eq(value.exponent)
        m.d.comb += self.exponent.eq(largest[self.read.slot])

        # The banks are wide and far apart, so their inputs get a cycle to themselves.
        enables = Signal(8)
        m.d.sync += enables.eq(writing << address[:3])
        vector_word, element = (
            register(m, "vector_word", address[3:]),
            register(m, "element", value),
        )

        shared = register(m, "shared", self.exponent)
        mask = delay(m, "mask", self.read.mask, 2)
        ones = delay(m, "ones", self.read.ones, 2)
        lanes = []
        for lane in range(8):
            m.submodules[f"bank_{lane}"] = bank = ram(FLOAT, self._depth)
            write, read = bank.write_port(), bank.read_port()
            m.d.comb += [write.addr.eq(vector_word), write.data.eq(element)]
            m.d.comb += [write.en.eq(enables[lane]), read.addr.eq(self.read.vector_word)]

            mantissa = register(m, f"mantissa_{lane}", read.data.mantissa)
            below = register(m, f"below_{lane}", (shared - read.data.exponent)[:EXPONENT_BITS])
            narrowed = Mux(mask[lane], mantissa >> at_most(below, 5), ones[lane])
            lanes.append(register(m, f"activation_{lane}", narrowed))
        m.d.comb += self.activations.eq(Cat(lanes))
        return m
