"""Everything that the tools read to make a board's bitstream."""

import hashlib
from dataclasses import dataclass
from typing import Self

from boards.target import Target
from hw.flow.verilog import Attach, to_verilog
from hw.fpga.family import FpgaPart
from hw.soc.instance import SYSTEM
from hw.soc.pins import Pins
from hw.soc.platforms import BoardPlatform, board_platform_of, impossible
from hw.soc.story import Story
from hw.soc.top import BoardTop
from model_tools.stream.layout import Stream

TOP = "top"


def system_verilog(
    platform: BoardPlatform,
    stream: Stream | None,
    story: Story | None,
    attach: Attach | None = None,
) -> str:
    """The module `SYSTEM`. Only a memory that holds its `stream` reads that, and `story`."""
    try:
        system = platform.memory.system(platform.link, stream, story)
        modules = platform.memory.system_modules()
    except ValueError as error:
        raise impossible(platform.target, error) from None
    return to_verilog(system, name=SYSTEM, domains=platform.domains, attach=attach) + modules


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The system as Verilog, the module `TOP` around it as RTLIL, and the constraints on pins."""

    verilog: str
    rtlil: str
    constraints: str
    part: FpgaPart

    @classmethod
    def of(cls, target: Target, stream: Stream | None = None) -> Self:
        """An on-chip target needs its `stream`. Raises `InputError` for an impossible target."""
        platform = board_platform_of(target)
        part = platform.part
        story = platform.memory.story(stream) if stream else None
        try:
            board, clocks = platform.board.make_platform(), platform.clocks
            top = part.top_level(board, BoardTop(platform=platform), name=TOP, clocks=clocks)
            pad_modules = platform.memory.pad_modules(Pins(platform.board.make_platform()))
        except ValueError as error:
            raise impossible(target, error) from None
        return cls(
            verilog=system_verilog(platform, stream, story) + pad_modules,
            rtlil=top.rtlil,
            constraints=top.constraints,
            part=part,
        )

    @property
    def digest(self) -> str:
        """Equal for two sets of sources when a bitstream of one is a bitstream of the other."""
        return hashlib.sha256(repr(self).encode()).hexdigest()
