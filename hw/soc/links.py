"""The ways in which a host reaches a core. Importing this does not import Amaranth."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hw.soc.link.protocol import MAX_OPERATIONS
from hw.soc.link.rates import BAUD_RATES, MIN_CYCLES_PER_BIT
from model_tools.errors import InputError

if TYPE_CHECKING:
    from amaranth.lib import wiring


class Link:
    """What a link adds to a design's area: LUTs, flip-flops, and block RAMs of 18 kbit."""

    luts = 0
    flip_flops = 0
    blocks = 0


class BusLink(Link):
    """An IP core's: the host is a master on the same buses, which takes no logic of ours."""


class BoardLink(Link, ABC):
    """A link that is part of a bitstream, in the core's clock domain."""

    clock_hz: float
    baud: int
    """The bits that its line carries in a second, which is also the virtual board's rate."""
    settings: tuple[str, ...] = ()
    """The fields of `Board` that the flags of a build may change."""

    @property
    @abstractmethod
    def pins(self) -> Mapping[str, str]:
        """The board's pin for each of its `ports`."""

    @abstractmethod
    def ports(self) -> dict[str, wiring.Member]:
        """What it adds to the ports of the system."""

    @abstractmethod
    def component(self, *, identity: bytes, address_width: int) -> wiring.Component:
        """Has `ports`, the masters `registers` and `memory`, and `active`, as `HostLink` does."""


@dataclass(frozen=True, kw_only=True)
class UartLink(BoardLink):
    """The framed protocol of `hw.soc.link`, on the board's serial port.

    `baud` is its top rate. Raises `InputError` for one that the driver never tries.
    """

    clock_hz: float
    baud: int
    max_reads: int = MAX_OPERATIONS

    luts = 1350
    flip_flops = 780
    blocks = 3
    settings = ("baud",)

    def __post_init__(self) -> None:
        if self.baud not in BAUD_RATES:
            raise InputError(
                f"baud must be a rate that the driver tries, not {self.baud}. Give one of "
                f"{', '.join(map(str, BAUD_RATES))} in the board file or with --baud."
            )

    @property
    def pins(self) -> Mapping[str, str]:
        return {"tx": "uart.0.tx", "rx": "uart.0.rx"}

    def ports(self) -> dict[str, wiring.Member]:
        from amaranth.lib.wiring import In, Out

        return {"rx": In(1, init=1), "tx": Out(1, init=1)}

    def component(self, *, identity: bytes, address_width: int) -> wiring.Component:
        from hw.soc.link.host_link import HostLink

        # Only here, because an estimate may be asked for at any clock.
        if self.baud * MIN_CYCLES_PER_BIT > self.clock_hz:
            raise InputError(
                f"baud {self.baud} needs a core clock of at least "
                f"{self.baud * MIN_CYCLES_PER_BIT / 1e6:g} MHz, not {self.clock_hz / 1e6:g}. "
                "Lower the rate with --baud, or raise the clock with --clock-mhz."
            )
        return HostLink(
            clock_hz=self.clock_hz,
            baud=self.baud,
            identity=identity,
            address_width=address_width,
            max_reads=self.max_reads,
        )
