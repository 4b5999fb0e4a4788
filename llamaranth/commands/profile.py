"""Show where every cycle of a simulated run goes."""

import argparse
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamaranth.commands import options
from model_tools.cli.command import at_least, cycle_window
from model_tools.cli.model_flags import add_model_arguments, model_from_arguments
from model_tools.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from boards.target import Target
    from llamaranth.profiling import Profile
    from model_tools.models.loading import Model

_BUS_HEADINGS = ("cycles", "payload", "overhead", "wait: memory", "wait: arithmetic")
_LISTED_WAITS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    options.add_prompt(parser, max_tokens=1)
    options.add_temperature(parser)
    options.add_seed(parser)
    options.add_speculation(parser, default=False)
    options.add_board(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        default=Path("build", "profile"),
        help="receives trace.json, for Perfetto, and the plots (default: %(default)s)",
    )
    options.add_json(parser)
    shown = parser.add_argument_group("the timeline").add_mutually_exclusive_group()
    shown.add_argument(
        "--layer", metavar="N", type=at_least(0), help="of the last pass (default: the middle one)"
    )
    shown.add_argument("--cycles", metavar="FIRST:LAST", type=cycle_window, help="of the whole run")
    options.add_core(parser)


def main(args: argparse.Namespace) -> None:
    from llamaranth.profiling import profile_run
    from llamaranth.settings import Settings, prompt_ids
    from llamaranth.speed import measure_speed
    from model_tools.models.loading import lay_out
    from model_tools.system.files import atomic_output, check_outputs
    from model_tools.system.folders import check_writable, output_folder
    from sim.plots.figures import in_each_format, save
    from sim.profiler import perfetto_trace
    from sim.unit_profile import perfetto_tracks

    model, target = model_from_arguments(args), options.resized_target(args)
    stream = lay_out(model, target)
    prompt = prompt_ids(model, args.token_ids or args.prompt, stream.context)
    # What can be refused without the simulator is refused before the wait for it.
    settings = options.generation_options(args)
    Settings(**settings)
    if (args.layer or 0) >= model.config.layers:
        raise InputError(
            f"--layer {args.layer}: choose one from 0 to {model.config.layers - 1}, which are the "
            f"layers of {model.name}."
        )
    trace = args.output / "trace.json"
    timelines, rooflines = (in_each_format(args.output / name) for name in ("timeline", "roofline"))
    files = [trace, *timelines, *rooflines]
    check_outputs(files, inputs=options.input_files(model, args))
    check_writable(args.output)

    profile = profile_run(model, target, stream, prompt, detail=args.cycles, **settings)
    generation = profile.generation
    if args.prefill:
        options.say(options.prefill_notice(prompt))
    if generation.saturation_warning:
        options.say(generation.saturation_warning)

    timeline, roofline = _plots(profile, model, target, args)
    # Without a clock, a nanosecond is a cycle.
    microseconds = 1 / (target.clock_mhz or 1000)
    events = perfetto_trace(profile.spans, microseconds)
    events["traceEvents"] += perfetto_tracks(profile.stretches, microseconds)
    with output_folder(args.output), atomic_output(trace) as temporary:
        temporary.write_text(json.dumps(events))
        save(timeline, timelines)
        save(roofline, rooflines)

    utilisation = measure_speed(generation.steps, model.quantised, target).utilisation
    if args.json:
        heading = {"board": target.name, "utilisation": utilisation}
        print(json.dumps(heading | _report(profile) | {"files": [*map(str, files)]}))
        return
    _print_bus(profile)
    _print_units(profile)
    print(f"{utilisation:.1%} of the bus{options.passes_remark(generation)}, simulated.")
    print(f"Wrote {trace}, and beside it timeline and roofline as .png, .svg and .pdf.")


def _plots(
    profile: "Profile", model: "Model", target: "Target", args: argparse.Namespace
) -> "tuple[Figure, Figure]":
    from hw.soc.platforms import platform_of
    from llamaranth.profiling import pass_work
    from sim.plots.roofline import roofline
    from sim.plots.timeline import timeline

    core = target.core
    subject = f"{Path(model.name).name} on {options.core_title(target)}, simulated"
    if args.cycles is None:
        layer = model.config.layers // 2 if args.layer is None else args.layer
        position = options.steps_json(profile.generation.steps)[-1]["position"]
        window, part = profile.layer_window(layer), f"layer {layer} at position {position:,}"
    else:
        window = range(args.cycles.start - 1, min(args.cycles[-1], profile.cycles))
        part = f"cycles {args.cycles.start:,} to {window.stop:,}"
        if not window:
            raise InputError(
                f"--cycles: the run ends in cycle {profile.cycles:,}. Choose earlier cycles, or "
                "raise --max-tokens."
            )
    return (
        timeline(profile.spans, profile.stretches, window, f"{subject}: {part}"),
        roofline(
            pass_work(profile.generation, model.quantised),
            subject,
            bytes_per_cycle=platform_of(target).memory.bytes_per_cycle,
            macs_per_cycle=core.lanes * core.columns,
        ),
    )


def _report(profile: "Profile") -> dict[str, Any]:
    from sim.profiler import totals
    from sim.unit_profile import array_by_operation, array_report, units_report

    return {
        "cycles": profile.cycles,
        **totals(profile.spans)[()],
        "steps": options.steps_json(profile.generation.steps),
        "tokens_per_pass": profile.generation.tokens_per_pass,
        "operations": [
            {"layer": layer, "operation": operation, "cycles": sum(counts.values())} | counts
            for (layer, operation), counts in totals(profile.spans, "layer", "operation").items()
        ],
        "units": units_report(profile.stretches),
        "array_operations": {
            name: array_report(states)
            for name, states in array_by_operation(profile.stretches).items()
        },
    }


def _print_bus(profile: "Profile") -> None:
    from sim.profiler import totals

    spans = profile.spans
    _print_bus_table("operation", totals(spans, "operation") | {("total",): totals(spans)[()]})
    _print_bus_table("layer", totals((span for span in spans if span.layer is not None), "layer"))


def _print_bus_table(heading: str, rows: Mapping[tuple[Any, ...], Mapping[str, int]]) -> None:
    print(f"{heading:<12}" + "".join(f"{name:>18}" for name in _BUS_HEADINGS))
    for (name,), counts in rows.items():
        cycles = sum(counts.values())
        print(f"{name!s:<12}{cycles:>18,}" + "".join(_share(n, cycles) for n in counts.values()))
    print()


def _print_units(profile: "Profile") -> None:
    from sim.probe_names import UNITS, WAITS
    from sim.unit_profile import array_by_operation, track_totals

    operations, totals = array_by_operation(profile.stretches), track_totals(profile.stretches)
    print(f"{'array':<12}{'cycles':>18}{'busy':>18}   longest waits")
    for name, states in (operations | {"total": sum(operations.values(), Counter())}).items():
        waits = [f"{wait} {count:,}" for wait, count in states.most_common() if wait in WAITS]
        busy = _share(states["array"], states.total())
        print(f"{name:<12}{states.total():>18,}{busy}   {', '.join(waits[:_LISTED_WAITS])}")

    print(f"\n{'array waits':<12}{'cycles':>18}")
    for wait in filter(totals.get, WAITS):
        print(f"{wait:<12}{_share(totals[wait], profile.cycles)}   {WAITS[wait]}")
    print(f"\n{'unit':<12}{'busy':>18}")
    for unit in filter(totals.get, UNITS):
        print(f"{unit:<12}{_share(totals[unit], profile.cycles)}")
    print()


def _share(count: int, whole: int) -> str:
    return f"{count:>12,} {count / whole:>5.0%}"
