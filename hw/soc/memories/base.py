"""What a memory answers: how to describe, estimate, elaborate and simulate it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from boards.core import CoreConfig
from boards.target import Target
from hw.fpga.timing import Clock
from hw.soc.identity import Identity
from hw.soc.link.protocol import LINK_BUS_WIDTH
from hw.soc.links import BoardLink

if TYPE_CHECKING:
    from amaranth.lib import wiring

    from hw.soc.ddr3.bring_up import BoardAccess
    from hw.soc.ddr3.registers import Ddr3Setup
    from hw.soc.pins import Pins
    from hw.soc.story import Story
    from model_tools.stream.layout import Stream


@dataclass(frozen=True, kw_only=True)
class MemoryTiming:
    """The few figures that decide how long the core waits for a memory, in cycles of the core."""

    latency_cycles: float
    """From a read's request to its first beat."""
    word_cycles: float
    """What one word of a long read takes of the bus."""
    cache_slowdown: float = 1
    """How many times longer a word of the cache takes than a word of the stream."""
    seek_cycles: float = 0
    """What a jump to another address takes of the bus."""
    write_cycles: float
    """What one written beat takes of the bus."""
    write_spacing_cycles: float = 0
    """The least from one written beat to the next, though reads may use the bus meanwhile."""
    store_cycles: float
    """From a write to its response."""


@dataclass(frozen=True, kw_only=True)
class MemoryArea:
    """What a memory adds to a design: its controller, its arbiter and any storage."""

    luts: float = 0
    flip_flops: float = 0
    blocks: int = 0
    """Of 18 kbit, in its queues and tables."""
    storage: tuple[tuple[int, int], ...] = ()
    """The width and depth of each RAM that holds the stream or the cache."""
    queues: tuple[tuple[int, int], ...] = ()
    """The width and depth of each further RAM, which is made of LUTs if it is small."""


def cpp_initialiser(fields: Mapping[str, float]) -> str:
    """For `chip_model`: the C++ that sets these fields of a struct."""
    return "{" + ", ".join(f".{name} = {value!r}" for name, value in fields.items()) + "}"


class CoreMemory(ABC):
    """Where the core of `target` finds its weight stream and keeps its cache."""

    name: str
    """What messages call it."""
    holds_stream = False
    """The stream is fixed when the design is built, and the memory's bus reaches only the cache."""
    keeps_up = False
    """It is as fast as any core, so the clock sets the speed, and a build works for a fast one."""
    resizable = False
    """Its size is the user's to choose."""
    lut_ram_depth = 0
    """The core's RAMs of up to this many words are to be made of LUTs."""
    dsp_share = 0.9
    """The share of the FPGA's DSPs that a core beside it can use, and still route."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @property
    def bytes_per_cycle(self) -> float:
        """What its data pins can carry in one cycle of the core."""
        return self.target.bytes_per_cycle

    @property
    def beats_per_word(self) -> float:
        """The beats of the core's bus that bring one word."""
        core = self.target.core
        return max(8 * core.lanes / core.bus_width, 1)

    @property
    def required_core(self) -> Mapping[str, int]:
        """The fields of the core that can have only one value with this memory."""
        return {}

    def bus_width_for(self, lanes: int) -> int:
        """The bus that suits a core of `lanes`."""
        return self.target.core.bus_width

    def addressable_bytes(self, stream: Stream) -> int:
        """What a host can read and write of it."""
        return stream.cache.size_bytes if self.holds_stream else self.target.memory_bytes

    @abstractmethod
    def timing(self) -> MemoryTiming:
        """Raises ValueError if the memory cannot run as the target describes it."""

    def timing_at(self, latency_cycles: int) -> MemoryTiming | None:
        """Its timing at another latency, or None if the latency is not the user's to choose."""
        return None

    @abstractmethod
    def area(self, stream: Stream) -> MemoryArea: ...


