"""What each command advises for a model that does not fit. The tests then follow the advice."""

import argparse
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from boards import TARGETS
from hw import build
from hw.flags.core import resize_target
from model_tools.errors import CapacityError
from model_tools.models.advice import LARGEST_CAPACITIES, context_on, least_memory
from model_tools.models.loading import lay_out, load_model
from model_tools.readers import BUNDLED
from sim.estimate.shapes import open_shape
from tests.models import sample_text, small_model

ONCHIP = "ulx3s-85f-onchip"
CORE_FLAG = r"--(max-|memory-mib|context|recurrent|head-norms|lanes)"
TRAIN = "train --text text.txt -o new --steps 1 --batch 1 --context 16 --vocab 300"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With `tight.json`, a board whose memory holds the bundled model only at int4.

    On `tighter.json`, its classifier has to be int4 too.
    """
    monkeypatch.chdir(tmp_path)
    tighter = least_memory(open_shape(None, weights="int4"), TARGETS["ulx3s-12f"]) - 1
    for name, memory_bytes in (("tight", 290_000), ("tighter", tighter)):
        target = replace(TARGETS["ulx3s-12f"], name=name, memory_bytes=memory_bytes)
        Path(f"{name}.json").write_text(json.dumps({"target": target.to_json()}))
    Path("text.txt").write_text(sample_text())


def commands(text, name):
    """The arguments of each such command that `text` gives."""
    return [shlex.split(found) for found in re.findall(rf"`llamaranth ({name} [^`]*)`", text)]


def refusal(model, target):
    with pytest.raises(CapacityError) as refused:
        lay_out(model, target)
    return str(refused.value)


def named_targets(text):
    """For each kind of weights, the targets that `text` says the model fits."""
    found = re.search(r"It fits --board (.*? at int\d)\.", text.replace(" (an IP core)", ""))
    lists = [part.split(" at ") for part in found[1].split(", and ")] if found else []
    return {weights: names.split(", ") for names, weights in lists}


def built_by(arguments):
    parser = argparse.ArgumentParser()
    build.add_arguments(parser)
    args = parser.parse_args(arguments[1:])
    return resize_target(TARGETS[args.board], args)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("run --max-tokens 1", 2),
        ("chat", 2),
        ("serve --http-port 0", 2),
        ("profile", 2),
        ("export -o stream.bin", 2),
        ("estimate", 0),
        ("inspect", 0),
    ],
)
def test_every_command_gives_the_export_that_fits(cli, line, status):
    shutil.copytree(BUNDLED, "my model")
    settings = Path("my model/tokenizer_config.json")
    template = {"chat_template": "{{ messages[0].content }}"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | template))
    name, *flags = line.split()
    text = cli(
        name, "my model", "--norm-eps", 0.001, *flags, "--board", "tight.json", status=status
    )

    [export] = commands(text, "export")
    cli(*export)
    exported = load_model(export[-1])
    assert exported.config.norm_eps == 0.001
    assert exported.tokenizer.chat_template == template["chat_template"]
    context = cli("export", export[-1], "--board", "tight.json", "-o", "x.bin", "--json")["context"]
    assert re.search(rf"At int4 it \w+, with a context of {context}\.", text)
    assert not re.search(CORE_FLAG, text)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("run --max-tokens 1", 2),
        ("export -o stream.bin", 2),
        ("export -o stream.bin --weights int4", 2),
        ("export -o stream.bin --classifier int4", 2),
        ("estimate", 0),
        ("estimate --weights int4", 0),
        ("inspect", 0),
    ],
)
def test_a_board_that_needs_an_int4_classifier_too_gets_that_export(cli, line, status):
    text = cli(*line.split(), "--board", "tighter.json", status=status)
    [export] = commands(text, "export")
    assert export[1:5] == ["--weights", "int4", "--classifier", "int4"]
    cli(*export)
    stream = cli("export", export[-1], "--board", "tighter.json", "-o", "x.bin", "--json")
    words = rf"At int4 with an int4 classifier it \w+, with a context of {stream['context']}\."
    assert re.search(words, text)


def test_other_boards_are_named_with_the_classifier_that_they_need(cli):
    config = json.loads((BUNDLED / "config.json").read_text())
    config |= {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 10}
    Path("config.json").write_text(json.dumps(config | {"vocab_size": 32000, "head_dim": 64}))
    text = cli("estimate", "config.json", "--board", "axi64", "--max-vocab", 512)
    assert re.search("at int8, and ulx3s-12f, .* at int4 with an int4 classifier\\.", text)
    [export] = commands(text, "export")
    fits = [
        cli("estimate", "config.json", "--board", "ulx3s-12f", *flags, "--json")["fits"]
        for flags in (export[2:4], export[2:6])
    ]
    assert fits == [False, True]


def test_a_model_with_only_an_int4_classifier_is_not_taken_for_int4(cli):
    cli("export", "--classifier", "int4", "-o", "x.safetensors")
    text = cli("run", "x.safetensors", "--board", "tight.json", status=2)
    assert "At int4 with an int4 classifier it does" in text
    assert text.rstrip().endswith("at int8 with an int4 classifier.")


@pytest.mark.parametrize("line", ["tune --confirm 0", "estimate --position 400"])
def test_an_on_chip_build_gets_the_formats_that_were_asked_for(cli, line):
    formats = ("--weights", "int4", "--classifier", "int4")
    report = cli(*line.split(), "--board", ONCHIP, *formats, "--json")
    text = " ".join(report["advice"])
    [export], builds = commands(text, "export"), commands(text, "build")
    assert (builds or [report["flags"]])[0][-2:] == ["--model", export[-1]]
    cli(*export)
    wanted = open_shape(None, weights="int4", classifier="int4")
    assert load_model(export[-1]).quantised.formats == wanted.formats


def test_an_on_chip_build_gives_the_export_too(cli):
    shape = dict(dim=64, hidden=172, heads=8, kv_heads=4, head_dim=8, vocab=512, tied=True)
    small_model(**shape, layers=8).save("deep.safetensors")
    text = cli("build", "--board", ONCHIP, "--model", "deep.safetensors", status=2)
    assert "At int4 it does" in text
    # An exported model cannot be rounded again.
    assert commands(text, "export")[0][:4] == ["export", "CHECKPOINT", "--weights", "int4"]
    assert not Path("build").exists()


@pytest.mark.parametrize("board", ["ulx3s-85f", ONCHIP])
@pytest.mark.parametrize("name", ["stories42M", "SmolLM2-135M", "mamba-130m", "Llama-2-70B"])
def test_the_targets_named_are_just_those_that_hold_it(cli, name, board):
    int8, int4 = (open_shape(name, weights=weights) for weights in ("int8", "int4"))
    at_8 = [each for each, target in TARGETS.items() if context_on(int8, target)]
    at_4 = [each for each, target in TARGETS.items() if context_on(int4, target)]
    expected = {"int8": at_8, "int4": [each for each in at_4 if each not in (*at_8, board)]}
    # As a board describes itself over its link.
    connected = replace(TARGETS[board], board=None)
    for text in (refusal(int8, connected), cli("estimate", name, "--board", board)):
        assert named_targets(text) == {key: names for key, names in expected.items() if names}
        assert ("No built-in target holds it" in text) == (not at_4)
        assert bool(commands(text, "export")) == (at_4 != at_8)
        assert not re.search(CORE_FLAG, text)
        assert not commands(text, "(?:estimate|build)")


def test_it_says_when_the_weights_alone_are_too_large():
    model, board = open_shape("SmolLM2-135M"), TARGETS["ulx3s-85f"]
    int4 = open_shape("SmolLM2-135M", weights="int4")
    needed = least_memory(int4, board)
    assert f"even at int4 it takes {needed:,} bytes" in refusal(model, board)
    least = least_memory(open_shape("SmolLM2-135M", weights="int4", classifier="int4"), board)
    assert f", or {least:,} with an int4 classifier," in refusal(model, board)
    roomy = replace(TARGETS["axi512"].core, lanes=board.core.lanes, burst_words=1)
    ip_core = replace(TARGETS["axi512"], core=roomy)
    assert context_on(int4, replace(ip_core, memory_bytes=needed))
    assert not context_on(int4, replace(ip_core, memory_bytes=needed - 1))


@pytest.mark.parametrize(("name", "value"), LARGEST_CAPACITIES.items())
def test_no_core_has_larger_capacities(name, value):
    core = replace(TARGETS["axi64"].core, **{name: value})
    with pytest.raises(ValueError, match=name):
        replace(core, **{name: value + 1})


@pytest.mark.parametrize(
    ("board", "has_room"), [("axi64", True), ("ulx3s-45f", True), ("ulx3s-12f", False)]
)
def test_a_core_flag_is_given_only_if_the_fpga_has_room(cli, board, has_room):
    model = small_model(family="mamba")
    model.save("mamba.safetensors")
    text = cli("run", "mamba.safetensors", "--token-ids", 1, "--board", board, status=2)
    assert ("--recurrent" in text) == (board == "axi64")
    [estimate] = commands(text, "estimate")
    for text in (cli(*estimate), cli("inspect", *estimate[1:])):
        assert ("--recurrent" in text) == has_room
        builds = commands(text, "build")
        assert [bool(context_on(model.quantised, built_by(each))) for each in builds] == (
            [True] * has_room
        )


def test_no_larger_core_is_suggested_if_none_would_do():
    text = refusal(small_model(family="xlstm", heads=33, kv_heads=33), TARGETS["axi512"])
    assert text.endswith("and the limit is 32. No built-in target holds it, even at int4.")


def test_a_build_command_keeps_the_flags_that_were_given(cli):
    flags = ("--board", "axi64", "--lanes", 128, "--buffer-words", 1024, "--json")
    report = cli("estimate", "TinyLlama-1.1B", *flags)
    [arguments] = commands(" ".join(report["advice"]), "build")
    assert vars(built_by(arguments).core) == report["core"]
    assert cli("estimate", "--json")["advice"] == []


def test_a_position_beyond_the_board_gets_the_context_that_fits(cli):
    text = cli("estimate", "--board", ONCHIP, "--position", 400)
    assert "It fits with a context of up to 256." in text
    assert ONCHIP not in named_targets(text)["int8"]
    [export], [arguments] = commands(text, "export"), commands(text, "build")
    cli(*export)
    assert arguments[-2:] == ["--model", export[-1]]
    assert lay_out(load_model(export[-1]), built_by(arguments)).context > 400


def test_a_changed_core_is_told_from_the_built_in_one(cli):
    text = cli("estimate", "--board", "ulx3s-12f", "--lanes", 32)
    assert "The built-in ulx3s-12f differs from this one." in text


def test_inspect_marks_the_boards_that_need_int4(cli):
    shape = dict(dim=64, hidden=172, heads=8, kv_heads=4, head_dim=8, vocab=512, tied=True)
    small_model(**shape, layers=8).save("deep.safetensors")
    report = cli("inspect", "deep.safetensors", "--json")
    [board] = [each for each in report["boards"] if not each["fits"]]
    assert (board["board"], board["int4_context"]) == (ONCHIP, 128)
    assert commands(report["advice"][0], "export")
    assert "fits only at int4, with a context of 128" in cli("inspect", "deep.safetensors")


def test_inspect_marks_a_board_that_needs_an_int4_classifier(cli):
    [board] = cli("inspect", "--board", "tighter.json", "--json")["boards"]
    assert (board["fits"], board["int4_context"]) == (False, None)
    words = f"with an int4 classifier, with a context of {board['int4_classifier_context']}\n"
    assert words in cli("inspect", "--board", "tighter.json")


def test_training_forecasts_what_estimate_says_of_its_result(cli):
    found = cli(*TRAIN.split(), "--board", "ulx3s-12f", "--json")["board"]
    expected = cli("estimate", "new", "--board", "ulx3s-12f", "--json")
    assert found == {
        "name": "ulx3s-12f",
        "weights": "int8",
        "classifier": "int8",
        "context": 16,
    } | {name: expected[name] for name in ("cycles", "clock_mhz", "tokens_per_second")}


def test_training_says_if_its_model_will_need_int4(cli):
    text = cli(*TRAIN.split(), "--board", ONCHIP, "--layers", 9)
    assert f"It will fit {ONCHIP} only at int4" in text
    [export] = commands(text, "export")
    cli(*export)
    rate = cli("estimate", export[-1], "--board", ONCHIP, "--json")["tokens_per_second"]
    assert f"at 85 MHz: {rate:,.0f} tokens/s at position 0" in text


@pytest.mark.parametrize(
    ("flags", "formats"),
    [
        ("--board ulx3s-12f --classifier int4", ("int8", "int4")),
        ("--board tighter.json --weights int4 --classifier int4", ("int4", "int4")),
        ("--board tighter.json", ("int4", "int4")),
    ],
)
def test_fine_tuning_forecasts_an_int4_classifier(cli, flags, formats):
    training = "train --from --text text.txt -o new --steps 1 --batch 1 --context 16"
    found = cli(*training.split(), *flags.split(), "--json")["board"]
    assert (found["weights"], found["classifier"]) == formats
    # A float model is still to be rounded, and a quantised one has its own formats.
    rounding = [] if "int4" in flags else ["--weights", "int4", "--classifier", "int4"]
    expected = cli("estimate", "new", *flags.split()[:2], *rounding, "--json")
    assert expected["fits"] and found["cycles"] == expected["cycles"]


def test_the_forecast_comes_before_any_work(cli):
    text = cli("train", "--text", "absent.txt", "-o", "new", "--board", "axi64", status=2)
    assert re.match(r"It will fit axi64 at int8.*an assumed 100 MHz.*\nerror: absent.txt", text)


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        (f"--board {ONCHIP} --layers 40", "bytes of memory.*smaller shape.*ulx3s-12f", CORE_FLAG),
        ("--board ulx3s-12f --family mamba", "recurrent.*ulx3s-85f", f"shape|{CORE_FLAG}"),
        ("--board axi64 --dim 576", "llamaranth build --board axi64 --max-dim 576", "int4"),
        ("--board tight.json --from --weights int8", "train with --weights int4", "shape"),
        ("--board tighter.json --from --weights int4", "int4 --classifier int4\\.", "shape"),
        ("--board zx81", "no such board", "will fit"),
    ],
)
def test_training_refuses_what_cannot_fit(cli, flags, present, absent):
    text = cli("train", "--text", "text.txt", "-o", "new", *flags.split(), status=2)
    assert re.search(present, text)
    assert not re.search(absent, text)
    assert not Path("new").exists()


def test_samples_never_replace_the_board_file(cli):
    before = Path("tight.json").read_bytes()
    flags = ("--teacher", BUNDLED, "--save-samples", "tight.json", "--board", "tight.json")
    assert "tight.json" in cli("train", "-o", "new", *flags, status=2)
    assert Path("tight.json").read_bytes() == before
