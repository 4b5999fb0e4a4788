"""IP cores for Zynq boards, on the processor's DRAM. Only Vivado can close their assumed clocks."""

from boards.core import CoreConfig
from boards.target import Target
from boards.zynq_system import ZynqSystem

# An int4 word takes two cycles, so each core has twice the lanes that its ports can feed.
KV260 = Target(
    name="kv260",
    summary="IP core and Vivado block design for a Kria KV260, on four HP ports",
    core=CoreConfig(
        lanes=128,
        columns=4,
        bus_width=512,
        ports=4,
        address_width=40,
        buffer_words=512,
        burst_words=16,
        program_depth=256,
        max_dim=2048,
        max_hidden=8192,
        max_head_dim=128,
        max_vocab=160_000,
        max_context=8192,
        head_norms=True,
        recurrent=True,
        # The block RAMs that are left would not hold logit filters.
        speculate=True,
    ),
    memory_bytes=2 << 30,
    clock_mhz=200.0,
    chip="xck26",
    zynq=ZynqSystem(
        part="xck26-sfvc784-2LV-c",
        board_part="xilinx.com:kv260_som:part0",
        ultrascale=True,
        register_address=0xA000_0000,
        # The upper half of the 4 GiB, which leaves Linux all that 32-bit devices can reach.
        memory_address=0x8_0000_0000,
        memory_end=0x8_8000_0000,
        memory_gb_per_s=19.2,  # 64 bits of DDR4-2400.
    ),
)

# Two ports take 1.6 GB/s, and a third would ask for more than the DDR3 has.
PYNQ_Z2 = Target(
    name="pynq-z2",
    summary="IP core and Vivado block design for a PYNQ-Z2, on two HP ports",
    core=CoreConfig(
        lanes=32,
        columns=3,
        bus_width=128,
        ports=2,
        axi3=True,
        buffer_words=2048,
        program_depth=128,
        max_dim=1024,
        max_hidden=3072,
        max_head_dim=64,
        max_vocab=1 << 16,
        max_context=8192,
        logit_filter=True,
        speculate=True,
    ),
    memory_bytes=192 << 20,
    clock_mhz=100.0,
    chip="xc7z020",
    zynq=ZynqSystem(
        part="xc7z020clg400-1",
        board_part="tul.com.tw:pynq-z2:part0",
        ultrascale=False,
        register_address=0x43C0_0000,
        # Clear of the kernel below it, and of the boot loader in the top 64 MiB.
        memory_address=0x1000_0000,
        memory_end=0x2000_0000,
        memory_gb_per_s=2.1,  # 16 bits of DDR3-1050.
    ),
)
