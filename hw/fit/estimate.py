"""A design's area before synthesis, unit by unit, counted as `hw.fpga.area.Area` counts it.

DSPs are the units' own counts, and each RAM is sized from its payload. The LUTs and flip-flops of
logic are each family's `Fabric`, which is read from netlists.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from boards.core import CoreConfig
from boards.target import Target
from hw.fit.rams import Rams, blocks_of, core_rams, map_ram
from hw.fpga.area import Area, Fabric, Logic
from hw.fpga.family import FpgaFamily
from hw.soc.platforms import impossible, platform_of
from model_tools.stream.layout import Stream

_ENGINE_DSPS = 10


@dataclass(frozen=True, kw_only=True)
class UnitArea:
    """One unit's share of a design, in all its columns. It may have half of a large block RAM."""

    luts: int
    flip_flops: int
    dsps: int
    brams: float


@dataclass(frozen=True, kw_only=True)
class AreaEstimate:
    """`units` add up to `total`."""

    units: Mapping[str, UnitArea]

    @property
    def total(self) -> Area:
        units = self.units.values()
        return Area(
            luts=sum(unit.luts for unit in units),
            flip_flops=sum(unit.flip_flops for unit in units),
            dsps=sum(unit.dsps for unit in units),
            brams=round(sum(unit.brams for unit in units)),
        )


@dataclass
class _Tally:
    """What a unit has been found to hold so far. Blocks are of 18 kbit."""

    luts: float = 0
    flip_flops: float = 0
    dsps: int = 0
    blocks: int = 0


def estimate_units(target: Target, family: FpgaFamily, stream: Stream) -> AreaEstimate:
    """An IP core, or a board's whole bitstream. An on-chip board holds `stream`."""
    fabric, platform = family.fabric, platform_of(target)
    tallies: dict[str, _Tally] = {}
    for unit, copies, logic, dsps, tables in _core_logic(target.core, fabric):
        if copies:
            tally = tallies.setdefault(unit, _Tally())
            tally.luts += copies * logic.luts
            tally.flip_flops += copies * logic.flip_flops
            tally.dsps += copies * dsps
            tally.blocks += copies * tables

    try:
        link, memory = platform.link, platform.memory.area(stream)
    except ValueError as error:
        raise impossible(target, error) from None
    storage = sum(blocks_of(width, depth) for width, depth in memory.storage)
    tallies["memory"] = _Tally(memory.luts, memory.flip_flops, blocks=memory.blocks + storage)
    tallies["link"] = _Tally(link.luts, link.flip_flops, blocks=link.blocks)

    queues = (Rams("memory", 1, width, depth) for width, depth in memory.queues)
    for unit, copies, width, depth in (*core_rams(target.core), *queues):
        luts, blocks = map_ram(width, depth, fabric, lut_ram_depth=platform.memory.lut_ram_depth)
        tallies[unit].luts += copies * luts
        tallies[unit].blocks += copies * blocks
    used = {unit: tally for unit, tally in tallies.items() if tally != _Tally()}
    return AreaEstimate(units=_rounded(used, fabric))


def _core_logic(core: CoreConfig, fabric: Fabric) -> Iterator[tuple[str, int, Logic, int, int]]:
    """A unit, how many it has of some part, and that part's logic, DSPs and tables.

    Each table of a nonlinear function takes a block.
    """
    columns, word_bits = core.columns, 8 * core.lanes
    yield "mac_array", columns, fabric.mac_array, 0, 0
    yield "mac_array", columns * core.engines, fabric.engine, _ENGINE_DSPS, 0
    yield "vector_ram", columns, fabric.vector_ram, 0, 0
    yield "scaler", columns, fabric.scaler, 2, 0
    yield "rms_norm", columns, fabric.rms_norm, 2, 1
    yield "qkv_projector", columns, fabric.qkv_projector, 4, 1
    yield "head_norm", columns * core.head_norms, fabric.head_norm, 3, 1
    yield "kv_cache", columns, fabric.kv_cache, 1, 1
    yield "attention", columns, fabric.attention, 1, 2
    yield "attention", columns * (columns > 1), fabric.gatherer, 0, 0
    yield "feed_forward", columns, fabric.feed_forward, 3, 1
    yield "recurrent_block", core.recurrent, fabric.recurrent_block, 18, 7
    yield "sampler", columns if core.speculate else 1, fabric.sampler, 2, 1
    yield "weight_buffer", 1, fabric.weight_buffer, 0, 0
    yield "weight_buffer", word_bits, Logic(luts=0, flip_flops=1), 0, 0
    yield "control", 1, fabric.control, 0, 0
    yield "axi_master", 1, fabric.axi_master, 0, 0
    yield "axi_master", word_bits, Logic(luts=0, flip_flops=1), 0, 0
    yield "axi_master", core.bus_width, Logic(luts=1, flip_flops=2), 0, 0
    yield "registers", 1, fabric.registers, 0, 0
    yield "logit_filter", core.logit_filters, fabric.logit_filter, 0, 0
    yield "speculation", core.speculate, fabric.speculation, 0, 0


def _rounded(tallies: Mapping[str, _Tally], fabric: Fabric) -> dict[str, UnitArea]:
    """A half that is left over takes a whole block RAM, which goes to the last unit with a half."""
    units = {
        unit: UnitArea(
            luts=round(tally.luts),
            flip_flops=round(tally.flip_flops),
            dsps=tally.dsps,
            brams=tally.blocks / fabric.blocks_a_bram,
        )
        for unit, tally in tallies.items()
    }
    if sum(area.brams for area in units.values()) % 1:
        last = [unit for unit, area in units.items() if area.brams % 1][-1]
        units[last] = replace(units[last], brams=math.ceil(units[last].brams))
    return units
