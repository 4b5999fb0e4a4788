"""Gives the multipliers and the memories of a wide on-chip design their places on the die.

The placer scatters an engine's DSPs, and the block RAMs of one slice of a word, all over the chip.
Here the die is cut into four strips. Each has two engines, one above the other, and the block RAMs
that feed them. That takes 30% off the wire. The placer puts all else around them.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from hw.fpga.family import HardBlocks
from hw.fpga.netlist import Json, top_module

_Item = TypeVar("_Item")

_STRIPS = 4
ENGINES = 2 * _STRIPS
_ENGINE = re.compile(r"\.array\.engine_(\d+)\.")
# Yosys numbers the blocks of a RAM from its lowest bits up.
_BANK = re.compile(r"(.*\.(rom|ram)\.bank_\d+\.\d+)\.(\d+)")


def fix_sites(netlist: Path, blocks: HardBlocks) -> None:
    """Write the `floorplan` into a JSON netlist, where nextpnr reads it."""
    design = json.loads(netlist.read_bytes())
    module = top_module(design)
    for name, site in floorplan(module, blocks).items():
        module["cells"][name]["attributes"]["BEL"] = site
    netlist.write_bytes(json.dumps(design).encode())


def floorplan(module: Json, blocks: HardBlocks) -> dict[str, str]:
    """The site for each of those cells of a netlist. None has one unless there are `ENGINES`."""
    engines = _engines(module, blocks.multiplier)
    if sorted(engines) != list(range(ENGINES)):
        return {}
    sites: dict[str, str] = {}
    for first, row in zip((0, _STRIPS), blocks.multiplier_rows, strict=True):
        cells = [cell for number in range(first, first + _STRIPS) for cell in engines[number]]
        sites |= zip(cells, row[(len(row) - len(cells)) // 2 :], strict=False)
    return sites | dict(_place_banks(module, blocks.ram_rows))


def _engines(module: Json, multiplier: str) -> dict[int, list[str]]:
    """Each engine's DSPs, in the order of their activations, around those that scale their sum."""
    cells = {name: cell for name, cell in module["cells"].items() if cell["type"] == multiplier}
    found: dict[int, list[str]] = defaultdict(list)
    for name in cells:
        if match := _ENGINE.search(name):
            found[int(match[1])].append(name)

    inputs = {name: _input_bits(cells[name]) for names in found.values() for name in names}
    readers = Counter(bit for bits in inputs.values() for bit in bits)
    engines = {}
    for number, names in found.items():
        activations = {
            name: [bit for bit in inputs[name] if readers[bit] >= ENGINES] for name in names
        }
        products = sorted(
            (name for name in names if activations[name]), key=lambda name: min(activations[name])
        )
        scalers = [name for name in names if not activations[name]]
        middle = len(products) // 2
        engines[number] = [*products[:middle], *scalers, *products[middle:]]
    return engines


def _input_bits(cell: Json) -> set[int]:
    """The nets that a cell reads. A constant is a string, and no net."""
    ports, directions = cell["connections"], cell["port_directions"]
    bits = (bit for port in ports if directions[port] == "input" for bit in ports[port])
    return {bit for bit in bits if isinstance(bit, int)}


def _place_banks(module: Json, rows: Sequence[Sequence[str]]) -> Iterator[tuple[str, str]]:
    """From the top of a strip: the upper engine's ROM, the cache, and the lower engine's ROM."""
    banks: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in module["cells"]:
        if match := _BANK.fullmatch(name):
            banks[match[1], match[2]][int(match[3])] = name

    # How far across the die, and how far down. A beat of the cache is half a word.
    wishes: list[tuple[float, int, str]] = []
    for (_, kind), names in banks.items():
        for index, name in names.items():
            share = (index + 0.5) / len(names)
            half, across = divmod(2 * share, 1)
            wishes.append((across, 2 * int(half), name) if kind == "rom" else (share, 1, name))
    wishes.sort()

    for strip in range(_STRIPS):
        *full_rows, last_row = (_part(row, strip) for row in rows)
        # The sites that are left over lie towards the middle, where the other units need them.
        last_row = last_row if strip < _STRIPS // 2 else last_row[::-1]
        sites = [site for row in (*full_rows, last_row) for site in row]
        downwards = sorted(_part(wishes, strip), key=lambda wish: wish[1])
        yield from ((name, site) for (_, _, name), site in zip(downwards, sites, strict=False))


def _part(items: Sequence[_Item], strip: int) -> Sequence[_Item]:
    return items[len(items) * strip // _STRIPS : len(items) * (strip + 1) // _STRIPS]