class BoardMemory(CoreMemory):
    """A memory that is part of a bitstream, and so of its virtual board."""

    settings: tuple[str, ...] = ()
    """The fields of `Board` that the flags of a build may change."""
    preloads = False
    """Its chip model takes data at once, which otherwise go over the simulated link."""

    @property
    def clocks(self) -> tuple[Clock, ...]:
        """Those that it needs beside the core's."""
        return ()

    @property
    def pins(self) -> Mapping[str, str]:
        """The board's pin for each of its `ports` that is a single wire."""
        return {}

    @property
    def pin_widths(self) -> Mapping[str, int]:
        """Every pin that its `pads` need of the board, such as `sdram.0.dq`, with its bits."""
        return {}

    @property
    def chip_pins(self) -> Mapping[str, str]:
        """To simulate a netlist: the board's pins for each member of the virtual pads' `chip`.

        A name such as `dq` stands for the members `dq_o`, `dq_oe` and `dq_i`.
        """
        return {}

    @abstractmethod
    def ports(self) -> dict[str, wiring.Member]:
        """What it adds to the ports of the system."""

    @abstractmethod
    def system(
        self, link: BoardLink, stream: Stream | None, story: Story | None
    ) -> wiring.Component:
        """The core and `link` around this memory. Raises ValueError if they do not suit it."""

    def system_modules(self) -> str:
        """The Verilog of any modules that `system` has instances of."""
        return ""

    def pad_modules(self, pins: Pins) -> str:
        """The same for `pads`. A virtual board does without them."""
        return ""

    def start(self, board: BoardAccess) -> None:
        """Do for a virtual board, just powered up, what a host does before its first run."""

    def story(self, stream: Stream) -> Story | None:
        """What the board tells with no host, if it can."""
        return None

    def pads(self, pins: Pins) -> Any:
        """A component that joins the system's port `pads`, if there is one, to the board's pins."""
        return None

    def virtual_pads(self) -> Any:
        """`pads` for a virtual board, with a port `chip` in place of the pins.

        With None, the chip model meets the system's port `pads` itself.
        """
        return None

    @abstractmethod
    def chip_model(self) -> str:
        """C++ that defines `struct Chip`, as sim/harness/board.cpp describes it."""


class ExternalMemory(BoardMemory):
    """Chips on the board, to which the host uploads the stream. Most new memories start here."""

    preloads = True

    @property
    def required_core(self) -> Mapping[str, int]:
        return {"bus_width": LINK_BUS_WIDTH}

    def ddr3_setup(self) -> Ddr3Setup | None:
        """What the board tells a host that has to bring it up."""
        return None

    @abstractmethod
    def pad_signature(self) -> wiring.Signature:
        """The signals between the controller and the pads, seen from the controller."""

    @abstractmethod
    def controller(self) -> wiring.Component:
        """A component with the ports `axi`, a slave for the core's bus, and `pads`.

        If it also has `control`, an AXI4-Lite slave, that gets the link's registers from 0xE0 on.
        """

    @abstractmethod
    def pads(self, pins: Pins) -> Any: ...

    def start(self, board: BoardAccess) -> None:
        # A read waits until the chip is initialised, so no run's cycles include that.
        board.read_memory(0, 1)

    def ports(self) -> dict[str, wiring.Member]:
        from amaranth.lib.wiring import Out

        return {"pads": Out(self.pad_signature())}

    def system(
        self, link: BoardLink, stream: Stream | None, story: Story | None
    ) -> wiring.Component:
        from hw.soc.system import ExternalMemorySystem

        self._check(self.target.core)
        return ExternalMemorySystem(
            identity=Identity(
                target=self.target, bytes_per_cycle=self.bytes_per_cycle, ddr3=self.ddr3_setup()
            ),
            link=link,
            controller=self.controller(),
            ports=self.ports(),
        )

    def _check(self, core: CoreConfig) -> None:
        for name, value in self.required_core.items():
            if getattr(core, name) != value:
                raise ValueError(
                    f"{name} must be {value} for its {self.name}, not {getattr(core, name)}"
                )
