"""The IP cores: an AXI4 master and AXI4-Lite registers, for someone else's design."""

from boards.core import CoreConfig
from boards.target import Target

AXI512 = Target(
    name="axi512",
    summary="IP core with a 512-bit AXI4 master",
    core=CoreConfig(
        lanes=128,
        columns=4,
        bus_width=512,
        address_width=64,
        buffer_words=512,
        burst_words=16,
        program_depth=256,
        max_dim=4096,
        max_hidden=20480,
        max_head_dim=128,
        max_vocab=1 << 18,
        max_context=1 << 15,
        head_norms=True,
        recurrent=True,
        logit_filter=True,
        speculate=True,
    ),
    memory_bytes=1 << 36,
)

AXI64 = Target(
    name="axi64",
    summary="IP core with a 64-bit AXI4 master",
    core=CoreConfig(
        lanes=8,
        bus_width=64,
        buffer_words=1024,
        max_dim=512,
        max_hidden=1408,
        max_head_dim=64,
        max_vocab=1 << 15,
        max_context=2048,
    ),
    memory_bytes=1 << 31,
)
