"""The floorplan, on netlists with only the cells that it looks at."""

import json
import re

import pytest

from hw.flow.floorplan import fix_sites, floorplan
from hw.fpga.ecp5 import Ecp5Part

BLOCKS = Ecp5Part(size="85k").hard_blocks
BANKS = {"rom.bank_0": 57, "rom.bank_1": 57, "rom.bank_2": 15, "ram.bank_0": 64}


def multiplier(a, b):
    return {
        "type": BLOCKS.multiplier,
        "attributes": {},
        "port_directions": {"A0": "input", "B0": "input", "SIGNEDA": "input"},
        "connections": {"A0": [a], "B0": [b], "SIGNEDA": ["1"]},
    }


def netlist(engines=8, banks=BANKS):
    cells = {"top.norm.square": multiplier(900, 901)}
    for engine in range(engines):
        for lane in (9, 3, 1, 0, 2, 8, 7, 5, 6, 4):
            own = 100 + 10 * engine + lane
            cells[f"top.array.engine_{engine}.lane_{lane}"] = multiplier(
                own, lane if lane < 8 else own
            )
    for bank, count in banks.items():
        cells |= {f"top.{bank}.0.{n}": {"type": "DP16KD", "attributes": {}} for n in range(count)}
    return {"attributes": {"top": 1}, "cells": cells}


def place(site):
    return tuple(map(int, re.match(r"X(\d+)/Y(\d+)", site).groups()))


@pytest.mark.parametrize("banks", [BANKS, {"rom.bank_0": 15, "ram.bank_0": 8}, {"rom.bank_0": 208}])
def test_every_engine_and_bank_gets_sites_of_its_own_and_no_other_cell_does(banks):
    module = netlist(banks=banks)
    sites = floorplan(module, BLOCKS)
    assert {*module["cells"]} - {*sites} == {"top.norm.square"}
    assert len({*sites.values()}) == len(sites)


def test_an_engines_multipliers_lie_side_by_side_with_its_scalers_in_the_middle():
    sites = floorplan(netlist(), BLOCKS)
    for engine in range(8):
        row = BLOCKS.multiplier_rows[engine // 4]
        lanes = (0, 1, 2, 3, 9, 8, 4, 5, 6, 7)
        indices = [row.index(sites[f"top.array.engine_{engine}.lane_{n}"]) for n in lanes]
        assert indices == [*range(indices[0], indices[0] + 10)]


def test_a_slice_of_the_rom_lies_near_its_engine():
    sites = floorplan(netlist(), BLOCKS)
    for index in range(57):
        engine = (9 * index + 4) // 64
        ram = place(sites[f"top.rom.bank_1.0.{index}"])
        dsp = place(sites[f"top.array.engine_{min(engine, 7)}.lane_9"])
        assert abs(ram[0] - dsp[0]) + abs(ram[1] - dsp[1]) < 60, index


@pytest.mark.parametrize("engines", [1, 4, 16])
def test_an_array_of_another_width_is_left_to_the_placer(engines):
    assert floorplan(netlist(engines), BLOCKS) == {}


def test_the_sites_go_into_the_netlist(tmp_path):
    path = tmp_path / "top.json"
    path.write_text(json.dumps({"modules": {"top": netlist()}}))
    fix_sites(path, BLOCKS)
    cells = json.loads(path.read_text())["modules"]["top"]["cells"]
    fixed = {name: cell["attributes"]["BEL"] for name, cell in cells.items() if cell["attributes"]}
    assert fixed == floorplan(netlist(), BLOCKS)
