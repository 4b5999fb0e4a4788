# amaranth: UnusedElaboratable=no
import random
from itertools import pairwise, product

import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.sim import Simulator

from hw.lib.axi import OKAY, SLVERR
from hw.memory.banks import BankedMemory, bank_depths
from hw.soc.onchip_ram import OnChipRam
from hw.soc.widener import AxiWidener


def simulate(design, *benches):
    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    for bench in benches:
        simulator.add_testbench(bench)
    simulator.run()


async def send(ctx, channel, **payload):
    ctx.set(channel.payload, payload)
    ctx.set(channel.valid, 1)
    await ctx.tick().until(channel.ready)
    ctx.set(channel.valid, 0)


async def receive(ctx, channel, stall_cycles=0):
    for _ in range(stall_cycles):
        await ctx.tick()
    ctx.set(channel.ready, 1)
    (payload,) = await ctx.tick().sample(channel.payload).until(channel.valid)
    ctx.set(channel.ready, 0)
    return payload


async def write(ctx, bus, address, data, strobes, stall_cycles=0):
    ctx.set(bus.w.payload, {"data": data, "strb": strobes, "last": 1})
    ctx.set(bus.w.valid, 1)
    await send(ctx, bus.aw, addr=address)
    ctx.set(bus.w.valid, 0)
    return (await receive(ctx, bus.b, stall_cycles)).resp


def test_banks_cover_any_depth_and_start_on_their_own_boundaries():
    assert bank_depths(4566) == [4096, 470]
    assert bank_depths(4566, is_rom=True) == [2048, 2048, 470]
    assert bank_depths(1920) == [1920]
    for depth, is_rom in product(range(1, 9000), (False, True)):
        start = 0
        for bank in bank_depths(depth, is_rom=is_rom):
            assert bank > 0
            assert start % (1 << (bank - 1).bit_length()) == 0
            start += bank
        assert start == depth


def test_a_rom_reads_across_its_banks_and_holds_while_stalled():
    image = random.Random(0).randbytes(2 * 3100)
    rom = BankedMemory(word_bytes=2, depth=3100, image=image)

    async def bench(ctx):
        ctx.set(rom.read, 1)
        await ctx.tick()
        for address, following in pairwise((0, 2047, 2048, 3071, 3072, 3099, 5, 0)):
            for read, offered in ((1, following), (0, 3099 - address)):
                ctx.set(rom.read, read)
                ctx.set(rom.read_address, offered)
                await ctx.tick()
                assert ctx.get(rom.read_data).to_bytes(2, "little") == image[2 * address :][:2]

    simulate(rom, bench)


@pytest.mark.parametrize("stalls", [0, 3])
def test_narrow_transfers_reach_a_wide_ram_and_stop_at_its_end(stalls):
    size, generator = 16 * 1100, random.Random(stalls)
    m = Module()
    m.submodules.ram = ram = OnChipRam(address_width=16, data_width=128, size_bytes=size)
    m.submodules.widener = widener = AxiWidener(address_width=16, narrow_width=64, wide_width=128)
    wiring.connect(m, widener.wide, ram.axi)
    bus, expected = widener.narrow, bytearray(size)
    starts = (0, 16 * 1024 - 32, size - 64)

    async def bench(ctx):
        for address in [start + 8 * beat for start in starts for beat in range(8)] * 2:
            data, strobes = generator.randbytes(8), generator.getrandbits(8)
            for lane in (lane for lane in range(8) if strobes >> lane & 1):
                expected[address + lane] = data[lane]
            word = int.from_bytes(data, "little")
            assert await write(ctx, bus, address, word, strobes, stalls) == OKAY
        # This one would wrap onto word 0.
        assert await write(ctx, bus, 1 << 15, (1 << 64) - 1, 0xFF, stalls) == SLVERR

        for start in (*starts, size - 32):
            await send(ctx, bus.ar, addr=start, len=7, size=3)
            for address in range(start, start + 64, 8):
                beat = await receive(ctx, bus.r, generator.randint(0, stalls))
                assert beat.last == (address == start + 56)
                assert beat.resp == (OKAY if address < size else SLVERR)
                if address < size:
                    assert beat.data.to_bytes(8, "little") == expected[address : address + 8]

    simulate(m, bench)


def test_bursts_follow_each_other_with_no_gap():
    ram = OnChipRam(address_width=12, data_width=64, size_bytes=4096)

    async def requests(ctx):
        for length in (3, 0, 1):
            await send(ctx, ram.axi.ar, len=length, size=3)

    async def responses(ctx):
        ctx.set(ram.axi.r.ready, 1)
        valid = [(await ctx.tick().sample(ram.axi.r.valid))[-1] for _ in range(12)]
        assert valid == [0] * OnChipRam.LATENCY + [1] * 7 + [0] * 2

    simulate(ram, requests, responses)
