"""Whole boards at their pins."""

import os
import re
import select
import time
from dataclasses import replace

import numpy as np
import pytest

from boards import TARGETS
from hw.flow import bitstream
from hw.flow.sources import TOP, Sources
from hw.flow.synthesis import netlist_path
from hw.soc import story
from llamaranth.backends.board import open_board
from llamaranth.backends.connection import connect_serial
from llamaranth.backends.hardware import HardwareBackend
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.backends.software import ReferenceBackend
from llamaranth.device import Device
from llamaranth.driver import Driver
from llamaranth.selftest import selftest, small_model
from llamaranth.speed import measure_speed
from model_tools.errors import DeviceError, InputError
from model_tools.models.loading import Model, lay_out, load_model
from model_tools.models.synthetic import synthetic_checkpoint
from model_tools.models.well_known import known_shape
from sim.board import BoardSimulator
from tests.llamaranth.virtual_board import virtual_board

ULX3S, ONCHIP = TARGETS["ulx3s-85f"], TARGETS["ulx3s-85f-onchip"]
BOARDS = [
    pytest.param(name, marks=[] if target in (ULX3S, ONCHIP) else [pytest.mark.slow])
    for name, target in TARGETS.items()
    if target.board
]


@pytest.fixture(scope="module")
def bundled():
    return load_model()


def reference(model, prompt, **options):
    return Device(model, ReferenceBackend(model)).generate(prompt, **options).finish()


def checked_run(model, target, prompt, **options):
    """Every row of every stage is compared with the reference."""
    with Device(model, SimulatedBackend(target, lay_out(model, target), check=True)) as device:
        return device.generate(prompt, ignore_eos=True, **options).finish()


def check_story(model, told):
    """Returns its seed."""
    text, seed = re.fullmatch(r"(?s)(.*)\r\n\[seed (\d{6})\]\r\n\r\n", told.decode()).groups()
    options = {"temperature": story.TEMPERATURE, "max_tokens": ONCHIP.core.max_context}
    assert text.replace("\r\n", "\n") == reference(model, "", seed=int(seed), **options).text
    return seed


@pytest.mark.parametrize("name", BOARDS)
def test_a_board_equals_the_reference(name, bundled):
    options = {"max_tokens": 3, "temperature": 1.0, "seed": 2}
    tokens = checked_run(bundled, TARGETS[name], "Once", **options).tokens
    assert tokens == reference(bundled, "Once", **options).tokens


@pytest.mark.parametrize("target", [ULX3S, ONCHIP], ids=lambda target: target.name)
def test_logits_come_over_the_link(target, bundled):
    simulated = SimulatedBackend(target, lay_out(bundled, target))
    linked = HardwareBackend(simulated.simulator, target, simulated.stream)
    options = {"max_tokens": 2, "logits": True}
    ours = Device(bundled, linked).generate([0, 7], **options).finish()
    simulated.close()
    assert np.array_equal(ours.logits, reference(bundled, [0, 7], **options).logits)


def test_the_leds_show_loading_running_and_error():
    board = BoardSimulator(ULX3S)
    driver = Driver(board)
    assert board.circuit.leds == {"loading"}
    driver.locate(stream=0, cache=1 << 20)
    with pytest.raises(DeviceError, match="no weight stream"):
        list(driver.run([1], budget=1))
    assert board.circuit.leds == {"loading", "error"}

    stream = lay_out(small_model(), ULX3S)
    board.write_memory(0, b"".join(stream.chunks()))
    driver.locate(stream=0, cache=stream.cache_offset)
    next(driver.run([1], budget=60))
    assert board.circuit.leds == {"loading", "running"}
    board.close()


@pytest.mark.slow
def test_the_onchip_board_takes_a_cache_over_its_link(bundled):
    tokens = checked_run(bundled, ONCHIP, [0, 7], max_tokens=3, prefill="reference").tokens
    assert tokens == reference(bundled, [0, 7], max_tokens=3, ignore_eos=True).tokens


