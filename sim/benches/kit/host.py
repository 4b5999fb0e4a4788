"""A whole IP core between cocotbext-axi's memory and its AXI4-Lite master."""

import logging
import random
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam, AxiResp

from hw.interfaces.register_map import REGISTERS, Ending, Fault
from model_tools.quantised import QuantisedModel
from model_tools.reference import Reference
from model_tools.stream.encoding import Op
from model_tools.stream.layout import PAGE_BYTES
from sim.benches import simulated_core
from sim.benches.kit.bench import PERIOD_NS
from sim.benches.kit.programs import MEMORY_BYTES, Program
from sim.lockstep import TRACED_OPS, Lockstep, TraceRows

STREAM_BASE = 3 * PAGE_BYTES

# These would bury a failure's log.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="cocotbext")


class GuardedMemory(bytearray):
    """Noise, which the bus may read only in `readable` and write only in `writable`.

    `AxiRam` answers any other access with SLVERR.
    """

    readable = writable = range(0)

    def __getitem__(self, span: Any) -> Any:
        if span.start not in self.readable or span.stop - 1 not in self.readable:
            raise IndexError(span)
        return super().__getitem__(span)

    def __setitem__(self, span: Any, data: Any) -> None:
        if span.start not in self.writable or span.stop - 1 not in self.writable:
            raise IndexError(span)
        super().__setitem__(span, data)


@dataclass(kw_only=True)
class Run:
    """What a run is asked, and then what it gave: `token_out` for each step, and `status`."""

    prompt: Sequence[int]
    budget: int = 1
    position: int = 0
    temperature: int = 0
    seed: int = 0
    use_ram: bool = True
    all_logits: bool = False
    results: list[dict[str, int]] = field(default_factory=list)
    status: dict[str, int] = field(default_factory=dict)
    saturations: int = 0
    # Each row on the trace port: its operation and its value.
    trace: list[tuple[int, int]] = field(default_factory=list)
    trace_cycles: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return [result["token"] for result in self.results if result["sampled"]]

    @property
    def logits(self) -> list[int]:
        return [value for op, value in self.trace if op == Op.CLASSIFY]

    def check(self, reference: Reference) -> None:
        """Require every row, token and saturation to be that of `reference`, which is fed."""
        assert self.status["fault"] == Fault.NONE, Fault(self.status["fault"]).name
        rows, unfed, position = TraceRows(), list(self.prompt), self.position
        sources, values = np.array(self.trace, np.int64).T
        rows.extend(sources, values, np.array(self.trace_cycles))
        lockstep = Lockstep(reference, rows)
        for result in self.results:
            fed, unfed = unfed[: result["fed"]], unfed[result["fed"] :]
            assert result["sampled"] == (not unfed and self.budget > 0)
            lockstep.check(fed, position, logits=bool(result["sampled"] or self.all_logits))
            position += len(fed)
            if result["sampled"]:
                lockstep.check_sample(result["token"], self.temperature, self.seed)
                unfed = [result["token"]]
        lockstep.check_saturations(self.saturations)
        assert not any(len(rows.take(op, 1)) for op in TRACED_OPS), "rows are left over"
        if self.status["ending"] == Ending.LENGTH:
            assert len(self.tokens) == self.budget


