"""The whole accelerator, between its two buses."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.core.engine import Engine
from hw.core.profiler import Profiler
from hw.core.registers import Registers
from hw.interfaces.payloads import Payloads
from hw.interfaces.profile import SPAN
from hw.interfaces.register_map import ADDRESS_BITS, Fault
from hw.interfaces.run import earlier_column_streams
from hw.lib import axi
from hw.lib.pipeline import delay_valid, fires, flow


class Core(wiring.Component):
    """The engine, with its registers and its profiler.

    `weights`, a stream for this core, becomes an on-chip copy, which is read while the option
    `use_ram` is clear.

    Ports:
        control: The AXI4-Lite registers, through which token ids come and go.
        memory: The AXI4 master, for the weights and the cache.
        interrupt: As the option of that name says.
        busy: High during a run.
        faulted: High from a fault until the next run.
        trace: Each row's result as it is made, logits included. It may be left open.
        profile: The profiler's counters as each operation ends. It may be left open.

    Latency: a step takes about as long as its words take to arrive. Throughput: 1 beat per cycle.
    Reference: `model_tools.reference.Reference`, `reference.sampler.sample`.
    """

    control: Any
    memory: Any
    interrupt: Signal
    busy: Signal
    faulted: Signal
    trace: stream.Interface
    profile: stream.Interface

    def __init__(self, *, core: CoreConfig, weights: bytes | None = None) -> None:
        self._core, self._weights = core, weights
        super().__init__(
            {
                "control": In(axi.axi4_lite(address_width=ADDRESS_BITS)),
                "memory": Out(
                    axi.axi4(address_width=core.address_width, data_width=core.bus_width)
                ),
                "interrupt": Out(1),
                "busy": Out(1),
                "faulted": Out(1),
                "trace": Out(flow(Payloads(core).trace)),
                "profile": Out(flow(SPAN)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, has_copy = self._core, self._weights is not None
        m.submodules.registers = registers = Registers(core=core, has_copy=has_copy)
        m.submodules.engine = engine = Engine(core=core, weights=self._weights)
        m.submodules.profiler = profiler = Profiler()
        for source, sink in (
            (wiring.flipped(self.control), registers.bus),
            (registers.run, engine.run),
            (engine.logits, registers.logits),
            (engine.scores, registers.scores),
            (engine.memory, wiring.flipped(self.memory)),
            (engine.trace, wiring.flipped(self.trace)),
            (profiler.spans, wiring.flipped(self.profile)),
        ):
            wiring.connect(m, source, sink)

        step_end = fires(engine.run.results)
        if core.speculate:
            wiring.connect(m, registers.speculation, engine.speculation)
            for source, sink in earlier_column_streams(engine, registers):
                wiring.connect(m, source, sink)
            step_end &= ~engine.speculation.guessed

        # A cycle after a beat, its word is the one that the buffer expects.
        beat_read = delay_valid(m, "read", fires(self.memory.r), 1)
        beat_written = delay_valid(m, "written", fires(self.memory.w), 1)
        m.d.comb += [
            engine.stream_base.eq(registers.stream_base),
            engine.cache_base.eq(registers.cache_base),
            engine.bases_cut.eq(registers.bases_cut),
            engine.use_ram.eq(registers.use_ram),
            engine.seed.eq(registers.seed),
            engine.temperature.eq(registers.temperature),
            engine.pause.eq(registers.pause),
            profiler.start.eq(engine.run.start),
            profiler.busy.eq(engine.run.busy),
            profiler.step_end.eq(step_end),
            profiler.read.eq(beat_read | engine.copy_read),
            profiler.written.eq(beat_written),
            profiler.outstanding.eq(~engine.memory_idle),
            profiler.expected.eq(engine.expected),
            registers.saturations.eq(engine.saturations),
            registers.progress.eq(engine.progress),
            registers.loading.eq(engine.loading),
            registers.activities.eq(profiler.counts),
            self.interrupt.eq(registers.interrupt),
            self.busy.eq(engine.run.busy),
            self.faulted.eq(engine.run.fault != Fault.NONE),
        ]
        return m