def test_the_onchip_board_runs_ahead_of_its_host_and_one_frame_brings_the_results(bundled):
    stream, count = lay_out(bundled, ONCHIP), 30
    board = BoardSimulator(ONCHIP, stream)
    access, polls = board.access, []

    def late_access(operations):
        if len(operations) > 3 * count:
            board.wait(count * 10_000)
            polls.append(operations)
        return access(operations)

    board.access = late_access
    device = Device(bundled, HardwareBackend(board, ONCHIP, stream))
    options = {"max_tokens": count, "ignore_eos": True}
    generation = device.generate([1], **options).finish()
    board.close()
    assert generation.tokens == reference(bundled, [1], **options).tokens
    assert len(polls) == 1
    assert max(step.cycles for step in generation.steps) < 10_000


def test_a_press_tells_the_references_story_and_a_host_is_told_of_it(bundled):
    board = BoardSimulator(ONCHIP, lay_out(bundled, ONCHIP))
    driver, told = Driver(board), b""
    next(driver.run([5], budget=200, use_ram=False))
    board.circuit.press()
    while not told.endswith(story.AFTER_SEED):
        assert board.circuit.cycles < 20_000_000
        board.wait()
        told += board.circuit.receive()
    check_story(bundled, told)
    board.wait()
    with pytest.raises(DeviceError, match="NOT_OPEN"):
        driver.read("status")
    board.close()


@pytest.mark.slow
def test_a_terminal_gets_a_new_story_at_each_press_and_then_a_host_takes_over(data_file):
    path = data_file("stories260K.bin")
    model, seeds = load_model(path), set()
    with virtual_board(ONCHIP.name, "--model", path) as board:
        terminal = os.open(board.port, os.O_RDWR | os.O_NOCTTY)
        for _ in range(2):
            os.write(board.stdin.fileno(), b"\n")
            told = b""
            while not told.endswith(story.AFTER_SEED):
                assert select.select([terminal], [], [], 60)[0]
                told += os.read(terminal, 4096)
            seeds.add(check_story(model, told))
            time.sleep(0.5)
        os.close(terminal)
        assert len(seeds) == 2

        passed = selftest(lambda: connect_serial(board.port), model)
        assert [part for part, _ in passed] == ["link", "memory", "core"]
        with pytest.raises(InputError, match="fixed in its bitstream"):
            open_board(load_model(), port=board.port)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "positions", "tokens_per_second"), [(ULX3S, 64, 550), (ONCHIP, 128, 9000)]
)
def test_stories260k_reaches_its_rate(stories260k, target, positions, tokens_per_second):
    model = Model(stories260k)
    steps = checked_run(model, target, "", max_tokens=positions).steps
    speed = measure_speed(steps, model.quantised, target)
    print(speed, f"{target.clock_mhz * 1e6 / speed.cycles_per_token:.1f} tokens/s")
    assert speed.tokens == positions
    assert target.clock_mhz * 1e6 / speed.cycles_per_token >= tokens_per_second


@pytest.mark.slow
def test_the_shape_of_stories15m_keeps_the_sdram_busy():
    model = Model(synthetic_checkpoint(known_shape("stories15M"), name="stories15M's shape"))
    speed = measure_speed(
        checked_run(model, ULX3S, [1], max_tokens=16).steps, model.quantised, ULX3S
    )
    print(speed, f"{ULX3S.clock_mhz * 1e6 / speed.cycles_per_token:.2f} tokens/s")
    assert speed.utilisation >= 0.94


@pytest.mark.slow
def test_the_synthesised_netlist_generates_the_references_tokens(bundled, tmp_path):
    bitstream.synthesise_board(ULX3S, Sources.of(ULX3S), tmp_path)
    board = BoardSimulator(ULX3S, netlist=netlist_path(tmp_path, TOP))
    stream, options = lay_out(bundled, ULX3S), {"max_tokens": 4, "temperature": 1.0, "seed": 7}
    board.write_memory(0, b"".join(stream.chunks()))
    device = Device(bundled, HardwareBackend(board, ULX3S, stream))
    assert (
        device.generate("", **options).finish().tokens == reference(bundled, "", **options).tokens
    )
    board.close()


def test_a_netlist_that_is_none_is_refused(tmp_path):
    (tmp_path / "top.json").write_text("{}")
    with pytest.raises(InputError, match=r"Name the work/top\.json"):
        BoardSimulator(ULX3S, netlist=tmp_path / "top.json")
    with pytest.raises(InputError, match="no virtual board"):
        BoardSimulator(replace(ULX3S, board=None))
