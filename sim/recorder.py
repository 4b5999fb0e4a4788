"""Takes what a harness's `recorder.h` has kept from the core's ports and from its probes."""

from collections.abc import Callable, Iterable
from ctypes import c_bool, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from hw.interfaces.profile import SPAN
from model_tools.errors import DeviceError
from model_tools.formats import WIDE, Ints
from model_tools.stream.encoding import PORT_OP_BITS, Op, port_op
from sim.probe_names import ARRAY_STATES, PROBES

HEADER = Path(__file__).parent / "harness" / "ip" / "recorder.h"
SPAN_WORDS = -(-SPAN.size // 32)
STRETCH_FIELDS = 6
_ROWS, _SPANS, _STRETCHES = range(3)
# The result and the arguments of a harness's `trace_op` and `take`, after its handle.
TRACE_OP_TYPES = (None, c_uint32, c_bool)
TAKE_TYPES = (c_uint64, c_uint32, c_void_p, c_uint64)

Take = Callable[[int, int, int], int]


def defines(*, probes: bool) -> dict[str, int]:
    """The macros that the header needs."""
    sizes = {"WIDE_BITS": WIDE.bits, "PORT_OP_BITS": PORT_OP_BITS, "SPAN_WORDS": SPAN_WORDS}
    return sizes | {"HAS_PROBES": probes, "PROBES": len(PROBES), "ARRAY_STATES": len(ARRAY_STATES)}


def choose_traced(trace_op: Callable[[int, bool], None], ops: Iterable[Op]) -> None:
    """Keep the rows that the trace port shows for `ops`, and no others."""
    shown = {port_op(op) for op in ops}
    for number in range(1 << PORT_OP_BITS):
        trace_op(number, number in shown)


def check_assertions(failed: bool) -> None:
    if failed:
        raise DeviceError(
            "an assertion in the core failed, and the simulator has printed which. This is a bug "
            "in the gateware."
        )


def take_trace(take: Take) -> tuple[Ints, Ints, Ints]:
    """Each row's source, which is an operation with its column above, its value and its cycle."""
    rows, cycles = _drain(take, _ROWS).reshape(-1, 2).T
    above = 64 - WIDE.bits
    return rows >> WIDE.bits, (rows << above) >> above, cycles


def take_profile(take: Take) -> Ints:
    """The profile port's spans, one after another, as 32-bit words."""
    return _drain(take, _SPANS)


def take_stretches(take: Take) -> Ints:
    """What `unit_log.h` has kept, [stretches, STRETCH_FIELDS]."""
    return _drain(take, _STRETCHES).reshape(-1, STRETCH_FIELDS)


def _drain(take: Take, kind: int) -> Ints:
    parts, room = [], 1 << 16
    while not parts or len(parts[-1]) == room:
        part = np.empty(room, np.int64)
        parts.append(part[: take(kind, part.ctypes.data, room)])
    return np.concatenate(parts)
