"""The registers of `hw.interfaces.register_map`, with the queues and counters behind them."""

from functools import partial
from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.core.filter_bank import FilterBank
from hw.core.logit_filter import LogitFilter
from hw.core.logit_queue import LogitQueue
from hw.interfaces.payloads import Payloads
from hw.interfaces.profile import COUNTS
from hw.interfaces.register_map import (
    ADDRESS_BITS,
    CORE_ID,
    CYCLE_BITS,
    QUEUE_DEPTH,
    REGISTERS,
    STOP_REGISTERS,
    absent_registers,
)
from hw.interfaces.run import (
    PROMPT_TOKEN,
    earlier_column_ports,
    earlier_column_streams,
    run_signature,
    speculation_signature,
)
from hw.lib import axi
from hw.lib.axi_lite import LiteSlave
from hw.lib.pipeline import assign, at_most, copy, fires, flow, register
from hw.lib.queue import Queue
from model_tools.formats import NOISE
from model_tools.stream.encoding import signature
from model_tools.stream.layout import PAGE_BYTES


def _layout(name: str) -> data.StructLayout:
    return data.StructLayout(REGISTERS[name].fields.widths)


def _reads(slave: LiteSlave, name: str) -> Value:
    return slave.read & (slave.read_address == REGISTERS[name].offset)


def _writes(slave: LiteSlave, name: str) -> Value:
    return slave.write & (slave.write_address == REGISTERS[name].offset)


