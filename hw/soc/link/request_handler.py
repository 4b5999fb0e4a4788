"""Carries out the link's requests, one at a time, and composes their replies."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw.lib.axi import axi4, axi4_lite
from hw.lib.pipeline import register
from hw.soc.link import protocol
from hw.soc.link.framing import BODY_BYTE, crc32
from hw.soc.link.memory_port import MemoryPort
from hw.soc.link.protocol import Command, Status
from hw.soc.link.register_port import RegisterPort


class RequestHandler(wiring.Component):
    """Takes the bodies of intact requests on `i`, and gives the bodies of replies on `o`.

    Every request gets one reply, in order; a write's follows the memory's last response. A body
    that is shorter than a header, or is itself a reply, gets none. Address bits beyond
    `address_width` are ignored.

    Ports:
        i: The bodies of requests.
        o: The bodies of replies.
        registers: An AXI4-Lite master for the core's registers.
        memory: An AXI4 master of 64 bits.
        using_memory: High while the memory is read or written.

    Latency: the request's bytes, and then its work.
    Throughput: 1 request at a time; up to 1 byte per cycle in, and 1 in 2 cycles out.
    """

    i: stream.Interface
    o: stream.Interface
    registers: Any
    memory: Any
    using_memory: Signal

    def __init__(
        self, *, identity: bytes, address_width: int, max_reads: int = protocol.MAX_OPERATIONS
    ) -> None:
        self._address_width, self._max_reads = address_width, max_reads
        self._greeting = bytes([address_width]) + identity
        super().__init__(
            {
                "i": In(stream.Signature(BODY_BYTE)),
                "o": Out(stream.Signature(BODY_BYTE)),
                "registers": Out(axi4_lite(address_width=protocol.REGISTER_ADDRESS_BITS)),
                "memory": Out(
                    axi4(address_width=address_width, data_width=protocol.LINK_BUS_WIDTH)
                ),
                "using_memory": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.memory_port = memory = MemoryPort(address_width=self._address_width)
        m.submodules.register_port = registers = RegisterPort(max_reads=self._max_reads)
        m.submodules.crc = checksum = crc32()
        m.submodules.greeting = rom = Memory(
            shape=8, depth=len(self._greeting), init=self._greeting
        )
        wiring.connect(m, memory.bus, wiring.flipped(self.memory))
        wiring.connect(m, registers.bus, wiring.flipped(self.registers))

        header = Signal(protocol.REQUEST.bits)
        request = data.StructLayout(protocol.REQUEST.widths)(header)
        reply = Signal(data.StructLayout(protocol.REPLY.widths))
        status = Signal(range(len(Status)))
        index = Signal(range(max(protocol.REQUEST_BYTES, len(self._greeting))))
        greeting = rom.read_port()
        # A block RAM's output is slow, so it gets a register, and a byte waits a cycle for that.
        greeting_byte = register(m, "greeting_byte", greeting.data)
        rested = register(m, "rested", ~self.o.valid)
        m.d.comb += [
            reply.command.eq(request.command),
            reply.is_reply.eq(1),
            reply.tag.eq(request.tag),
            memory.first.eq(request.first[: self._address_width]),
            memory.last.eq(request.last[: self._address_width]),
            self.using_memory.eq(memory.busy),
            checksum.data.eq(memory.o.payload),
            greeting.addr.eq(index),
        ]
        for port in (memory, registers):
            m.d.comb += [port.i.payload.eq(self.i.payload), port.i.valid.eq(self.i.valid)]

        # Whether the request has bytes that are still to be taken.
        more = Signal()
        m.d.comb += self.i.ready.eq(memory.i.ready | registers.i.ready)
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += more.eq(~self.i.p.last)

        # What the header means, a cycle after it is complete.
        opened = Signal()
        has_executed = Signal()
        sequence = Signal(protocol.SEQUENCE_BITS)
        advance = Signal(protocol.SEQUENCE_BITS)
        ordered = Signal()
        asks = {command: Signal(name=f"is_{command.name.lower()}") for command in Command}
        m.d.sync += [flag.eq(request.command == command) for command, flag in asks.items()]
        m.d.sync += advance.eq(request.first[: len(sequence)] - sequence)
        m.d.sync += ordered.eq(memory.first <= memory.last)
        asks_range = asks[Command.READ] | asks[Command.CHECKSUM]

        for pulse in (memory.write, memory.read, registers.execute, registers.report):
            m.d.sync += pulse.eq(0)
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)

        def emit(byte: Value | int, *, last: bool = False) -> None:
            m.d.sync += [self.o.valid.eq(1), self.o.p.data.eq(byte), self.o.p.last.eq(last)]

        def emit_series(byte: Value | int, *, count: int, then: str) -> None:
            """Emit `byte` for each `index` below `count`, at most every other cycle."""
            with m.If(~self.o.valid):
                emit(byte)
                m.d.sync += index.eq(index + 1)
                with m.If(index == count - 1):
                    m.d.sync += index.eq(0)
                    m.next = then

        def forward(port: MemoryPort | RegisterPort) -> None:
            m.d.comb += port.o.ready.eq(~self.o.valid)
            with m.If(port.o.valid & ~self.o.valid):
                emit(port.o.payload)
            with m.If(~port.busy):
                m.next = "OUTCOME"

        with m.FSM():
            with m.State("HEADER"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [header.eq(Cat(header[8:], self.i.p.data)), index.eq(index + 1)]
                    with m.If(index == protocol.REQUEST_BYTES - 1):
                        m.d.sync += index.eq(0)
                        m.next = "DECODE"
                    with m.Elif(self.i.p.last):
                        m.d.sync += index.eq(0)
            with m.State("DECODE"):
                m.d.comb += checksum.start.eq(1)
                m.d.sync += status.eq(Status.OK)
                m.next = "START"
            with m.State("START"):
                m.next = "STARTING"
                with m.If(request.is_reply | asks[Command.PING]):
                    pass
                with m.Elif(asks[Command.OPEN]):
                    m.d.sync += [opened.eq(1), has_executed.eq(0), sequence.eq(0)]
                with m.Elif(~opened):
                    m.d.sync += status.eq(Status.NOT_OPEN)
                with m.Elif(asks[Command.WRITE] & more):
                    m.d.sync += memory.write.eq(1)
                with m.Elif(asks_range & ordered):
                    m.d.sync += memory.read.eq(1)
                with m.Elif(asks[Command.ACCESS] & more & (advance != 0) & ~advance[-1]):
                    m.d.sync += registers.execute.eq(1)
                with m.Elif(asks[Command.ACCESS] & (advance == 0) & has_executed):
                    pass  # A repeat: only the reply is sent again.
                with m.Else():
                    m.d.sync += status.eq(Status.REFUSED)
            with m.State("STARTING"):
                with m.If(registers.execute):
                    m.d.sync += [has_executed.eq(1), sequence.eq(request.first[: len(sequence)])]
                m.next = "RUN"
            with m.State("RUN"):
                m.d.comb += memory.o.ready.eq(asks[Command.CHECKSUM])
                m.d.comb += checksum.valid.eq(memory.o.valid)
                # A read goes on while its reply is sent.
                with m.If((~memory.busy & ~registers.busy) | asks[Command.READ]):
                    m.next = "DRAIN"
            with m.State("DRAIN"):
                m.d.comb += self.i.ready.eq(more)
                with m.If(~more & request.is_reply):
                    m.next = "HEADER"
                with m.Elif(~more):
                    m.d.sync += registers.report.eq(asks[Command.ACCESS] & (status == Status.OK))
                    m.next = "ECHO"

            with m.State("ECHO"):
                byte = reply.as_value().word_select(index[:3], 8)
                emit_series(byte, count=protocol.REPLY_BYTES, then="CHOOSE")
            with m.State("CHOOSE"):
                m.next = "STATUS"
                for command, flag in asks.items():
                    with m.If(flag & (status == Status.OK)):
                        m.next = "OUTCOME" if command is Command.WRITE else command.name
            with m.State("PING"):
                emit_series(protocol.VERSION, count=1, then="STATUS")
            with m.State("OPEN"):
                with m.If(rested):
                    emit_series(greeting_byte, count=len(self._greeting), then="STATUS")
            with m.State("CHECKSUM"):
                byte = checksum.crc.word_select(index[:2], 8)
                emit_series(byte, count=protocol.CRC_BYTES, then="OUTCOME")
            with m.State("READ"):
                forward(memory)
            with m.State("ACCESS"):
                forward(registers)
            with m.State("OUTCOME"):
                with m.If(asks[Command.ACCESS]):
                    m.d.sync += status.eq(registers.status)
                with m.Elif(memory.failed):
                    m.d.sync += status.eq(Status.BUS_ERROR)
                m.next = "STATUS"
            with m.State("STATUS"), m.If(~self.o.valid):
                emit(status, last=True)
                m.next = "HEADER"
        return m
