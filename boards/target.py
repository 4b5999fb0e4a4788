"""What `--board` names."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from boards.board import Board
from boards.checks import fields_for, require_positive, require_type
from boards.core import CoreConfig
from boards.ddr3 import Ddr3Part
from boards.sdram import SdramPart
from boards.zynq_system import ZynqSystem

_LATER_FIELDS = ("memory", "ddr3", "ddr3_mhz", "ddr3_phases", "ddr3_pins", "programmer_fallback")
_LATER_CORE_FIELDS = ("logit_filter", "ports", "axi3", "speculate", "result_depth")


@dataclass(frozen=True, kw_only=True)
class Target:
    """A core, and the memory that holds its weight stream and its cache.

    `clock_mhz` is the core clock of the bitstream, and None for an IP core, which has no `board`.
    With `onchip`, the stream is fixed in the bitstream and the cache is block RAM, and
    `memory_bytes` is what the two may take together. `hw.soc.platforms.platform_of` turns
    these fields into objects.

    An IP core may name the `chip` that it is meant for, such as "xck26". If that is a Zynq, `zynq`
    describes the processor beside it, and `clock_mhz` is the clock that Vivado is asked for.
    """

    name: str
    summary: str
    core: CoreConfig
    memory_bytes: int
    clock_mhz: float | None = None
    onchip: bool = False
    board: Board | None = None
    chip: str | None = None
    zynq: ZynqSystem | None = None

    def __post_init__(self) -> None:
        require_type("name", self.name, str, "text")
        require_type("summary", self.summary, str, "text")
        require_type("core", self.core, CoreConfig, "a CoreConfig")
        if self.onchip not in (True, False):
            raise ValueError(f"onchip must be true or false, not {self.onchip!r}")
        if type(self.memory_bytes) is not int or self.memory_bytes < 1:
            raise ValueError(f"memory_bytes must be a positive integer, not {self.memory_bytes!r}")
        if self.clock_mhz is not None:
            require_positive("clock_mhz", self.clock_mhz)
        if self.chip is not None:
            require_type("chip", self.chip, str, "text")
        if self.zynq is not None:
            require_type("zynq", self.zynq, ZynqSystem, "a ZynqSystem")
            if self.clock_mhz is None or self.onchip:
                raise ValueError("a target with zynq needs clock_mhz, and cannot be onchip")
            self.zynq.check(self.core, self.memory_bytes)
        if self.board is None:
            return
        require_type("board", self.board, Board, "a Board")
        if self.chip or self.zynq:
            raise ValueError("chip and zynq are for an IP core: a board's platform names its FPGA")
        if self.core.splits_bus:
            name = "axi3" if self.core.axi3 else "ports"
            raise ValueError(f"{name} is for an IP core, and a board has its own memory")
        if self.clock_mhz is None:
            raise ValueError("a target with a board needs clock_mhz")
        if self.onchip != (not self.board.memories):
            raise ValueError(
                "a target needs either onchip=True or a board with sdram, ddr3 or memory"
            )
        chip = self.board.sdram or self.board.ddr3
        if chip and self.memory_bytes > chip.size_bytes:
            raise ValueError(
                f"memory_bytes must be at most the SDRAM's {chip.size_bytes:,}, "
                f"not {self.memory_bytes:,}"
            )

    @property
    def bytes_per_cycle(self) -> float:
        """What the memory's data pins can carry in one cycle of the core.

        A board's own kind of `memory` counts here as filling the core's bus. A Zynq's DRAM counts
        for no more than the core's ports can take.
        """
        if self.board and self.board.sdram and self.clock_mhz:
            return 2 * self.board.sdram_mhz / self.clock_mhz
        if self.board and self.board.ddr3 and self.clock_mhz:
            return 4 * self.board.ddr3_phases * self.board.ddr3_mhz / self.clock_mhz
        if self.zynq and self.clock_mhz:
            return min(self.core.bus_width / 8, 1000 * self.zynq.memory_gb_per_s / self.clock_mhz)
        return self.core.lanes if self.onchip else self.core.bus_width / 8

    def to_json(self) -> dict[str, Any]:
        """Plain data, as every `report.json` holds under `target`."""
        values = json.loads(json.dumps(asdict(self)))
        # Release 0.1 refuses a key that it does not know, so those are left out unless set.
        for field in fields(Board) if self.board else ():
            if field.name in _LATER_FIELDS and getattr(self.board, field.name) == field.default:
                del values["board"][field.name]
        for field in fields(CoreConfig):
            if field.name in _LATER_CORE_FIELDS and getattr(self.core, field.name) == field.default:
                del values["core"][field.name]
        for name in ("chip", "zynq"):
            if values[name] is None:
                del values[name]
        return values

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """The inverse of `to_json`. Raises ValueError for anything else."""
        values = dict(fields_for(cls, "target", fields))
        values["core"] = CoreConfig(**fields_for(CoreConfig, "core", values["core"]))
        if values.get("board") is not None:
            board = dict(fields_for(Board, "board", values["board"]))
            for name, part in {"sdram": SdramPart, "ddr3": Ddr3Part}.items():
                if board.get(name) is not None:
                    board[name] = part(**fields_for(part, name, board[name]))
            values["board"] = Board(**board)
        if values.get("zynq") is not None:
            values["zynq"] = ZynqSystem(**fields_for(ZynqSystem, "zynq", values["zynq"]))
        return cls(**values)
