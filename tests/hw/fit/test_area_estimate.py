"""The estimate of area, against Yosys's counts. `pytest -s` prints both."""

from dataclasses import asdict, replace

import pytest

from boards import TARGETS
from hw.fit.comparison import error_of
from hw.fit.estimate import estimate_units
from hw.fpga.area import RESOURCES
from hw.fpga.families import FAMILIES
from hw.soc.memories.axi import AxiMemory
from hw.soc.memories.base import MemoryArea
from hw.soc.platforms import platform_of
from model_tools.models.loading import lay_out
from sim.estimate.shapes import open_shape

NO_FILTER = {"logit_filter": False}
BARE = {"speculate": False, **NO_FILTER}
TWO_COLUMNS = {"columns": 2, "buffer_words": 32, "burst_words": 8, **NO_FILTER}
# From `python -m hw.build`: LUTs, flip-flops if they were recorded, DSPs and block RAMs.
SYNTHESISED = [
    ("axi64", {}, "xilinx", (7782, 8770, 25, 12)),
    ("axi64", {}, "xilinx7", (7759, 7933, 25, 12)),
    ("axi64", {}, "ecp5", (11_232, 11_574, 25, 23)),
    ("icepi-zero", {}, "ecp5", (14_030, 13_413, 25, 34)),
    ("ecpix5-85f", BARE, "ecp5", (32_651, 32_825, 102, 105)),
    ("arty-a7-35t", {}, "xilinx7", (13_525, 13_901, 55, 34)),
    ("arty-a7-100t", {"speculate": False}, "xilinx7", (24_613, 27_644, 161, 63)),
    ("ulx3s-85f", NO_FILTER, "ecp5", (22_860, None, 43, 44)),
    ("ulx3s-85f-onchip", {}, "ecp5", (24_463, 23_057, 95, 208)),
    # The estimate is not fitted to those below.
    ("ecpix5-85f", {}, "ecp5", (36_886, 36_867, 106, 137)),
    ("arty-a7-100t", {}, "xilinx7", (27_202, 29_717, 165, 75)),
    ("kv260", {}, "xilinx", (63_036, 109_399, 723, 141)),
    ("pynq-z2", {}, "xilinx7", (23_429, 27_609, 165, 78)),
    ("ulx3s-25f", NO_FILTER, "ecp5", (13_532, None, 25, 27)),
    ("ulx3s-45f", TWO_COLUMNS, "ecp5", (20_638, None, 48, 44)),
    ("axi512", {}, "xilinx", (62_701, 106_462, 723, 268)),
]


def estimate(board, family=None, **changes):
    target = replace(TARGETS[board], core=replace(TARGETS[board].core, **changes))
    own = platform_of(target).family(FAMILIES.get(family))
    return estimate_units(target, own, lay_out(open_shape("stories260K"), target))


@pytest.mark.parametrize(("board", "changes", "family", "counts"), SYNTHESISED)
def test_it_is_within_the_error_that_the_fit_check_allows(board, changes, family, counts):
    area = estimate(board, family, **changes).total
    print(board, family, area, counts)
    assert area.luts == pytest.approx(counts[0], rel=0.1)
    assert counts[1] is None or area.flip_flops == pytest.approx(counts[1], rel=0.15)
    assert area.dsps == pytest.approx(counts[2], rel=0.01)
    assert area.brams == pytest.approx(counts[3], rel=0.1)
    for name, count in zip(RESOURCES, counts, strict=True):
        ours = getattr(area, name)
        assert count is None or abs(ours - count) <= error_of(name, ours), name


@pytest.mark.parametrize("board", TARGETS)
def test_the_units_add_up_with_no_half_left_over(board):
    found = estimate(board)
    for name, total in asdict(found.total).items():
        assert sum(getattr(unit, name) for unit in found.units.values()) == total


@pytest.mark.parametrize(
    ("field", "unit"),
    [
        ("recurrent", "recurrent_block"),
        ("head_norms", "head_norm"),
        ("logit_filter", "logit_filter"),
    ],
)
def test_a_unit_is_listed_only_if_it_is_built(field, unit):
    built, plain = (estimate("axi64", **{field: value}).units.keys() for value in (True, False))
    assert built - plain == {unit}


def test_a_memorys_queue_is_made_of_luts_only_if_it_is_small(monkeypatch):
    def with_queue(depth):
        area = MemoryArea(flip_flops=7, queues=((36, depth),))
        monkeypatch.setattr(AxiMemory, "area", lambda *_: area)
        return asdict(estimate("axi64", "ecp5").units["memory"])

    assert with_queue(16) == {"luts": 9 * 6, "flip_flops": 7, "dsps": 0, "brams": 0}
    assert with_queue(1024) == {"luts": 0, "flip_flops": 7, "dsps": 0, "brams": 2}
