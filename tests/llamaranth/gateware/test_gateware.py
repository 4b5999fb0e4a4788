"""The reusable blocks: their surface, which later releases keep, and their results, bit for bit."""

import inspect
import random
import re
from pathlib import Path

import numpy as np
import pytest
from amaranth import Shape
from amaranth.back import verilog
from amaranth.lib.wiring import In
from amaranth.sim import Simulator

from hw.interfaces.register_map import Fault
from llamaranth import CapacityError, InputError, gateware, open_device
from llamaranth.gateware import (
    Attention,
    CoreConfig,
    Decoder,
    MacArray,
    RmsNorm,
    Rope,
    SwiGlu,
    WeightStreamer,
    memory_model,
    pack_matrix,
    pack_model,
    to_fixed,
)
from model_tools.config import rope_frequencies
from model_tools.formats import ONE, PHASE_BITS, TILE, Floats
from model_tools.quantise.quantiser import quantise_matrix
from model_tools.quantised import INT8
from model_tools.reference import arithmetic, units
from model_tools.reference.arithmetic import Saturations, from_wide
from model_tools.reference.attention import CachedHeads, attend
from model_tools.stream.cache import CacheLayout
from tests.models import small_config, small_model

# A block that is refused, or only looked at, is never elaborated.
pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")

SIZES = dict(max_dim=16, max_hidden=16, max_head_dim=8, max_vocab=64, max_context=64)
CORE = CoreConfig(lanes=8, bus_width=64, **SIZES)
BUS = "lanes=8, bus_width=64, address_width=32"
# Add to these freely. Changing or removing an entry breaks users' designs.
SURFACE = {
    "Attention": f"(*, heads, kv_heads, head_dim, context, {BUS})",
    "Decoder": "(*, core)",
    "MacArray": "(*, max_inputs, lanes=8)",
    "RmsNorm": "(*, dim, eps=1e-05)",
    "Rope": "(*, head_dim, context, theta=10000.0)",
    "SwiGlu": "()",
    "WeightStreamer": f"(*, {BUS}, buffer_words=512, burst_words=16)",
    "ModelImage": "(*, data, context, cache_offset, cache_bytes)",
    "from_fixed": "(values)",
    "memory_model": "(bus, contents, *, latency_cycles=8)",
    "pack_matrix": "(matrix, *, lanes=8)",
    "pack_model": "(model, core, *, memory_bytes=None)",
    "to_fixed": "(reals)",
}
# Each block's inputs, and its outputs.
PORTS = {
    "Attention": ("base position i", "o saturated failed bus"),
    "Decoder": (
        "stream_base cache_base position max_tokens temperature seed start halt prompt",
        "o busy fault saturated bus",
    ),
    "MacArray": ("i rows weights", "o saturated"),
    "RmsNorm": ("i gains", "o saturated"),
    "Rope": ("position i", "o saturated"),
    "SwiGlu": ("i", "o saturated"),
    "WeightStreamer": ("base requests", "o failed bus"),
}
ARGUMENTS = {
    "Attention": dict(heads=1, kv_heads=1, head_dim=2, context=1),
    "Decoder": dict(core=CORE),
    "MacArray": dict(max_inputs=1),
    "RmsNorm": dict(dim=1),
    "Rope": dict(head_dim=2, context=1),
    "SwiGlu": {},
    "WeightStreamer": {},
}


@pytest.mark.parametrize("name", SURFACE)
def test_a_call_keeps_its_arguments(name):
    target = getattr(gateware, name)
    parameters = inspect.signature(target.__init__ if name in PORTS else target).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    assert str(inspect.Signature(bare)) == SURFACE[name]


