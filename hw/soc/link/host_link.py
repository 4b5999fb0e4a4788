"""The board's end of the serial link."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.lib.axi import axi4, axi4_lite
from hw.soc.link.framing import Deframer, Framer
from hw.soc.link.protocol import (
    LINK_BUS_WIDTH,
    MAX_IDENTITY_BYTES,
    MAX_OPERATIONS,
    REGISTER_ADDRESS_BITS,
)
from hw.soc.link.rates import slower_rates
from hw.soc.link.request_handler import RequestHandler
from hw.soc.link.uart import Uart


class HostLink(wiring.Component):
    """Gives a host on the pins `rx` and `tx` the use of `registers` and `memory`.

    The protocol is that of `hw.soc.link.protocol`, and the other end is
    `llamaranth.link.SerialLink`, which reads `identity` when it connects. A request acts only once
    its CRC has passed, and a batch of register operations executes once however often it arrives.
    It may have `max_reads` reads.

    It starts at `baud`, and follows the host to any slower rate of `hw.soc.link.rates` and back.

    On `memory`, writes are single beats with strobes and reads are aligned 64-byte bursts, and
    responses are never stalled.

    Ports:
        rx: The serial line from the host.
        tx: The serial line to the host.
        registers: An AXI4-Lite master for the core's registers.
        memory: An AXI4 master of 64 bits.
        active: Stays high for 1/16 to 1/8 s after the memory is used, to be seen on an LED.

    Latency: a whole request's frame, and then its work. Throughput: the serial line's.
    """

    rx: Signal
    tx: Signal
    registers: Any
    memory: Any
    active: Signal

    def __init__(
        self,
        *,
        clock_hz: float,
        baud: int,
        identity: bytes,
        address_width: int = 25,
        max_reads: int = MAX_OPERATIONS,
    ) -> None:
        if len(identity) > MAX_IDENTITY_BYTES:
            raise ValueError(
                f"identity must be at most {MAX_IDENTITY_BYTES} bytes, not {len(identity)}"
            )
        if not 12 <= address_width <= 32:
            raise ValueError(f"address_width must be from 12 to 32, not {address_width}")
        self._uart = Uart(clock_hz=clock_hz, baud=baud, fallbacks=slower_rates(baud))
        self._dispatcher = RequestHandler(
            identity=identity, address_width=address_width, max_reads=max_reads
        )
        self._glow_bits = int(clock_hz / 16).bit_length()
        super().__init__(
            {
                "rx": In(1, init=1),
                "tx": Out(1, init=1),
                "registers": Out(axi4_lite(address_width=REGISTER_ADDRESS_BITS)),
                "memory": Out(axi4(address_width=address_width, data_width=LINK_BUS_WIDTH)),
                "active": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.uart = uart = self._uart
        m.submodules.deframer = deframer = Deframer()
        m.submodules.dispatcher = dispatcher = self._dispatcher
        m.submodules.framer = framer = Framer()
        m.d.comb += [uart.rx.eq(self.rx), self.tx.eq(uart.tx)]
        wiring.connect(m, uart.received, deframer.i)
        wiring.connect(m, deframer.o, dispatcher.i)
        wiring.connect(m, dispatcher.o, framer.i)
        wiring.connect(m, framer.o, uart.send)
        wiring.connect(m, dispatcher.registers, wiring.flipped(self.registers))
        wiring.connect(m, dispatcher.memory, wiring.flipped(self.memory))

        glow = Signal(self._glow_bits + 1)
        m.d.comb += self.active.eq(glow[-1])
        with m.If(dispatcher.using_memory):
            m.d.sync += glow.eq(1 << self._glow_bits)
        with m.Elif(self.active):
            m.d.sync += glow.eq(glow + 1)
        return m
