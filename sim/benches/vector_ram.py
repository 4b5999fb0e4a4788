"""The vector RAM against `reference.arithmetic.narrow`."""

from typing import Any

import cocotb
import numpy as np

from hw.interfaces.payloads import SLOTS
from hw.memory.vector_ram import VectorRam
from model_tools.formats import Floats
from model_tools.reference.arithmetic import from_wide, narrow
from sim.benches.kit.bench import Bench, pulses
from sim.benches.kit.ports import expect
from sim.benches.kit.streams import FLOW_PACES, Pace
from sim.benches.kit.values import vectors, writes

_HEADS, _HEAD_DIM = 3, 11
_VECTOR_WORDS = _HEADS * -(-_HEAD_DIM // 8)


@cocotb.test()
@cocotb.parametrize(pace=FLOW_PACES, aligned=[False, True])
async def narrows(dut: Any, pace: Pace, aligned: bool) -> None:
    bench = await Bench.start(dut, pace)
    write, done, rng = bench.source("write"), bench.watch("done"), bench.rng
    exponent, activations = bench.watch("exponent"), bench.watch("activations")
    # Where each element lands, from the start of its vector.
    stride = 8 * _VECTOR_WORDS // _HEADS if aligned else _HEAD_DIM
    places = np.add.outer(stride * np.arange(_HEADS), np.arange(_HEAD_DIM)).ravel()
    reads: list[tuple[int, int, list[int]]] = []
    ends = []

    async def read(slot: int, start: int, vector: Floats) -> None:
        narrowed, shared = narrow(vector)
        lanes, used = np.zeros((2, _VECTOR_WORDS, 8), np.int64)
        lanes.flat[places], used.flat[places] = narrowed, 1
        for vector_word in rng.permutation(_VECTOR_WORDS):
            ones = rng.integers(0, 2, 8) & ~used[vector_word]
            mask, ones_mask = (bits @ (1 << np.arange(8)) for bits in (used[vector_word], ones))
            bench["read"] = {
                "vector_word": start + vector_word,
                "slot": slot,
                "mask": mask,
                "ones": ones_mask,
            }
            reads.append((bench.cycle, shared.item(), (lanes[vector_word] + ones).tolist()))
            await bench.tick()

    # Each slot is used again, so a small vector must forget the exponent of a large one.
    held: dict[int, tuple[int, Floats]] = {}
    for number, wide in enumerate(vectors(rng, len(places))[::-1] + vectors(rng, len(places))):
        slot, vector = number % SLOTS, from_wide(wide)
        start = bench.core.vector_words - (slot + 1) * _VECTOR_WORDS
        sent = writes(vector, target=8 * start, target_slot=slot)
        for last in sent[_HEAD_DIM - 1 :: _HEAD_DIM]:
            last["place"]["align"] = aligned
        write.send(sent)
        held.pop(slot, None)
        for other, stored in held.items():
            await read(other, *stored)
        await bench.until(lambda: bench["done"], "done")
        ends.append(write.cycles[-1] + 1)
        held[slot] = start, vector
        await bench.tick()
        await read(slot, start, vector)
    await bench.drain()
    expect(pulses(done), ends, "the cycle of done")
    for cycle, shared, lanes in reads:
        expect(exponent[cycle], shared, f"the exponent in cycle {cycle}")
        expect(activations[cycle + VectorRam.LATENCY], lanes, f"the read of cycle {cycle}")
