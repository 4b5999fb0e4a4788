"""`build` checks a design against its chip, and the flags that it advises do fit."""

import json
import re
from dataclasses import replace

import pytest

from boards import TARGETS
from hw import build
from hw.fit.comparison import Fit
from hw.fit.design import Design
from hw.flags.core import resize_target
from hw.fpga.area import Area
from hw.fpga.chips import CHIPS, find_chip
from hw.soc.platforms import platform_of
from model_tools.errors import CapacityError, InputError
from sim.estimate.shapes import open_shape
from tests.hw.test_build import parse


@pytest.fixture
def ip(monkeypatch, tmp_path, capsys):
    """Builds with no Verilog and a Yosys that counts `area`. Gives the report and warnings."""

    def run(line, area=None):
        def synthesise(*_, family, **__):
            run.families.append(family.name)
            return area

        monkeypatch.setattr("hw.flow.ip_build.ip_verilog", lambda *_, **__: "")
        monkeypatch.setattr("hw.flow.ip_build.bundle_files", lambda *_, **__: {"llamaranth.v": ""})
        monkeypatch.setattr("hw.flow.ip_build.synthesise", synthesise)
        build.main(parse(*line.split(), "-o", run.folder, "--json"))
        out, err = capsys.readouterr()
        return json.loads(out), re.findall("warning: (.*)", err)

    run.folder, run.families = tmp_path / "ip", []
    return run


def fit_of(line):
    """An on-chip board holds the bundled model."""
    args = parse(*line.split())
    target = resize_target(TARGETS[args.board], args)
    design = Design(target=target, model=open_shape(None) if target.onchip else None)
    return Fit(area=design.area, chip=platform_of(target).chip, estimated=True)


@pytest.mark.parametrize(
    ("line", "over"),
    [
        ("--board axi512 --lanes 16 --bus-width 128 --chip xck26", ["block RAMs"]),
        ("--board axi512 --chip xc7z020", ["DSPs", "block RAMs"]),
        ("--board axi512 --chip lfe5u-25f", ["LUTs", "flip-flops", "DSPs", "block RAMs"]),
        ("--board kv260 --chip xc7a35t", ["LUTs", "flip-flops", "DSPs", "block RAMs"]),
        ("--board axi64 --lanes 256 --chip xc7z010", ["DSPs"]),
        ("--board arty-a7-35t --lanes 64", ["DSPs"]),
        ("--board ulx3s-25f --max-dim 4096 --max-hidden 8192", ["block RAMs"]),
        ("--board ulx3s-85f-onchip --lanes 128", ["DSPs", "block RAMs"]),
        ("--board ecpix5-85f --columns 8 --no-speculate", ["DSPs", "block RAMs"]),
    ],
)
def test_a_refusal_names_all_that_is_over_and_flags_that_fit(ip, monkeypatch, line, over):
    monkeypatch.setattr("hw.flow.bitstream.Sources", None)  # It comes before any long work.
    with pytest.raises(CapacityError) as refused:
        ip(line)
    shortage, remedies = str(refused.value).split("By the estimate")
    assert re.findall(r"\d (LUTs|flip-flops|DSPs|block RAMs)", shortage) == over
    assert not ip.folder.exists()
    advised = re.findall("`(.*?)`", remedies)
    assert advised
    for flags in advised:
        assert not fit_of(f"{line} {flags}").exceeded, flags


def test_only_flags_that_lower_the_resource_are_advised(ip):
    with pytest.raises(CapacityError) as refused:
        ip("--board axi64 --lanes 32 --columns 2 --chip xc7z010")
    assert re.findall("`(.*?)`", str(refused.value)) == ["--columns 1", "--lanes 16"]


def test_a_chip_that_holds_no_core_gets_the_smallest_that_does(ip):
    with pytest.raises(CapacityError, match=r"No smaller core fits.*such as the lfe5u-45f"):
        ip("--board axi64 --chip lfe5u-25f --synth ecp5", Area(40_000, 25, 23, 11_000))


def test_an_estimate_within_its_error_only_warns(ip):
    line = "--board axi64 --chip xc7a12t"
    assert not fit_of(line).exceeded
    assert fit_of(f"{line} --logit-filter").exceeded == ["luts"]
    [under], [over] = (ip(f"{line} {more}")[1] for more in ("", "--logit-filter"))
    assert re.search(r"about [\d,]+ LUTs, and the xc7a12t has 8,000. --synth xilinx7 counts", under)
    assert "`--no-logit-filter`" in over
    assert not ip("--board axi64 --chip xc7a35t")[1]


def test_yosyss_count_has_the_last_word(ip):
    line = "--board axi64 --columns 2 --chip xc7a35t --synth xilinx"
    report, warnings = ip(line, Area(20_800, 90, 50, 41_600))
    assert (report["synth"], report["target"]["chip"], warnings) == ("xilinx7", "xc7a35t", [])
    message = "needs 20,801 LUTs and 51 block RAMs, and the xc7a35t has 20,800 and 50.*--columns 1"
    with pytest.raises(CapacityError, match=message):
        ip(line, Area(20_801, 90, 51, 41_600))
    assert json.loads((ip.folder / "report.json").read_text()) == report


def test_synth_xilinx_counts_for_the_targets_own_family(ip):
    for board in ("pynq-z2", "kv260", "axi64"):
        ip(f"--board {board} --synth xilinx", Area(1, 1, 1, 1))
    assert ip.families == ["xilinx7", "xilinx", "xilinx"]


def test_a_chip_that_is_only_approximated_refuses_nothing(ip):
    _, (how, shortage) = ip("--board axi512 --chip 5CSEBA6U23I7")
    assert "counted as an ECP5" in how
    assert "may not fit" in shortage and "DSPs" in shortage


def test_on_another_chip_a_zynq_boards_core_has_no_block_design():
    def on(chip):
        return resize_target(TARGETS["kv260"], parse("--chip", chip))

    assert on("XCK26-SFVC784-2LV-C") == TARGETS["kv260"]
    assert on("xczu7ev") == replace(TARGETS["kv260"], chip="xczu7ev", zynq=None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--board axi64 --chip xc7a1000t", "--chip xc7a1000t: no such chip.*xc7a100t"),
        ("--board axi64 --chip xcu500", "no such chip"),
        ("--board ulx3s-85f --chip xck26", "has its own FPGA, the lfe5u-85f"),
        ("--board kv260 --synth ecp5", "--synth ecp5: kv260 is for the xck26"),
        ("--list --board axi512 --chip xck26", "does not fit its FPGA"),
        ("--unit rope --chip xck26", "a unit is always placed on the lfe5u-85f"),
    ],
)
def test_bad_input(ip, line, message):
    with pytest.raises(InputError, match=message):
        ip(line)
    assert not ip.folder.exists()


def test_a_board_file_with_an_unknown_chip_is_refused(ip, tmp_path):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps({"target": replace(TARGETS["axi64"], chip="zx81").to_json()}))
    with pytest.raises(InputError, match="--board axi64: chip zx81: no such chip"):
        ip(f"--board {file}")


def test_every_chip_is_found_by_its_own_name():
    assert [find_chip(name.upper()) for name in CHIPS] == [*CHIPS.values()]
    assert find_chip("LFE5UM5G-85F-8BG381C") is CHIPS["lfe5u-85f"]


@pytest.mark.parametrize("board", [name for name in TARGETS if platform_of(TARGETS[name]).chip])
def test_every_built_in_target_fits_its_chip(board):
    assert not fit_of(f"--board {board}").exceeded
