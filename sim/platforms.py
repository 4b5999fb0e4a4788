"""The simulator of any target."""

from boards.target import Target
from hw.soc.memories.axi import AxiMemory
from hw.soc.platforms import platform_of
from model_tools.stream.layout import Stream
from sim.board import BoardSimulator
from sim.instruments import Instruments
from sim.simulator import Simulator


def _ip_simulator(target: Target, stream: Stream, *, instruments: Instruments | None) -> Simulator:
    memory_bytes = stream.cache_offset + stream.cache.size_bytes
    memory = platform_of(target).memory
    ports = memory.ports if isinstance(memory, AxiMemory) else None
    return Simulator(target.core, memory_bytes=memory_bytes, ports=ports, instruments=instruments)


_HARNESSES = {"ip": _ip_simulator, "board": BoardSimulator}


def open_simulator(
    target: Target, stream: Stream, *, instruments: Instruments | None = None
) -> Simulator | BoardSimulator:
    """`target` just out of reset, with `stream` in its memory: at address 0, or else on chip."""
    platform = platform_of(target)
    simulator = _HARNESSES[platform.harness](target, stream, instruments=instruments)
    if not platform.memory.holds_stream:
        address = 0
        for chunk in stream.chunks():
            simulator.write_memory(address, chunk)
            address += len(chunk)
    return simulator
