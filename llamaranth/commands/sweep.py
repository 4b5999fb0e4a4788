"""`estimate --sweep`: its flags, its table and its files."""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from boards.core import CoreConfig
from hw.fpga.area import RESOURCES
from hw.soc.sizing import flag
from llamaranth.commands import options
from model_tools.errors import InputError
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from sim.estimate.summary import Estimate
    from sim.estimate.sweep import Row

MAX_CORES = 10_000
_FOLDER = Path("build", "sweep")
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}
# By figure: its heading, and how it is written.
_COLUMNS = {
    "cycles": ("Cycles", ","),
    "tokens_per_second": ("Tokens/s", ",.2f"),
    "utilisation": ("Bus", ".1%"),
    "prompt_cycles": ("Prompt", ","),
    **{name: (heading, ",") for name, heading in RESOURCES.items()},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a sweep")
    group.add_argument(
        "--sweep",
        metavar="FLAG=A,B,C",
        type=_swept,
        action="append",
        help="try these values of a flag of the core, as in lanes=8,16,32. Repeat it for a row for "
        "each combination",
    )
    group.add_argument("--csv", metavar="FILE", type=Path, help=f"default: {_FOLDER}/sweep.csv")
    group.add_argument(
        "--plot",
        metavar="FILE",
        type=Path,
        help=f"speed against area, as .png, .svg or .pdf (default: all three, in {_FOLDER})",
    )


def _swept(text: str) -> tuple[str, list[Any]]:
    typed, _, listed = text.partition("=")
    name, types = typed.strip().lower().replace("-", "_"), get_type_hints(CoreConfig)
    if name not in types:
        names = ", ".join(flag(each)[2:] for each in types)
        raise argparse.ArgumentTypeError(f"{typed!r} is no flag of the core. Choose from {names}")
    parts = [part.strip().lower() for part in listed.split(",")]
    try:
        values = [_SWITCHES[part] if types[name] is bool else int(part) for part in parts]
    except (KeyError, ValueError):
        example = "on,off" if types[name] is bool else "8,16,32"
        raise argparse.ArgumentTypeError(
            f"give the values after the name, as in {typed}={example}, not {text!r}"
        ) from None
    return name, list(dict.fromkeys(values))


def swept_values(args: argparse.Namespace) -> dict[str, list[Any]]:
    """By field of the core. It is empty if there is no sweep."""
    values: dict[str, list[Any]] = {}
    for name, listed in args.sweep or ():
        if name in values or getattr(args, name) is not None:
            raise InputError(f"{flag(name)} is given twice. List all its values in one --sweep.")
        values[name] = listed
    if not values and (args.csv or args.plot):
        raise InputError("--csv and --plot hold a sweep. Add one, such as --sweep lanes=8,16,32.")
    if (count := math.prod(map(len, values.values()))) > MAX_CORES:
        raise InputError(
            f"--sweep makes {count:,} cores, and the limit is {MAX_CORES:,}. List fewer values."
        )
    return values


def run(
    args: argparse.Namespace,
    values: dict[str, list[Any]],
    estimate_with: "Callable[[dict[str, Any]], Estimate]",
    *,
    title: str,
    inputs: Sequence[str | Path | None],
) -> None:
    """Print the table, and write the CSV and the plot. None of those may replace `inputs`."""
    from model_tools.system.files import atomic_output, check_output, check_outputs
    from model_tools.system.folders import output_folder
    from sim.estimate.sweep import as_csv, sweep
    from sim.plots.figures import SUFFIXES, in_each_format, save

    if args.plot and args.plot.suffix.lower() not in SUFFIXES:
        raise InputError(f"--plot {args.plot}: give a name that ends in {', '.join(SUFFIXES)}.")
    table = args.csv or _FOLDER / "sweep.csv"
    plots = [args.plot] if args.plot else in_each_format(_FOLDER / "sweep")
    check_outputs([table, *plots], inputs=inputs)
    for named in filter(None, (args.csv, args.plot)):
        check_output(named)

    rows = list(sweep(values, estimate_with))
    possible = [row for row in rows if row["cycles"]]
    if not possible:
        raise InputError(f"every core of the sweep is {rows[0]['note']}. Choose other values.")
    with (
        output_folder(Path() if args.csv and args.plot else _FOLDER),
        atomic_output(table) as temporary,
    ):
        temporary.write_bytes(as_csv(rows).encode())
        save(_plot(possible, list(values), title), plots)

    files = [str(path) for path in (table, *plots)]
    if args.json:
        print(json.dumps({"rows": rows, "files": files}))
        return
    print(printable(title), *_table(rows, list(values)), sep="\n")
    options.say(f"Wrote {', '.join(files)}.")


def _plot(rows: "Sequence[Row]", swept: list[str], title: str) -> Any:
    from sim.plots.curves import CorePoint, speed_against_area

    has_clock = rows[0]["tokens_per_second"] is not None
    cores = [
        CorePoint(
            luts=row["luts"],
            speed=row["tokens_per_second"] if has_clock else 1e6 / row["cycles"],
            label=", ".join(_value(row[name]) for name in swept),
            fits=row["fits"],
        )
        for row in rows
    ]
    unit = "Tokens/s" if has_clock else "Tokens in a million cycles"
    return speed_against_area(cores, title, speed_unit=unit, key=", ".join(swept))


def _value(value: int) -> str:
    return str(value) if type(value) is int else "on" if value else "off"


def _table(rows: "Sequence[Row]", swept: list[str]) -> list[str]:
    shown = [name for name in _COLUMNS if any(row[name] is not None for row in rows)]
    lines = [[*swept, *(_COLUMNS[name][0] for name in shown)]]
    for row in rows:
        figures = (
            "-" if row[name] is None else format(row[name], _COLUMNS[name][1]) for name in shown
        )
        lines.append([*(_value(row[name]) for name in swept), *figures])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    notes = ["", *(row["note"] for row in rows)]
    return [
        "  ".join([*map(str.rjust, cells, widths), note]).rstrip()
        for cells, note in zip(lines, notes, strict=True)
    ]
