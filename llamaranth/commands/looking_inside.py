"""`run`'s flags for waveforms and checks, and what it says of a divergence."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from model_tools.cli.waveform_flags import add_waveform_arguments
from model_tools.errors import InputError

if TYPE_CHECKING:
    from sim.instruments import Instruments

# A wrong row's cause is before it, in the unit that made the vector that it read.
_CYCLES_BEFORE, _CYCLES_AFTER = 1900, 99


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("looking inside")
    group.add_argument("--logits", metavar="FILE.npy", type=Path, help="save every fed position's")
    group.add_argument(
        "--check",
        action="store_true",
        help="run the reference in lockstep, and name the first divergence",
    )
    group.add_argument("--dump", metavar="DIR", type=Path, help="save each stage's integers")
    add_waveform_arguments(parser)


def check_flags(args: argparse.Namespace) -> list[Path | None]:
    """Refuse those that cannot work. Returns the files and folders that the others write."""
    from sim.waveform import waveform_files

    if args.dump and args.backend not in ("rtl", "reference"):
        raise InputError("--dump saves integers. Use it with --backend rtl or reference.")
    waveforms = waveform_files(wave=args.wave, vcd=args.vcd, cycles=args.wave_cycles)
    return [args.logits, *waveforms, args.dump]


def instruments(args: argparse.Namespace, waveform: Path | None) -> "Instruments":
    """What records the waveform that the flags ask for, in the file `waveform`."""
    from sim.instruments import Instruments

    return Instruments(
        waveform=waveform, format="fst" if args.wave else "vcd", cycles=args.wave_cycles
    )


def recording_command(args: argparse.Namespace, cycle: int) -> str:
    """The command that was typed, changed to record the cycles around `cycle`."""
    outputs = argparse.ArgumentParser(add_help=False)
    for flag in ("--dump", "--vcd", "--wave", "--wave-cycles"):
        outputs.add_argument(flag)
    outputs.add_argument("--check", action="store_true")
    _, kept = outputs.parse_known_args(args.typed[1:])
    window = f"{max(cycle - _CYCLES_BEFORE, 1)}:{cycle + _CYCLES_AFTER}"
    recording = ["--check", "--wave", "divergence.fst", "--wave-cycles", window]
    return shlex.join(["llamaranth", "run", *recording, *kept])
