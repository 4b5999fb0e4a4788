"""Picks out the largest logits of a step, so that the host need not fetch them all."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.core.candidate_queue import CandidateQueue, candidate_layout
from hw.interfaces.payloads import Payloads
from hw.interfaces.register_map import FILTER, LOGIT, LOGIT_DEPTH, MARKS
from hw.lib.pipeline import assign, delay_valid, flow, register
from hw.lib.queue import Queue, ram
from model_tools.reference.logit_filter import (
    BIN_BITS,
    BIN_SHIFT,
    BINS,
    CANDIDATE_DEPTH,
    COUNT_BITS,
)

_BINNED = data.StructLayout({"bin": BIN_BITS, "allowed": 1, "last": 1})
_MARKS_A_WORD = MARKS.widths["bits"]


def filter_ports(core: CoreConfig) -> dict[str, wiring.Member]:
    """Those that `LogitFilter` describes."""
    return {
        "settings": In(data.StructLayout(FILTER.widths)),
        "marks": In(flow(data.StructLayout(MARKS.widths))),
        "logits": In(stream.Signature(data.StructLayout(LOGIT.widths))),
        "scores": In(flow(Payloads(core).scored)),
        "o": Out(stream.Signature(candidate_layout(core))),
        "waiting": Out(range(CANDIDATE_DEPTH)),
        "done": Out(1),
        "floor": Out(BIN_BITS),
        "below": Out(range(core.max_vocab + 1)),
        "descend": In(1),
    }


class LogitFilter(wiring.Component):
    """Counts logits into a histogram, and passes those at or above a floor that rises as they come.

    The floor rises by a bin while `count` logits are above it, or one is more than `margin` bins
    above it. The filter serves one step after each reset, and discards the logits of later ones.
    Marks outlast a reset.

    Ports:
        settings: The `filter` register. It must hold from the reset on.
        marks: Writes to the `marks` register.
        logits: From the logit queue, which must pause the array for both inputs.
        scores: The sampler's score of each.
        o: The logits that passed, with their ids.
        waiting: How many `o` has to give now. Unless `done`, the filter waits until they are taken.
        done: High once those are all that remain.
        floor: The floor's bin.
        below: Once `done`, the count in the bin just below the floor.
        descend: Pulses to show the next lower bin in `below`, 3 cycles later.

    Latency: 1,024 cycles after a reset, and 4 for each bin that the floor rises.
    Throughput: a logit every 5 cycles. Reference: `reference.logit_filter.select`.
    """

    settings: data.View
    marks: stream.Interface
    logits: stream.Interface
    scores: stream.Interface
    o: stream.Interface
    waiting: Signal
    done: Signal
    floor: Signal
    below: Signal
    descend: Signal

    def __init__(self, *, core: CoreConfig) -> None:
        self._core = core
        super().__init__(filter_ports(core))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.candidates = candidates = CandidateQueue(core=self._core)
        wiring.connect(m, candidates.o, wiring.flipped(self.o))
        m.d.comb += [self.waiting.eq(candidates.waiting), self.done.eq(candidates.done)]
        m.submodules.histogram = histogram = ram(len(self.below), BINS)
        write, read = histogram.write_port(), histogram.read_port()
        m.d.sync += self.below.eq(read.data)

        settings, floor, verdict = self.settings, self.floor, candidates.i.p
        binned = self._sort_into_bins(m)
        own_bin, allowed = binned.p.bin, binned.p.allowed
        token = Signal.like(verdict.candidate.token)
        marked = self._is_marked(m, token)
        pinned = marked & settings.pass_marked
        # The counted logits above the floor, less `count`.
        surplus = Signal(signed(max(len(self.below), COUNT_BITS) + 1))
        has_count = register(m, "has_count", settings.count != 0)
        # Where the margin puts the floor, for the latest logit that was counted.
        least_floor = Signal(signed(BIN_BITS + 1))
        above = register(m, "above", own_bin > floor)
        reaches = register(m, "reaches", own_bin >= floor)
        cursor = Signal(BIN_BITS)  # The bin that is being cleared, or shown to the host.

        m.d.comb += [read.addr.eq(own_bin), write.addr.eq(own_bin), write.data.eq(self.below + 1)]
        m.d.comb += assign(verdict.candidate, logit=self.logits.p, token=token)
        m.d.comb += assign(verdict.candidate, bin=own_bin, pinned=pinned)
        m.d.comb += assign(verdict, passes=allowed & (reaches | pinned))
        m.d.comb += assign(verdict, floor=floor, last=binned.p.last)
        take = [self.logits.ready.eq(1), binned.ready.eq(1)]

        with m.FSM():
            with m.State("CLEAR"):
                m.d.comb += [write.addr.eq(cursor), write.data.eq(0), write.en.eq(1)]
                m.d.sync += [cursor.eq(cursor - 1), surplus.eq(-settings.count)]
                with m.If(cursor == 1):
                    m.next = "ADDRESS"
            with m.State("ADDRESS"):
                with m.If(self.logits.valid & binned.valid):
                    m.next = "FETCH"
            with m.State("FETCH"):
                m.next = "COUNT"
            with m.State("COUNT"):
                with m.If(allowed & ~marked):
                    m.d.comb += write.en.eq(1)
                    m.d.sync += surplus.eq(surplus + above)
                    m.d.sync += least_floor.eq(own_bin - settings.margin)
                m.next = "COMPARE"
            with m.State("COMPARE"):
                m.next = "SEND"
                with m.If((has_count & ~surplus[-1]) | (least_floor > floor)):
                    m.next = "RISE"
            with m.State("RISE"):
                m.d.comb += read.addr.eq(floor + 1)
                m.d.sync += floor.eq(floor + 1)
                m.next = "FETCH_FLOOR"
            with m.State("FETCH_FLOOR"):
                m.next = "DISCOUNT"
            with m.State("DISCOUNT"):
                m.d.sync += surplus.eq(surplus - self.below)
                m.next = "COMPARE"
            with m.State("SEND"):
                m.d.comb += candidates.i.valid.eq(1)
                m.d.sync += cursor.eq(floor - 1)
                with m.If(candidates.i.ready):
                    m.d.comb += take
                    m.d.sync += token.eq(token + 1)
                    m.next = "ADDRESS"
                    with m.If(binned.p.last):
                        m.next = "SHOW"
            with m.State("SHOW"):
                m.d.comb += [*take, read.addr.eq(cursor)]
                with m.If(self.descend):
                    m.d.sync += cursor.eq(cursor - 1)
        return m

    def _sort_into_bins(self, m: Module) -> stream.Interface:
        """The bin of each of `logits`. Scores come later, so this queue is never the fuller."""
        m.submodules.bins = bins = Queue(
            payload=_BINNED, depth=LOGIT_DEPTH, registered=True, always_ready=True
        )
        scored = self.scores.p
        ranked_by = Mux(self.settings.by_score, scored.score, scored.logit)
        eighths = register(m, "eighths", ranked_by.shift_right(BIN_SHIFT))
        negative, upper = eighths[-1], eighths[BIN_BITS - 1 :]
        in_range = upper.all() | ~upper.any()
        low_bits = Mux(in_range, eighths[: BIN_BITS - 1], (~negative).replicate(BIN_BITS - 1))
        m.d.comb += [
            bins.i.valid.eq(delay_valid(m, "has_score", self.scores.valid, 1)),
            bins.i.p.bin.eq(Cat(low_bits, ~negative)),
            bins.i.p.allowed.eq(register(m, "allowed", scored.allowed)),
            bins.i.p.last.eq(register(m, "last", scored.last)),
        ]
        return bins.o

    def _is_marked(self, m: Module, token: Signal) -> Signal:
        """Whether `token` is marked, 2 cycles later."""
        words = -(-self._core.max_vocab // _MARKS_A_WORD)
        m.submodules.marked = marked = ram(_MARKS_A_WORD, words)
        write, read = marked.write_port(), marked.read_port()
        place_bits = (_MARKS_A_WORD - 1).bit_length()
        m.d.comb += [
            write.en.eq(self.marks.valid & (self.marks.p.word < words)),
            write.addr.eq(self.marks.p.word),
            write.data.eq(self.marks.p.bits),
            read.addr.eq(token[place_bits:]),
        ]
        mark = read.data.bit_select(token[:place_bits], 1)
        return register(m, "is_marked", mark & self.settings.use_marks)
