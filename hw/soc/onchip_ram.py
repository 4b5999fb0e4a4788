"""Block RAM as an AXI4 slave, for a KV cache that needs no external memory."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from hw.lib.axi import OKAY, SLVERR, axi4
from hw.lib.pipeline import assign, fires, wire
from hw.memory.banks import BankedMemory


class OnChipRam(wiring.Component):
    """`size_bytes` of memory from address 0. Any beat outside them gets SLVERR.

    Reads are INCR bursts of any size. Writes are single beats, as the core and the link make them.
    Responses carry ID 0.

    Ports:
        axi: The AXI4 slave port.

    Latency: 3 cycles. Throughput: 1 beat per cycle each way, with no gap between bursts.
    """

    LATENCY = 3

    axi: Any

    def __init__(self, *, address_width: int, data_width: int, size_bytes: int) -> None:
        self._word_bytes = word_bytes = data_width // 8
        if size_bytes % word_bytes or not 0 < size_bytes <= 1 << address_width:
            raise ValueError(
                f"size_bytes must be whole words of {word_bytes} bytes that address_width "
                f"{address_width} reaches, not {size_bytes:,}"
            )
        self._size_bytes = size_bytes
        super().__init__({"axi": In(axi4(address_width=address_width, data_width=data_width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = self._size_bytes // self._word_bytes
        m.submodules.ram = ram = BankedMemory(word_bytes=self._word_bytes, depth=depth)
        self._read(m, ram)
        self._write(m, ram)
        return m

    def _word(self, offset: Value) -> Value:
        return offset[exact_log2(self._word_bytes) :]

    def _read(self, m: Module, ram: BankedMemory) -> None:
        ar, r = self.axi.ar, self.axi.r
        offset = Signal(len(ar.p.addr))
        stride = Signal(range(self._word_bytes + 1))
        reading = Signal()
        left = Signal(len(ar.p.len))
        fetched = Signal()
        last = Signal()
        outside = Signal()

        advance = wire(m, "advance", ~r.valid | r.ready)
        m.d.comb += [ram.read.eq(advance), ram.read_address.eq(self._word(offset))]
        m.d.comb += [ar.ready.eq(~reading | (advance & (left == 0))), r.p.data.eq(ram.read_data)]
        answer_last = Signal()
        answer_outside = Signal()
        m.d.comb += assign(r.p, last=answer_last, resp=Mux(answer_outside, SLVERR, OKAY))
        with m.If(advance):
            m.d.sync += [fetched.eq(reading), last.eq(left == 0)]
            m.d.sync += [outside.eq(offset >= self._size_bytes), r.valid.eq(fetched)]
            m.d.sync += [answer_last.eq(last), answer_outside.eq(outside)]
            with m.If(reading):
                m.d.sync += [offset.eq(offset + stride), left.eq(left - 1), reading.eq(left != 0)]
        with m.If(fires(ar)):
            m.d.sync += [offset.eq(ar.p.addr), stride.eq(1 << ar.p.size)]
            m.d.sync += [left.eq(ar.p.len), reading.eq(1)]

    def _write(self, m: Module, ram: BankedMemory) -> None:
        aw, w, b = self.axi.aw, self.axi.w, self.axi.b
        taking = wire(m, "taking", aw.valid & w.valid & (~b.valid | b.ready))
        m.d.comb += [aw.ready.eq(taking), w.ready.eq(taking)]

        # The block RAMs lie all over the chip, so their inputs get a cycle to themselves.
        offset = Signal(len(aw.p.addr), reset_less=True)
        data = Signal.like(ram.write_data, reset_less=True)
        strobes = Signal.like(ram.write_strobes)
        outside = wire(m, "write_outside", aw.p.addr >= self._size_bytes)
        m.d.sync += strobes.eq(Mux(taking & ~outside, w.p.strb, 0))
        m.d.sync += [data.eq(w.p.data), b.valid.eq(taking | (b.valid & ~b.ready))]
        with m.If(taking):
            m.d.sync += [offset.eq(aw.p.addr), b.p.resp.eq(Mux(outside, SLVERR, OKAY))]
        m.d.comb += [ram.write_address.eq(self._word(offset)), ram.write_data.eq(data)]
        m.d.comb += ram.write_strobes.eq(strobes)
