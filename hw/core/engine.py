"""The token loop, the decoder and the memory master, wired together."""

from typing import Any

from amaranth import Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.decoder.decoder import Decoder
from hw.decoder.drafter import Drafter
from hw.decoder.speculator import Speculator
from hw.decoder.token_loop import TokenLoop
from hw.interfaces.payloads import Payloads
from hw.interfaces.profile import EXPECTED
from hw.interfaces.register_map import Fault
from hw.interfaces.run import (
    earlier_column_ports,
    earlier_column_streams,
    run_signature,
    speculation_signature,
)
from hw.lib import axi
from hw.lib.pipeline import (
    flow,
    wire,
)
from hw.lib.streams import select
from hw.memory.axi_master import AxiMaster
from hw.memory.onchip_weights import OnChipWeights
from model_tools.formats import NOISE


class Engine(wiring.Component):
    """Generates tokens from a model in memory. It is the core, less its registers and profiler.

    Between runs the decoder is in reset, so no run can leave anything behind for the next.
    `weights`, a stream for this core, becomes an on-chip copy.

    Ports:
        run: What controls it: see `run_signature`. The next six must hold during a run.
        stream_base: The weight stream's byte address, a multiple of 4 KiB.
        cache_base: The cache's.
        bases_cut: High if either is less than what the host asked for, which is a fault.
        use_ram: Read the weights from `memory`, even if there is an on-chip copy.
        seed: Seeds the sampler's noise.
        temperature: In units of 2**-12. 0 is greedy.
        memory: The AXI4 master.
        memory_idle: High while the memory owes no answer.
        copy_read: High as a word comes from the on-chip copy.
        logits: Those of each step's last token.
        scores: The same, with the sampler's noise.
        pause: Holds back all logits but those already in the pipeline.
        saturations: Values clipped in this cycle.
        progress: The layer and the operation that the arithmetic is at, or stopped at.
        loading: How far the weight buffer has come, or came.
        expected: The word that the weight buffer expects next.
        trace: Every row that the columns make.
        speculation: See `speculation_signature`. Only a core that speculates has the last three.
        earlier_logits: Those of columns 1 and up.
        earlier_scores: The same, with the samplers' noise.

    Latency: a step takes about as long as its words take to arrive. Throughput: 1 beat per cycle.
    Reference: `model_tools.reference.Reference`, `reference.sampler.sample`.
    """

    run: Any
    stream_base: Signal
    cache_base: Signal
    bases_cut: Signal
    use_ram: Signal
    seed: Signal
    temperature: Signal
    memory: Any
    memory_idle: Signal
    copy_read: Signal
    logits: stream.Interface
    scores: stream.Interface
    pause: Signal
    saturations: Signal
    progress: data.View
    loading: data.View
    expected: data.View
    trace: stream.Interface
    speculation: Any
    earlier_logits: list[stream.Interface]
    earlier_scores: list[stream.Interface]

    def __init__(self, *, core: CoreConfig, weights: bytes | None = None) -> None:
        self._core, self._weights = core, weights
        payloads = Payloads(core)
        bus = axi.axi4(address_width=core.address_width, data_width=core.bus_width)
        speculation = {
            "speculation": In(speculation_signature(payloads)),
            **earlier_column_ports(payloads, Out),
        }
        super().__init__(
            {
                "run": In(run_signature(payloads)),
                "stream_base": In(core.address_width),
                "cache_base": In(core.address_width),
                "bases_cut": In(1),
                "use_ram": In(1),
                "seed": In(32),
                "temperature": In(NOISE.bits - 1),
                "memory": Out(bus),
                "memory_idle": Out(1),
                "copy_read": Out(1),
                "logits": Out(flow(payloads.logit)),
                "scores": Out(flow(payloads.scored)),
                "pause": In(1),
                "saturations": Out(payloads.saturations),
                "progress": Out(payloads.progress),
                "loading": Out(payloads.loading),
                "expected": Out(EXPECTED),
                "trace": Out(flow(payloads.trace)),
                **(speculation if core.speculate else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.loop = loop = TokenLoop(core=self._core)
        m.submodules.master = master = AxiMaster(core=self._core)
        reset_between_runs = ResetInserter(~loop.running)
        decoder = Decoder(core=self._core)
        m.submodules.decoder = reset_between_runs(decoder)
        steps, position, token = loop.steps, loop.position, decoder.token
        if self._core.speculate:
            speculator = self._add_speculator(m, loop, decoder)
            steps, position, token = speculator.passes, speculator.pass_position, speculator.token

        for source, sink in (
            (wiring.flipped(self.run), loop.run),
            (steps, decoder.steps),
            (decoder.writes, master.writes),
            (master.bus, wiring.flipped(self.memory)),
            (decoder.logits, wiring.flipped(self.logits)),
            (decoder.scores, wiring.flipped(self.scores)),
            (decoder.trace, wiring.flipped(self.trace)),
        ):
            wiring.connect(m, source, sink)
        stream_base = self.stream_base
        if self._weights is not None:
            # A stream that is not in the memory is not in the cache's way.
            stream_base = Mux(self.use_ram, stream_base, self.cache_base)
        m.d.comb += [
            loop.memory_idle.eq(master.idle),
            loop.fault.eq(Mux(master.fault != Fault.NONE, master.fault, decoder.fault)),
            loop.loaded.eq(decoder.loaded),
            loop.shape.eq(decoder.shape),
            loop.token.eq(token),
            master.running.eq(loop.running),
            master.stream_base.eq(stream_base),
            master.bases_cut.eq(self.bases_cut),
            master.cache_base.eq(self.cache_base),
            master.words.ready.eq(1),
            decoder.position.eq(position),
            decoder.seed.eq(self.seed),
            decoder.temperature.eq(self.temperature),
            decoder.stored.eq(master.stored),
            decoder.pause.eq(self.pause),
            self.memory_idle.eq(master.idle),
            self.saturations.eq(decoder.saturations),
            self.expected.eq(decoder.expected),
        ]
        # These outlast the decoder's reset, so that the host can see where a run stopped.
        with m.If(loop.running):
            m.d.sync += [self.progress.eq(decoder.progress), self.loading.eq(decoder.loading)]

        word_sources = [master.words]
        if self._weights is None:
            wiring.connect(m, decoder.bursts, master.bursts)
        else:
            onchip = OnChipWeights(core=self._core, image=self._weights)
            m.submodules.onchip = reset_between_runs(onchip)
            self._route_bursts(m, decoder.bursts, master, onchip)
            m.d.comb += self.copy_read.eq(onchip.words.valid)
            word_sources = [onchip.words, master.words]
        select(m, decoder.words, [(words.valid, words.p) for words in word_sources])
        return m

    def _add_speculator(self, m: Module, loop: TokenLoop, decoder: Decoder) -> Speculator:
        """The drafter is not reset between runs, so it knows the whole conversation."""
        control, speculator = self.speculation, Speculator(core=self._core)
        m.submodules.speculator = ResetInserter(~loop.running)(speculator)
        m.submodules.drafter = drafter = Drafter(core=self._core)
        wiring.connect(m, loop.steps, speculator.steps)
        wiring.connect(m, drafter.o, speculator.guesses)
        select(m, drafter.i, [(each.valid, each.p) for each in (control.recall, speculator.learnt)])
        for source, sink in earlier_column_streams(decoder, self):
            wiring.connect(m, source, wiring.flipped(sink))
        m.d.comb += [
            speculator.enable.eq(control.enable),
            speculator.host_guesses.eq(control.host_guesses),
            speculator.shape.eq(decoder.shape),
            speculator.position.eq(loop.position),
            speculator.samples.eq(decoder.samples),
            speculator.clipped.eq(decoder.clipped),
            drafter.forget.eq(control.forget),
            control.ready.eq(drafter.ready),
            control.guessed.eq(speculator.guessed),
            control.drafted.eq(speculator.drafted),
            control.samples.eq(decoder.samples),
            control.clipped.eq(decoder.clipped),
        ]
        return speculator

    def _route_bursts(
        self, m: Module, bursts: stream.Interface, master: AxiMaster, onchip: OnChipWeights
    ) -> None:
        """Each waits for the other to finish, so words come in order and neither ever stalls."""
        for_copy = ~self.use_ram & ~bursts.p.cache
        to_copy = wire(m, "to_copy", for_copy & ~master.reading)
        to_memory = wire(m, "to_memory", ~for_copy & ~onchip.reading)
        m.d.comb += [
            onchip.bursts.valid.eq(bursts.valid & to_copy),
            onchip.bursts.p.eq(bursts.p),
            master.bursts.valid.eq(bursts.valid & to_memory),
            master.bursts.p.eq(bursts.p),
            bursts.ready.eq((onchip.bursts.ready & to_copy) | (master.bursts.ready & to_memory)),
        ]
