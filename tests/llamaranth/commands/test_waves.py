"""`--wave`, on `run` and on a bench."""

import pytest

from model_tools.errors import InputError
from sim import bench
from sim.waveform import check_fst
from tests.waveforms import PERIOD_PS, Waves

RUN = ("run", "--board", "axi64", "--token-ids", "0,7", "--max-tokens", 1)


def test_a_window_has_just_its_cycles_with_names_for_states_and_a_layout(cli, tmp_path):
    wave, layout = tmp_path / "a run.fst", tmp_path / "a run.gtkw"
    said = cli(*RUN, "--wave", wave, "--wave-cycles", "1001:3000")
    assert f"gtkwave '{wave}' '{layout}'" in said
    waves = Waves(wave)
    # The time is the cycle, as the core's own counter has it.
    assert waves.changes("registers.cycles") == [(n * PERIOD_PS, n) for n in range(1001, 3001)]
    assert waves.words("watch.states.loop") == ["STEP"]
    assert {"IDLE", "KEYS", "VALUES"} == set(waves.words("watch.states.generator_tiles"))
    assert {"QUERY", "SCORES", "GATE_UP"} <= set(waves.words("watch.step.operation"))
    assert {"step", "memory", "array", "rows", "rope", "states"} <= waves.assert_has_all_of(layout)

    layout.write_text("[*] A user's own\n")
    assert cli(*RUN, "--wave", wave, "--wave-cycles", "1:10", "--json") == cli(*RUN, "--json")
    assert layout.read_text() == "[*] A user's own\n"

    whole = wave.read_bytes()
    assert "the run ends in" in cli(*RUN, "--wave", wave, "--wave-cycles", "99999:100000", status=2)
    assert wave.read_bytes() == whole
    for size in (0, 100, len(whole) // 2, len(whole) - 1):
        wave.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            check_fst(wave)
        assert not wave.exists()


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--wave", "run.vcd"], "end in .fst"),
        (["--wave-cycles", "1:9"], "Add --wave"),
        (["--wave", "a.fst", "--wave-cycles", "9"], "FIRST:LAST"),
        (["--wave", "a.fst", "--vcd", "a.vcd"], "not allowed with"),
        (["--wave", "a.fst", "--backend", "reference"], "--wave looks inside"),
        (["--wave", "absent/a.fst"], "Create its folder"),
        (["--lanes", 16, "--backend", "board"], "--lanes resizes a simulated core"),
    ],
)
def test_what_cannot_work_is_refused(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    assert words in cli(*RUN, *flags, status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_bench_records_a_window_of_its_units_ports_and_states(tmp_path):
    assert bench.main(["rope", "--wave", str(tmp_path / "rope.fst"), "--wave-cycles", "2:60"]) == 0
    waves = Waves(tmp_path / "rope.fst")
    times = [time for time, _ in waves.changes("watch.ports.frequencies_ready")]
    assert (times[0], times[-1]) == (PERIOD_PS, 60 * PERIOD_PS)
    assert set(waves.words("watch.states.top")) == {"START", "SINE", "COSINE"}
    assert waves.assert_has_all_of(tmp_path / "rope.gtkw") == {"ports", "states"}


@pytest.mark.slow
def test_a_boards_cycles_are_numbered_alike(cli, tmp_path):
    cli(*RUN, "--board", "ulx3s-25f", "--wave", tmp_path / "a.fst", "--wave-cycles", "500:600")
    waves = Waves(tmp_path / "a.fst")
    assert [value for _, value in waves.changes("registers.cycles")] == [*range(500, 601)]
    waves.assert_has_all_of(tmp_path / "a.gtkw")


@pytest.mark.slow
def test_2000_cycles_of_smollm2_take_under_20_mb(cli, tmp_path, smollm2):
    wave = tmp_path / "smollm2.fst"
    cli(
        "run",
        smollm2.name,
        "--token-ids",
        1,
        "--max-tokens",
        1,
        "--wave",
        wave,
        "--wave-cycles",
        "20001:22000",
    )
    assert wave.stat().st_size < 20e6
    assert len(Waves(wave).changes("registers.cycles")) == 2000
