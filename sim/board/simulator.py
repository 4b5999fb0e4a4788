"""A virtual board as a driver's port, in the same process and in simulated time."""

import itertools
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from boards.target import Target
from hw.soc.link import protocol
from hw.soc.link.protocol import Command, LinkRequest, ReplyDecoder, Status
from model_tools.errors import DeviceError
from model_tools.formats import Ints
from model_tools.stream.encoding import Op
from model_tools.stream.layout import Stream
from sim.board.circuit import Circuit
from sim.instruments import Instruments

# So short that the fastest board cannot fill its queue of results meanwhile.
_WAIT_CYCLES = 20_000
_STEP_CYCLES = 500
# On the line: ten times what the longest request and its reply take.
_PATIENCE_BITS = 10 * 10 * 2 * protocol.MAX_PAYLOAD_BYTES


class BoardSimulator:
    """A board just powered up, with the methods of `sim.simulator.Simulator`.

    Registers are reached through the serial line, whose host answers in no time. An on-chip target
    holds `stream`; the memory of any other starts as noise.
    """

    def __init__(
        self,
        target: Target,
        stream: Stream | None = None,
        *,
        netlist: Path | None = None,
        vcd: Path | None = None,
        instruments: Instruments | None = None,
    ) -> None:
        self.circuit = Circuit(target, stream, netlist=netlist, vcd=vcd, instruments=instruments)
        self.layout = self.circuit.layout
        self._decoder, self._tags, self._sequence = ReplyDecoder(), itertools.count(), 0
        self._max_operations = protocol.max_operations(target.core.result_depth)
        self._exchange(LinkRequest(Command.OPEN))
        self.circuit.platform.memory.start(self)

    def close(self) -> None:
        self.circuit.close()

    def write_memory(self, address: int, data: bytes) -> None:
        """A chip is preloaded, since an upload takes billions of cycles. Block RAM is uploaded."""
        if self.circuit.platform.memory.preloads:
            self.circuit.preload(address, data)
            return
        for start in range(0, len(data), protocol.MAX_PAYLOAD_BYTES):
            piece, first = data[start : start + protocol.MAX_PAYLOAD_BYTES], address + start
            self._exchange(LinkRequest(Command.WRITE, first, first + len(piece) - 1, piece))

    def read_memory(self, address: int, size: int) -> bytes:
        """Over the serial line, as from a real board."""
        end, step = address + size, protocol.MAX_PAYLOAD_BYTES
        return b"".join(
            self._exchange(LinkRequest(Command.READ, first, min(first + step, end) - 1))
            for first in range(address, end, step)
        )

    def access(self, operations: Sequence[tuple[int, int | None]]) -> list[int]:
        """Write each (offset, value), or read where the value is None. Returns what was read."""
        values = b""
        for start in range(0, len(operations), self._max_operations):
            self._sequence = (self._sequence + 1) % (1 << protocol.SEQUENCE_BITS)
            payload = protocol.encode_operations(operations[start:][: self._max_operations])
            values += self._exchange(LinkRequest(Command.ACCESS, self._sequence, payload=payload))
        return [value for (value,) in struct.iter_unpack("<I", values)]

    def wait(self, cycles: int = _WAIT_CYCLES) -> None:
        self.circuit.run(cycles)

    def trace(self, ops: Iterable[Op]) -> None:
        """Record the rows of these operations, as the core's trace port shows them."""
        self.circuit.trace(ops)

    def take_trace(self) -> tuple[Ints, Ints, Ints]:
        """The source, the value and the cycle of each row recorded since the last call."""
        return self.circuit.take_trace()

    def take_profile(self) -> Ints:
        return self.circuit.take_profile()

    def take_stretches(self) -> Ints:
        return self.circuit.take_stretches()

    def _exchange(self, request: LinkRequest) -> bytes:
        """The reply's data. This line loses nothing, so a request is never repeated."""
        circuit, tag, name = self.circuit, next(self._tags), Command(request.command).name
        circuit.send(request.encode(tag))
        deadline = circuit.cycles + _PATIENCE_BITS * circuit.clock_hz // circuit.baud
        while circuit.cycles < deadline:
            circuit.run(_STEP_CYCLES)
            for reply in self._decoder.feed(circuit.receive()):
                if reply.tag != tag:
                    continue  # It answers a request that was interrupted.
                if reply.status != Status.OK:
                    status = Status(reply.status).name
                    raise DeviceError(f"the virtual board answered {name} with {status}")
                return reply.data
        raise DeviceError(f"the virtual board did not answer {name}")
