"""Measure the simulated cores, and rewrite the performance page and its plots."""

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from boards import TARGETS
from hw.soc.memories.axi import READ_LATENCY_CYCLES, AxiMemory
from hw.soc.memories.base import MemoryTiming
from hw.soc.platforms import board_platform_of
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.benchmarks.pages import rewrite_table
from llamaranth.device import Device
from llamaranth.speed import Speed, feed_singly, feed_together, measure_speed
from model_tools.models.loading import Model, lay_out, load_model
from model_tools.models.synthetic import synthetic_checkpoint
from model_tools.models.well_known import known_shape
from model_tools.system.files import read_text
from sim.estimate.cycles import CycleModel
from sim.plots.curves import utilisation_curves
from sim.plots.figures import save

SMOLLM2, SMALL, MEDIUM = "SmolLM2-135M", "stories260K", "stories15M"
PROMPT_TOKENS = 32

# A model, a target, the first position, the number of positions, and what others report.
_ROWS = (
    (SMOLLM2, "axi512", 0, 8, "Hummingbird 93 to 94%; llama-fpga 85%; openTPU 96%"),
    (SMOLLM2, "axi512", 1023, 1, "openTPU 82% for an attention layer"),
    (MEDIUM, "axi512", 0, 16, "llama2.hls 1.37 M cycles"),
    (SMALL, "axi512", 0, 1, "llama2.clash 112,370 cycles; llama2.v 1,087,255"),
    (SMALL, "axi512", 0, 256, "llama2.clash about 119,000 cycles"),
    (SMALL, "axi64", 0, 200, ""),
    ("xLSTM-768", "axi512", 0, 2, "openTPU 69% for a recurrent model"),
    ("mamba-130m", "axi512", 0, 2, ""),
)
# A board with DDR3, SmolLM2's weights and classifier, the first position, and how many positions.
_CHAT_ROWS = (
    ("ecpix5-85f", "int8", "int8", 0, 2),
    ("ecpix5-85f", "int4", "int8", 0, 2),
    ("ecpix5-85f", "int4", "int8", 500, 1),
    ("ecpix5-85f", "int4", "int4", 0, 2),
    ("arty-a7-100t", "int4", "int8", 0, 2),
    ("arty-a7-100t", "int4", "int4", 0, 2),
    ("arty-a7-35t", "int4", "int8", 0, 2),
    ("arty-a7-35t", "int4", "int4", 0, 2),
)
_CHAT_HEADER = (
    "| Board | Weights | Classifier | Positions | Cycles a token | Pins | Tokens/s "
    "| With an ideal memory | `estimate`'s error |"
)
_POSITIONS = {SMALL: (0, 63, 127, 191, 255), MEDIUM: (0, 63, 127, 191, 255)}
_LATENCIES = (8, READ_LATENCY_CYCLES, 128, 256, 512)


@cache
def _model(name: str, weights: str = "int8", classifier: str = "int8") -> Model:
    if (weights, classifier) != ("int8", "int8"):
        return _model(name).quantise(weights, classifier=classifier)
    if name == SMOLLM2:
        return load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    if name == SMALL:
        return load_model()
    return Model(synthetic_checkpoint(known_shape(name), name=name))


def _checked_core(model: Model, board: str) -> SimulatedBackend:
    """It raises `DivergenceError` unless every row of every stage equals the reference's."""
    target = TARGETS[board]
    return SimulatedBackend(target, lay_out(model, target), check=True)


def _prompt(length: int) -> list[int]:
    return [1 + (37 * index) % 499 for index in range(length)]


def _speed(
    name: str,
    board: str,
    first: int,
    count: int,
    latency_cycles: int | None = None,
    formats: tuple[str, str] = ("int8", "int8"),
) -> Speed:
    """Of generating at `count` positions from `first`. The reference computes the earlier ones."""
    print(f"{name} on {board}: {count} from position {first}", file=sys.stderr, flush=True)
    model = _model(name, *formats)
    backend = _checked_core(model, board)
    if latency_cycles is not None:
        backend.set_latency(latency_cycles)
    with Device(model, backend) as device:
        generation = device.generate(
            _prompt(first + 1),
            max_tokens=count,
            ignore_eos=True,
            prefill="reference" if first else None,
        )
        steps = generation.finish().steps
    return measure_speed(steps, model.quantised, TARGETS[board])


