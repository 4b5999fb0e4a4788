"""The decoder: tokens in, and the next one out."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.decoder.datapath import Datapath
from hw.decoder.layer_stack import LayerStack
from hw.decoder.sampler import Sampler
from hw.interfaces.payloads import Payloads
from hw.interfaces.profile import EXPECTED
from hw.interfaces.register_map import Fault
from hw.interfaces.run import earlier_column_ports
from hw.lib.assertions import assert_never
from hw.lib.pipeline import copy, fires, flow, register
from hw.lib.skid_buffer import SkidBuffer
from hw.memory.address_generator import AddressGenerator
from hw.memory.micro_op_queue import queue_micro_ops
from hw.memory.weight_buffer import WeightBuffer
from model_tools.formats import NOISE

# Micro-ops whose words may be on their way or in the buffer.
MICRO_OPS_AHEAD = 16


class Decoder(wiring.Component):
    """Runs the model whose stream it finds at word 0 after a reset, one forward pass at a time.

    Ports:
        steps: A forward pass to run. `ready` rises only when it has finished. Until then its
            payload, `position`, `seed` and `temperature` must hold.
        position: That of the step's last token.
        seed: Seeds the sampler's noise.
        temperature: In units of 2**-12. 0 is greedy.
        token: The sample, as a step that ran the classifier finishes.
        logits: Those of the step's last token.
        scores: The same, with the sampler's noise.
        pause: Holds back all logits but those already in the pipeline.
        shape: The stream's header, once `loaded`.
        loaded: Rises when the header and the program have been read and checked.
        fault: What is wrong with them, if anything.
        bursts: Reads from memory.
        words: Their words, in order. There is always room for them.
        writes: Writes to the cache.
        stored: Must pulse when a write marked `last` can be read back.
        saturations: Values clipped in this cycle.
        progress: The layer and the operation that the arithmetic is at.
        loading: How far the weight buffer has come.
        expected: The word that the weight buffer expects next.
        trace: Every row that the columns make.
        samples: Each column's `token`. Only a core that speculates has this and the next three.
        clipped: The columns in which a guess saturated. That is not in `saturations`.
        earlier_logits: Those of columns 1 and up.
        earlier_scores: The same, with the samplers' noise.

    Latency: a step takes about as long as its words take to arrive. Throughput: 1 word per cycle.
    Reference: `model_tools.reference.Reference`, `reference.sampler.sample`.
    """

    steps: stream.Interface
    position: Signal
    seed: Signal
    temperature: Signal
    token: Signal
    logits: stream.Interface
    scores: stream.Interface
    pause: Signal
    shape: data.View
    loaded: Signal
    fault: Signal
    bursts: stream.Interface
    words: stream.Interface
    writes: stream.Interface
    stored: Signal
    saturations: Signal
    progress: data.View
    loading: data.View
    expected: data.View
    trace: stream.Interface
    samples: data.View
    clipped: Signal
    earlier_logits: list[stream.Interface]
    earlier_scores: list[stream.Interface]

    def __init__(self, *, core: CoreConfig) -> None:
        self._core = core
        payloads = Payloads(core)
        speculation = {
            "samples": Out(payloads.samples),
            "clipped": Out(core.columns),
            **earlier_column_ports(payloads, Out),
        }
        super().__init__(
            {
                "steps": In(stream.Signature(payloads.step)),
                "position": In(payloads.position),
                "seed": In(32),
                "temperature": In(NOISE.bits - 1),
                "token": Out(payloads.token),
                "logits": Out(flow(payloads.logit)),
                "scores": Out(flow(payloads.scored)),
                "pause": In(1),
                "shape": Out(payloads.shape),
                "loaded": Out(1),
                "fault": Out(Fault),
                "bursts": Out(stream.Signature(payloads.burst)),
                "words": In(flow(payloads.data)),
                "writes": Out(stream.Signature(payloads.byte_write)),
                "stored": In(1),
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
        core, step = self._core, self.steps.p
        m.submodules.stack = stack = LayerStack(core=core)
        m.submodules.generator = generator = AddressGenerator(core=core)
        m.submodules.buffer = buffer = WeightBuffer(core=core)
        unfinished = queue_micro_ops(
            m, generator.micro_ops, buffer, core=core, depth=MICRO_OPS_AHEAD
        )
        m.submodules.datapath = datapath = Datapath(core=core)
        m.submodules.sampler = sampler = Sampler(core=core)

        for source, sink in (
            (wiring.flipped(self.steps), stack.steps),
            (stack.instructions, generator.instructions),
            (datapath.cursor, generator.cursor),
            (generator.bursts, wiring.flipped(self.bursts)),
            (self._skid(m, "words", buffer.o), datapath.words),
            (unfinished.o, datapath.micro_ops),
            (datapath.setup, stack.setup),
            (self._skid(m, "writes", datapath.writes), wiring.flipped(self.writes)),
            (datapath.logits, sampler.i),
            (datapath.logits, wiring.flipped(self.logits)),
            (sampler.scores, wiring.flipped(self.scores)),
            (datapath.trace, wiring.flipped(self.trace)),
        ):
            wiring.connect(m, source, sink)

        # A burst has reserved its words, and their micro-op was queued before it.
        m.d.comb += [buffer.i.valid.eq(self.words.valid), buffer.i.p.eq(self.words.p)]
        assert_never(m, platform, buffer.i.valid & ~buffer.i.ready, "the weight buffer lost a word")

        m.d.comb += [
            stack.rest_idle.eq((unfinished.level == 0) & ~datapath.waiting),
            generator.shape.eq(stack.shape),
            generator.token.eq(step.token),
            generator.extra_tokens.eq(step.extra_tokens),
            generator.earlier.eq(step.earlier),
            generator.stored.eq(self.stored),
            generator.freed.eq(fires(buffer.o)),
            datapath.shape.eq(stack.shape),
            datapath.position.eq(self.position),
            datapath.extra_tokens.eq(step.extra_tokens),
            datapath.step_start.eq(stack.step_start),
            datapath.stored.eq(self.stored),
            datapath.pause.eq(self.pause),
            datapath.sampled.eq(sampler.o.valid),
            sampler.start.eq(stack.step_start),
            sampler.position.eq(self.position),
            sampler.seed.eq(self.seed),
            sampler.temperature.eq(self.temperature),
            self.token.eq(sampler.o.p),
            self.shape.eq(stack.shape),
            self.loaded.eq(stack.loaded),
            self.fault.eq(stack.fault),
            self.saturations.eq(datapath.saturations),
            self.loading.eq(buffer.loading),
            self.expected.eq(buffer.expected),
        ]
        with m.If(unfinished.o.valid & ~datapath.waiting):
            m.d.sync += copy(self.progress, unfinished.o.p)
        if core.speculate:
            self._sample_every_column(m, datapath, stack.step_start)
        return m

    def _skid(self, m: Module, name: str, source: stream.Interface) -> stream.Interface:
        """`source`, with a register on its `ready` in a core that spends logic on its clock."""
        if self._core.sleep:
            return source
        m.submodules[f"{name}_skid"] = skid = SkidBuffer(payload=source.p.shape())
        wiring.connect(m, source, skid.i)
        return skid.o

    def _sample_every_column(self, m: Module, datapath: Datapath, step_start: Signal) -> None:
        """The columns move in lockstep, so all have chosen when column 0 has."""
        m.d.comb += [
            datapath.has_guesses.eq(self.steps.p.has_guesses),
            self.clipped.eq(datapath.clipped),
            self.samples[0].eq(self.token),
        ]
        for index, logits in enumerate(datapath.earlier_logits, 1):
            m.submodules[f"sampler_{index}"] = sampler = Sampler(core=self._core)
            wiring.connect(m, logits, sampler.i)
            wiring.connect(m, logits, wiring.flipped(self.earlier_logits[index - 1]))
            wiring.connect(m, sampler.scores, wiring.flipped(self.earlier_scores[index - 1]))
            m.d.comb += [
                sampler.start.eq(step_start),
                sampler.position.eq(register(m, f"position_{index}", self.position - index)),
                sampler.seed.eq(self.seed),
                sampler.temperature.eq(self.temperature),
                self.samples[index].eq(sampler.o.p),
            ]
