"""A core's RAMs, and what Yosys makes of a RAM."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from amaranth import Shape

from boards.core import CoreConfig
from hw.attention.head_quantiser import ELEMENT
from hw.attention.head_queues import head_queue_depth
from hw.core.candidate_queue import candidate_layout
from hw.decoder.drafter import entry_layout
from hw.fpga.area import Fabric
from hw.interfaces.payloads import Payloads
from hw.interfaces.register_map import CYCLE_BITS, LOGIT, LOGIT_DEPTH, MARKS, QUEUE_DEPTH
from hw.lib.arithmetic import FLOAT
from hw.memory.slicer import SLICE
from hw.recurrent import state_port
from model_tools.formats import WIDE
from model_tools.reference.drafter import INDEX_BITS
from model_tools.reference.logit_filter import BIN_BITS, BINS, CANDIDATE_DEPTH
from model_tools.stream.encoding import MAX_MEMORY_HEADS

# An 18-kbit block's width at each depth.
_BLOCK_WIDTHS = {512: 36, 1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}


class Rams(NamedTuple):
    """RAMs of one size, in the unit that `hw.fit.estimate` calls `unit`."""

    unit: str
    copies: int
    width: int
    depth: int


def core_rams(core: CoreConfig) -> Iterator[Rams]:
    """Those whose size matters. The short queues of fixed size count as logic."""
    payloads, columns = Payloads(core), core.columns
    heads = head_queue_depth(core)
    yield Rams("weight_buffer", 1, payloads.word.size, core.buffer_words)
    yield Rams("control", 1, payloads.stored_instruction.size, core.program_depth)
    yield Rams("control", 1, payloads.micro_op.size + payloads.framing.size, 16)
    yield Rams("registers", 1, LOGIT.bits, LOGIT_DEPTH)
    if core.result_depth > QUEUE_DEPTH:
        yield Rams("registers", 1, payloads.result.size + CYCLE_BITS, core.result_depth)
    yield Rams("vector_ram", 8 * columns, FLOAT.size, core.vector_words)
    yield Rams("scaler", columns, WIDE.bits, core.accumulator_depth)
    yield Rams("scaler", columns, payloads.context.size, 8)
    yield Rams("qkv_projector", columns, 36, core.max_head_dim // 2)  # RoPE's sines and cosines.
    yield Rams("kv_cache", columns, Shape.cast(ELEMENT).width, heads)
    yield Rams("kv_cache", columns, 41, heads // 2)  # The heads' scales.
    if columns > 1:
        yield Rams("attention", columns, payloads.vector_write.size, heads)
    if core.logit_filter:
        marks, filters = MARKS.widths["bits"], core.logit_filters
        yield Rams("logit_filter", filters - 1, LOGIT.bits, LOGIT_DEPTH)
        yield Rams("logit_filter", filters, BIN_BITS + 2, LOGIT_DEPTH)
        yield Rams("logit_filter", filters, core.max_vocab.bit_length(), BINS)
        yield Rams("logit_filter", filters, marks, math.ceil(core.max_vocab / marks))
        yield Rams("logit_filter", filters, candidate_layout(core).size, CANDIDATE_DEPTH)
    if core.speculate:
        yield Rams("speculation", 2, entry_layout(core).size, 1 << INDEX_BITS)
    if core.head_norms:
        yield Rams("head_norm", columns, payloads.row.size, 2 * core.max_head_dim)
    if core.recurrent:
        yield Rams("recurrent_block", 2, FLOAT.size, core.max_channels)
        yield Rams("recurrent_block", 4, FLOAT.size, core.max_keys // 2)
        yield Rams("recurrent_block", 4, FLOAT.size, MAX_MEMORY_HEADS)
        yield Rams("recurrent_block", 1, payloads.data.size, payloads.chunk_words)
        yield Rams("recurrent_block", 1, SLICE.size, state_port.QUEUE_DEPTH)


def blocks_of(width: int, depth: int) -> int:
    """The fewest blocks of 18 kbit that hold a RAM."""
    return min(-(-depth // deep) * -(-width // wide) for deep, wide in _BLOCK_WIDTHS.items())


def map_ram(width: int, depth: int, fabric: Fabric, *, lut_ram_depth: int) -> tuple[int, int]:
    """The LUTs and the blocks that a RAM takes, one of which is 0.

    One of up to `lut_ram_depth` words is made of LUTs whatever that costs.
    """
    cell_depth, cell_width, cell_luts = fabric.lut_ram
    cells = math.ceil(depth / cell_depth) * math.ceil(width / cell_width)
    blocks = blocks_of(width, depth)
    if depth <= lut_ram_depth or cells <= blocks * fabric.lut_rams_a_block:
        return cells * cell_luts, 0
    return 0, blocks
