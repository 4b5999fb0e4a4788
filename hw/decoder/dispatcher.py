"""Starts each micro-op when what it reads is ready, and gives its words to the right reader."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.decoder.embedding import Embedding
from hw.interfaces.operations import is_op
from hw.interfaces.payloads import Payloads
from hw.lib.pipeline import copy, fires, flow
from hw.matrix.feeder import Feeder
from hw.memory.slicer import SLICE, Slicer
from model_tools.stream.encoding import Op

# They make no vector for a later micro-op to read, so the next one need not wait.
_NOT_WAITED_FOR = (Op.SETUP, Op.VALUE, Op.KEY)


class Dispatcher(wiring.Component):
    """Turns micro-ops and their words into the MAC array's beats, or into the slices of a table.

    Once an instruction's last micro-op has started, the next one waits for its results.

    Ports:
        micro_ops: The work, in order. Each is taken with its last word.
        words: The micro-ops' words.
        can_start: High if the columns have all that the micro-op on offer needs.
        micro_op_start: Pulses as it starts.
        array_start: Pulses as it starts, if its words are for the array.
        done: Must pulse when an instruction's results can be read.
        waiting: High while the next micro-op waits for `done`.
        pause: Holds further rows back.
        beats: What the array does in each cycle.
        setup: The slices of the header and of the program.
        frequencies: RoPE's frequencies.
        states: The words of a state and of its parameters. Only a recurrent core has it.

    Latency: 1 cycle between micro-ops. Throughput: 1 beat or 1 slice per cycle.
    """

    micro_ops: stream.Interface
    words: stream.Interface
    can_start: Signal
    micro_op_start: Signal
    array_start: Signal
    done: Signal
    waiting: Signal
    pause: Signal
    beats: stream.Interface
    setup: stream.Interface
    frequencies: stream.Interface
    states: stream.Interface

    def __init__(self, *, core: CoreConfig) -> None:
        self._core = core
        payloads = Payloads(core)
        ports = {
            "micro_ops": In(stream.Signature(payloads.micro_op)),
            "words": In(stream.Signature(payloads.word)),
            "can_start": In(1),
            "micro_op_start": Out(1),
            "array_start": Out(1),
            "done": In(1),
            "waiting": Out(1),
            "pause": In(1),
            "beats": Out(flow(payloads.beat)),
            "setup": Out(flow(SLICE)),
            "frequencies": Out(stream.Signature(SLICE)),
        }
        if core.recurrent:
            ports["states"] = Out(stream.Signature(payloads.word))
        super().__init__(ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.slicer = slicer = Slicer(core=self._core)
        m.submodules.embedding = embedding = Embedding(core=self._core)
        m.submodules.feeder = feeder = Feeder(core=self._core)
        micro_op, word = self.micro_ops.p, self.words.p

        # One of these is set while a micro-op is being read. Any other operation is a matrix.
        in_setup = Signal()
        in_rotations = Signal()
        in_state = Signal()
        in_embedding = Signal()
        in_matrix = Signal()
        reading = Cat(in_setup, in_rotations, in_state, in_embedding, in_matrix)
        is_state = micro_op.op == Op.STATE if self._core.recurrent else Const(0)
        for_array = ~is_op(micro_op.op, Op.SETUP, Op.ROTATIONS) & ~is_state

        idle = ~reading.any() & ~self.waiting
        m.d.comb += [
            self.micro_op_start.eq(self.micro_ops.valid & idle & self.can_start),
            self.array_start.eq(self.micro_op_start & for_array),
            self.micro_ops.ready.eq(fires(self.words) & word.marks.micro_op_end),
        ]
        with m.If(self.done):
            m.d.sync += self.waiting.eq(0)
        with m.If(self.micro_op_start):
            m.d.sync += [
                self.waiting.eq(micro_op.instruction_end & ~is_op(micro_op.op, *_NOT_WAITED_FOR)),
                in_setup.eq(micro_op.op == Op.SETUP),
                in_rotations.eq(micro_op.op == Op.ROTATIONS),
                in_state.eq(is_state),
                in_embedding.eq(micro_op.op == Op.EMBED),
                in_matrix.eq(for_array & (micro_op.op != Op.EMBED)),
            ]
        with m.If(self.micro_ops.ready):
            m.d.sync += reading.eq(0)

        # Each reader's stream of words, when it is chosen, and what it needs of a word.
        readers = [
            (slicer.words, in_setup | in_rotations, word),
            (embedding.words, in_embedding, word.marks),
            (feeder.words, in_matrix, word.marks),
        ]
        if self._core.recurrent:
            readers.append((self.states, in_state, word))
        for words, chosen, payload in readers:
            m.d.comb += [words.valid.eq(self.words.valid & chosen), words.p.eq(payload)]
        taken = Cat(words.ready & chosen for words, chosen, _ in readers)

        m.d.comb += [unit.micro_op.eq(micro_op) for unit in (slicer, embedding, feeder)]
        m.d.comb += [
            self.words.ready.eq(taken.any()),
            feeder.pause.eq(self.pause),
            self.beats.valid.eq(embedding.beats.valid | feeder.beats.valid),
            self.beats.p.eq(Mux(in_embedding, embedding.beats.p, feeder.beats.p)),
            # The embedding reads no vector, so these late signals need no multiplexer.
            *copy(self.beats.p.read, feeder.beats.p.read, "vector_word", "slot"),
            slicer.o.ready.eq(in_setup | self.frequencies.ready),
        ]
        for port, chosen in ((self.setup, in_setup), (self.frequencies, in_rotations)):
            m.d.comb += [port.valid.eq(slicer.o.valid & chosen), port.p.eq(slicer.o.p)]
        return m
