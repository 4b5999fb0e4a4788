"""The flags with which a command that simulates writes a waveform."""

import argparse
from pathlib import Path

from model_tools.cli.command import cycle_window


def add_waveform_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the waveform")
    kind = group.add_mutually_exclusive_group()
    kind.add_argument(
        "--wave", metavar="FILE.fst", type=Path, help="write one, and a layout for GTKWave"
    )
    kind.add_argument("--vcd", metavar="FILE", type=Path, help="write one as VCD, which is large")
    group.add_argument(
        "--wave-cycles", metavar="FIRST:LAST", type=cycle_window, help="keep only these cycles"
    )
