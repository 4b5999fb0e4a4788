"""The tutorial's commands run as typed, in a copy of the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hw import build
from model_tools.cli.command import run_command
from model_tools.formats import MANTISSA_BITS, WIDE
from model_tools.reference.units import swiglu
from tests.waveforms import PERIOD_PS, Waves

ROOT = Path(__file__).parents[2]
FAILS = "  # fails"
PAGE = (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "")
*COMMANDS, BUILD = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The copy, after all but the build, and what each command printed on standard error."""
    clone = tmp_path_factory.mktemp("clone")
    for name in ("boards", "docs", "hw", "llamaranth", "model_tools", "sim"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment, errors = os.environ | {"PYTHONPATH": str(clone), "PATH": path}, {}
    for command in COMMANDS:
        done = subprocess.run(
            command, shell=True, cwd=clone, env=environment, capture_output=True, text=True
        )
        assert done.returncode == command.endswith(FAILS), f"{command}\n{done.stderr}"
        errors[command.removesuffix(FAILS)] = done.stderr
    return clone, errors


def test_the_commands_write_their_files_and_lead_from_a_bug_in_swiglu_to_its_waveform(followed):
    clone, errors = followed
    work = clone / "build/tutorial"
    for name in ("loss.csv", "model.safetensors", "timeline.png", "sweep.csv", "sweep.png"):
        assert (work / name).stat().st_size, name
    unit = "hw/decoder/feed_forward.py"
    assert (clone / unit).read_bytes() == (ROOT / unit).read_bytes()

    [report] = [text for command, text in errors.items() if "--dump" in command]
    where = r"position 0, layer 0, stage ffn_residual, element (\d+): (-?\d+) .* in cycle (\d+)\."
    element, wrong, cycle = map(int, re.search(where, report).groups())
    assert report.splitlines()[-1].strip() in errors, "the tutorial has the command that is printed"

    stages = work / "stages/position_0000"
    ours, theirs = (
        np.load(stages / f"layer_00_ffn_residual{end}.npy") for end in ("", ".reference")
    )
    assert np.flatnonzero(ours != theirs)[0] == element and ours[element] == wrong

    waves = Waves(clone / "divergence.fst")
    assert {"rows", "swiglu", "states"} <= waves.assert_has_all_of(clone / "divergence.gtkw")
    assert waves.at("watch.rows.valid_0", cycle) == 1
    assert waves.at("watch.rows.value_0", cycle, signed_bits=WIDE.bits) == wrong
    # The cause is there too: SwiGLU's first result, from a gate and an up value that were right.
    first = next(time for time, valid in waves.changes("swiglu.out_valid") if valid) // PERIOD_PS
    gate, up = np.load(stages / "layer_00_gate_up.npy")[:2, None]
    made = waves.at("swiglu.out_value_mantissa", first, signed_bits=MANTISSA_BITS)
    assert first < cycle and made != swiglu(gate, up).mantissa[0]


def test_the_build_reaches_synthesis(tmp_path, monkeypatch):
    class Reached(BaseException):
        pass

    def synthesise(verilog, **_):
        assert "column_1" in verilog
        raise Reached

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hw.flow.bitstream.synthesise", synthesise)
    command = shlex.split(BUILD)
    assert command[:3] == ["python", "-m", "hw.build"]
    with pytest.raises(Reached):
        run_command(build.add_arguments, build.main, argv=command[3:])
