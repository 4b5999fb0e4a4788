"""Performs a batch of register operations, and keeps the outcome so that it can be sent again."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw.lib.axi import OKAY, axi4_lite
from hw.soc.link.framing import BODY_BYTE
from hw.soc.link.protocol import MAX_OPERATIONS, OPERATION, REGISTER_ADDRESS_BITS, Status


class RegisterPort(wiring.Component):
    """An AXI4-Lite master that follows the payload of an `ACCESS` request.

    A pulse on `execute` performs the operations on `i` in order, each after the response to the
    one before, through the byte marked last. It stops early, and leaves the rest of `i`, at a bus
    error, a write that is cut short, or a read beyond the `max_reads`th. `status` says which.

    Each pulse on `report` gives the values that were read on `o`, low byte first, and touches no
    register. One block RAM.

    Ports:
        bus: The AXI4-Lite master.
        execute: A pulse starts a batch.
        report: A pulse starts the sending of its values.
        busy: High from the cycle after either pulse until all is done.
        status: How the last batch ended, as a `Status`.
        i: The batch's operations.
        o: The values that it read.

    Latency: 3 cycles from `report` to the first byte.
    Throughput: 1 operation at a time, and 1 reported byte in 3 cycles.
    """

    bus: Any
    execute: Signal
    report: Signal
    busy: Signal
    status: Signal
    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, max_reads: int = MAX_OPERATIONS) -> None:
        self._max_reads = max_reads
        super().__init__(
            {
                "bus": Out(axi4_lite(address_width=REGISTER_ADDRESS_BITS)),
                "execute": In(1),
                "report": In(1),
                "busy": Out(1),
                "status": Out(range(len(Status))),
                "i": In(stream.Signature(BODY_BYTE)),
                "o": Out(stream.Signature(8)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.submodules.values = values = Memory(
            shape=32, depth=self._max_reads, init=[], attrs={"ram_style": "block"}
        )
        store = values.write_port()
        fetch = values.read_port()
        saved = Signal(range(self._max_reads + 1))
        reported = Signal(range(self._max_reads + 1))
        lane = Signal(2)
        final = Signal()
        operation = data.StructLayout(OPERATION.widths)(self.i.p.data)

        m.d.comb += [bus.ar.p.addr.eq(bus.aw.p.addr), bus.w.p.strb.eq(0b1111)]
        m.d.comb += [bus.b.ready.eq(1), bus.r.ready.eq(1)]
        m.d.comb += [store.addr.eq(saved), store.data.eq(bus.r.p.data), fetch.addr.eq(reported)]
        for channel in (bus.aw, bus.w, bus.ar):
            with m.If(channel.ready):
                m.d.sync += channel.valid.eq(0)
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += final.eq(self.i.p.last)

        def stop(status: Status) -> None:
            m.d.sync += self.status.eq(status)
            m.next = "IDLE"

        m.d.comb += self.busy.eq(1)
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.busy.eq(0)
                m.d.sync += [lane.eq(0), reported.eq(0)]
                with m.If(self.execute):
                    m.d.sync += [saved.eq(0), self.status.eq(Status.OK)]
                    m.next = "OPERATION"
                with m.If(self.report):
                    m.next = "FETCH"

            with m.State("OPERATION"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += bus.aw.p.addr[2:].eq(operation.word)
                    with m.If(operation.write & ~self.i.p.last):
                        m.next = "VALUE"
                    with m.Elif(~operation.write & (saved != self._max_reads)):
                        m.d.sync += bus.ar.valid.eq(1)
                        m.next = "RESPONSE"
                    with m.Else():
                        stop(Status.REFUSED)
            with m.State("VALUE"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += bus.w.p.data.eq(Cat(bus.w.p.data[8:], self.i.p.data))
                    m.d.sync += lane.eq(lane + 1)
                    with m.If(lane == 3):
                        m.d.sync += [bus.aw.valid.eq(1), bus.w.valid.eq(1)]
                        m.next = "RESPONSE"
                    with m.Elif(self.i.p.last):
                        stop(Status.REFUSED)
            with m.State("RESPONSE"):
                m.d.comb += store.en.eq(bus.r.valid)
                m.d.sync += saved.eq(saved + bus.r.valid)
                for response in (bus.b, bus.r):
                    with m.If(response.valid):
                        with m.If(response.p.resp != OKAY):
                            stop(Status.BUS_ERROR)
                        with m.Elif(final):
                            m.next = "IDLE"
                        with m.Else():
                            m.next = "OPERATION"

            with m.State("FETCH"):
                with m.If(reported == saved):
                    m.next = "IDLE"
                with m.Else():
                    m.next = "SELECT"
            with m.State("SELECT"):
                m.d.sync += self.o.payload.eq(fetch.data.word_select(lane, 8))
                m.d.sync += [self.o.valid.eq(1), Cat(lane, reported).eq(Cat(lane, reported) + 1)]
                m.next = "OFFER"
            with m.State("OFFER"), m.If(self.o.ready):
                m.d.sync += self.o.valid.eq(0)
                m.next = "FETCH"
        return m
