"""Measure the simulated on-chip board, alone and through a slow host, for docs/performance.md."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from boards.ulx3s_onchip import ULX3S_ONCHIP
from llamaranth.backends.base import Request
from llamaranth.backends.hardware import HardwareBackend
from llamaranth.backends.simulated import SimulatedBackend, SimulatorTransport
from llamaranth.benchmarks.pages import markdown_table, rewrite_table
from llamaranth.speed import measure_speed
from llamaranth.transport import RegisterAccess
from model_tools.cli.command import run_command
from model_tools.models.loading import Model, lay_out, load_model
from sim.board import BoardSimulator

POSITIONS = 128
ROUND_TRIP_MS = 16
_LLAMA2_C = ["llama2.c on one EPYC core, fp32, 256 tokens", "10,000 to 21,000"]


class SlowHost(SimulatorTransport):
    """Gets each reply `delay_ms` after its last byte, as through a USB adapter's latency timer.

    `ends` has the board's cycle count as each reply arrives.
    """

    def __init__(self, board: BoardSimulator) -> None:
        super().__init__(board)
        self.delay_ms, self.ends, self._board = 0.0, list[int](), board

    def access(self, operations: Sequence[RegisterAccess]) -> list[int]:
        values, circuit = super().access(operations), self._board.circuit
        self._board.wait(round(self.delay_ms * circuit.clock_hz / 1000))
        self.ends.append(circuit.cycles)
        return values


def own_rate(model: Model) -> float:
    """Tokens/s by the core's cycle counter. Every row of every stage is checked."""
    target = ULX3S_ONCHIP
    assert target.clock_mhz is not None
    with closing(SimulatedBackend(target, lay_out(model, target), check=True)) as backend:
        steps = list(backend.run(Request(tokens=[1], position=0, budget=POSITIONS)))
    return target.clock_mhz * 1e6 / measure_speed(steps, model.quantised, target).cycles_per_token


def slow_host_rates(model: Model) -> tuple[float, float]:
    """Tokens/s over the whole context: of the polls that fetch them, and with the run's set-up."""
    stream = lay_out(model, ULX3S_ONCHIP)
    board = BoardSimulator(ULX3S_ONCHIP, stream)
    with SlowHost(board) as host:
        backend = HardwareBackend(host, ULX3S_ONCHIP, stream)
        host.delay_ms, called = ROUND_TRIP_MS, board.circuit.cycles
        steps = backend.run(Request(tokens=[1], position=0, budget=stream.context))
        next(steps)
        started = host.ends[-2]  # The reply before the first poll's is that to the start command.
        arrivals = [host.ends[-1] for _ in steps]
        cycles_a_second = (1 + len(arrivals)) * board.circuit.clock_hz
    return cycles_a_second / (arrivals[-1] - started), cycles_a_second / (arrivals[-1] - called)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--page", metavar="FILE", type=Path, default=Path("docs", "performance.md"))


def main(args: argparse.Namespace) -> None:
    model = load_model()
    rates = zip(
        (
            f"The core at {ULX3S_ONCHIP.clock_mhz:g} MHz, positions 0 to {POSITIONS - 1}",
            f"A host with a round trip of {ROUND_TRIP_MS} ms, as it polls for 256 tokens",
            "The same, with the round trips that start the run",
        ),
        (own_rate(model), *slow_host_rates(model)),
        strict=True,
    )
    rows = [[title, f"{rate:,.0f}"] for title, rate in rates]
    table = markdown_table(["stories260K", "Tokens/s"], [*rows, _LLAMA2_C])
    print(table, flush=True)
    rewrite_table(args.page, table)


if __name__ == "__main__":
    prog = "python -m llamaranth.benchmarks.onchip"
    run_command(add_arguments, main, prog=prog, description=__doc__)
