"""Everything that all matrix products share."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.interfaces.payloads import Payloads
from hw.lib.arithmetic import EXPONENT
from hw.lib.pipeline import delay_valid, enabled_only_while, flow, wire
from hw.lib.queue import Queue
from hw.matrix.mac_array import MacArray
from hw.matrix.scaler import RowScaler
from hw.memory.vector_ram import VectorRam


class MatrixUnit(wiring.Component):
    """The vector RAM, the MAC array and the scaler: beats go in, and finished rows come out.

    Ports:
        awake: Enables its registers. While it is low, only `write` and `contexts` may be used.
        write: Elements for the vector RAM.
        written: Pulses after one marked `done`. A beat may read it two cycles later.
        contexts: One for each micro-op, before its first beat.
        beats: What the array does in each cycle.
        data: The word that goes with a beat.
        exponent: The shared exponent of the vector that the beat names.
        rows: Each row's result.
        saturations: Values clipped in this cycle.

    Latency: 23 cycles from a block's last beat. Throughput: 1 beat and 1 row per cycle.
    Reference: `reference.arithmetic.narrow`, `dot` and `scale_rows`.
    """

    LATENCY = MacArray.LATENCY + RowScaler.LATENCY

    awake: Signal
    write: stream.Interface
    written: Signal
    contexts: stream.Interface
    beats: stream.Interface
    data: data.View
    exponent: Signal
    rows: stream.Interface
    saturations: Signal

    def __init__(self, *, core: CoreConfig) -> None:
        self._core = core
        self._payloads = payloads = Payloads(core)
        super().__init__(
            {
                "awake": In(1),
                "write": In(flow(payloads.vector_write)),
                "written": Out(1),
                "contexts": In(stream.Signature(payloads.context)),
                "beats": In(flow(payloads.beat)),
                "data": In(payloads.data),
                "exponent": Out(EXPONENT),
                "rows": Out(flow(payloads.row)),
                "saturations": Out(2),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        vectors = VectorRam(core=self._core)
        array = MacArray(core=self._core)
        scaler = RowScaler(core=self._core)
        m.submodules.pending = pending = Queue(payload=self._payloads.context, depth=8)
        entered = delay_valid(m, "entered", self.write.valid, 1)
        writing = self.write.valid | entered | delay_valid(m, "writing", entered, 1)
        in_use = wire(m, "in_use", self.awake | writing)
        m.submodules.vectors = enabled_only_while(in_use, vectors, sleep=self._core.sleep)
        m.submodules.array = enabled_only_while(self.awake, array, sleep=self._core.sleep)
        m.submodules.scaler = enabled_only_while(self.awake, scaler, sleep=self._core.sleep)
        wiring.connect(m, wiring.flipped(self.write), vectors.write)
        wiring.connect(m, wiring.flipped(self.contexts), pending.i)
        wiring.connect(m, pending.o, scaler.contexts)
        wiring.connect(m, array.o, scaler.i)
        wiring.connect(m, scaler.o, wiring.flipped(self.rows))
        m.d.comb += [
            vectors.read.eq(self.beats.p.read),
            array.control.valid.eq(self.beats.valid),
            array.control.p.eq(self.beats.p.control),
            array.data.eq(self.data),
            array.activations.eq(vectors.activations),
            self.written.eq(vectors.done),
            self.exponent.eq(vectors.exponent),
            self.saturations.eq(scaler.saturations),
        ]
        return m


def rows_after_pause(core: CoreConfig, latency_cycles: int) -> int:
    """The room that a queue must still have when it pauses the array.

    Rows take `latency_cycles` from a `MatrixUnit` to the queue, and the pause is a register that
    follows the queue's level. A row can be in every stage on the way, and the last block to be
    completed has a row for each engine.
    """
    pause_cycles = 1
    return pause_cycles + MatrixUnit.LATENCY + latency_cycles + core.engines
