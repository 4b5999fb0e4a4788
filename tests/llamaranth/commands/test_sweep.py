"""`estimate --sweep`."""

import csv
from pathlib import Path

import pytest

ESTIMATE = ("estimate", "stories15M", "--board", "axi64", "--position", 9)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_row_is_the_estimate_of_its_core(cli):
    sweeps = [
        "--sweep",
        "lanes=8,32",
        "--sweep",
        "Bus-Width= 64, 256",
        "--sweep",
        "recurrent=off,on",
    ]
    report = cli(*ESTIMATE, "--clock-mhz", 100, *sweeps, "--csv", "cores.csv", "--json")
    assert report["files"] == [
        "cores.csv",
        *(f"build/sweep/sweep.{n}" for n in ("png", "svg", "pdf")),
    ]
    assert len(report["rows"]) == 8
    for row, line in zip(
        report["rows"], csv.DictReader(Path("cores.csv").read_text().splitlines()), strict=True
    ):
        flags = ["--lanes", row["lanes"], "--bus-width", row["bus_width"]]
        alone = cli(
            *ESTIMATE, "--clock-mhz", 100, *flags, *["--recurrent"] * row["recurrent"], "--json"
        )
        for name in ("cycles", "tokens_per_second", "utilisation", "luts", "dsps", "brams", "fits"):
            assert row[name] == alone[name] and line[name] == str(alone[name])
    title = "stories15M on variants of axi64 at 100 MHz, position 9, estimated"
    assert title in Path("build/sweep/sweep.svg").read_text()


def test_a_core_that_is_impossible_or_too_large_keeps_its_row(cli):
    flags = [
        "--board",
        "ulx3s-25f",
        "--sweep",
        "lanes=8,12,64",
        "--csv",
        "a.csv",
        "--plot",
        "a.PDF",
    ]
    _, heading, fits, impossible, large, *_ = cli(*ESTIMATE, *flags).splitlines()
    assert "Tokens/s" in heading and fits.split()[-1].isdigit()
    assert impossible.endswith("impossible: --lanes must be a power of two, not 12")
    assert large.endswith("too many DSPs and block RAMs")
    assert sorted(path.name for path in Path().iterdir()) == ["a.PDF", "a.csv"]


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--sweep", "lane=8"], "no flag of the core"),
        (["--sweep", "lanes"], "lanes=8,16,32"),
        (["--sweep", "sleep=2"], "sleep=on,off"),
        (["--sweep", "lanes=8", "--lanes", 16], "--lanes is given twice"),
        (["--sweep", "lanes=3,5"], "every core of the sweep is impossible"),
        (["--sweep", "lanes=8", "--position", 9999], "has a context of"),
        (["--sweep", "lanes=8", "--plot", "a.jpg"], "ends in .png"),
        (["--sweep", "lanes=8", "--csv", "absent/a.csv"], "Create its folder"),
        (["--csv", "a.csv"], "Add one"),
        (
            [
                f"--sweep={name}={','.join(map(str, range(101)))}"
                for name in ("max-dim", "max-vocab")
            ],
            "10,201 cores",
        ),
    ],
)
def test_bad_flags_write_nothing(cli, flags, words):
    assert words in cli(*ESTIMATE, *flags, status=2)
    assert list(Path().iterdir()) == []


def test_the_csv_does_not_replace_the_board_file(cli):
    Path("board.py").write_text("from boards import TARGETS\nTARGET = TARGETS['axi64']\n")
    flags = ["--board", "board.py", "--sweep", "lanes=8", "--csv", "board.py"]
    assert "would replace the input" in cli(*ESTIMATE, *flags, status=2)


def test_tune_prints_tokens_a_second_at_a_clock(cli):
    tune = ("tune", "stories260K", "--board", "axi64", "--lanes", 8, "--confirm", 0)
    assert "Tokens/s" not in cli(*tune)
    rate = cli(*tune, "--clock-mhz", 120, "--json")["best"]["tokens_per_second"]
    printed = cli(*tune, "--clock-mhz", 120)
    assert "Tokens/s at 120 MHz" in printed and f"{rate:,.1f}" in printed
