"""Size a core for a model and a board."""

import argparse
import json
import shlex
import sys
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from hw.fpga.families import FAMILIES
from hw.soc.platforms import platform_of
from llamaranth.commands.estimate import (
    add_design_arguments,
    design_from_arguments,
    origin_from_arguments,
)
from model_tools.cli.command import at_least, target_named
from model_tools.errors import CapacityError, InputError

if TYPE_CHECKING:
    from boards.target import Target
    from hw.fpga.family import FpgaFamily
    from llamaranth.tuning.search import Candidate
    from model_tools.quantised import QuantisedModel
    from sim.estimate.area import Resources

_POSITIONS = 256
_LISTED = 3
_RESOURCES = {"luts": "LUTs", "dsps": "DSPs", "brams": "block RAMs"}
_SEARCHED = ("lanes", "columns", "buffer_words", "burst_words")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--positions",
        metavar="N",
        type=at_least(1),
        help=f"tune for a run that feeds this many tokens (default: {_POSITIONS} after the prompt)",
    )
    parser.add_argument(
        "--confirm",
        metavar="N",
        type=at_least(0),
        default=3,
        help="simulate the best N cores, each after a compilation (default: %(default)s)",
    )
    group = parser.add_argument_group(
        "the budget", "Each defaults to the target's chip, or else a KV260, less room for routing."
    )
    for name, label in _RESOURCES.items():
        group.add_argument(f"--{name}", metavar="N", type=at_least(1), help=f"{label} at most")
    add_design_arguments(parser)


def main(args: argparse.Namespace) -> None:
    from llamaranth.advice import Misfit, needs_export, remedies
    from llamaranth.tuning.confirm import confirm, stand_in
    from llamaranth.tuning.search import Search, choose
    from llamaranth.tuning.workload import Workload
    from model_tools.models.advice import Origin, how_to_get, int4_file
    from sim.estimate.growth import build_flags, grow

    model, target = design_from_arguments(args)
    platform = platform_of(target)
    family = platform.family(FAMILIES.get(args.family))
    budget = _budget(target, family, args)
    workload = Workload(prompt_tokens=args.prompt_tokens, positions=_positions(model, args))
    growth = grow(model, target, workload.positions)
    if not growth.has_memory:
        positions = workload.positions
        misfit = Misfit(
            model=model, origin=Origin(), target=target, board=args.board, positions=positions
        )
        raise CapacityError(
            f"{model.name} needs {growth.needed_bytes:,} bytes for {positions:,} positions, and "
            f"--board {target.name} has {target.memory_bytes:,}. {' '.join(remedies(misfit))}"
        )
    given = {name: getattr(args, name) for name in (*_SEARCHED, "bus_width")}
    candidates = Search(
        model=model,
        target=growth.target,
        workload=workload,
        budget=budget,
        family=family,
        fixed={name: value for name, value in given.items() if value is not None},
        latency_cycles=args.latency,
    ).shortlist(max(args.confirm, _LISTED))

    for index, candidate in enumerate(candidates[: args.confirm]):
        core = candidate.target.core
        print(f"Simulating {core.lanes} lanes x {core.columns}", file=sys.stderr, flush=True)
        candidates[index] = confirm(candidate, model, workload, args.latency)
    best = choose(candidates[: args.confirm or None], budget)

    flags = ["--board", args.board]
    flags += build_flags(target_named(args.board), best.target, always=_SEARCHED)
    if "clock_mhz" in platform.settings and args.clock_mhz is not None:
        flags += ["--clock-mhz", f"{args.clock_mhz:g}"]
    advice = []
    origin = origin_from_arguments(args) if platform.memory.holds_stream else Origin()
    if needs_export(model, origin, target):
        flags += ["--model", int4_file(model)]
        advice.append(how_to_get(model, origin))
    elif platform.memory.holds_stream:
        for flag, value in (("--model", args.model), ("--tokenizer", args.tokenizer)):
            flags += [flag, value] if value else []
    clock_mhz = target.clock_mhz
    report = {
        "model": model.name,
        "board": target.name,
        "flags": flags,
        "advice": advice,
        "positions": workload.positions,
        "prompt_tokens": workload.prompt_tokens,
        "clock_mhz": clock_mhz,
        "family": family.name,
        "budget": asdict(budget),
        "simulated_layers": stand_in(model, cut=True).config.layers if args.confirm else None,
        "best": _describe(best, clock_mhz),
        "candidates": [_describe(each, clock_mhz) for each in candidates],
    }
    if args.json:
        print(json.dumps(report))
        return
    print(f"{model.name} on {target.name}, within {budget}")
    print(f"Mean cycles a token over positions 0 to {workload.positions - 1:,}:")
    print(*_table(candidates, best, clock_mhz), sep="\n")
    if args.confirm and stand_in(model, cut=True).config != model.config:
        layers = f"{report['simulated_layers']} of {model.config.layers} layers"
        print(f"The simulation ran {layers} and a cut vocabulary, and is scaled to the whole.")
    print(*advice, "Build it with:", f"python -m hw.build {shlex.join(flags)}", sep="\n")


