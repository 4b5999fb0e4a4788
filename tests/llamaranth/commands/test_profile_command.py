"""`profile`: what the units do, and its pictures."""

import json
from math import ceil
from xml.etree import ElementTree

import pytest

from model_tools.evaluate.roofline import step_macs
from model_tools.formats import TILE
from model_tools.quantised import INT8
from sim.probe_names import UNITS
from tests.models import small_model, tokens

WIDER = ["--lanes", 32, "--columns", 2, "--bus-width", 128]
SHAPES = {
    "grouped": dict(dim=48, hidden=100, layers=2, heads=6, kv_heads=2, head_dim=8, vocab=70),
    "wide": dict(dim=200, hidden=700, layers=1, heads=2, kv_heads=2, head_dim=20, vocab=33),
    "odd": dict(dim=13, hidden=7, layers=3, heads=3, kv_heads=1, head_dim=6, vocab=300),
}


def beats_of_a_pass(config, step, *, engines, columns, classifies):
    """From the stream's format: a block has a row for each engine, and a beat for each word."""

    def scale_words(inputs, has_gains):
        """The first has the scale, any gain and a few groups' multipliers. Others have eight."""
        return 1 + ceil(max(ceil(inputs / INT8.group) - (2 if has_gains else 5), 0) / 8)

    def matrix(rows, inputs, has_gains=False):
        return ceil(rows / engines) * (ceil(inputs / 8) + scale_words(inputs, has_gains))

    dim, size = config.dim, config.head_dim
    seen = step["position"] + step["tokens"]
    tiles = [min(seen - first, TILE) for first in range(0, seen, TILE)]
    a_read = sum(
        ceil(tile / engines) * (1 + ceil(size / 8)) + ceil(size / engines) * ceil(tile / 8)
        for tile in tiles
    )
    reads = config.kv_heads * ceil(config.group / (columns if step["tokens"] == 1 else 1))
    layer = 2 * matrix(config.kv_heads * size, dim) + matrix(config.heads * size, dim)
    layer += reads * a_read + matrix(dim, config.heads * size, has_gains=True)
    layer += matrix(2 * config.hidden, dim) + matrix(dim, config.hidden, has_gains=True)
    embedding, first_norm = step["tokens"] * (dim + scale_words(dim, False)), ceil(dim / engines)
    return embedding + first_norm + config.layers * layer + classifies * matrix(config.vocab, dim)


@pytest.mark.parametrize(
    "flags, engines, columns", [([], 1, 1), (WIDER, 4, 2)], ids=["axi64", "wider"]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_arrays_cycles_add_up_and_follow_from_the_shape(
    cli, tmp_path, shape, flags, engines, columns
):
    model, path = small_model(**SHAPES[shape]), tmp_path / "model.safetensors"
    model.save(path)
    config, fed = model.config, TILE + 2 if shape == "odd" else 4
    ids = ",".join(map(str, tokens(fed, config.vocab)))
    flags = [path, "--board", "axi64", *flags, "--token-ids", ids, "--max-tokens", 2, "--json"]
    report, steps = cli("profile", *flags, "-o", tmp_path), cli("run", *flags)["steps"]

    array, units = report["units"]["array"], report["units"]
    assert report["steps"] == steps
    assert array["busy"] + sum(array["waiting"].values()) == sum(step["cycles"] for step in steps)
    sizes = dict(engines=engines, columns=columns)
    wanted = (
        beats_of_a_pass(config, step, **sizes, classifies=step in steps[-2:]) for step in steps
    )
    assert array["busy"] == sum(wanted)
    assert sum(each["busy"] for each in report["array_operations"].values()) == array["busy"]

    assert list(units) == list(UNITS) and units["recurrent"]["busy"] == 0
    passes = len(steps) * config.layers
    assert units["swiglu"]["busy"] == passes * 2 * config.hidden
    assert units["rope"]["busy"] == passes * (config.heads + config.kv_heads) * config.head_dim
    assert units["rms_norm"]["busy"] == (2 * passes + len(steps)) * config.dim
    assert units["sampler"]["busy"] == 2 * config.vocab
    if shape == "wide":  # The wider array takes words twice as fast as its bus gives them.
        starved = array["waiting"]["weights"] / array["busy"]
        assert starved == pytest.approx(1 if engines > 1 else 0, abs=0.1)


def texts_of(svg):
    return {each.text for each in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_every_picture_names_its_core_and_model_and_each_unit_has_a_track(cli, tmp_path):
    flags = ["--board", "axi64", "--token-ids", "0,7", "-o", tmp_path, "--json"]
    report = cli("profile", *flags)
    subject = "the bundled model on axi64 (8 lanes x 1, 64-bit bus), simulated"
    assert {subject + ": layer 2 at position 1", "gate_up", "swiglu"} <= texts_of(
        tmp_path / "timeline.svg"
    )
    assert {subject, "Memory: 8 bytes a cycle"} <= texts_of(tmp_path / "roofline.svg")
    for name in ("timeline", "roofline"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {each["args"]["name"]: each["tid"] for each in events if each["ph"] == "M"}
    for unit in set(UNITS) - {"recurrent"}:
        slices = [each for each in events if each["ph"] == "X" and each["tid"] == threads[unit]]
        assert sum(each["args"]["cycles"] for each in slices) == report["units"][unit]["busy"]

    cli("profile", *flags, "--layer", 4)
    assert subject + ": layer 4 at position 1" in texts_of(tmp_path / "timeline.svg")
    zoomed = cli("profile", *flags, "--cycles", "1:1,000")
    assert zoomed["units"] == report["units"]
    shown = texts_of(tmp_path / "timeline.svg")
    assert {subject + ": cycles 1 to 1,000", "embedding"} <= shown and "gate_up" not in shown


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--layer", 5], "choose one from 0 to 4"),
        (["--cycles", "9:3"], "FIRST:LAST"),
        (["--cycles", "900000:900100"], "the run ends in cycle"),
        (["--lanes", 12], "--lanes must be a power of two"),
    ],
)
def test_bad_flags_write_nothing(cli, tmp_path, flags, words):
    assert words in cli("profile", "--board", "axi64", *flags, "-o", tmp_path / "out", status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_step_multiplies_by_each_weight_and_each_cached_element():
    model = small_model(**SHAPES["odd"], window=5).quantised
    a_layer = 13 * (2 * 6 + 2 * 18 + 3 * 7)
    attention = 2 * 18 * (4 + 5 + 5)
    assert step_macs(model, 3, 3, samples=1) == 3 * (3 * a_layer + attention) + 300 * 13


@pytest.mark.slow
@pytest.mark.parametrize("board", ["ulx3s-85f-onchip", "ulx3s-25f"])
def test_a_boards_array_adds_up_too(cli, tmp_path, board):
    report = cli("profile", "--board", board, "--max-tokens", 2, "-o", tmp_path, "--json")
    array = report["units"]["array"]
    assert array["busy"] + sum(array["waiting"].values()) == sum(
        each["cycles"] for each in report["steps"]
    )
