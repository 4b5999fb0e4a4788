"""A virtual board, as someone at the bench meets it: a serial line, LEDs, perhaps a button."""

import ctypes
import os
import tempfile
from collections.abc import Iterable
from ctypes import c_bool, c_char_p, c_double, c_int, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any, Self

from boards.target import Target
from hw.soc import story
from hw.soc.platforms import BoardPlatform, board_platform_of
from model_tools.errors import DeviceError, InputError, ToolError
from model_tools.formats import Ints
from model_tools.stream.encoding import Op
from model_tools.stream.layout import Stream
from sim import recorder
from sim.board.verilog import TOP, board_verilog
from sim.instruments import HARNESS_TYPES, Instruments
from sim.layout import layout_of
from sim.verilator import build_library
from sim.waveform import check_closed, check_waveform

LEDS = ("loading", "running", "error")

_HARNESS = Path(__file__).parent.parent / "harness" / "board.cpp"
_PRESS_CYCLES = 16
_RECEIVE_BYTES = 4096
# By function: its result, then its arguments after the board.
_FUNCTIONS = {
    "flush_waveform": (c_int,),
    "close": (None,),
    "run": (None, c_uint64),
    "cycles": (c_uint64,),
    "quiet_cycles": (c_uint64,),
    "leds": (c_uint32,),
    "set_baud": (None, c_uint64),
    "fail_above": (None, c_uint64, c_double),
    "send": (None, c_char_p, c_uint64),
    "receive": (c_uint64, c_char_p, c_uint64),
    "open_terminal": (c_char_p,),
    "serve": (None, c_int),
    "assertion_failed": (c_bool,),
    "trace_op": recorder.TRACE_OP_TYPES,
    "take": recorder.TAKE_TYPES,
    "violation": (c_char_p,),
    "preload": (None, c_uint64, c_char_p, c_uint64),
    "set_chip": (c_bool, c_char_p, c_double),
    "set_button": (None, c_bool),
}


def _compile(platform: BoardPlatform, verilog: str, instruments: Instruments) -> Path:
    """`verilog`, compiled with the harness and the model of the memory's chip."""
    with tempfile.TemporaryDirectory() as folder:
        chip = Path(folder, "chip.h")
        chip.write_bytes(platform.memory.chip_model().encode())
        return build_library(
            verilog=verilog,
            top=TOP,
            sources=[_HARNESS, recorder.HEADER, chip],
            defines={
                "HAS_BUTTON": platform.has_button,
                **recorder.defines(probes=instruments.probes),
            },
            trace=instruments.trace_format,
        )


