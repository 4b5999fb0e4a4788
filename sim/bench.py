"""Runs one unit's cocotb bench on Icarus Verilog: `python -m sim.bench UNIT [--wave FILE]`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from boards.core import CoreConfig
from hw.flow.units import UNITS
from model_tools.cli.waveform_flags import add_waveform_arguments
from model_tools.errors import InputError, LlamaranthError
from model_tools.system.files import check_output, check_outputs
from model_tools.system.interrupts import tools_end_first
from sim.benches import CORE, core_environment
from sim.imports import import_closure
from sim.layout import layout_of, save_layout
from sim.waveform import waveform_files


def run_bench(
    unit: str,
    *,
    core: CoreConfig = CORE,
    vcd: Path | None = None,
    wave: Path | None = None,
    cycles: range | None = None,
) -> None:
    """Run the tests in `sim.benches.<unit>` on Verilog made from the sources as they are now.

    `core` must have at least the capacities of the default. `wave` is an FST, which gets a layout
    beside it. `cycles`, counted through all the tests, are the window of either waveform.

    Raises `BenchError`, with their log, if tests fail, and `InputError` for an unknown unit.
    """
    if unit not in UNITS:
        raise InputError(f"there is no unit named {unit!r}. Choose one of: {', '.join(UNITS)}.")
    if files := waveform_files(wave=wave, vcd=vcd, cycles=cycles):
        check_outputs(files, inputs=_sources(unit))
        check_output(files[0])
    # These take a second to import, which `--list` need not wait for.
    from hw.core.ip import TOP
    from sim.benches.kit.bench import PERIOD_NS
    from sim.cocotb_runner import run_cocotb
    from sim.design import core_verilog, unit_verilog

    attachment = "watches" if wave else None
    if unit == "decoder":
        top, clock, verilog = TOP, "aclk", core_verilog(core, attachment=attachment)
    else:
        top, clock, verilog = unit, "clk", unit_verilog(unit, core, attachment)
    try:
        run_cocotb(
            verilog=verilog,
            top=top,
            module=f"sim.benches.{unit}",
            simulator="icarus",
            env=core_environment(core),
            vcd=vcd,
            fst=wave,
            window_ns=cycles and range((cycles.start - 1) * PERIOD_NS, cycles[-1] * PERIOD_NS),
        )
    finally:
        if wave and wave.exists():
            command = save_layout(layout_of(verilog, top=top, clock=clock), wave)
            print(f"Open the waveform with: {command}", file=sys.stderr)


def _sources(unit: str) -> list[Path]:
    """The files that a unit's bench runs, which are its inputs."""
    here = Path(__file__)
    return [*import_closure(here), *import_closure(here.parent / "benches" / f"{unit}.py")]


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if the bench passes, 1 if it fails or cannot run, and 2 for bad input."""
    parser = argparse.ArgumentParser(
        prog="python -m sim.bench", description="Compare one unit with its reference function."
    )
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("unit", nargs="?", metavar="UNIT", help="the unit to simulate")
    choice.add_argument("--list", action="store_true", help="name the units, one a line")
    add_waveform_arguments(parser)
    options = parser.parse_args(arguments)
    if options.list:
        print(*UNITS, sep="\n")
        return 0
    try:
        with tools_end_first():
            run_bench(options.unit, vcd=options.vcd, wave=options.wave, cycles=options.wave_cycles)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    except LlamaranthError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(f"{options.unit}: passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
