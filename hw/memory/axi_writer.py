"""The write half of the AXI4 master."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from boards.core import CoreConfig
from hw.interfaces.payloads import Payloads
from hw.lib import axi
from hw.lib.pipeline import assign, count_up_down, fires, wire

_OUTSTANDING_BITS = 8


class AxiWriter(wiring.Component):
    """Writes a stream of addressed bytes or slices. Neighbours in a bus word share a strobed beat.

    Ports:
        running: While it is low, bytes not yet offered to the bus are dropped.
        base: The byte address that theirs count from.
        i: The bytes.
        offset: Where the next beat goes, in bytes from `base`.
        forbidden: High if nothing may be written there.
        stored: Pulses when a byte marked `last`, and all before it, have their responses.
        aw: AXI's write address channel.
        w: AXI's write data channel.
        b: AXI's write response channel.
        idle: High while the memory owes no response.
        failed: Pulses at an error response.
        dropped: Pulses after a beat is left unwritten: it was `forbidden`, or lay beyond the last
            address.

    Latency: 2 cycles from a byte marked `last` to the bus. Throughput: 1 byte and 1 beat per cycle.
    """

    running: Signal
    base: Signal
    i: stream.Interface
    offset: Signal
    forbidden: Signal
    stored: Signal
    aw: stream.Interface
    w: stream.Interface
    b: stream.Interface
    idle: Signal
    failed: Signal
    dropped: Signal

    def __init__(self, *, core: CoreConfig) -> None:
        self._core, write = core, Payloads(core).byte_write
        bus = axi.axi4(address_width=core.address_width, data_width=core.bus_width).members
        super().__init__(
            {
                "running": In(1),
                "base": In(core.address_width),
                "i": In(stream.Signature(write)),
                "offset": Out(write["address"].shape),
                "forbidden": In(1),
                "stored": Out(1),
                "aw": bus["aw"],
                "w": bus["w"],
                "b": bus["b"],
                "idle": Out(1),
                "failed": Out(1),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        aw, w, b, byte = self.aw, self.w, self.b, self.i.p
        width = self._core.bus_width // 8
        lane_bits = exact_log2(width)

        # The bus word being filled.
        word = Signal(len(byte.address) - lane_bits, reset_less=True)
        filling = Signal(8 * width, reset_less=True)
        strobes = Signal(width, reset_less=True)
        is_open = Signal()
        closing = Signal()  # It holds a byte marked `last`, and must go now.
        awaited = Signal()  # That byte has gone, and `stored` is owed.

        outstanding = Signal(_OUTSTANDING_BITS)
        free = wire(m, "free", (~aw.valid | aw.ready) & (~w.valid | w.ready) & ~outstanding[-1])
        m.d.comb += self.i.ready.eq(free & ~closing)
        moves = wire(m, "moves", ~is_open | (byte.address[lane_bits:] != word))
        must_go = closing | (self.i.valid & moves)
        send = wire(m, "send", self.running & is_open & free & must_go)

        lanes, piece = 1, [byte.data] * 8
        if self._core.recurrent:
            lanes = Mux(byte.whole, 0xFF, 1)
            piece = [
                wire(m, f"byte_{n}", Mux(byte.whole, byte.slice.word_select(n, 8), byte.data))
                for n in range(8)
            ]
        chosen = wire(m, "chosen", lanes << byte.address[:lane_bits])
        with m.If(fires(self.i)):
            for index in range(width):
                with m.If(chosen[index]):
                    m.d.sync += filling.word_select(index, 8).eq(piece[index % 8])
            m.d.sync += [strobes.eq(Mux(moves, 0, strobes) | chosen), is_open.eq(1)]
            m.d.sync += [word.eq(byte.address[lane_bits:]), closing.eq(byte.last)]
        with m.Elif(send):
            m.d.sync += [is_open.eq(0), closing.eq(0), awaited.eq(1)]

        m.d.comb += self.offset.eq(word.shift_left(lane_bits))
        target = wire(m, "target", self.base + self.offset)
        misplaced = wire(m, "misplaced", target[self._core.address_width] | self.forbidden)
        issue = wire(m, "issue", send & ~misplaced)
        m.d.sync += self.dropped.eq(send & misplaced)

        address = Signal(self._core.address_width, reset_less=True)
        sent = Signal.like(filling)
        sent_strobes = Signal.like(strobes)
        m.d.comb += assign(aw.p, addr=address, size=lane_bits, burst=axi.INCR, cache=axi.BUFFERABLE)
        m.d.comb += [*assign(w.p, data=sent, strb=sent_strobes, last=1), b.ready.eq(1)]
        for channel in (aw, w):
            m.d.sync += channel.valid.eq(issue | (channel.valid & ~channel.ready))
        # These are many, and `send` settles late. Without it they take a beat that is not valid.
        with m.If(free):
            m.d.sync += address.eq(target)
            m.d.sync += [sent.eq(filling), sent_strobes.eq(strobes)]

        count_up_down(m, outstanding, up=issue, down=b.valid)
        m.d.sync += self.failed.eq(b.valid & b.p.resp[1] & self.running)
        m.d.comb += [self.idle.eq(outstanding == 0), self.stored.eq(awaited & self.idle)]
        with m.If(self.stored):
            m.d.sync += awaited.eq(0)
        with m.If(~self.running):
            m.d.sync += [is_open.eq(0), closing.eq(0), awaited.eq(0)]
        return m
