"""Steps the MAC array through a matrix or a tile."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.interfaces.operations import TILE_OPS, is_op
from hw.interfaces.payloads import Payloads
from hw.lib.pipeline import assign, copy, flow, wire
from hw.matrix.accumulator import Accumulator
from model_tools.stream.encoding import Op


def feeder_ports(payloads: Payloads) -> dict[str, Any]:
    """The ports of a unit that steers the array."""
    return {
        "micro_op": In(payloads.micro_op),
        "words": In(stream.Signature(payloads.marks)),
        "beats": Out(flow(payloads.beat)),
    }


class Feeder(wiring.Component):
    """Gives one beat for each word, or two for a word of int4.

    Nothing after the array can stall, so all waiting is here. A block's last beat waits until the
    rows of the block before have left, one a cycle.

    Ports:
        micro_op: The matrix or tile. It must hold from the cycle before its first word is offered,
            until its last is taken.
        words: The marks of its words.
        beats: What the array does with the word on offer.
        pause: Holds back the beat that would complete a block.

    Latency: none. Throughput: 1 beat per cycle.
    """

    micro_op: data.View
    words: stream.Interface
    beats: stream.Interface
    pause: Signal

    def __init__(self, *, core: CoreConfig) -> None:
        self._engines, self._payloads = core.engines, Payloads(core)
        super().__init__(feeder_ports(self._payloads) | {"pause": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        micro_op, marks, beat = self.micro_op, self.words.p, self.beats.p
        vector_word = Signal(len(micro_op.last_input) - 3)
        # `source + vector_word`, in a register since it goes to every cell of the vector RAM.
        address = Signal.like(micro_op.source, reset_less=True)
        spacing = Accumulator.SPACING_CYCLES
        cooldown = Signal(range(max(self._engines, spacing)))

        last_vector_word = wire(m, "last_vector_word", vector_word == micro_op.last_input[3:])
        word_end = wire(
            m, "word_end", marks.metadata | ~micro_op.int4 | vector_word[0] | last_vector_word
        )
        emit = wire(m, "emit", marks.block_end & word_end)
        allowed = wire(m, "allowed", ~emit | ((cooldown == 0) & ~self.pause))
        m.d.comb += self.beats.valid.eq(self.words.valid & allowed)
        m.d.comb += self.words.ready.eq(allowed & word_end)

        last_engine = beat.control.last_engine
        partial = micro_op.last_row[: self._payloads.engine_bits]
        m.d.comb += copy(
            beat.control, marks, "metadata", "block_start", "multiplier", "micro_op_end"
        )
        m.d.comb += assign(
            beat.control,
            grouped=~is_op(micro_op.op, *TILE_OPS),
            int4=micro_op.int4,
            high_nibbles=vector_word[0],
            emit=emit,
            last_engine=Mux(marks.micro_op_end, partial, self._engines - 1),
        )
        mask = Cat(~last_vector_word | (lane <= micro_op.last_input[:3]) for lane in range(8))
        m.d.comb += assign(beat.read, vector_word=address, slot=micro_op.source_slot, mask=mask)

        with m.If(cooldown != 0):
            m.d.sync += cooldown.eq(cooldown - 1)
        with m.If(self.beats.valid & emit):
            # The next tile of a short head would read its sums before they were written.
            revisited = marks.micro_op_end & (micro_op.op == Op.MIX) & (micro_op.last_row < spacing)
            m.d.sync += [vector_word.eq(0), cooldown.eq(Mux(revisited, spacing - 1, last_engine))]
            m.d.sync += address.eq(micro_op.source)
        with m.Elif(self.beats.valid & ~marks.metadata):
            m.d.sync += [vector_word.eq(vector_word + 1), address.eq(address + 1)]
        with m.Elif(vector_word == 0):
            m.d.sync += address.eq(micro_op.source)
        return m
