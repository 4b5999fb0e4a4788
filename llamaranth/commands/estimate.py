"""Estimate speed, memory and area from a model's shape."""

import argparse
import json
import math
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hw.flags.core import add_core_arguments, resize_target
from hw.fpga.area import RESOURCES
from hw.fpga.families import FAMILIES, IP_FAMILY
from hw.soc.memories.axi import READ_LATENCY_CYCLES
from hw.soc.platforms import platform_of
from hw.soc.sizing import flag
from llamaranth.commands import options, sweep
from model_tools.cli.command import at_least, target_named
from model_tools.cli.model_flags import add_model_arguments, model_from_arguments
from model_tools.errors import InputError
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from boards.target import Target
    from hw.fit.comparison import Fit
    from model_tools.models.advice import Origin
    from model_tools.quantised import QuantisedModel
    from sim.estimate.summary import Estimate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--position", metavar="N", type=at_least(0), default=0, help="of the token (default: 0)"
    )
    add_design_arguments(parser)
    sweep.add_arguments(parser)


def add_design_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, the target and its memory, as `estimate` and `tune` both take them."""
    add_model_arguments(parser)
    parser.epilog = "MODEL may also be a bare config.json, or a name such as Llama-2-7B."
    options.add_board(parser)
    options.add_json(parser)
    parser.add_argument(
        "--prompt-tokens", metavar="N", type=at_least(0), default=0, help="count a prompt this long"
    )
    for name, matrices in (("--weights", "the layers"), ("--classifier", "the classifier")):
        parser.add_argument(
            name,
            choices=("int8", "int4"),
            help=f"the format of {matrices} (default: an exported model's own, or int8)",
        )
    parser.add_argument(
        "--clock-mhz", metavar="F", type=float, help="the core's clock (default: the board's)"
    )
    parser.add_argument(
        "--latency",
        metavar="CYCLES",
        type=at_least(1),
        help=f"of an IP core's memory (default: {READ_LATENCY_CYCLES}, as simulated)",
    )
    parser.add_argument(
        "--family",
        choices=FAMILIES,
        help=f"count an IP core's area for this (default: its chip's, or {IP_FAMILY.name})",
    )
    add_core_arguments(parser)


def design_from_arguments(args: argparse.Namespace) -> "tuple[QuantisedModel, Target]":
    """The model's shape, and the target as the flags change it."""
    target = _target(args)
    return _shape(args), target


def _target(args: argparse.Namespace) -> "Target":
    target = resize_target(target_named(args.board), args)
    if args.clock_mhz is not None:
        if not 0 < args.clock_mhz < math.inf:
            raise InputError(
                f"--clock-mhz must be positive and finite, not {args.clock_mhz}. Give it in MHz."
            )
        target = replace(target, clock_mhz=args.clock_mhz)
    memory = platform_of(target).memory
    for name, value in memory.required_core.items():
        if getattr(target.core, name) != value:
            raise InputError(
                f"{flag(name)} must be {value} for the {memory.name} of {target.name}. Leave the "
                "flag out, or choose --board axi64."
            )
    return target


def _shape(args: argparse.Namespace) -> "QuantisedModel":
    from sim.estimate.shapes import open_shape

    formats = {"weights": args.weights, "classifier": args.classifier}
    return open_shape(args.model, **formats, **_model_flags(args))


def _model_flags(args: argparse.Namespace) -> dict[str, Any]:
    names = ("tokenizer", "config", "norm_eps", "rope_theta", "adapter")
    return {name: getattr(args, name) for name in names}


def _estimate(model: "QuantisedModel", target: "Target", args: argparse.Namespace) -> "Estimate":
    from sim.estimate.summary import estimate

    return estimate(
        model,
        target,
        position=args.position,
        prompt_tokens=args.prompt_tokens,
        latency_cycles=args.latency,
        family=FAMILIES.get(args.family),
    )


