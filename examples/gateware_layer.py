"""A whole transformer layer from the blocks, with its weights in ROM, beside the same in NumPy."""

import numpy as np
from amaranth import Array, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.sim import Simulator, SimulatorContext

from llamaranth.gateware import (
    ELEMENT,
    Attention,
    MacArray,
    RmsNorm,
    Rope,
    SwiGlu,
    from_fixed,
    memory_model,
    pack_matrix,
    to_fixed,
)

DIM, HIDDEN, HEADS, POSITIONS, LANES = 8, 12, 2, 3, 8
HEAD_DIM = DIM // HEADS
rng = np.random.default_rng(0)
inputs, gains = rng.normal(size=(POSITIONS, DIM)), rng.uniform(0.5, 1.5, size=(2, DIM))
w_value, w_key, w_query, w_output = rng.normal(size=(4, DIM, DIM)) / DIM**0.5
w_gate, w_up = rng.normal(size=(2, HIDDEN, DIM)) / DIM**0.5
w_down = rng.normal(size=(DIM, HIDDEN)) / HIDDEN**0.5

m = Module()


def repeat(sink: stream.Interface, payloads: list[int]) -> None:
    """Offer these payloads, round and round."""
    index = Signal(range(len(payloads)))
    m.d.comb += [sink.valid.eq(1), Value.cast(sink.p).eq(Array(payloads)[index])]
    with m.If(sink.ready):
        m.d.sync += index.eq(Mux(index == len(payloads) - 1, 0, index + 1))


def through(source: stream.Interface, block: wiring.Component) -> stream.Interface:
    m.submodules += block
    wiring.connect(m, source, block.i)
    return block.o


def normalised(source: stream.Interface, own_gains: np.ndarray) -> stream.Interface:
    norm = RmsNorm(dim=DIM)
    repeat(norm.gains, to_fixed(own_gains).tolist())
    return through(source, norm)


def times(source: stream.Interface, matrix: np.ndarray) -> stream.Interface:
    array, packed = MacArray(max_inputs=matrix.shape[1], lanes=LANES), pack_matrix(matrix)
    repeat(array.weights, np.frombuffer(packed, f"<u{LANES}").tolist())
    m.d.comb += array.rows.eq(len(matrix))
    return through(source, array)


def keep(source: stream.Interface) -> tuple[stream.Interface, SyncFIFO]:
    """The same stream, and a copy of its values for `plus`."""
    kept, passed = SyncFIFO(width=len(source.p.value), depth=DIM), source.signature.create()
    m.submodules += kept
    m.d.comb += [passed.valid.eq(source.valid & kept.w_rdy), passed.p.eq(source.p)]
    m.d.comb += source.ready.eq(passed.ready & kept.w_rdy)
    m.d.comb += [kept.w_en.eq(source.valid & source.ready), kept.w_data.eq(source.p.value)]
    return passed, kept


def plus(source: stream.Interface, kept: SyncFIFO) -> stream.Interface:
    total = source.signature.create()
    m.d.comb += [total.valid.eq(source.valid), source.ready.eq(total.ready)]
    m.d.comb += [total.p.value.eq(source.p.value + kept.r_data), total.p.last.eq(source.p.last)]
    m.d.comb += kept.r_en.eq(total.valid & total.ready)
    return total


def attend(rows: stream.Interface) -> stream.Interface:
    """`rows` are V, K and Q in one vector. K and Q go through RoPE, and V goes past it."""
    count = Signal(range(3 * DIM))
    with m.If(rows.valid & rows.ready):
        m.d.sync += count.eq(Mux(rows.p.last, 0, count + 1))
    is_value, ends_a_vector = count < DIM, count % DIM == DIM - 1
    for sink in (rope.i, attention.i):
        m.d.comb += [sink.p.value.eq(rows.p.value), sink.p.last.eq(ends_a_vector)]
    m.d.comb += [
        rope.i.valid.eq(rows.valid & ~is_value),
        attention.i.valid.eq(rope.o.valid | (rows.valid & is_value)),
        rope.o.ready.eq(attention.i.ready),
        rows.ready.eq(Mux(is_value, attention.i.ready, rope.i.ready)),
        rope.position.eq(attention.position),
    ]
    with m.If(rope.o.valid):
        m.d.comb += attention.i.p.eq(rope.o.p)
    return attention.o


m.submodules.rope = rope = Rope(head_dim=HEAD_DIM, context=64)
m.submodules.attention = attention = Attention(
    heads=HEADS, kv_heads=HEADS, head_dim=HEAD_DIM, context=64
)
i = stream.Signature(ELEMENT).create()
x, residual = keep(i)
x = attend(times(normalised(x, gains[0]), np.vstack([w_value, w_key, w_query])))
x, residual = keep(plus(times(x, w_output), residual))
gates_and_ups = np.stack([w_gate, w_up], axis=1).reshape(2 * HIDDEN, DIM)
x = through(times(normalised(x, gains[1]), gates_and_ups), SwiGlu())
o = plus(times(x, w_down), residual)

# As in a decoder, a token enters only after the one before it has left.
m.d.comb += o.ready.eq(1)
with m.If(o.valid & o.p.last):
    m.d.sync += attention.position.eq(attention.position + 1)


def in_numpy(x: np.ndarray) -> np.ndarray:
    def norm(x: np.ndarray) -> np.ndarray:
        return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    def heads(x: np.ndarray) -> np.ndarray:
        return x.reshape(POSITIONS, HEADS, HEAD_DIM).swapaxes(0, 1)

    def turned(x: np.ndarray) -> np.ndarray:
        angles = np.outer(range(POSITIONS), 1e4 ** -(np.arange(0, HEAD_DIM, 2) / HEAD_DIM))
        return (heads(x).view(complex) * np.exp(1j * angles)).view(float)

    normed = norm(x) * gains[0]
    scores = turned(normed @ w_query.T) @ turned(normed @ w_key.T).swapaxes(1, 2)
    weights = np.tril(np.exp(scores / np.sqrt(HEAD_DIM)))
    mixed = weights / weights.sum(axis=2, keepdims=True) @ heads(normed @ w_value.T)
    x = x + mixed.swapaxes(0, 1).reshape(POSITIONS, DIM) @ w_output.T
    normed = norm(x) * gains[1]
    gate = normed @ w_gate.T
    return x + (gate / (1 + np.exp(-gate)) * (normed @ w_up.T)) @ w_down.T


async def testbench(ctx: SimulatorContext) -> None:
    for position, (vector, wanted) in enumerate(zip(inputs, in_numpy(inputs), strict=True)):
        ctx.set(i.valid, 1)
        for index, value in enumerate(to_fixed(vector).tolist()):
            ctx.set(i.p, {"value": value, "last": index == DIM - 1})
            await ctx.tick().until(i.ready)
        ctx.set(i.valid, 0)
        output = [await ctx.tick().sample(o.p.value).until(o.valid) for _ in range(DIM)]

        result = from_fixed(output).ravel()
        error = abs(result - wanted).max()
        print(f"Position {position}: {result[:4].round(2)} ..., at most {error:.3f} from NumPy")
        assert error < 0.05
    print("They agree, to the rounding of int8 weights and an int8 cache.")


sim = Simulator(m)
sim.add_clock(1e-8)
sim.add_process(memory_model(attention.bus, bytearray(attention.cache_bytes)))
sim.add_testbench(testbench)
sim.run()