class Registers(wiring.Component):
    """What the host sees. Settings hold still during a run: a write to one then gets SLVERR.

    So does a write to a full token queue, or to an address that cannot be written.

    Ports:
        bus: The AXI4-Lite slave.
        interrupt: As the option of that name says.
        run: Controls the token loop: see `run_signature`.
        use_ram: The option of that name. It stays set unless the core `has_copy`.
        stream_base: The weight stream's byte address.
        cache_base: The cache's.
        bases_cut: High while a base in use was written with bits that its registers lack.
        seed: Seeds the sampler's noise.
        temperature: In units of 2**-12.
        saturations: Values clipped in this cycle, which are added up.
        progress: For the register of that name.
        loading: For the register of that name, and for `rows_loaded`.
        activities: The profiler's counters.
        logits: They are queued while the option `read_logits` or `filter_logits` is set.
        scores: The same with the sampler's noise, for the logit filter.
        pause: High while too many logits wait.
        speculation: See `speculation_signature`. Only a core that speculates has the last three.
        earlier_logits: Those of columns 1 and up.
        earlier_scores: The same, with the samplers' noise.

    Latency: 2 cycles. Throughput: a read and a write every 3 cycles.
    Reference: `hw.interfaces.register_map.REGISTERS`.
    """

    bus: Any
    interrupt: Signal
    run: Any
    use_ram: Signal
    stream_base: Signal
    cache_base: Signal
    bases_cut: Signal
    seed: Signal
    temperature: Signal
    saturations: Signal
    progress: data.View
    loading: data.View
    activities: data.View
    logits: stream.Interface
    scores: stream.Interface
    pause: Signal
    speculation: Any
    earlier_logits: list[stream.Interface]
    earlier_scores: list[stream.Interface]

    def __init__(self, *, core: CoreConfig, has_copy: bool = False) -> None:
        self._core, self._has_copy = core, has_copy
        self._payloads = payloads = Payloads(core)
        speculation = {
            "speculation": Out(speculation_signature(payloads)),
            **earlier_column_ports(payloads, In),
        }
        super().__init__(
            {
                "bus": In(axi.axi4_lite(address_width=ADDRESS_BITS)),
                "interrupt": Out(1),
                "run": Out(run_signature(payloads)),
                "use_ram": Out(1),
                "stream_base": Out(core.address_width),
                "cache_base": Out(core.address_width),
                "bases_cut": Out(1),
                "seed": Out(32),
                "temperature": Out(NOISE.bits - 1),
                "saturations": In(payloads.saturations),
                "progress": In(payloads.progress),
                "loading": In(payloads.loading),
                "activities": In(COUNTS),
                "logits": In(flow(payloads.logit)),
                "scores": In(flow(payloads.scored)),
                "pause": Out(1),
                **(speculation if core.speculate else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.slave = slave = LiteSlave(address_width=ADDRESS_BITS)
        wiring.connect(m, wiring.flipped(self.bus), slave.bus)
        run = self.run
        values: dict[str, Any] = {
            name: Signal(_layout(name), name=name, init=each.fields.unpack(each.reset))
            for name, each in REGISTERS.items()
            if each.access != "w" and name not in absent_registers(self._core)
        }

        reads, writes = partial(_reads, slave), partial(_writes, slave)

        with m.Switch(slave.read_address):
            for name, value in values.items():
                with m.Case(REGISTERS[name].offset):
                    m.d.comb += slave.read_data.eq(value)

        accepted = [writes("control")]
        for name in (name for name in values if REGISTERS[name].access == "rw"):
            accepted.append(writes(name) & ~run.busy)
            with m.If(accepted[-1]):
                m.d.sync += values[name].eq(self._kept(name, slave.write_data))
        self._drive_settings(m, values)
        self._note_cut_bases(m, slave)

        control = _layout("control")(slave.write_data[:2])
        m.d.sync += run.start.eq(writes("control") & control.start & ~control.halt & ~run.busy)
        m.d.sync += run.halt.eq(writes("control") & control.halt)
        ended = register(m, "was_busy", run.busy) & ~run.busy

        prompt = Queue(payload=PROMPT_TOKEN, depth=QUEUE_DEPTH)
        m.submodules.prompt = ResetInserter(ended | run.halt)(prompt)
        m.d.comb += [prompt.i.valid.eq(writes("token_in")), prompt.i.p.eq(slave.write_data)]
        wiring.connect(m, prompt.o, wiring.flipped(run.prompt))

        logits = LogitQueue(core=self._core)
        m.submodules.logits = ResetInserter(run.start)(logits)
        wanted = values["options"].read_logits | values["options"].filter_logits
        m.d.comb += logits.i.valid.eq(self.logits.valid & wanted)
        m.d.comb += [logits.i.p.eq(self.logits.p), self.pause.eq(logits.full)]
        m.d.comb += logits.o.ready.eq(reads("logit"))
        with m.If(logits.o.valid):
            m.d.comb += values["logit"].eq(logits.o.p)
        if self._core.logit_filter:
            accepted.append(self._filter(m, values, slave, logits.o))
        if self._core.speculate:
            accepted.append(self._speculate(m, values, slave, reads_logits=wanted))
        m.d.comb += slave.refused.eq(~Cat(*accepted, fires(prompt.i)).any())

        has_result = self._report(m, values, take=reads("token_out"))
        m.d.comb += assign(values["status"], busy=run.busy | run.start, result=has_result)
        m.d.comb += assign(values["status"], fault=run.fault, ending=run.ending)
        m.d.comb += values["status"].token_room.eq(QUEUE_DEPTH - prompt.level)
        m.d.comb += [values["id"].eq(CORE_ID), values["signature"].eq(signature(self._core))]
        for name, source in (("progress", self.progress), ("loading", self.loading)):
            m.d.comb += assign(values[name], layer=source.layer, operation=source.op)
        m.d.comb += values["loading"].qkv_loaded.eq(self.loading.qkv_loaded)
        m.d.comb += values["rows_loaded"].eq(self.loading.rows)
        m.d.comb += [values[f"{name}_cycles"].eq(self.activities[name]) for name, _ in COUNTS]

        end_unread = Signal()
        m.d.sync += end_unread.eq(ended | (end_unread & ~reads("status") & ~run.start))
        m.d.sync += self.interrupt.eq(values["options"].interrupt & (has_result | end_unread))
        return m

    def _kept(self, name: str, written: Value) -> Value:
        """What a setting keeps of a write. Bits that are always zero cost no logic."""
        if name.endswith(("_low", "_high")):
            return written & self._base_mask(name)
        if name == "position":
            return at_most(written, self._core.max_context.bit_length())
        if name == "options":
            always = REGISTERS[name].fields.pack(use_ram=not self._has_copy)
            never = REGISTERS[name].fields.pack(filter_logits=not self._core.logit_filter)
            return (written | always) & ~never
        return written

    def _base_mask(self, name: str) -> int:
        """The bits that half of a base keeps: those of a page's number."""
        mask = (1 << self._core.address_width) - PAGE_BYTES
        return mask >> 32 if name.endswith("_high") else mask & 0xFFFF_FFFF

    def _note_cut_bases(self, m: Module, slave: LiteSlave) -> None:
        """Remember, for each half of each base, whether its last write lost any bits."""
        cut = {}
        for name in ("stream_low", "stream_high", "cache_low", "cache_high"):
            cut[name] = Signal(name=f"{name}_cut")
            with m.If(_writes(slave, name) & ~self.run.busy):
                m.d.sync += cut[name].eq((slave.write_data & ~self._base_mask(name)).any())
        stream_cut = self.use_ram & (cut["stream_low"] | cut["stream_high"])
        m.d.comb += self.bases_cut.eq(stream_cut | cut["cache_low"] | cut["cache_high"])

    def _filter(
        self, m: Module, values: dict[str, Any], slave: LiteSlave, logits: stream.Interface
    ) -> Value:
        """The logit filter and its registers. Returns whether a write to one is accepted."""
        kind = FilterBank if self._core.speculate else LogitFilter
        unit, enabled = kind(core=self._core), values["options"].filter_logits
        m.submodules.logit_filter = ResetInserter(self.run.start)(unit)
        m.d.comb += [
            unit.settings.eq(values["filter"]),
            unit.logits.valid.eq(logits.valid & enabled),
            unit.logits.p.eq(logits.p),
            unit.scores.valid.eq(self.scores.valid & enabled),
            unit.scores.p.eq(self.scores.p),
            unit.marks.valid.eq(_writes(slave, "marks") & ~self.run.busy),
            unit.marks.p.eq(slave.write_data),
            unit.o.ready.eq(_reads(slave, "candidate")),
            unit.descend.eq(_reads(slave, "histogram")),
            values["histogram"].eq(unit.below),
            *assign(values["filter_status"], floor=unit.floor, waiting=unit.waiting),
            *assign(values["filter_status"], done=unit.done, present=1),
        ]
        with m.If(enabled):
            m.d.comb += logits.ready.eq(unit.logits.ready)
        with m.If(unit.o.valid):
            m.d.comb += values["candidate"].eq(unit.o.p.logit)
        with m.If(fires(unit.o)):
            m.d.sync += values["candidate_id"].eq(unit.o.p.token)
        if isinstance(unit, FilterBank):
            return unit.marks.valid | self._filter_guesses(m, values, slave, unit)
        return unit.marks.valid

    def _filter_guesses(
        self, m: Module, values: dict[str, Any], slave: LiteSlave, bank: FilterBank
    ) -> Value:
        """The other columns' filters. Returns whether a write to `column` is accepted."""
        control, chosen = self.speculation, _layout("column")(slave.write_data[:3]).value
        wanted = values["speculation"].host_guesses & values["options"].filter_logits
        m.d.comb += control.host_guesses.eq(wanted)
        for source, sink in earlier_column_streams(self, bank):
            m.d.comb += [sink.valid.eq(source.valid & wanted), sink.p.eq(source.p)]
        with m.If(bank.full):
            m.d.comb += self.pause.eq(1)

        accepted = _writes(slave, "column") & (chosen < self._core.columns)
        with m.If(self.run.start):
            m.d.sync += bank.column.eq(0)
        with m.Elif(accepted):
            m.d.sync += bank.column.eq(chosen)

        # The decoder forgets them when the run ends.
        samples = Signal.like(control.samples)
        clipped = Signal.like(control.clipped)
        with m.If(fires(self.run.results)):
            m.d.sync += [samples.eq(control.samples), clipped.eq(control.clipped)]
        m.d.comb += assign(
            values["column_sample"],
            token=samples[bank.column],
            clipped=clipped.bit_select(bank.column, 1),
        )
        return accepted

    def _speculate(
        self, m: Module, values: dict[str, Any], slave: LiteSlave, *, reads_logits: Value
    ) -> Value:
        """Speculation's registers. Returns whether a write to `recall` is accepted."""
        control, written = self.speculation, _layout("recall")(slave.write_data)
        accepted = _writes(slave, "recall") & ~self.run.busy & control.ready
        m.d.comb += [
            # The logits that the host reads are column 0's, which would be those of a guess.
            control.enable.eq(values["speculation"].enable & ~reads_logits),
            control.forget.eq(accepted & written.forget),
            control.recall.valid.eq(accepted & ~written.forget),
            control.recall.p.eq(written.token),
            *assign(values["drafter_status"], ready=control.ready, present=1),
        ]
        return accepted

    def _drive_settings(self, m: Module, values: dict[str, Any]) -> None:
        run, position, budget = self.run, values["position"].value, values["budget"].value
        m.d.comb += [
            self.use_ram.eq(values["options"].use_ram),
            self.stream_base.eq(Cat(values["stream_low"], values["stream_high"])),
            self.cache_base.eq(Cat(values["cache_low"], values["cache_high"])),
            self.seed.eq(values["seed"]),
            self.temperature.eq(values["temperature"]),
            run.all_logits.eq(values["options"].all_logits),
            run.position.eq(position),
            run.has_budget.eq(budget != 0),
            run.stops.eq(Cat(values[name] for name in STOP_REGISTERS)),
        ]
        with m.If(fires(run.results)):
            m.d.sync += position.eq(
                (run.position + run.results.p.extra_tokens + 1)[: len(run.position)]
            )
            m.d.sync += budget.eq(budget - run.results.p.sampled)

    def _report(self, m: Module, values: dict[str, Any], *, take: Value) -> Value:
        """The counters and the result queue. Returns whether a result waits."""
        run, saturations = self.run, values["saturations"].value
        cycles = Signal(CYCLE_BITS)
        step_end = Signal(CYCLE_BITS)
        with m.If(run.start):
            m.d.sync += [cycles.eq(1), saturations.eq(0)]
        with m.Elif(run.busy):
            m.d.sync += cycles.eq(cycles + 1)
            # It sticks at 2**31 instead of wrapping.
            m.d.sync += saturations.eq(saturations + Mux(saturations[-1], 0, self.saturations))

        stamped = {"result": self._payloads.result, "cycles": CYCLE_BITS}
        stamped |= {"guessed": 1, "drafted": self._payloads.column} if self._core.speculate else {}
        results = Queue(payload=data.StructLayout(stamped), depth=self._core.result_depth)
        m.submodules.results = ResetInserter(run.start)(results)
        m.d.comb += [results.i.valid.eq(run.results.valid), run.results.ready.eq(results.i.ready)]
        m.d.comb += [
            *assign(results.i.p, result=run.results.p, cycles=cycles),
            results.o.ready.eq(take),
        ]
        with m.If(results.o.valid):
            m.d.comb += copy(values["token_out"], results.o.p.result, "token", "sampled")
            m.d.comb += assign(
                values["token_out"], fed=results.o.p.result.extra_tokens + 1, valid=1
            )
        ends_a_pass = fires(results.o)
        if self._core.speculate:
            m.d.comb += assign(
                results.i.p, guessed=self.speculation.guessed, drafted=self.speculation.drafted
            )
            with m.If(fires(results.o)):
                m.d.sync += values["drafter_status"].drafted.eq(results.o.p.drafted)
            ends_a_pass &= ~results.o.p.guessed
        with m.If(ends_a_pass):
            m.d.sync += step_end.eq(results.o.p.cycles)
        for name, counter in (("cycles", cycles), ("step_end", step_end)):
            m.d.comb += Cat(values[f"{name}_low"], values[f"{name}_high"]).eq(counter)
        return results.o.valid
