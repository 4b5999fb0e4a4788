"""The FPGA's own block RAM: the stream in a ROM, and the cache in a RAM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from boards.target import Target
from hw.soc.identity import Identity
from hw.soc.links import BoardLink
from hw.soc.memories.base import BoardMemory, MemoryArea, MemoryTiming

if TYPE_CHECKING:
    from amaranth.lib import wiring

    from hw.soc.story import Story
    from model_tools.stream.layout import Stream

_WIDEST_BUS = 512
# The arbiter, the storyteller, and what mapping the whole design for speed adds.
_FIXED_LUTS = 2750
# The multiplexers on each bit of the bus, and of a word of the ROM.
_BUS_BIT_LUTS, _WORD_BIT_LUTS = 3, 2
# Taken to be what an SDRAM's controller and arbiter have.
_FLIP_FLOPS = 940


class OnChipMemory(BoardMemory):
    """Since it needs no upload, a board that has a `button` tells a story at each press."""

    name = "block RAM"
    holds_stream = True
    keeps_up = True
    # The model leaves few block RAMs and many LUTs.
    lut_ram_depth = 128
    # Its block RAMs lie all over the chip, and their wires leave less room for a wide array.
    dsp_share = 0.5

    def __init__(self, target: Target, *, button: str | None = None) -> None:
        super().__init__(target)
        self._button = button

    def bus_width_for(self, lanes: int) -> int:
        """The cache is as wide as the ROM."""
        return min(8 * lanes, _WIDEST_BUS)

    def timing(self) -> MemoryTiming:
        from hw.soc.onchip_ram import OnChipRam

        # The ROM is a word wide whatever the bus is. The cache is only as wide as the bus, and has
        # a port for writes.
        return MemoryTiming(
            latency_cycles=OnChipRam.LATENCY,
            word_cycles=1,
            cache_slowdown=self.beats_per_word,
            write_cycles=0,
            store_cycles=1,
        )

    def area(self, stream: Stream) -> MemoryArea:
        from hw.memory.banks import bank_depths

        core = self.target.core
        bus_bytes = core.bus_width // 8
        rom_banks = bank_depths(-(-stream.size_bytes // core.lanes), is_rom=True)
        cache_banks = bank_depths(-(-stream.cache.size_bytes // bus_bytes))
        storage = [(8 * core.lanes, depth) for depth in rom_banks]
        # Each byte of the cache has a write strobe, and so takes nine bits of a block.
        storage += [(9 * bus_bytes, depth) for depth in cache_banks]
        luts = _FIXED_LUTS + core.bus_width * _BUS_BIT_LUTS + 8 * core.lanes * _WORD_BIT_LUTS
        flip_flops = _FLIP_FLOPS + 8 * core.lanes * len(rom_banks)
        return MemoryArea(luts=luts, flip_flops=flip_flops, blocks=1, storage=tuple(storage))

    @property
    def pins(self) -> Mapping[str, str]:
        return {"button": self._button} if self._button else {}

    def ports(self) -> dict[str, wiring.Member]:
        from amaranth.lib.wiring import In

        return {"button": In(1)}

    def system(
        self, link: BoardLink, stream: Stream | None, story: Story | None
    ) -> wiring.Component:
        from hw.soc.system import OnChipSystem

        if stream is None:
            raise ValueError("its bitstream holds a model, and none is given")
        return OnChipSystem(
            identity=Identity(target=self.target, bytes_per_cycle=self.bytes_per_cycle),
            link=link,
            stream=stream,
            story=story,
            ports=self.ports(),
        )

    def story(self, stream: Stream) -> Story | None:
        """Raises `InputError` if there is a button, and the model cannot tell stories."""
        from hw.soc.story import Story

        return Story.of(stream) if self._button else None

    def chip_model(self) -> str:
        return '#include "no_chip.h"\n'
