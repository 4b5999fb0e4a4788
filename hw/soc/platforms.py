"""What surrounds a core: an FPGA, a memory and a link. Importing this does not import Amaranth.

`platform_of` is the one place that tells from a target's fields what it has.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from boards.board import Board, load_class
from boards.target import Target
from hw.fpga.chips import FpgaChip, find_chip
from hw.fpga.families import FAMILIES, IP_FAMILY, part_on
from hw.fpga.family import FpgaFamily, FpgaPart
from hw.fpga.timing import Clock
from hw.soc.link.protocol import max_operations
from hw.soc.links import BoardLink, BusLink, Link, UartLink
from hw.soc.memories.axi import AxiMemory, ZynqMemory
from hw.soc.memories.base import BoardMemory, CoreMemory
from hw.soc.memories.ddr3 import Ddr3Memory
from hw.soc.memories.onchip import OnChipMemory
from hw.soc.memories.sdram import SdramMemory
from hw.soc.pin_check import PinUse, has_built_in_pins, pin_faults
from model_tools.errors import InputError


class Platform(ABC):
    """All of `target` but its core."""

    product: str
    """What a build of it writes, which chooses the flow."""
    harness: str
    """What simulates it."""

    def __init__(self, target: Target, *, memory: CoreMemory, link: Link) -> None:
        self.target, self.memory, self.link = target, memory, link

    @property
    @abstractmethod
    def part(self) -> FpgaPart | None:
        """Its FPGA, if that is known."""

    @property
    @abstractmethod
    def chip(self) -> FpgaChip | None:
        """What it has to fit, if that is known."""

    def family(self, chosen: FpgaFamily | None = None, *, flag: str = "--family") -> FpgaFamily:
        """What its area is counted for. Raises `InputError` if that cannot be the `chosen` one."""
        if self.chip is None:
            return chosen or IP_FAMILY
        own = FAMILIES[self.chip.family]
        if chosen is not None and not own.answers_to(chosen.name):
            has = f"is for the {self.chip.name}, counted as" if self.target.chip else "has"
            raise InputError(
                f"{flag} {chosen.name}: {self.target.name} {has} an {own.title}. "
                f"Give {own.name}, or leave the flag out."
            )
        return own

    @property
    def settings(self) -> tuple[str, ...]:
        """The fields of the target and its board, beside the core, that a build may change."""
        return ()

    @property
    def files(self) -> list[Path]:
        """The Python files that its description refers to."""
        return []


class IpPlatform(Platform):
    """Someone else's design, with an FPGA, a memory and a host of its own."""

    product = "bundle"
    harness = "ip"

    @property
    def part(self) -> None:
        return None

    @property
    def chip(self) -> FpgaChip | None:
        name = self.target.chip
        return find_chip(name, given_as=f"--board {self.target.name}: chip") if name else None


