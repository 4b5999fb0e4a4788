"""A FIFO of typed payloads."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from hw.lib.assertions import assert_never
from hw.lib.pipeline import fires, wire


def ram(shape: Any, depth: int, init: Sequence[int] = ()) -> memory.Memory:
    """A RAM whose user never needs a word in the cycle that writes it.

    Saying so spares the bypass logic that synthesis would otherwise put around a block RAM.
    """
    attrs: Any = {"no_rw_check": 1}
    return memory.Memory(shape=shape, depth=depth, init=init, attrs=attrs)


class Queue(wiring.Component):
    """A FIFO of `depth` payloads, a power of two.

    `registered` adds a register after the RAM, since a block RAM's output comes late in a cycle.
    With `always_ready` the writer cannot stall, and must itself see to it that there is room: a
    simulation asserts that it does.

    Ports:
        i: Payloads in.
        o: The same payloads, in order.
        level: How many it holds, those in its registers included.

    Latency: 2 cycles, or 3 if `registered`. Throughput: 1 payload per cycle.
    """

    i: stream.Interface
    o: stream.Interface
    level: Signal

    def __init__(
        self, *, payload: Any, depth: int, registered: bool = False, always_ready: bool = False
    ) -> None:
        if depth < 2 or depth & (depth - 1):
            raise ValueError(f"depth must be a power of two, not {depth}")
        self._depth, self._registered, self._always_ready = depth, registered, always_ready
        super().__init__(
            {
                "i": In(stream.Signature(payload, always_ready=always_ready)),
                "o": Out(stream.Signature(payload)),
                "level": Out(range(depth + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = ram(len(Value.cast(self.i.p)), self._depth)
        write, read = storage.write_port(), storage.read_port()
        # One bit more than an address, so that full and empty differ.
        head = Signal(range(2 * self._depth))
        tail = Signal(range(2 * self._depth))

        full = self.level[-1]
        if self._always_ready:
            assert_never(m, platform, self.i.valid & full, "a queue that cannot stall overflowed")
        else:
            m.d.comb += self.i.ready.eq(~full)
        m.d.comb += [write.addr.eq(tail), write.data.eq(self.i.p), write.en.eq(fires(self.i))]
        with m.If(write.en):
            m.d.sync += tail.eq(tail + 1)
        with m.If(write.en != fires(self.o)):
            # One adder counts both ways: all ones is minus one.
            one_or_minus_one = fires(self.o).replicate(len(self.level)) | 1
            m.d.sync += self.level.eq(self.level + one_or_minus_one)

        fetched = Signal()  # The RAM's read register holds a payload.
        taken = Signal()
        has_room = wire(m, "has_room", ~fetched | taken)
        fetching = wire(m, "fetching", has_room & (head != tail))
        # A wide register's enable must settle early. Behind the output's, a stale word is harmless.
        m.d.comb += [read.addr.eq(head), read.en.eq(has_room if self._registered else fetching)]
        m.d.sync += fetched.eq(fetching | ~has_room)
        with m.If(fetching):
            m.d.sync += head.eq(head + 1)

        output = read.data
        if self._registered:
            output = Signal(len(read.data), reset_less=True)
            m.d.comb += taken.eq(~self.o.valid | self.o.ready)
            with m.If(taken):
                m.d.sync += self.o.valid.eq(fetched)
            with m.If(taken & fetched):
                m.d.sync += output.eq(read.data)
        else:
            m.d.comb += [self.o.valid.eq(fetched), taken.eq(self.o.ready)]
        m.d.comb += Value.cast(self.o.p).eq(output)
        return m
