"""The one number format on the public ports, and the sizes of the blocks that use it."""

from typing import Any

from amaranth import Module, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.core import CoreConfig
from hw.lib import arithmetic
from hw.lib.pipeline import assign, delay, delay_valid, flow
from hw.lib.queue import Queue
from hw.matrix.matrix_unit import rows_after_pause
from model_tools.config import ModelConfig, rope_frequencies
from model_tools.errors import InputError
from model_tools.formats import WIDE

ELEMENT = data.StructLayout({"value": signed(WIDE.bits), "last": 1})
"""One element of a vector, in units of 2**-18. `last` marks the vector's end."""

_SMALLEST: dict[str, Any] = {
    "lanes": 8,
    "bus_width": 64,
    "buffer_words": 16,
    "burst_words": 1,
    "max_dim": 16,
    "max_hidden": 16,
    "max_head_dim": 8,
    "max_vocab": 64,
    "max_context": 64,
}


def require(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"{name} must be an integer from {low} to {high}, not {value!r}")


def small_core(**sizes: Any) -> CoreConfig:
    """What sizes a block's units: `sizes`, and the least of all that the block does not use."""
    try:
        return CoreConfig(**_SMALLEST | sizes, sleep=False)
    except ValueError as error:
        raise InputError(str(error)) from None


def heads_config(
    *, heads: int, kv_heads: int, head_dim: int, context: int, theta: float = 10000.0
) -> ModelConfig:
    """A model of one layer that has these heads, unless they are impossible."""
    require("heads", heads, 1, 255)
    require("head_dim", head_dim, 2, 256)
    require("context", context, 1, 1 << 20)
    if head_dim % 2:
        raise InputError(f"head_dim must be even, not {head_dim}")
    return ModelConfig(
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        context=context,
        rope_frequencies=rope_frequencies(head_dim, theta),
        layers=1,
        # The cache, the softmax and RoPE depend on none of these.
        dim=1,
        hidden=1,
        vocab=1,
        norm_eps=1.0,
        tied=True,
    )


class ResultQueue(wiring.Component):
    """Lets a consumer stall results that cannot. They come `latency_cycles` after their rows.

    Ports:
        i: The results.
        o: The same, for the consumer.
        full: Rises early, and must pause the array.

    Latency: 2 cycles. Throughput: 1 element per cycle.
    """

    i: stream.Interface
    o: stream.Interface
    full: Signal

    def __init__(self, *, core: CoreConfig, latency_cycles: int) -> None:
        self._margin = rows_after_pause(core, latency_cycles)
        super().__init__(
            {"i": In(flow(ELEMENT)), "o": Out(stream.Signature(ELEMENT)), "full": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = 2 << self._margin.bit_length()
        m.submodules.queue = queue = Queue(payload=ELEMENT, depth=depth, always_ready=True)
        wiring.connect(m, wiring.flipped(self.i), queue.i)
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        m.d.sync += self.full.eq(queue.level > depth - self._margin)
        return m


def give_wide(m: Module, results: ResultQueue, *, valid: Value, value: Any, last: Value) -> Value:
    """Queue the float `value` as an `ELEMENT`. Returns whether one is clipped."""
    latency = arithmetic.TO_WIDE_LATENCY
    wide, overflow = arithmetic.to_wide(m, "output", value)
    m.d.comb += results.i.valid.eq(delay_valid(m, "leaving", valid, latency))
    m.d.comb += assign(results.i.p, value=wide, last=delay(m, "done", last, latency))
    return results.i.valid & overflow
