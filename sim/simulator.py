"""An IP core's Verilog under Verilator, with its memory modelled in C++."""

import ctypes
import mmap
import re
from collections.abc import Iterable, Sequence
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path

import numpy as np

from boards.core import CoreConfig
from hw.interfaces.register_map import REGISTERS
from hw.soc.memories.axi import AxiPorts
from model_tools.errors import DeviceError
from model_tools.formats import Ints
from model_tools.stream.encoding import Op
from sim import recorder
from sim.design import core_verilog
from sim.instruments import HARNESS_TYPES, Instruments
from sim.layout import layout_of
from sim.verilator import build_library
from sim.waveform import check_closed, check_waveform

_HARNESS = Path(__file__).parent / "harness" / "ip" / "harness.cpp"
# Short enough that Ctrl-C is prompt.
_SLICE_CYCLES = 50_000
# What differs in AXI3: these signals' bits, and the longest burst.
_AXI3_WIDTHS = {"arlen": 4, "awlen": 4, "arlock": 2, "awlock": 2, "wid": 1}
_AXI3_BEATS, _AXI4_BEATS = 16, 256
# By function: its result, then its arguments after the simulation.
_FUNCTIONS = {
    "sim_open": (c_void_p, c_uint64, c_uint64, *HARNESS_TYPES),
    "sim_flush_waveform": (c_int,),
    "sim_close": (None,),
    "sim_set_limits": (None, c_uint32, c_uint32, c_double),
    "sim_set_timing": (None, c_uint32, c_uint32, c_uint32, c_uint32),
    "sim_reset": (None,),
    "sim_run": (c_uint64, c_uint64),
    "sim_access": (c_int64, c_uint32, c_bool, c_uint32),
    "sim_violation": (c_char_p,),
    "sim_assertion_failed": (c_bool,),
    "sim_trace_op": recorder.TRACE_OP_TYPES,
    "sim_take": recorder.TAKE_TYPES,
}