def test_nothing_is_public_by_accident_or_left_out_of_the_manual():
    page = (Path(__file__).parents[3] / "docs/gateware.md").read_text()
    manual = set(re.findall(r"\w+", " ".join(re.findall("`.+?`", page))))
    assert set(gateware.__all__) == {*SURFACE, "CoreConfig", "ELEMENT"} <= manual
    fields = {name: Shape.cast(field.shape) for name, field in gateware.ELEMENT}
    assert fields == {"value": Shape(36, signed=True), "last": Shape(1)}
    assert to_fixed([1, -1e9]).tolist() == [1 << 18, -1 << 35]
    for name, (inputs, outputs) in PORTS.items():
        members = getattr(gateware, name)(**ARGUMENTS[name]).signature.members
        assert {port for port in members if members[port].flow == In} == set(inputs.split())
        assert set(members) == {*inputs.split(), *outputs.split()} <= manual


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "Decoder")) for name in PORTS]
)
def test_a_block_converts_to_verilog(name):
    text = verilog.convert(getattr(gateware, name)(**ARGUMENTS[name]), name="block")
    header = re.search(r"^module block\((.*?)\);", text, re.MULTILINE | re.DOTALL)[1]
    ports = {port.split("__")[0] for port in re.findall(r"\w+", header)}
    assert ports == {"clk", "rst", *" ".join(PORTS[name]).split()}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: MacArray(max_inputs=0), "max_inputs"),
        (lambda: MacArray(max_inputs=8, lanes=12), "lanes must be a power of two"),
        (lambda: WeightStreamer(buffer_words=16), "burst_words must be at most 8"),
        (lambda: Attention(heads=3, kv_heads=2, head_dim=8, context=9), "multiple of kv_heads"),
        (lambda: Attention(heads=1, kv_heads=1, head_dim=7, context=9), "must be even"),
        (lambda: Attention(heads=64, kv_heads=64, head_dim=64, context=1 << 20), "address_width"),
        (lambda: RmsNorm(dim=0), "dim"),
        (lambda: RmsNorm(dim=8, eps=float("nan")), "eps"),
        (lambda: Rope(head_dim=3, context=9), "must be even"),
        (lambda: Rope(head_dim=4, context=9, theta=0), "theta"),
        (lambda: pack_matrix([1, 2]), "rows, inputs"),
        (lambda: pack_matrix([[np.inf]]), "infinity"),
        (lambda: pack_matrix([[1e9]]), "number formats end"),
        (lambda: to_fixed([np.nan]), "NaN"),
    ],
)
def test_what_is_impossible_is_refused_by_name(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_a_model_that_is_too_large_is_refused():
    with pytest.raises(CapacityError, match="42 elements of dim"):
        pack_model(small_model(), CORE)


def simulate(block, *testbenches, memory=None, background=()):
    async def limit(ctx):
        await ctx.delay(20_000e-6)
        raise AssertionError("the block hangs")

    sim = Simulator(block)
    sim.add_clock(1e-6)
    if memory is not None:
        sim.add_process(memory_model(block.bus, memory))
    for testbench in testbenches:
        sim.add_testbench(testbench)
    for testbench in (limit, *background):
        sim.add_testbench(testbench, background=True)
    sim.run()


async def send(ctx, port, payloads):
    """With gaps."""
    gaps = random.Random(len(payloads))
    for payload in payloads:
        while gaps.random() < 0.2:
            await ctx.tick()
        ctx.set(port.p, payload)
        ctx.set(port.valid, 1)
        await ctx.tick().until(port.ready)
        ctx.set(port.valid, 0)


async def receive(ctx, port, count):
    """With stalls."""
    stalls, payloads = random.Random(count), []
    for _ in range(count):
        while stalls.random() < 0.2:
            await ctx.tick()
        ctx.set(port.ready, 1)
        payloads += await ctx.tick().sample(port.p).until(port.valid)
        ctx.set(port.ready, 0)
    return payloads


def elements(vector):
    values = vector.ravel().tolist()
    return [{"value": value, "last": n == len(values) - 1} for n, value in enumerate(values)]


async def expect(ctx, port, vector):
    received = await receive(ctx, port, vector.size)
    assert [{"value": each.value, "last": each.last} for each in received] == elements(vector)


def words(data, lanes):
    return [int.from_bytes(data[at : at + lanes], "little") for at in range(0, len(data), lanes)]


@pytest.mark.parametrize(("lanes", "bus_width"), [(8, 128), (16, 32)])
def test_the_streamer_reads_across_pages_and_reports_an_error(lanes, bus_width):
    block = WeightStreamer(lanes=lanes, bus_width=bus_width, buffer_words=16, burst_words=8)
    memory = bytearray(random.Random(0).randbytes(3 * 4096))
    stored, spans = words(memory[4096:], lanes), [(4096 // lanes - 21, 60), (9, 0), (3, 1)]
    wanted = [word for first, count in spans for word in stored[first : first + count]]

    async def ask(ctx):
        ctx.set(block.base, 4096)
        await send(ctx, block.requests, [{"word": at, "words": count} for at, count in spans])

    async def check(ctx):
        await ctx.tick().repeat(100)
        assert await receive(ctx, block.o, len(wanted)) == wanted
        assert not ctx.get(block.failed)
        await send(ctx, block.requests, [{"word": len(stored), "words": 1}])
        await ctx.tick().until(block.failed)

    simulate(block, ask, check, memory=memory)


def test_the_mac_array_equals_the_reference_while_its_output_is_stalled():
    block, rng, cases = MacArray(max_inputs=333, lanes=16), np.random.default_rng(0), []
    for shape in ((301, 1), (3, 333), (1, 9)):
        matrix, vector = rng.normal(size=shape), to_fixed(rng.normal(size=shape[1]))
        rounded = quantise_matrix(matrix.astype(np.float32), INT8)
        activations, exponent = arithmetic.narrow(from_wide(vector))
        sums = arithmetic.dot(activations, rounded.integers(slice(None)))
        wanted = arithmetic.scale_rows(sums, exponent, rounded.scales, ONE, Saturations())
        cases.append((matrix, vector, wanted))

    async def vectors(ctx):
        for matrix, vector, _ in cases:
            ctx.set(block.rows, len(matrix))
            await send(ctx, block.i, elements(vector))

    async def weights(ctx):
        for matrix, _, _ in cases:
            await send(ctx, block.weights, words(pack_matrix(matrix, lanes=16), 16))

    async def check(ctx):
        await ctx.tick().repeat(450)  # Long enough for more rows than its queue holds.
        for _, _, wanted in cases:
            await expect(ctx, block.o, wanted)

    simulate(block, vectors, weights, check)


def test_attention_equals_the_reference_across_a_tile_and_starts_again():
    shape, start = dict(heads=4, kv_heads=2, head_dim=10, context=2 * TILE), TILE - 1
    block, config = Attention(**shape, lanes=16, bus_width=128), small_config(**shape, layers=1)
    rng, keys, values = np.random.default_rng(0), CachedHeads(config), CachedHeads(config)
    for cached in (keys, values):
        cached.store(0, from_wide(to_fixed(rng.normal(size=(start, 2, 10)))))
    memory = bytearray(rng.bytes(4096 + block.cache_bytes))
    layout = CacheLayout(config=config, lanes=16, context=config.context)
    for offset, data in layout.image(0, keys, values, start):
        memory[4096 + offset : 4096 + offset + len(data)] = data
    steps = []
    for position in (start, TILE, 0):
        v, k, q = (to_fixed(rng.normal(size=size)) for size in ((1, 2, 10), (1, 2, 10), (1, 40)))
        values.store(position, from_wide(v))
        keys.store(position, from_wide(k))
        *_, tile = attend(config, from_wide(q), keys, values, position, Saturations())
        steps.append((position, (v, k, q), arithmetic.to_wide(tile.output(), Saturations())))

    async def feed(ctx):
        ctx.set(block.base, 4096)
        for position, vectors, _ in steps:
            ctx.set(block.position, position)
            await send(ctx, block.i, [each for vector in vectors for each in elements(vector)])

    async def check(ctx):
        for _, _, wanted in steps:
            await expect(ctx, block.o, wanted)
        assert not ctx.get(block.failed)

    simulate(block, feed, check, memory=memory)


def assert_gives(block, feeders, wanted, saturations):
    """The output is first stalled for longer than any queue lasts."""
    pulses = []

    async def check(ctx):
        await ctx.tick().repeat(400)
        for vector in wanted:
            await expect(ctx, block.o, vector)
        await ctx.tick().repeat(2)
        assert sum(pulses) == saturations.count > 0

    async def count(ctx):
        async for _, _, saturated in ctx.tick().sample(block.saturated):
            pulses.append(saturated)

    simulate(block, *feeders, check, background=[count])


def feeder(port, vectors):
    async def feed(ctx):
        await send(ctx, port, [each for vector in vectors for each in elements(vector)])

    return feed


@pytest.mark.parametrize("dim", [2, 128])
def test_rms_norm_equals_the_reference(dim):
    block, rng, saturations = RmsNorm(dim=dim, eps=1e-3), np.random.default_rng(dim), Saturations()
    vectors = to_fixed(rng.normal(size=(4, dim)) * [[1], [0], [1e-2], [1e4]])
    gains = to_fixed(rng.normal(size=(4, dim)))
    gains[3] = to_fixed(1e9)
    whole_gains = arithmetic.multiply(from_wide(gains), Floats.from_real(dim**0.5))
    wanted = units.head_norm(vectors, whole_gains, units.norm_floor(1e-3, dim), saturations)
    assert_gives(block, [feeder(block.i, vectors), feeder(block.gains, gains)], wanted, saturations)


def test_rope_equals_the_reference_as_its_position_changes_and_stays():
    block, rng = Rope(head_dim=6, context=5000, theta=500.0), np.random.default_rng(0)
    config = small_config(head_dim=6, rope_frequencies=rope_frequencies(6, 500.0))
    cases = [(0, 1), (4999, 30), (4999, 2), (1, 1)]
    vectors = [to_fixed(rng.normal(size=(heads, 6))) for _, heads in cases]
    vectors[-1][:], saturations = to_fixed(1e9), Saturations()
    wanted = [
        units.rope(vector, position * units.phase_steps(config) % (1 << PHASE_BITS), saturations)
        for (position, _), vector in zip(cases, vectors, strict=True)
    ]

    async def feed(ctx):
        for (position, _), vector in zip(cases, vectors, strict=True):
            ctx.set(block.position, position)
            await send(ctx, block.i, elements(vector))

    assert_gives(block, [feed], wanted, saturations)


def test_swiglu_equals_the_reference():
    block, rng, saturations = SwiGlu(), np.random.default_rng(0), Saturations()
    vectors = [
        to_fixed(rng.normal(size=(n, 2)) * scale) for n, scale in ((150, 3), (1, 1), (9, 1e4))
    ]
    wanted = [arithmetic.to_wide(units.swiglu(*vector.T), saturations) for vector in vectors]
    assert_gives(block, [feeder(block.i, vectors)], wanted, saturations)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "speculate"), [(1, False), (2, False), (2, True)])
def test_the_decoder_samples_continues_halts_and_faults(columns, speculate):
    core = CoreConfig(lanes=8, columns=columns, bus_width=64, speculate=speculate, **SIZES)
    model = small_model(dim=8, hidden=8, layers=1, heads=2, kv_heads=1, head_dim=4, vocab=20)
    with open_device(model, "reference") as device:
        run = device.generate([1, 2, 3], max_tokens=4, temperature=2, seed=5, ignore_eos=True)
        wanted = run.finish().tokens
    block, image = Decoder(core=core), pack_model(model, core)
    memory = bytearray(4096) + image.data.ljust(image.cache_offset + image.cache_bytes, b"\0")

    async def begin(ctx, prompt, **inputs):
        for name, value in (inputs | {"start": 1}).items():
            ctx.set(getattr(block, name), value)
        await ctx.tick()
        ctx.set(block.start, 0)
        await send(ctx, block.prompt, [{"token": id, "last": id == prompt[-1]} for id in prompt])

    async def check(ctx):
        if speculate:
            ctx.set(block.speculate, 1)
        bases = {"stream_base": 4096, "cache_base": 4096 + image.cache_offset}
        await begin(ctx, [1, 2, 3], **bases, max_tokens=2, temperature=2 << 12, seed=5)
        assert await receive(ctx, block.o, 2) == wanted[:2]
        await ctx.tick().until(~block.busy)
        await begin(ctx, wanted[1:2], position=4, max_tokens=50)
        assert await receive(ctx, block.o, 2) == wanted[2:]
        ctx.set(block.halt, 1)
        await ctx.tick()
        ctx.set(block.halt, 0)
        assert await ctx.tick().sample(block.fault, block.o.valid).until(~block.busy) == (0, 0)
        await begin(ctx, [20])
        assert await ctx.tick().sample(block.fault).until(~block.busy) == (Fault.TOKEN,)

    simulate(block, check, memory=memory)
