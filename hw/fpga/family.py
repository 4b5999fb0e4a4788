"""What an FPGA family answers. Importing a family does not import Amaranth."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hw.fpga.area import Area, CellCosts, Fabric
from hw.fpga.chips import FpgaChip
from hw.fpga.ddr3_phy import Ddr3Phy
from hw.fpga.netlist import Json, NetlistModel
from hw.fpga.timing import Clock, ClockTiming


@dataclass(frozen=True, kw_only=True)
class ToolStep:
    """One run of a tool, for `hw.flow` to carry out. Files are named relative to its folder."""

    tool: str
    package: str
    """The YoWASP package that has the tool."""
    arguments: Sequence[str]
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The text of each file to write first."""
    outputs: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class TopLevel:
    """A board's outermost module, and the text that gives each of its ports a pin."""

    rtlil: str
    constraints: str


@dataclass(frozen=True, kw_only=True)
class HardBlocks:
    """Where a die's DSPs and block RAMs lie, for `hw.flow.floorplan`.

    Rows are in order from one edge, and each gives nextpnr's names of its sites from left to right.
    """

    multiplier: str
    """The type of a DSP's cell."""
    multiplier_rows: Sequence[Sequence[str]]
    """The two that are nearest the middle."""
    ram_rows: Sequence[Sequence[str]]


class FpgaFamily(ABC):
    """Enough to synthesise for a family, and to count or estimate area on it."""

    name: str
    """As flags and reports spell it."""
    title: str
    cell_costs: CellCosts
    fabric: Fabric
    ddr3_phy: Ddr3Phy | None = None
    speed_commands: tuple[str, ...] = ()
    """Before `synthesis_commands`, they make Yosys spend LUTs on shorter paths."""

    def answers_to(self, name: str) -> bool:
        """True if a flag that gives the family `name` may mean this one, on a board that has it."""
        return name == self.name

    @abstractmethod
    def synthesis_commands(self, top: str, *, lut_ram_depth: int) -> list[str]:
        """Yosys's commands that map the module `top`, flattened, to the family's cells.

        `lut_ram_depth` asks for RAMs of up to that many words to be made of LUTs.
        """

    def part_on(self, amaranth_platform: Any) -> "FpgaPart | None":
        """The FPGA on a board, if it is one of this family's that a bitstream can be made for."""
        return None


class FpgaPart(ABC):
    """One device in one package: enough to write a board's design for it."""

    flow: str
    """What takes that design to a bitstream, as `hw.flow.bitstream` lists them."""

    @property
    @abstractmethod
    def family(self) -> FpgaFamily: ...

    @property
    @abstractmethod
    def chip(self) -> FpgaChip: ...

    @property
    def capacity(self) -> Area:
        return self.chip.capacity

    @abstractmethod
    def pll(self, *, oscillator_mhz: float, clocks: Sequence[Clock]) -> Any:
        """A component with the ports `oscillator` and `locked`, and the clocks' `domains`.

        The core's clock comes first. Raises ValueError, with the remedy, if it cannot make them.
        """

    @abstractmethod
    def top_level(
        self, amaranth_platform: Any, top: Any, *, name: str, clocks: Sequence[Clock]
    ) -> TopLevel:
        """Elaborates `top`, whose `pll` makes `clocks`, as the module `name`."""

    def netlist_model(self, module: Json, clocks: Sequence[Clock]) -> NetlistModel:
        """A board's netlist for simulation. Raises ValueError for a cell that is not modelled.

        Each clock comes from the port of its name, and the PLL is locked while `rst` is low.
        """
        raise ValueError(f"the primitives of an {self.family.title} are not modelled")


class OpenPart(FpgaPart):
    """A part whose netlist open tools take to a bitstream."""

    flow = "open"
    constraints_suffix: str
    """That of the file in which an Amaranth platform gives the pins."""

    @property
    def hard_blocks(self) -> HardBlocks | None:
        """None leaves them all to the placer."""
        return None

    def top_level(
        self, amaranth_platform: Any, top: Any, *, name: str, clocks: Sequence[Clock]
    ) -> TopLevel:
        # This is Amaranth's `build` less its tools, which on a ULX3S include a programmer.
        files = amaranth_platform.prepare(top, name=name, emit_src=False).files
        constraints = files[name + self.constraints_suffix]
        return TopLevel(rtlil=files[f"{name}.il"], constraints=constraints)

    @abstractmethod
    def place_step(
        self, netlist: Path, *, target_mhz: float, constraints: str | None, seed: int
    ) -> ToolStep:
        """Places and routes, in the netlist's folder. See `hw.flow.placement.place_and_route`."""

    @abstractmethod
    def read_timing(self, netlist: Path, clocks: Sequence[Clock]) -> dict[str, ClockTiming]:
        """After `place_step`: the timing of each clock.

        Those of the PLL's `clocks` go by their domain, and any other by the name of its net.
        """

    @abstractmethod
    def pack_step(self, netlist: Path, bitstream: str) -> ToolStep:
        """After `place_step`: writes the file `bitstream`."""

    @abstractmethod
    def flip_flop(self, clock: int, source: int, sink: int) -> Json:
        """A netlist's cell for a plain flip-flop on these nets."""