class Simulator:
    """A core just out of reset, and `memory_bytes` of zeros from address `base`.

    Time passes only inside `access` and `wait`. `weights` is an on-chip copy of a stream. The
    memory is ideal, unless `ports` says otherwise. `vcd` is short for `instruments` with that
    waveform. `layout` is GTKWave's for an FST.
    """

    def __init__(
        self,
        core: CoreConfig,
        *,
        memory_bytes: int,
        base: int = 0,
        weights: bytes | None = None,
        vcd: Path | None = None,
        ports: AxiPorts | None = None,
        instruments: Instruments | None = None,
    ) -> None:
        self._instruments = instruments = instruments or Instruments(waveform=vcd)
        self._ports = ports = ports or AxiPorts(axi3=core.axi3)
        verilog = core_verilog(core, weights, instruments.attachment)
        self.layout = layout_of(verilog, top="TOP.llamaranth", clock="aclk")
        if ports.axi3:
            _require_axi3(verilog, core.masters)
        pins = "AXI3_PINS" if core.axi3 else "AXI4_PINS"
        masters = ", ".join(f"{pins}(top, {bus})" for bus in core.masters)
        control = REGISTERS["control"]
        defines = {"MASTERS": masters, "PORT_BYTES": core.port_width // 8}
        defines |= {"CONTROL_OFFSET": control.offset, "CONTROL_START": control.fields.pack(start=1)}
        library = build_library(
            verilog=verilog,
            top="llamaranth",
            sources=[_HARNESS],
            defines=defines | recorder.defines(probes=instruments.probes),
            trace=instruments.trace_format,
        )
        self._library = ctypes.CDLL(str(library))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, [c_void_p, *arguments]
        # Pages that are never touched, such as most of a long cache, take no memory.
        self._base, self._memory = base, np.frombuffer(mmap.mmap(-1, memory_bytes), np.uint8)
        self._handle = self._library.sim_open(
            self._memory.ctypes.data, base, memory_bytes, *instruments.harness_arguments
        )
        beats = _AXI3_BEATS if ports.axi3 else _AXI4_BEATS
        self._library.sim_set_limits(
            self._handle, ports.reads_outstanding or 0, beats, ports.bytes_per_cycle or 0
        )
        self.set_timing()
        self.reset()

    def close(self) -> None:
        if self._handle:
            error_number = self._library.sim_flush_waveform(self._handle)
            self._library.sim_close(self._handle)
            self._handle = None
            check_closed(self._instruments, error_number)

    def set_timing(
        self, *, latency_cycles: int | None = None, stall_percent: int = 0, seed: int = 0
    ) -> None:
        """A fixed latency in place of the memory's own, and how often each channel stalls."""
        latencies = self._ports.latency_cycles if latency_cycles is None else [latency_cycles] * 2
        self._library.sim_set_timing(self._open(), *latencies, stall_percent, seed)

    def reset(self) -> None:
        self._library.sim_reset(self._open())

    def write_memory(self, address: int, data: bytes) -> None:
        self._span(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def read_memory(self, address: int, size: int) -> bytes:
        return self._span(address, size).tobytes()

    def access(self, operations: Sequence[tuple[int, int | None]]) -> list[int]:
        """Write each (offset, value), or read where the value is None. Returns what was read."""
        values = []
        for offset, value in operations:
            answer = self._library.sim_access(self._open(), offset, value is not None, value or 0)
            if answer < 0:
                raise DeviceError(f"the core refused an access to its register 0x{offset:02X}")
            if value is None:
                values.append(answer)
        return values

    def wait(self, cycles: int = _SLICE_CYCLES) -> None:
        """Run until the core interrupts, or for `cycles`."""
        self._library.sim_run(self._open(), cycles)
        check_waveform(self._instruments.waveform, self._library.sim_flush_waveform(self._handle))
        recorder.check_assertions(self._library.sim_assertion_failed(self._handle))
        if violation := self._library.sim_violation(self._handle):
            raise DeviceError(f"the core broke a rule of AXI: {violation.decode()}")

    def trace(self, ops: Iterable[Op]) -> None:
        """Record the rows of these operations, as the core's trace port shows them."""
        recorder.choose_traced(partial(self._library.sim_trace_op, self._open()), ops)

    def take_trace(self) -> tuple[Ints, Ints, Ints]:
        """The source, the value and the cycle of each row recorded since the last call."""
        return recorder.take_trace(partial(self._library.sim_take, self._open()))

    def take_profile(self) -> Ints:
        """What the profile port has shown since the last call, as 32-bit words."""
        return recorder.take_profile(partial(self._library.sim_take, self._open()))

    def take_stretches(self) -> Ints:
        """What the probes have reported since the last call."""
        return recorder.take_stretches(partial(self._library.sim_take, self._open()))

    def _open(self) -> int:
        if not self._handle:
            raise DeviceError("the simulator is closed")
        return self._handle

    def _span(self, address: int, size: int) -> np.ndarray:
        start = address - self._base
        if not 0 <= start <= start + size <= len(self._memory):
            raise DeviceError(f"{size} bytes at 0x{address:X} are outside the simulated memory")
        return self._memory[start : start + size]


def _require_axi3(verilog: str, masters: Sequence[str]) -> None:
    """Verilator keeps any short port in a byte, so the harness cannot see these widths."""
    outputs = re.findall(r"^  output (?:\[(\d+):0\] )?(m_axi\w+);$", verilog, re.MULTILINE)
    widths = {name: int(high or 0) + 1 for high, name in outputs}
    for bus in masters:
        for signal, wanted in _AXI3_WIDTHS.items():
            if (bits := widths.get(f"{bus}_{signal}", 0)) != wanted:
                raise DeviceError(
                    f"the core broke a rule of AXI3: {bus}_{signal} has {bits} bits, not {wanted}"
                )
