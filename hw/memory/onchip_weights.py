"""A copy of the weight stream, fixed in the bitstream."""

from amaranth import Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.interfaces.payloads import Payloads
from hw.lib.pipeline import delay_valid, fires, flow
from hw.memory.banks import BankedMemory


class OnChipWeights(wiring.Component):
    """Answers bursts from a ROM that holds `image`, as the AXI master answers them from memory.

    It cannot stall, since an enable would have to reach block RAMs all over the chip.

    Ports:
        bursts: The reads.
        words: Their words, in order.
        reading: High while the ROM is read. The last word comes two cycles after the last such.

    Latency: 3 cycles. Throughput: 1 word per cycle, with no gap between bursts.
    """

    LATENCY = 3

    bursts: stream.Interface
    words: stream.Interface
    reading: Signal

    def __init__(self, *, core: CoreConfig, image: bytes) -> None:
        if not image:
            raise ValueError("image must hold a weight stream, and it is empty")
        self._lanes, self._image = core.lanes, image
        payloads = Payloads(core)
        super().__init__(
            {
                "bursts": In(stream.Signature(payloads.burst)),
                "words": Out(flow(payloads.data)),
                "reading": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, image = self._lanes, self._image
        depth = -(-len(image) // lanes)
        m.submodules.rom = rom = BankedMemory(word_bytes=lanes, depth=depth, image=image)
        address = rom.read_address

        reading = self.reading
        left = Signal.like(self.bursts.p.last)
        m.d.comb += [
            rom.read.eq(1),
            self.bursts.ready.eq(~reading | (left == 0)),
            self.words.valid.eq(delay_valid(m, "valid", reading, 2)),
            Value.cast(self.words.p).eq(rom.read_data),
        ]
        with m.If(reading):
            m.d.sync += [address.eq(address + 1), left.eq(left - 1), reading.eq(left != 0)]
        with m.If(fires(self.bursts)):
            m.d.sync += [address.eq(self.bursts.p.word), left.eq(self.bursts.p.last)]
            m.d.sync += reading.eq(1)
        return m
