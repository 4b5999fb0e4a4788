"""The log of the loss, and going on after Ctrl-C."""

import csv
import json
import math
import signal
from pathlib import Path

import pytest

from model_tools.errors import InputError
from model_tools.train import fitting
from tests.model_tools.train.command import run
from tests.models import sample_text

SCHEDULE = ["--text", "text.txt", "--context", 32, "--steps", 9, "--validate-every", 4]
NEW = ["--dim", 16, "--hidden", 32, "--layers", 1, "--vocab", 270]
KINDS = {
    "llama": NEW,
    "mamba": [*NEW, "--family", "mamba"],
    "rounded": ["--from", "--weights", "int4"],
}


@pytest.fixture(autouse=True)
def text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(sample_text(150))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


def interrupt(monkeypatch, flags, *, step, presses=1):
    """Press Ctrl-C in the middle of `step`."""
    backward = fitting._backward

    def pressing(model, batch, number, schedule):
        for _ in range(presses * (number == step)):
            signal.raise_signal(signal.SIGINT)
        return backward(model, batch, number, schedule)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "_backward", pressing)
        run(*flags)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_is_resumed_gives_the_same_bytes(kind, monkeypatch, capsys):
    run(*SCHEDULE, *KINDS[kind], "-o", "whole", "--log", "whole/loss.csv")
    flags = [*SCHEDULE, *KINDS[kind], "-o", "parts", "--log", "parts/loss.csv"]
    interrupt(monkeypatch, flags, step=2)
    assert len(Path("parts/loss.csv").read_text().splitlines()) == 1 + 2
    # A second press does not wait for the step, and so falls back on the last validation.
    interrupt(monkeypatch, [*flags, "--resume"], step=7, presses=2)
    run(*flags)
    assert contents("parts") == contents("whole")
    said = capsys.readouterr().err
    assert "Resuming after step 2" in said and "Resuming after step 4" in said


def test_the_log_has_every_step_and_validating_changes_no_weight(capsys):
    run(*SCHEDULE, *NEW, "-o", "model", "--log", "loss.csv", "--json")
    perplexity = json.loads(capsys.readouterr().out)["held_out_perplexity"]
    rows = list(csv.DictReader(Path("loss.csv").read_text().splitlines()))
    assert [(int(row["step"]), int(row["tokens"])) for row in rows] == [
        (n, 128 * n) for n in range(1, 10)
    ]
    assert [row["step"] for row in rows if row["held_out_loss"]] == ["4", "8", "9"]
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"])
    assert math.exp(float(rows[-1]["held_out_loss"])) == pytest.approx(perplexity, rel=1e-4)
    run(*SCHEDULE, *NEW, "-o", "other", "--validate-every", 100)
    assert contents("other") == contents("model")


def test_another_run_neither_takes_up_an_unfinished_one_nor_removes_it(monkeypatch):
    flags = [*SCHEDULE, *NEW, "-o", "model"]
    interrupt(monkeypatch, flags, step=3)
    [unfinished] = Path("model").iterdir()
    with pytest.raises(InputError, match="no unfinished run with these flags"):
        run(*flags, "--seed", 1, "--resume")
    run(*flags, "--learning-rate", 0.02)
    unfinished.write_bytes(unfinished.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"\.resume: is damaged"):
        run(*flags)


@pytest.mark.parametrize("log", ["text.txt", "model/config.json", "text.txt/loss.csv"])
def test_a_log_that_cannot_be_written_is_refused_first(log):
    with pytest.raises(InputError, match=log.partition("/")[0]):
        run(*SCHEDULE, *NEW, "-o", "model", "--log", log)
    assert [path.name for path in Path().iterdir()] == ["text.txt"]
