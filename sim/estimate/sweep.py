"""The estimate for each combination of some sizes of a core."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

from hw.fpga.area import RESOURCES
from model_tools.errors import InputError
from sim.estimate.summary import Estimate

FIGURES = ("cycles", "tokens_per_second", "utilisation", "prompt_cycles", *RESOURCES)
Row = dict[str, Any]


def sweep(
    values: Mapping[str, Sequence[Any]], estimate_with: Callable[[dict[str, Any]], Estimate]
) -> Iterator[Row]:
    """A row for each combination: its `values`, then `FIGURES`, `fits` and a `note` on why not.

    `estimate_with` raises `InputError` for an impossible core, whose figures are then None.
    """
    for combination in product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        try:
            yield chosen | _figures(estimate_with(chosen))
        except InputError as error:
            cause = str(error).partition(". ")[0]
            yield chosen | dict.fromkeys(FIGURES) | {"fits": False, "note": f"impossible: {cause}"}


def _figures(result: Estimate) -> Row:
    target = result.growth.target
    notes = [f"needs {' '.join(result.flags)}"] * bool(result.flags)
    notes += ["too little memory"] * (not result.growth.has_memory)
    if result.fit and result.fit.exceeded:
        notes.append(f"too many {' and '.join(RESOURCES[name] for name in result.fit.exceeded)}")
    return {
        "cycles": result.cycles,
        "tokens_per_second": target.clock_mhz and target.clock_mhz * 1e6 / result.cycles,
        "utilisation": result.utilisation,
        "prompt_cycles": result.prompt_cycles,
        **asdict(result.area),
        "fits": result.fits,
        "note": "; ".join(notes),
    }


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
