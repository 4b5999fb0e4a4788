"""Place each unit alone, and rewrite the table of their areas and clocks in docs/units.md."""

import argparse
from pathlib import Path

from boards.axi import AXI64
from hw.flow.unit import place_unit
from hw.flow.units import UNITS
from llamaranth.benchmarks.pages import markdown_table, rewrite_table
from model_tools.cli.command import run_command
from model_tools.system.files import read_text

HEAD = ("Unit", "LUTs", "DSPs", "Block RAMs", "Fmax, MHz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("build", "units"))
    parser.add_argument("--page", metavar="FILE", type=Path, default=Path("docs", "units.md"))


def main(args: argparse.Namespace) -> None:
    read_text(args.page)  # A wrong path is to be found before the work.
    rows = []
    for name, make in UNITS.items():
        placed = place_unit(make(AXI64.core), directory=args.output / name)
        counts = (placed.area.luts, placed.area.dsps, placed.area.brams)
        rows.append([f"`{name}`", *(f"{count:,}" for count in counts), f"{placed.fmax_mhz:.0f}"])
        print(" | ".join(rows[-1]), flush=True)
    rewrite_table(args.page, markdown_table(HEAD, rows))


if __name__ == "__main__":
    prog = "python -m llamaranth.benchmarks.units"
    run_command(add_arguments, main, prog=prog, description=__doc__)