class Circuit:
    """A board just powered up. An on-chip target needs its `stream`.

    Time passes only inside `run` and `press`. `netlist`, from a build of the same target, is
    simulated in place of the Verilog; it has no trace port.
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
        self.platform = platform = board_platform_of(target, wanted="virtual board")
        self.target, self.baud = target, platform.link.baud
        self.clock_hz = round(platform.core_clock.mhz * 1e6)
        self._instruments = instruments = instruments or Instruments(waveform=vcd)
        self._released_at: int | None = None
        if netlist is None:
            verilog = board_verilog(platform, stream, instruments.attachment)
        else:
            from sim.board.netlist import netlist_verilog

            verilog = netlist_verilog(platform, netlist, name=TOP)
        self.layout = layout_of(verilog, top=f"TOP.{TOP}.system.system", clock="clk")
        path = _compile(platform, verilog, instruments)
        self._library = library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(library, f"board_{name}", None)
            if function is not None:
                function.restype, function.argtypes = result, [c_void_p, *arguments]
        library.board_open.restype = c_void_p
        library.board_open.argtypes = [c_uint64, c_uint64, *HARNESS_TYPES]
        self._handle = library.board_open(self.clock_hz, self.baud, *instruments.harness_arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._handle:
            error_number = self._call("flush_waveform")
            self._call("close")
            self._handle = None
            check_closed(self._instruments, error_number)

    @property
    def cycles(self) -> int:
        """Of the core's clock, since power-up."""
        return self._call("cycles")

    @property
    def quiet_cycles(self) -> int:
        """Since the core last ran, or the serial line last carried a bit."""
        return self._call("quiet_cycles")

    @property
    def leds(self) -> set[str]:
        """Those of `LEDS` that are lit."""
        lit = self._call("leds")
        return {name for bit, name in enumerate(LEDS) if lit >> bit & 1}

    def run(self, cycles: int) -> None:
        """Raises `DeviceError` once any rule of the memory has been broken."""
        self._call("run", cycles)
        check_waveform(self._instruments.waveform, self._call("flush_waveform"))
        recorder.check_assertions(self._call("assertion_failed"))
        violation = self._call("violation")
        if violation:
            memory = self.platform.memory.name
            raise DeviceError(f"the board broke a rule of its {memory}. {violation.decode()}")

    def send(self, data: bytes) -> None:
        """Queue bytes for the board, at the link's top rate."""
        self._call("send", data, len(data))

    def receive(self) -> bytes:
        """What the board has sent since the last call."""
        buffer, received = ctypes.create_string_buffer(_RECEIVE_BYTES), b""
        while size := self._call("receive", buffer, _RECEIVE_BYTES):
            received += buffer.raw[:size]
        return received

    def press(self) -> None:
        """Press and release the button, and listen at a story's baud rate until the next `send`."""
        from hw.soc.button import SETTLE_SECONDS

        if not self.platform.has_button:
            raise InputError(f"{self.target.name} uses no button. Use --board ulx3s-85f-onchip.")
        if self._released_at is not None:
            settled_at = self._released_at + round(SETTLE_SECONDS * self.clock_hz) + _PRESS_CYCLES
            self.run(max(settled_at - self.cycles, 0))
        self._call("set_baud", story.BAUD)
        self._call("set_button", True)
        self.run(_PRESS_CYCLES)
        self._call("set_button", False)
        self._released_at = self.cycles

    def preload(self, address: int, data: bytes) -> None:
        """Put `data` straight into the model of the memory's chip, in no time."""
        if not self.platform.memory.preloads:
            raise InputError(f"{self.target.name} has no memory chip to preload.")
        self._call("preload", address, data, len(data))
        self.run(0)

    def set_chip(self, **settings: float) -> None:
        """Change what the model of the memory's chip lets one change, such as its delays."""
        for name, value in settings.items():
            if not self._call("set_chip", name.encode(), value):
                raise InputError(
                    f"the {self.platform.memory.name} model has no setting {name}, or it cannot "
                    f"be {value:g}. docs/boards.md says where the settings are listed."
                )

    def fail_above(self, baud: int, *, bit_errors: float) -> None:
        """At any rate above `baud`, invert each bit on the line with the chance `bit_errors`."""
        self._call("fail_above", baud, bit_errors)

    def open_terminal(self) -> str:
        """The path of a pseudo-terminal, which `serve` joins to the line at the host's rate."""
        path = self._call("open_terminal")
        if path is None:
            raise ToolError("the system has no pseudo-terminal to give. Close some terminals.")
        return os.fsdecode(path)

    def serve(self, *, wait_ms: int = 0) -> None:
        """Trade bytes with the pseudo-terminal, waiting up to `wait_ms` for the host."""
        self._call("serve", wait_ms)

    def trace(self, ops: Iterable[Op]) -> None:
        """Record the rows of these operations, as the core's trace port shows them."""
        recorder.choose_traced(partial(self._call, "trace_op"), ops)

    def take_trace(self) -> tuple[Ints, Ints, Ints]:
        """The source, the value and the cycle of each row recorded since the last call."""
        return recorder.take_trace(partial(self._call, "take"))

    def take_profile(self) -> Ints:
        return recorder.take_profile(partial(self._call, "take"))

    def take_stretches(self) -> Ints:
        return recorder.take_stretches(partial(self._call, "take"))

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self._handle:
            raise DeviceError("the virtual board is closed")
        return getattr(self._library, f"board_{name}")(self._handle, *arguments)