class Host:
    """What a driver does, in simulated time. `channels` are the ten of both buses."""

    def __init__(self, dut: Any) -> None:
        self.dut, self.core = dut, simulated_core()
        self.memory = GuardedMemory(random.randbytes(STREAM_BASE + MEMORY_BYTES))
        self._trace: list[tuple[int, int]] = []
        self._trace_cycles: list[int] = []
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        clocking = (dut.aclk, dut.aresetn, False)
        self.ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), *clocking, mem=self.memory)
        self.lite = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), *clocking)
        self.channels = [
            getattr(bus.read_if if name in ("ar", "r") else bus.write_if, f"{name}_channel")
            for bus in (self.ram, self.lite)
            for name in ("aw", "w", "b", "ar", "r")
        ]

    @classmethod
    async def start(cls, dut: Any, model: QuantisedModel) -> Self:
        """Start the clock, reset the core, and load `model`."""
        dut.aresetn.value = 0
        Clock(dut.aclk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
        await ClockCycles(dut.aclk, 3)
        host = cls(dut)
        await host.reset()
        cocotb.start_soon(host._record_trace())
        await host.load(model)
        return host

    async def reset(self) -> None:
        """Reset the core and both buses, for the shortest time that the core allows."""
        for level in (0, 1):
            self.dut.aresetn.value = level
            await ClockCycles(self.dut.aclk, 2)

    async def load(self, model: QuantisedModel) -> None:
        """Put the model's stream in memory, and tell the core. Only its cache can be written."""
        self.program = Program(model, self.core)
        stream, cache = self.program.stream, STREAM_BASE + self.program.stream.cache_offset
        self.poke(0, self.program.image)
        self.memory.writable = range(cache, cache + stream.cache.size_bytes)
        self.memory.readable = range(STREAM_BASE, self.memory.writable.stop)
        await self.write("stream_low", value=STREAM_BASE)
        await self.write("cache_low", value=cache)

    def poke(self, offset: int, data: bytes) -> None:
        """Change the stream in memory."""
        memoryview(self.memory)[STREAM_BASE + offset :][: len(data)] = data

    def stall(self, chance: float) -> None:
        """From now on, each channel stalls in this share of cycles, in runs of many lengths."""

        def pauses() -> Iterator[bool]:
            while True:
                yield from [random.random() < chance] * random.choice((1, 1, 1, 2, 3, 12))

        for channel in self.channels:
            channel.set_pause_generator(pauses())

    async def read(self, name: str) -> dict[str, int]:
        return REGISTERS[name].fields.unpack(await self.lite.read_dword(REGISTERS[name].offset))

    async def attempt(self, name: str, **fields: int) -> bool:
        """Write a register. Returns whether the core accepted."""
        data = REGISTERS[name].fields.pack(**fields).to_bytes(4, "little")
        answer: Any = await self.lite.write(REGISTERS[name].offset, data)
        return answer.resp == AxiResp.OKAY

    async def write(self, name: str, **fields: int) -> None:
        assert await self.attempt(name, **fields), f"the core refused a write to {name}"

    async def begin(self, run: Run) -> Run:
        """Start `run`, whose prompt must fit in the token queue."""
        await self.write("options", use_ram=run.use_ram, all_logits=run.all_logits, interrupt=1)
        for name in ("position", "budget", "temperature", "seed"):
            await self.write(name, value=getattr(run, name))
        for n, token in enumerate(run.prompt, 1):
            await self.write("token_in", token=token, last=n == len(run.prompt))
        self._trace, self._trace_cycles = run.trace, run.trace_cycles
        await self.write("control", start=1)
        return run

    async def finish(self, run: Run) -> Run:
        """Take results on each interrupt, until the core is idle."""
        while True:
            run.status = await self.read("status")
            while (result := await self.read("token_out"))["valid"]:
                run.results.append(result)
            if not run.status["busy"]:
                run.saturations = (await self.read("saturations"))["value"]
                return run
            if not self.dut.irq.value:
                await RisingEdge(self.dut.irq)

    async def run(self, prompt: Sequence[int], **settings: Any) -> Run:
        return await self.finish(await self.begin(Run(prompt=prompt, **settings)))

    async def _record_trace(self) -> None:
        dut, edge = self.dut, RisingEdge(self.dut.aclk)
        while True:
            await edge
            if dut.trace_valid.value:
                self._trace.append((int(dut.trace_op.value), dut.trace_value.value.to_signed()))
                self._trace_cycles.append(int(get_sim_time("ns") // PERIOD_NS) + 1)
            else:
                await RisingEdge(dut.trace_valid)
