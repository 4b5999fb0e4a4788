"""LambdaConcept's ECPIX-5, with the larger FPGA."""

from boards.board import Board
from boards.core import CoreConfig
from boards.ddr3 import MT41K256M16
from boards.target import Target

ECPIX5_85F = Target(
    name="ecpix5-85f",
    summary="ECPIX-5 with an ECP5-85F and 512 MiB of DDR3",
    # An int4 word takes two cycles, so sixteen lanes take the memory's eight bytes a cycle.
    core=CoreConfig(
        lanes=16,
        columns=3,
        bus_width=128,
        address_width=MT41K256M16.address_width,
        buffer_words=1024,
        program_depth=128,
        max_dim=1024,
        max_hidden=3072,
        max_head_dim=64,
        max_vocab=1 << 16,
        max_context=8192,
        logit_filter=True,
        speculate=True,
    ),
    memory_bytes=MT41K256M16.size_bytes,
    clock_mhz=75.0,
    board=Board(
        platform="amaranth_boards.ecpix5:ECPIX585Platform",
        # Revision 3 has an FT4232H, and the earlier ones an FT2232H. The FPGA's pins are the same.
        programmer=("-b", "ecpix5_r03"),
        programmer_fallback=("-b", "ecpix5"),
        baud=12_000_000,
        ddr3=MT41K256M16,
        ddr3_mhz=75,
        error_led="rgb_led.0.r",
        loading_led="rgb_led.1.b",
        running_led="rgb_led.2.g",
        ready_led="rgb_led.3.g",
    ),
)
