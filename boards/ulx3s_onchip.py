"""The largest ULX3S with a model in its block RAM, which tells a story at a button press."""

from dataclasses import replace

from boards.core import CoreConfig
from boards.target import Target
from boards.ulx3s import ulx3s_board

ULX3S_ONCHIP = Target(
    name="ulx3s-85f-onchip",
    summary="ULX3S with an ECP5-85F, weights and cache in block RAM",
    core=CoreConfig(
        lanes=64,
        bus_width=256,
        address_width=19,
        buffer_words=16,
        burst_words=4,
        max_dim=64,
        max_hidden=192,
        max_head_dim=16,
        max_vocab=512,
        max_context=256,
        sleep=False,
        result_depth=256,
    ),
    # 4,608 words of stream and 2,048 of cache take 193 block RAMs, and the logic the other 15.
    memory_bytes=(4608 + 2048) * 64,
    clock_mhz=85.0,
    onchip=True,
    board=replace(ulx3s_board("85f"), sdram=None, button="button_fire.0"),
)
