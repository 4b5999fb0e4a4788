"""The serial link's frames, defined once for the gateware and the host. See docs/link.md.

The framing, both headers and `PING` are the same in every version, so that either end can tell
what the other speaks.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from model_tools.stream.record import Record

VERSION = 1

# As int8 these are -128 and -115, which are rare among weights.
FLAG, ESCAPE = 0x80, 0x8D
ESCAPE_FLIP = 0x20
CRC_BYTES = 4

REQUEST = Record(command=7, is_reply=1, tag=32, first=32, last=32)
REPLY = Record(command=7, is_reply=1, tag=32)
REQUEST_BYTES, REPLY_BYTES = REQUEST.bits // 8, REPLY.bits // 8
# One register operation. A write is followed by four bytes of value.
OPERATION = Record(write=1, _1=1, word=6)
REGISTER_ADDRESS_BITS = OPERATION.widths["word"] + 2
SEQUENCE_BITS = 16

BUFFER_BYTES = 2048
MAX_PAYLOAD_BYTES = 1024
# In one `ACCESS`: what every board takes, and the values that one block RAM can keep for a repeat.
MAX_OPERATIONS, MOST_KEPT_VALUES = 64, 512
MAX_IDENTITY_BYTES = 511

LINK_BUS_WIDTH = 64
"""The data bits of the link's AXI4 master."""


class Command(IntEnum):
    """What a request asks for. Memory ranges run from `first` to `last` inclusive."""

    PING = 0
    """Answers with one byte, the version."""
    OPEN = 1
    """Sets the sequence number to 0. Answers with the memory's address width, then the identity."""
    WRITE = 2
    """Stores the payload from `first` on."""
    READ = 3
    """Answers with the bytes of the range."""
    CHECKSUM = 4
    """Answers with the range's CRC-32."""
    ACCESS = 5
    """Performs the payload's register operations, and answers with the values read.

    `first` is a sequence number. A later one than the last executes; the same one gets the saved
    reply again; an earlier one is refused.
    """


class Status(IntEnum):
    """The last byte of a reply."""

    OK = 0
    BUS_ERROR = 1
    REFUSED = 2
    """The request is malformed, unknown or out of sequence."""
    NOT_OPEN = 3
    """There has been no `OPEN` since the board was reset."""


@dataclass(frozen=True)
class LinkRequest:
    command: int
    first: int = 0
    last: int = 0
    payload: bytes = b""

    def encode(self, tag: int) -> bytes:
        """The bytes on the wire. The reply repeats `tag`."""
        header = REQUEST.pack(command=self.command, tag=tag, first=self.first, last=self.last)
        return frame(header.to_bytes(REQUEST_BYTES, "little") + self.payload)


@dataclass(frozen=True)
class Reply:
    tag: int
    data: bytes
    status: int


def max_operations(result_depth: int) -> int:
    """What a board takes in one `ACCESS`. A core with a longer result queue needs longer polls."""
    return min(4 * result_depth, MOST_KEPT_VALUES)


def encode_operations(operations: Iterable[tuple[int, int | None]]) -> bytes:
    """The payload of `ACCESS`, from byte offsets, each with a value to write or None to read."""
    payload = bytearray()
    for offset, value in operations:
        payload.append(OPERATION.pack(write=value is not None, word=offset // 4))
        if value is not None:
            payload += int(value).to_bytes(4, "little")
    return bytes(payload)


def _escaped(byte: int) -> bytes:
    return bytes([ESCAPE, byte ^ ESCAPE_FLIP])


def frame(body: bytes) -> bytes:
    """`body` and its CRC-32, escaped, between two flags."""
    content = body + zlib.crc32(body).to_bytes(CRC_BYTES, "little")
    for byte in (ESCAPE, FLAG):
        content = content.replace(bytes([byte]), _escaped(byte))
    return bytes([FLAG]) + content + bytes([FLAG])


def _unframe(content: bytes) -> bytes | None:
    """The body of what lay between two flags, or None if it is damaged."""
    for byte in (FLAG, ESCAPE):
        content = content.replace(_escaped(byte), bytes([byte]))
    body, crc = content[:-CRC_BYTES], content[-CRC_BYTES:]
    return body if body and zlib.crc32(body) == int.from_bytes(crc, "little") else None


class ReplyDecoder:
    """Finds the intact replies in a byte stream, however it is cut into pieces."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, received: bytes) -> list[Reply]:
        """The replies that `received` completes. Anything else, an echo too, is dropped."""
        *contents, self._partial = (self._partial + received).split(bytes([FLAG]))
        replies = []
        for body in map(_unframe, contents):
            if body is not None and len(body) > REPLY_BYTES:
                header = REPLY.unpack(int.from_bytes(body[:REPLY_BYTES], "little"))
                if header["is_reply"]:
                    replies.append(Reply(header["tag"], body[REPLY_BYTES:-1], body[-1]))
        return replies