def _positions(model: "QuantisedModel", args: argparse.Namespace) -> int:
    from sim.estimate.summary import check_positions

    check_positions(model, "--prompt-tokens", args.prompt_tokens, args.prompt_tokens)
    if args.positions is None:
        return min(args.prompt_tokens + _POSITIONS, model.config.context)
    check_positions(model, "--positions", args.positions, args.positions)
    if args.positions < args.prompt_tokens:
        raise InputError(
            f"--positions {args.positions} counts the prompt too, and --prompt-tokens is "
            f"{args.prompt_tokens}. Raise --positions."
        )
    return args.positions


def _budget(target: "Target", family: "FpgaFamily", args: argparse.Namespace) -> "Resources":
    from llamaranth.tuning.search import KV260_FAMILY, default_budget
    from sim.estimate.area import fpga_of

    fpga = fpga_of(target)
    given = {name: getattr(args, name) for name in _RESOURCES if getattr(args, name)}
    if fpga is None and family is not KV260_FAMILY and len(given) < len(_RESOURCES):
        raise InputError(
            f"--family {family.name} has no default budget, since a KV260 is no {family.title}. "
            "Give --chip, or --luts, --dsps and --brams."
        )
    for name, value in given.items():
        if fpga and value > getattr(fpga, name):
            raise InputError(
                f"--{name} {value}: the FPGA of {target.name} has {getattr(fpga, name):,} "
                f"{_RESOURCES[name]}. Choose fewer, or a larger FPGA."
            )
    return replace(default_budget(target), **given)


def _describe(candidate: "Candidate", clock_mhz: float | None) -> dict[str, Any]:
    return {
        **{name: getattr(candidate.target.core, name) for name in _SEARCHED},
        **asdict(candidate.area),
        "estimated_cycles": round(candidate.estimated),
        "simulated_cycles": candidate.simulated and round(candidate.simulated),
        "tokens_per_second": clock_mhz and clock_mhz * 1e6 / candidate.cycles,
    }


def _table(candidates: "list[Candidate]", best: "Candidate", clock_mhz: float | None) -> list[str]:
    sizes, cycles = ("Lanes", "Columns", "Buffer", "Burst"), ("Estimated", "Simulated")
    rate_heading = [f"Tokens/s at {clock_mhz:g} MHz"] if clock_mhz else []
    rows: list[tuple[str, ...]] = [("", *sizes, "LUTs", "DSPs", "RAMs", *cycles, *rate_heading)]
    for candidate in candidates:
        *figures, rate = _describe(candidate, clock_mhz).values()
        cells = ["-" if figure is None else f"{figure:,}" for figure in figures]
        rows.append(("*" if candidate is best else "", *cells, *([f"{rate:,.1f}"] if rate else [])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]