def prompt_speeds(name: str, board: str, tokens: int) -> tuple[Speed, Speed]:
    """Of a prompt, and of the same tokens fed one a step. Each runs the classifier once."""
    print(f"{name} on {board}: a prompt of {tokens}", file=sys.stderr, flush=True)
    model, target, prompt = _model(name).quantised, TARGETS[board], _prompt(tokens)
    with closing(_checked_core(_model(name), board)) as backend:
        together = measure_speed(feed_together(backend, prompt), model, target)
        singly = measure_speed(feed_singly(backend, prompt), model, target)
    return together, singly


def _row(work: str, board: str, speed: Speed, peers: str) -> str:
    """A line of the table, which is also printed."""
    cycles = speed.cycles_per_token
    figures = f"{cycles:,.0f} | {cycles * speed.utilisation:,.0f} | {speed.utilisation:.1%}"
    line = f"| {work} | `{board}` | {figures} | {peers} |"
    print(line, flush=True)
    return line


def _prompt_row() -> str:
    together, singly = prompt_speeds(SMOLLM2, "axi512", PROMPT_TOKENS)
    gain = f"{singly.cycles / together.cycles:.2f} times faster than single steps"
    return _row(f"{SMOLLM2}, a {PROMPT_TOKENS}-token prompt: {gain}", "axi512", together, "")


def _table() -> str:
    lines = ["| Work | Core | Cycles a token | Floor | Bus | Peers |", "|---|---|--:|--:|--:|---|"]
    for name, board, first, count, peers in _ROWS:
        span = f"position {first:,}" if count == 1 else f"positions {first} to {first + count - 1}"
        lines.append(_row(f"{name}, {span}", board, _speed(name, board, first, count), peers))
    lines.append(_prompt_row())
    return "\n".join(lines) + "\n"


def _chat_row(board: str, weights: str, classifier: str, first: int, count: int) -> str:
    """A line of the chat boards' table, which is also printed."""
    target, formats = TARGETS[board], (weights, classifier)
    speed = _speed(SMOLLM2, board, first, count, formats=formats)
    platform, cycles = board_platform_of(target), CycleModel(_model(SMOLLM2, *formats).quantised)
    hertz, core = platform.core_clock.mhz * 1e6, target.core

    def estimated_cycles(memory: MemoryTiming) -> float:
        steps = (cycles.step(core, memory, first + index) for index in range(count))
        return cycles.start(core, memory) + sum(steps)

    at_pins_rate = core.lanes / platform.memory.bytes_per_cycle
    ideal = replace(AxiMemory(target).timing(), word_cycles=at_pins_rate)
    cells = [
        f"`{board}`",
        *formats,
        " and ".join(str(first + index) for index in range(count)),
        f"{speed.cycles_per_token:,.0f}",
        f"{speed.utilisation:.1%}",
        f"{hertz / speed.cycles_per_token:.2f}",
        f"{hertz * count / estimated_cycles(ideal):.2f}",
        f"{estimated_cycles(platform.memory.timing()) / speed.cycles - 1:+.1%}",
    ]
    line = f"| {' | '.join(cells)} |"
    print(line, flush=True)
    return line


def _chat_table() -> str:
    lines = [_CHAT_HEADER, "|---|---|---|---|--:|--:|--:|--:|--:|"]
    return "\n".join([*lines, *(_chat_row(*row) for row in _CHAT_ROWS)]) + "\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--page", metavar="FILE", type=Path, default=Path("docs", "performance.md"))
    parser.add_argument(
        "--prompt-only", action="store_true", help="print the prompt's row, and rewrite nothing"
    )
    parser.add_argument(
        "--chat-only", action="store_true", help="rewrite only the table of the boards with DDR3"
    )


def main(args: argparse.Namespace) -> None:
    if args.prompt_only:
        _prompt_row()
        return
    read_text(args.page)  # A wrong path is to be found before the work.
    rewrite_table(args.page, _chat_table())
    if args.chat_only:
        return
    _draw_plots(args.page.parent)
    rewrite_table(args.page, _table())


def _draw_plots(folder: Path) -> None:
    title = "On axi512, simulated"
    by_position = {
        name: {position: _speed(name, "axi512", position, 1).utilisation for position in positions}
        for name, positions in _POSITIONS.items()
    }
    save(utilisation_curves(by_position, "Position", title), [folder / "position.svg"])
    by_latency = {
        name: {cycles: _speed(name, "axi512", 0, 1, cycles).utilisation for cycles in _LATENCIES}
        for name in (SMALL, MEDIUM)
    }
    save(utilisation_curves(by_latency, "Memory latency, cycles", title), [folder / "latency.svg"])
