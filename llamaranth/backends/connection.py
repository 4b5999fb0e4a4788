"""A core at the far end of a transport, which has no model until one is loaded."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from tqdm import tqdm

from hw.soc.ddr3.bring_up import BringUp
from hw.soc.identity import Identity, stream_digest
from hw.soc.link.protocol import max_operations
from hw.soc.platforms import platform_of
from llamaranth.driver import Driver, verified_checksum
from llamaranth.link import SerialLink
from llamaranth.link.discovery import find_port
from llamaranth.transport import Transport
from model_tools.errors import DeviceError, InputError
from model_tools.models.loading import Model, lay_out
from model_tools.stream.encoding import signature
from model_tools.stream.layout import Stream
from model_tools.stream.trailer import unpack_trailer

# What an interrupted upload has left is kept in pieces of this size.
_PIECE_BYTES = 1 << 18


class Connection:
    """The core that `identity` describes, checked and halted. Closing it closes `transport`.

    Messages call it the board on `name`, and `rate` says how fast it is reached, if that is known.
    Raises `DeviceError` if its bitstream is from a release that this one cannot drive.
    """

    def __init__(
        self, transport: Transport, identity: Identity, *, name: str, rate: str | None = None
    ) -> None:
        self.transport, self.identity, self.target = transport, identity, identity.target
        self.name, self.rate = name, rate
        driver = Driver(transport)
        if driver.read("signature")["value"] != signature(self.target.core):
            raise _other_release(name, "takes weights in another layout")
        driver.halt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.transport.close()

    @property
    def bring_up(self) -> BringUp | None:
        """What starts the board's memory, if that is the host's work."""
        return self.identity.ddr3 and BringUp(self.transport, self.identity.ddr3)

    def lay_out(self, model: Model) -> Stream:
        """The stream of `model` for this core and its memory."""
        return lay_out(model, self.target)

    def load(self, stream: Stream) -> int:
        """See that the memory holds `stream`. Returns the bytes that had to be uploaded.

        The stream is made and sent a piece at a time, since the host may have no room for it.
        """
        if platform_of(self.target).memory.holds_stream:
            if stream_digest(b"".join(stream.chunks())) != self.identity.stream:
                raise InputError(
                    f"the board on {self.name} has a model fixed in its bitstream, and it is not "
                    f"{stream.model.name}. Name that model, or load this one with: llamaranth "
                    f"build --board {self.target.name} --model MODEL --program"
                )
            return 0

        if self.bring_up:
            self.bring_up.ensure()
        address, uploaded, piece = 0, 0, b""
        with _progress_bar(stream.size_bytes) as bar:
            for piece in _pieces(stream.chunks()):
                if self.transport.checksum(address, len(piece)) == zlib.crc32(piece):
                    bar.update(len(piece))
                else:
                    self._upload(address, piece, bar.update)
                    uploaded += len(piece)
                address += len(piece)
        # All of it, and only now: a faulty address line lets a later piece overwrite an earlier.
        carried = unpack_trailer(piece)["checksum"]
        if uploaded and verified_checksum(self.transport, 0, address) != carried:
            raise DeviceError(
                f"the memory of the board on {self.name} does not hold what was written to it. "
                f"{self._memory_remedy()}"
            )
        return uploaded

    def _upload(self, address: int, piece: bytes, progress: Callable[[int], object]) -> None:
        if isinstance(self.transport, SerialLink):  # One piece can take it many seconds.
            self.transport.write_memory(address, piece, progress)
        else:
            self.transport.write_memory(address, piece)
            progress(len(piece))

    def _memory_remedy(self) -> str:
        return f"Run: llamaranth selftest --port {self.name}"


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut every `_PIECE_BYTES`."""
    piece = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            room = _PIECE_BYTES - len(piece)
            piece += rest[:room]
            rest = rest[room:]
            if len(piece) == _PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
    if piece:
        yield bytes(piece)


def _progress_bar(size_bytes: int) -> tqdm:
    """It shows only on a terminal, and not for a load that is over at once."""
    return tqdm(
        desc="Uploading", total=size_bytes, unit="B", unit_scale=True, disable=None, delay=0.5
    )


def connect_serial(port: str | None = None) -> Connection:
    """The board on a serial `port`, which says itself what core and memory it has.

    With no `port`, it is the one USB device that describes itself as a board.
    """
    port = find_port() if port is None else port
    link = SerialLink(port)
    try:
        try:
            identity = Identity.decode(link.identity)
        except (ValueError, RecursionError):
            raise _other_release(port, "describes its core in other terms") from None
        link.max_operations = max_operations(identity.target.core.result_depth)
        return Connection(link, identity, name=port, rate=f"{link.baud:,} baud")
    except BaseException:
        link.close()
        raise


def _other_release(name: str, evidence: str) -> DeviceError:
    return DeviceError(
        f"the bitstream on {name} is from another version of llamaranth: it {evidence}. "
        "Build and load it again with: llamaranth build --board NAME --program"
    )
