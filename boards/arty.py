"""Digilent's Arty A7, in both its sizes. Its core clock is assumed: only Vivado can close it."""

from dataclasses import replace

from boards.board import Board
from boards.core import CoreConfig
from boards.ddr3 import MT41K128M16
from boards.target import Target

# An int4 word takes two cycles, so 32 lanes take the memory's 16 bytes a cycle.
_CORE = CoreConfig(
    lanes=32,
    columns=3,
    bus_width=128,
    address_width=MT41K128M16.address_width,
    buffer_words=2048,
    program_depth=128,
    max_dim=1024,
    max_hidden=3072,
    max_head_dim=64,
    max_vocab=1 << 16,
    max_context=8192,
    logit_filter=True,
    speculate=True,
)


def _arty(size: int, core: CoreConfig) -> Target:
    return Target(
        name=f"arty-a7-{size}t",
        summary=f"Arty A7 with an XC7A{size}T and 256 MiB of DDR3, placed by Vivado",
        core=core,
        memory_bytes=MT41K128M16.size_bytes,
        clock_mhz=100.0,
        board=Board(
            platform=f"boards.arty_platform:Arty{size}Platform",
            programmer=("-b", f"arty_a7_{size}t"),
            baud=12_000_000,
            ddr3=MT41K128M16,
            ddr3_mhz=100,
            ddr3_phases=4,
            error_led="rgb_led.0.r",
            loading_led="led.0",
            running_led="led.1",
            ready_led="led.3",
        ),
    )


ARTY_A7 = (_arty(100, _CORE), _arty(35, replace(_CORE, columns=1)))
