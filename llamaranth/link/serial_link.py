"""A board's registers and memory, through its serial port."""

import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from hw.soc.link import protocol
from hw.soc.link.protocol import CRC_BYTES, Command, LinkRequest, Reply, Status
from hw.soc.link.rates import BAUD_RATES
from llamaranth.link.channel import Channel
from llamaranth.link.port import SerialPort
from llamaranth.transport import RegisterAccess, Transport
from model_tools.errors import CapacityError, DeviceError, InputError

# Small enough that a slow simulation keeps answering, and that each request is worth its bytes.
_CHECKSUM_PIECE_BYTES = 1 << 16
_REGISTER_BYTES = 4
_WRITE_OPERATION_BYTES = 1 + _REGISTER_BYTES


class SerialLink(Transport):
    """Connects to the `hw.soc.link.HostLink` on `port`, and holds the port until `close`.

    With no `baud`, takes the fastest of `BAUD_RATES` that is answered, and falls back from one that
    proves noisy. Lost and damaged frames are sent again, so a call either does exactly what it says
    or raises: `InputError` for a missing port or an impossible argument, otherwise `DeviceError`.
    A call that raised, or was interrupted, may have been carried out in part; the link stays
    usable. One thread at a time may use it.
    """

    identity: bytes
    """The bytes that were fixed when the bitstream was built."""
    max_operations = protocol.MAX_OPERATIONS
    """What the board takes in one frame. Its `identity` may say that it takes more."""

    def __init__(self, port: str, *, baud: int | None = None) -> None:
        if baud is not None and baud <= 0:
            raise InputError(f"the baud rate must be positive, not {baud}. Try 115200.")
        self._port = SerialPort(port)
        self._channel = Channel(self._port)
        self._sequence = 0
        try:
            pong = self._channel.connect(BAUD_RATES if baud is None else [baud])
            version = int.from_bytes(pong.data[:4], "little")
            if pong.data != bytes([protocol.VERSION]):
                raise DeviceError(
                    f"the bitstream on {port} speaks version {version} "
                    f"of the link protocol, and this program version {protocol.VERSION}. Build and "
                    "load it again with: llamaranth build --board NAME --program"
                )
            request = LinkRequest(Command.OPEN)
            greeting = self._data(request, self._channel.exchange(request))
            if not greeting:
                raise self._malformed(request)
            self._memory_bytes, self.identity = 1 << greeting[0], greeting[1:]
        except BaseException:
            self.close()
            raise

    @property
    def baud(self) -> int:
        """The rate now in use."""
        return self._channel.baud

    def close(self) -> None:
        self._port.close()

    def write_memory(
        self,
        address: int,
        data: bytes | bytearray | memoryview,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        """Store `data` from `address` on, in no set order. On return, the memory has all of it.

        `progress` gets the number of bytes newly confirmed, as `tqdm.update` expects.
        """
        content = bytes(data)
        for request, _ in self._transfer(Command.WRITE, address, len(content), content):
            if progress is not None:
                progress(len(request.payload))

    def read_memory(self, address: int, size: int) -> bytes:
        return b"".join(data for _, data in self._collect(Command.READ, address, size))

    def checksum(self, address: int, size: int) -> int:
        """`zlib.crc32` of a range of memory, computed on the board."""
        crc = 0
        for request, data in self._collect(Command.CHECKSUM, address, size):
            # A CRC is affine, so zeros can carry the CRC so far across the next piece.
            zeros = bytes(request.last - request.first + 1)
            crc = zlib.crc32(zeros, crc) ^ zlib.crc32(zeros) ^ int.from_bytes(data, "little")
        return crc

    def access(self, operations: Sequence[RegisterAccess]) -> list[int]:
        """Perform register operations in order, each exactly once, and return the values read.

        Each is a byte offset with a value to write, or with None to read. A long batch takes
        several frames. A bus error raises `DeviceError`, and no later operation is performed.
        """
        for offset, value in operations:
            _check_operation(offset, value)
        values: list[int] = []
        done = 0
        while done < len(operations):
            batch = self._fitting(operations[done : done + self.max_operations])
            done += len(batch)
            self._sequence = (self._sequence + 1) % (1 << protocol.SEQUENCE_BITS)
            payload = protocol.encode_operations(batch)
            request = LinkRequest(Command.ACCESS, first=self._sequence, payload=payload)
            reply = self._channel.exchange(request)
            if reply.status == Status.BUS_ERROR:
                offsets = ", ".join(dict.fromkeys(f"{offset:#04x}" for offset, _ in batch))
                raise DeviceError(
                    f"the board on {self._port.name} reports a bus error at a register among "
                    f"{offsets}. Check that the bitstream was built by this version of llamaranth."
                )
            data = self._data(request, reply)
            reads = sum(value is None for _, value in batch)
            if len(data) != reads * _REGISTER_BYTES:
                raise self._malformed(request)
            values += struct.unpack(f"<{reads}I", data)
        return values

    def _fitting(self, operations: Sequence[RegisterAccess]) -> Sequence[RegisterAccess]:
        """The first of `operations` that a frame has room for. A long poll's reply takes two."""
        payload_bytes = self._channel.pacing.payload_bytes
        is_long = len(operations) > protocol.MAX_OPERATIONS
        if is_long and all(value is None for _, value in operations):
            return operations[: 2 * payload_bytes // _REGISTER_BYTES]
        return operations[: payload_bytes // _WRITE_OPERATION_BYTES]

    def _collect(
        self, command: Command, address: int, size: int
    ) -> list[tuple[LinkRequest, bytes]]:
        return sorted(self._transfer(command, address, size), key=lambda piece: piece[0].first)

    def _transfer(
        self, command: Command, address: int, size: int, content: bytes = b""
    ) -> Iterator[tuple[LinkRequest, bytes]]:
        """Cover a range with a window of requests. Yields each piece once, as it is answered."""
        if address < 0 or size < 0:
            raise InputError(f"a memory range cannot have address {address} and size {size}.")
        if address + size > self._memory_bytes:
            raise CapacityError(
                f"{size:,} bytes at {address:#x} pass the end of the {self._memory_bytes:,} bytes "
                "that the board can address. Use a smaller model or a larger board."
            )
        channel = self._channel
        channel.begin()
        unsent, unconfirmed_bytes = deque([(address, address + size)] if size else []), size
        while unconfirmed_bytes:
            while unsent and channel.has_room:
                first, stop = unsent.popleft()
                is_checksum = command == Command.CHECKSUM
                limit = _CHECKSUM_PIECE_BYTES if is_checksum else channel.pacing.payload_bytes
                end = min(stop, first + limit)
                if end < stop:
                    unsent.appendleft((end, stop))
                payload = content[first - address : end - address]
                channel.send(LinkRequest(command, first, end - 1, payload))
            for request, reply in channel.wait():
                if reply is None:
                    unsent.appendleft((request.first, request.last + 1))
                    continue
                data, covered = self._data(request, reply), request.last - request.first + 1
                sizes = {Command.WRITE: 0, Command.READ: covered, Command.CHECKSUM: CRC_BYTES}
                if len(data) != sizes[command]:
                    raise self._malformed(request)
                unconfirmed_bytes -= covered
                yield request, data

    def _malformed(self, request: LinkRequest) -> DeviceError:
        return DeviceError(
            f"the board on {self._port.name} answered a {Command(request.command).name} request "
            "with the wrong amount of data. Build and load its bitstream again with: llamaranth "
            "build --board NAME --program"
        )

    def _data(self, request: LinkRequest, reply: Reply) -> bytes:
        """The data of a reply that reports success."""
        board = f"the board on {self._port.name}"
        if reply.status == Status.OK:
            return reply.data
        if reply.status == Status.BUS_ERROR:
            raise DeviceError(
                f"{board} reports a bus error in memory between {request.first:#x} and "
                f"{request.last:#x}. Check that it has that much, and run: llamaranth selftest"
            )
        if reply.status == Status.NOT_OPEN:
            raise DeviceError(
                f"{board} was reset while in use, and its memory may be lost. Check its power "
                "supply, and connect again."
            )
        raise DeviceError(
            f"{board} refused a {Command(request.command).name} request. Check that no other "
            "program is using the port, and connect again."
        )


def _check_operation(offset: int, value: int | None) -> None:
    end = 1 << protocol.REGISTER_ADDRESS_BITS
    if offset % 4 or not 0 <= offset < end:
        raise InputError(f"a register's offset is a multiple of 4 below {end}, not {offset}.")
    if value is not None and not 0 <= value < 1 << 32:
        raise InputError(f"the register at {offset:#04x} takes 32 unsigned bits, not {value}.")
