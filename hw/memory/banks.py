"""A wide memory of any depth, cut so that its block RAMs are full and its multiplexer is small."""

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.lib.pipeline import delay, register
from hw.lib.queue import ram

# An 18-kbit block RAM is full at these depths. A deeper one loses every ninth bit.
_DEPTHS = (2048, 1024, 512)


def bank_depths(depth: int, *, is_rom: bool = False) -> list[int]:
    """Banks that hold `depth` words between them. Each starts at a multiple of its address span.

    A ROM's banks are each one row of block RAMs. A RAM's first may be deeper: with a strobe for
    each byte the ninth bits are lost anyway, and deep, narrow blocks need no multiplexer.
    """
    left = -(-depth // _DEPTHS[-1]) * _DEPTHS[-1]
    banks = []
    for unit in _DEPTHS:
        rows, left = divmod(left, unit)
        if rows:
            banks += [unit] * rows if is_rom else [unit * rows]
    banks[-1] -= sum(banks) - depth
    return banks


class BankedMemory(wiring.Component):
    """`depth` words of `word_bytes`: a ROM that holds `image`, or with None a RAM with strobes.

    Synthesis gives a memory one shape of block RAM throughout, so 4,566 words would take 9 rows of
    the shallowest. Here they take two deep rows and one shallow row. Reading a word in the cycle
    that writes it, or past the end, gives anything, and nothing may be written past the end.

    A block RAM's output comes half a cycle late, and the banks lie far apart. So each has its own
    register, and the multiplexer follows those.

    Ports:
        read: Advances the two stages of reading.
        read_address: The word to read.
        read_data: That word, after two cycles of `read` and until the next.
        write_strobes: The bytes to write. A ROM has no write ports.
        write_address: The word that they are in.
        write_data: Their values.

    Latency: 2 cycles. Throughput: 1 read and 1 write per cycle.
    """

    read: Signal
    read_address: Signal
    read_data: Signal
    write_strobes: Signal
    write_address: Signal
    write_data: Signal

    def __init__(self, *, word_bytes: int, depth: int, image: bytes | None = None) -> None:
        self._word_bytes, self._depth, self._image = word_bytes, depth, image
        address, word = range(depth), 8 * word_bytes
        ports = {"read": In(1), "read_address": In(address), "read_data": Out(word)}
        if image is None:
            ports |= {"write_strobes": In(word_bytes), "write_address": In(address)}
            ports |= {"write_data": In(word)}
        super().__init__(ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        start = 0
        for number, depth in enumerate(bank_depths(self._depth, is_rom=self._image is not None)):
            bank = ram(8 * self._word_bytes, depth, self._words(start, depth))
            m.submodules[f"bank_{number}"] = bank
            port = bank.read_port()
            m.d.comb += [port.addr.eq(self.read_address), port.en.eq(self.read)]
            with m.If(self.read):
                word = register(m, f"word_{number}", port.data)
                chosen = delay(m, f"chosen_{number}", self.read_address >= start, 2)
            with m.If(chosen if start else 1):
                m.d.comb += self.read_data.eq(word)

            if self._image is None:
                write = bank.write_port(granularity=8)
                m.d.comb += [write.addr.eq(self.write_address), write.data.eq(self.write_data)]
                with m.If(self._is_written(start, start + depth)):
                    m.d.comb += write.en.eq(self.write_strobes)
            start += depth
        return m

    def _is_written(self, start: int, end: int) -> Value:
        from_start = self.write_address >= start
        return from_start if end == self._depth else from_start & (self.write_address < end)

    def _words(self, start: int, depth: int) -> list[int]:
        size = self._word_bytes
        image = (self._image or b"")[start * size : (start + depth) * size]
        return [
            int.from_bytes(image[at : at + size], "little") for at in range(0, len(image), size)
        ]