class BoardPlatform(Platform):
    """A circuit board, of whose FPGA the design has the whole."""

    product = "bitstream"
    harness = "board"
    memory: BoardMemory  # pyright: ignore[reportIncompatibleVariableOverride]
    link: BoardLink  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self, target: Target, *, board: Board, core_mhz: float, memory: BoardMemory, link: BoardLink
    ) -> None:
        super().__init__(target, memory=memory, link=link)
        self.board = board
        self.core_clock = Clock(name="core", domain="sync", mhz=core_mhz, flag="--clock-mhz")

    @cached_property
    def part(self) -> FpgaPart:  # pyright: ignore[reportIncompatibleMethodOverride]
        try:
            return part_on(self.board.make_platform())
        except ValueError as error:
            raise impossible(self.target, error) from None

    @property
    def chip(self) -> FpgaChip:
        return self.part.chip

    @property
    def settings(self) -> tuple[str, ...]:
        return ("clock_mhz", *self.link.settings, *self.memory.settings)

    @property
    def files(self) -> list[Path]:
        return self.board.files

    @property
    def clocks(self) -> tuple[Clock, ...]:
        """All of the design's, the core's first."""
        return (self.core_clock, *self.memory.clocks)

    @property
    def logic_clocks(self) -> list[Clock]:
        """Those that the system runs on."""
        return [clock for clock in self.clocks if not clock.forwarded]

    @property
    def domains(self) -> list[str]:
        """For `to_verilog`: the system's clock domains, if it has several."""
        domains = [clock.domain for clock in self.logic_clocks]
        return domains if len(domains) > 1 else []

    @property
    def pins(self) -> dict[str, str]:
        """The board's pin for each LED, and for each port of the system that is a single wire."""
        return {**self.link.pins, **self.board.leds, **self.memory.pins}

    @property
    def has_button(self) -> bool:
        return "button" in self.pins

    def check_pins(self) -> None:
        """Raises `InputError`, naming every pin that the board lacks or has in another form."""
        from amaranth.lib.wiring import In

        ports = self.link.ports() | (self.memory.ports() if self.memory.pins else {})
        inputs = {name for name, port in ports.items() if port.flow == In}
        uses = (
            *(PinUse(pin, 1, "i" if port in inputs else "o") for port, pin in self.pins.items()),
            *(PinUse(pin, 1, "o") for pin in self.board.held_high),
            *(PinUse(pin, width) for pin, width in self.memory.pin_widths.items()),
        )
        if faults := pin_faults(self.board, uses):
            title = self.part.family.title  # No change of pins helps an FPGA that has no flow.
            listed = "".join(f"\n  {fault}" for fault in faults)
            raise InputError(
                f"--board {self.target.name}: its {title} platform lacks pins that the design "
                f"needs:{listed}\nCorrect the board file, as docs/boards.md describes."
            )

    def adjusted(self, changes: Mapping[str, Any]) -> Target:
        """The target, with `changes` to its `settings`."""
        of_board = dict(changes)
        clock_mhz = of_board.pop("clock_mhz", self.core_clock.mhz)
        try:
            return replace(self.target, board=replace(self.board, **of_board), clock_mhz=clock_mhz)
        except ValueError as error:
            raise impossible(self.target, error) from None


def platform_of(target: Target) -> Platform:
    """A target with no board is an IP core, or what a board has told a host of itself."""
    board, core_mhz = target.board, target.clock_mhz
    if board is None or core_mhz is None:
        kind = OnChipMemory if target.onchip else ZynqMemory if target.zynq else AxiMemory
        return IpPlatform(target, memory=kind(target), link=BusLink())

    if board.memory is not None:
        try:
            memory = _memory_class(board.memory)(target)
        except (TypeError, ValueError) as error:
            raise impossible(target, error) from None
    elif board.sdram is not None:
        memory = SdramMemory(target, part=board.sdram, board=board, core_mhz=core_mhz)
    elif board.ddr3 is not None:
        memory = Ddr3Memory(target, part=board.ddr3, board=board, core_mhz=core_mhz)
    else:
        memory = OnChipMemory(target, button=board.button)
    link = UartLink(
        clock_hz=core_mhz * 1e6, baud=board.baud, max_reads=max_operations(target.core.result_depth)
    )
    platform = BoardPlatform(target, board=board, core_mhz=core_mhz, memory=memory, link=link)
    # Tests check the built-in boards, which spares their commands the import of Amaranth.
    if not has_built_in_pins(board, platform.settings):
        platform.check_pins()
    return platform


def board_platform_of(target: Target, *, wanted: str = "bitstream") -> BoardPlatform:
    """Raises `InputError` for an IP core, saying that it has no `wanted`."""
    platform = platform_of(target)
    if not isinstance(platform, BoardPlatform):
        raise InputError(
            f"--board {target.name} describes no circuit board, so it has no {wanted}. Name one "
            "such as ulx3s-85f, or give its Target a board."
        )
    return platform


def impossible(target: Target, error: Exception) -> InputError:
    """The user's error for a part of the design that has refused its parameters."""
    from amaranth.hdl import UnusedElaboratable

    # The parts that were made before it will never be used, which is no news.
    warnings.simplefilter("ignore", UnusedElaboratable)
    cause = str(error).rstrip(".")
    return InputError(f"--board {target.name}: {cause}. Correct the flag or the board file.")


@cache
def _memory_class(reference: str) -> type[BoardMemory]:
    found = load_class("memory", reference)
    if not isinstance(found, type) or not issubclass(found, BoardMemory):
        raise ValueError(f"memory {reference} must be a subclass of BoardMemory")
    return found