def _sweep(values: dict[str, list[Any]], args: argparse.Namespace) -> None:
    from sim.estimate.summary import check_positions

    # What is wrong with every core is refused, and gets no row.
    model, base = _shape(args), target_named(args.board)
    check_positions(model, "--position", args.position, args.position + 1)
    check_positions(model, "--prompt-tokens", args.prompt_tokens, args.prompt_tokens)

    def estimate_with(chosen: dict[str, Any]) -> "Estimate":
        return _estimate(model, _target(argparse.Namespace(**vars(args) | chosen)), args)

    clock_mhz = args.clock_mhz or base.clock_mhz
    title = f"{Path(model.name).name} on variants of {base.name}"
    title += f" at {clock_mhz:g} MHz" if clock_mhz else ""
    title += f", position {args.position:,}, estimated"
    sweep.run(args, values, estimate_with, title=title, inputs=_files_read(args))


def _files_read(args: argparse.Namespace) -> list[str | Path]:
    """A folder counts with its files, but for those that an earlier sweep may have left there."""
    from sim.plots.figures import SUFFIXES

    named = [args.model, args.board, args.tokenizer, args.config, args.adapter]
    paths = [Path(name).expanduser() for name in named if isinstance(name, str | Path)]
    in_folders = (
        file for path in paths for file in path.glob("*") if file.suffix not in (".csv", *SUFFIXES)
    )
    return [*paths, *in_folders]


def main(args: argparse.Namespace) -> None:
    from sim.estimate.int4 import lanes_for_int4

    if values := sweep.swept_values(args):
        _sweep(values, args)
        return
    model, target = design_from_arguments(args)
    result = _estimate(model, target, args)
    report = _report(result, args, target.clock_mhz)
    report["advice"] = [] if result.fits else _advice(model, target, result, args)
    lanes = lanes_for_int4(model, result, position=args.position, latency_cycles=args.latency)
    report["int4_lanes"] = lanes and lanes.lanes
    report["warnings"] = [*_doubts(result), *([str(lanes)] if lanes else [])]
    print(json.dumps(report) if args.json else printable("\n".join(_lines(report, result))))


def _advice(
    model: "QuantisedModel", target: "Target", result: "Estimate", args: argparse.Namespace
) -> list[str]:
    from hw.fit.design import Design
    from hw.fit.lowering import what_to_lower
    from llamaranth.advice import Misfit, remedies

    positions, lower = max(args.position + 1, args.prompt_tokens), []
    if result.fit and result.growth.has_memory and not result.flags:
        design = Design(target=target, model=model, positions=positions)
        lower.append(what_to_lower(design, result.fit))
    misfit = Misfit(
        model=model,
        origin=origin_from_arguments(args),
        target=target,
        board=args.board,
        positions=positions,
    )
    return [*lower, *remedies(misfit)]


def _doubts(result: "Estimate") -> list[str]:
    """What the estimate cannot settle about the chip, if nothing is over anyway."""
    fit, doubts = result.fit, []
    if fit and fit.doubtful and not fit.over:
        doubts.append(f"It may not fit its FPGA: it {fit.shortage(fit.doubtful)}.")
    if fit and fit.chip.approximation:
        doubts.append(fit.chip.approximation)
    return doubts


def origin_from_arguments(args: argparse.Namespace) -> "Origin":
    """How other commands would name MODEL. They take no bare config and no well-known name."""
    from model_tools.models.advice import Origin
    from model_tools.models.loading import origin_of
    from model_tools.readers.hub import HUB_ID

    if args.model is not None and not os.path.exists(os.path.expanduser(args.model)):
        # Opening a Hugging Face id would download its weights.
        is_id = HUB_ID.fullmatch(args.model)
        return (
            Origin.of(args.model, is_checkpoint=True, **_model_flags(args)) if is_id else Origin()
        )
    try:
        return origin_of(model_from_arguments(args))
    except InputError:
        return Origin()


def _report(
    result: "Estimate", args: argparse.Namespace, clock_mhz: float | None
) -> dict[str, Any]:
    target, stream = result.growth.target, result.growth.stream
    prompt = None
    if result.prompt_cycles is not None:
        seconds = clock_mhz and result.prompt_cycles / (clock_mhz * 1e6)
        prompt = {"tokens": args.prompt_tokens, "cycles": result.prompt_cycles, "seconds": seconds}
    return {
        "model": stream.model.name,
        "board": target.name,
        "fits": result.fits,
        "flags": result.flags,
        "core": asdict(target.core),
        "position": args.position,
        "cycles": result.cycles,
        "start_cycles": result.start_cycles,
        "floor_cycles": math.ceil(result.floor_cycles),
        "utilisation": result.utilisation,
        "clock_mhz": clock_mhz,
        "tokens_per_second": clock_mhz and clock_mhz * 1e6 / result.cycles,
        "prompt": prompt,
        "memory": {
            "stream_bytes": stream.size_bytes,
            "cache_bytes": stream.cache.size_bytes,
            "context": stream.context,
            "needed_bytes": result.growth.needed_bytes,
            "available_bytes": target.memory_bytes,
        },
        "family": result.family.name,
        **asdict(result.area),
        "area_by_unit": {unit: asdict(area) for unit, area in result.units.items()},
        "fpga": result.fpga and asdict(result.fpga),
        "chip": result.fit and _describe_chip(result.fit),
    }


def _describe_chip(fit: "Fit") -> dict[str, Any]:
    name, ultra_rams = fit.chip.name, fit.chip.ultra_rams
    return {"name": name, "ultra_rams": ultra_rams, "over": fit.over, "doubtful": fit.doubtful}


def _lines(report: dict[str, Any], result: "Estimate") -> list[str]:
    core, memory, clock_mhz = report["core"], report["memory"], report["clock_mhz"]
    lines = [f"{report['model']} on {report['board']}, estimated"]
    if result.flags:
        # Flags are shown only if the board could take the core that they make.
        helps = result.growth.has_memory and result.fits_fpga
        larger = f": {' '.join(result.flags)}" if helps else " a larger one"
        lines.append(f"It does not fit this core, so this is for{larger}")
    if not result.growth.has_memory:
        lines.append(
            f"It does not fit the board's {_size(memory['available_bytes'])} of memory, so this "
            f"is for one with {_size(memory['needed_bytes'])}"
        )
    fit = result.fit
    if fit and fit.over:
        lines.append(f"It does not fit its FPGA: it {fit.shortage(fit.exceeded)}")

    rate = f"{report['tokens_per_second']:,.4g}" if clock_mhz else None
    if clock_mhz and report["tokens_per_second"] >= 1000:
        rate = f"{report['tokens_per_second']:,.0f}"
    rows = {
        "Core": f"{core['lanes']} lanes x {core['columns']}, on a {core['bus_width']}-bit bus",
        "A token": f"{result.cycles:,} cycles at position {report['position']:,}",
        "Bus": f"{result.utilisation:.1%} used; its floor is {report['floor_cycles']:,} cycles",
        "Tokens/s": f"{rate} at {clock_mhz:g} MHz" if rate else "give --clock-mhz",
    }
    if prompt := report["prompt"]:
        rows["Prompt"] = f"{prompt['cycles']:,} cycles for {prompt['tokens']:,} tokens"
        rows["Prompt"] += f", {prompt['seconds']:.3g} s" if clock_mhz else ""
    rows["Memory"] = (
        f"{_size(memory['stream_bytes'])} of stream, and {_size(memory['cache_bytes'])} of cache "
        f"for {memory['context']:,} positions"
    )
    rows["Area"] = str(result.area) if fit else f"{result.area} on {result.family.title}"
    if fit:
        rows["Chip"] = f"{fit.chip.name}: {fit.shares()}"
    lines += [f"  {name:<9} {text}" for name, text in rows.items()]
    return [*lines, "", *_unit_table(result), *report["warnings"], *report["advice"]]


def _unit_table(result: "Estimate") -> list[str]:
    rows = [("Unit", *RESOURCES.values())]
    for unit, area in result.units.items():
        rows.append((unit, *(f"{getattr(area, name):,}".removesuffix(".0") for name in RESOURCES)))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join(["", unit.ljust(first), *map(str.rjust, row, widths)]) for unit, *row in rows]


def _size(size_bytes: int) -> str:
    power = min(max((size_bytes.bit_length() - 1) // 10, 1), 3)
    return f"{size_bytes / (1 << 10 * power):,.1f} {'KMG'[power - 1]}iB"
