"""The public API: its surface, which later releases keep, and the ways to read a generation."""

import asyncio
import dataclasses
import inspect
import re
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest

import llamaranth
from llamaranth import DeviceError, InputError, LlamaranthError, open_device
from llamaranth.backends.software import ReferenceBackend
from tests.models import small_model, tokens

ROOT = Path(__file__).parents[2]
SAMPLING = (
    "temperature=0.0, top_k=0, top_p=1.0, min_p=0.0, repetition_penalty=1.0, "
    "presence_penalty=0.0, frequency_penalty=0.0, seed=0, stop=()"
)
# Add to this freely. Changing or removing an entry breaks users' programs.
SURFACE = {
    "load_model": "(model=None, *, tokenizer=None, config=None, norm_eps=None, rope_theta=None, "
    "adapter=None)",
    "open_device": "(model=None, backend='rtl', *, board=None, port=None)",
    "Model.quantise": "(weights='int8', calibrate=None, progress=False, *, classifier='int8', "
    "effort=None)",
    "Model.save": "(path)",
    "Device.generate": f"(prompt='', *, max_tokens=128, {SAMPLING}, ignore_eos=False, "
    "logits=False, logprobs=None, prefill=None, speculate=False)",
    "Device.save_state": "(path, *, metadata=None)",
    "Device.restore_state": "(path)",
    "Device.close": "()",
    "Generation.finish": "(on_token=None)",
    "Generation.cancel": "()",
    "Chat": "(device, *, system=None, chat_template_kwargs=None)",
    "Chat.clear": "()",
    "Chat.send": f"(text, *, max_tokens=512, {SAMPLING}, speculate=False)",
    "Chat.save_state": "(path)",
    "Chat.restore_state": "(path)",
    "Transport.access": "(operations)",
    "Transport.write_memory": "(address, data)",
    "Transport.read_memory": "(address, size)",
    "Transport.checksum": "(address, size)",
    "Transport.wait": "()",
    "Transport.close": "()",
}
ATTRIBUTES = {
    "Device": {"model", "context", "clock_mhz", "tokens"},
    "Generation": {
        "prompt_tokens",
        "tokens",
        "text",
        "stop_reason",
        "logits",
        "steps",
        "saturations",
        "saturation_warning",
        "logits_read",
        "repeated_steps",
        "tokens_per_pass",
    },
    "Chat": {"messages"},
    "Transport": {"memory_base", "memory_bytes"},
    "Token": {"id", "text", "logprob", "top_logprobs"},
    "Step": {"position", "tokens", "cycles", "sampled", "logits", "guessed", "drafted"},
}
ERRORS = {
    "LlamaranthError",
    "InputError",
    "UnsupportedError",
    "CapacityError",
    "ToolError",
    "DeviceError",
}


@pytest.fixture(scope="module")
def device():
    with open_device(backend="reference") as device:
        yield device


@pytest.mark.parametrize("name", SURFACE)
def test_a_call_keeps_its_arguments(name):
    target = llamaranth
    for part in name.split("."):
        target = getattr(target, part)
    parameters = inspect.signature(target).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    assert str(inspect.Signature(bare)) == SURFACE[name]


def test_nothing_is_public_by_accident_or_left_out_of_the_manual(device, monkeypatch):
    assert set(llamaranth.__all__) == {n.split(".")[0] for n in SURFACE} | set(ATTRIBUTES) | ERRORS
    assert all(issubclass(getattr(llamaranth, name), LlamaranthError) for name in ERRORS)
    monkeypatch.setattr("llamaranth.chat.chat_tokenizer", lambda model: model.tokenizer)
    generation = device.generate(max_tokens=1)
    manual = set(
        re.findall(r"\w+", " ".join(re.findall("`.+?`", (ROOT / "docs/api.md").read_text())))
    )
    for each in (
        device,
        generation,
        next(generation),
        generation.steps[0],
        llamaranth.Chat(device),
        llamaranth.Transport,
    ):
        kind = getattr(each, "__name__", type(each).__name__)
        methods = {name.split(".")[1] for name in SURFACE if name.startswith(f"{kind}.")}
        public = {name for name in dir(each) if not name.startswith("_")}
        assert public == ATTRIBUTES[kind] | methods
        assert public <= manual
    assert set(llamaranth.__all__) <= manual


def test_importing_and_help_load_nothing_heavy():
    for arguments in (
        ["--help"],
        *([name, "--help"] for name in ("run", "chat", "serve", "doctor")),
    ):
        command = [sys.executable, "-X", "importtime", "-m", "llamaranth", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " argparse\n" in imports
        assert not re.search(r" (numpy|torch|amaranth|starlette)\n", imports)


def test_every_package_is_marked_as_typed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = [name.rstrip("*") for name in settings["packages"]["find"]["include"]]
    assert [name for name in packages if not (ROOT / name / "py.typed").is_file()] == []
    assert "py.typed" in settings["package-data"]["*"]


def test_the_iterator_the_callback_and_async_for_agree(device):
    def generate():
        return device.generate("Once upon a", max_tokens=6)

    async def read():
        return [token async for token in generate()]

    called = []
    whole = generate().finish(called.append)
    assert list(generate()) == called == asyncio.run(read())
    assert [token.id for token in called] == whole.tokens
    assert "".join(token.text for token in called) == whole.text == " time, there was a little"


def test_a_callback_can_cancel_and_the_run_can_be_continued(device):
    whole = device.generate("Once", max_tokens=8).finish()
    generation = device.generate("Once", max_tokens=8)
    generation.finish(lambda _: len(generation.tokens) == 3 and generation.cancel())
    assert (generation.tokens, generation.stop_reason) == (whole.tokens[:3], "cancelled")
    assert device.generate(device.tokens, max_tokens=5).finish().tokens == whole.tokens[3:]


@pytest.fixture
def paused(monkeypatch):
    """Holds the reference inside its first step, from `inside` until `resume`."""
    inside, resume, feed = threading.Event(), threading.Event(), ReferenceBackend._feed

    def held(*arguments):
        inside.set()
        assert resume.wait(60)
        return feed(*arguments)

    monkeypatch.setattr(ReferenceBackend, "_feed", held)
    return inside, resume


@pytest.mark.parametrize(
    "backend, prefill, fed", [("reference", None, 64), ("rtl", "reference", 0)]
)
def test_another_thread_can_cancel_a_long_prompt(paused, backend, prefill, fed):
    inside, resume = paused
    with open_device(small_model(), backend, board="axi64") as device:
        generation = device.generate(tokens(190), prefill=prefill)
        reader = threading.Thread(target=generation.finish)
        reader.start()
        assert inside.wait(60)
        generation.cancel()
        resume.set()
        reader.join()
        assert (generation.stop_reason, generation.tokens) == ("cancelled", [])
        assert sum(step.tokens for step in generation.steps) == fed
        assert device.generate(tokens(70), max_tokens=1).finish().steps[0].position == fed


def test_cancelling_a_task_cancels_its_generation(paused):
    inside, resume = paused
    generation = open_device(small_model(), "reference").generate(tokens(190))

    async def read():
        return [token async for token in generation]

    async def interrupt():
        task = asyncio.create_task(read())
        await asyncio.to_thread(inside.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        resume.set()

    asyncio.run(interrupt())
    assert (generation.stop_reason, len(generation.steps)) == ("cancelled", 1)


def test_cancelling_a_prompt_halts_the_core_and_keeps_what_it_fed(monkeypatch):
    model = small_model()
    with open_device(model, board="axi64") as device:
        generation, simulator = device.generate(tokens(190)), device._backend.simulator
        wait = simulator.wait
        monkeypatch.setattr(simulator, "wait", lambda: (generation.cancel(), wait()))
        assert generation.finish().stop_reason == "cancelled"
        assert not device._backend.driver.read("status")["busy"]
        again = device.generate(tokens(9), max_tokens=3, logits=False).finish()
    assert again.steps[0].position == len(generation.steps) == 1
    assert (
        again.tokens
        == open_device(model, "reference").generate(tokens(9), max_tokens=3).finish().tokens
    )


def test_logits_and_counters():
    model, options = small_model(), {"max_tokens": 2, "logits": True}
    with open_device(model, board="axi64") as device:
        ours = device.generate(tokens(70), **options).finish()
    wanted = open_device(model, "reference").generate(tokens(70), **options).finish()
    assert ours.logits.shape == (71, 99) and np.array_equal(ours.logits, wanted.logits)
    assert all(step.cycles > 0 for step in ours.steps)
    assert [dataclasses.astuple(step)[:3] for step in wanted.steps] == [
        (0, 64, None),
        (64, 6, None),
        (70, 1, None),
    ]


def test_after_a_device_error_the_cache_is_not_trusted(monkeypatch):
    def fail(*_):
        raise DeviceError("the board was reset")

    device = open_device(small_model(), "reference")
    generation = device.generate([1, 2, 3])
    next(generation)
    with monkeypatch.context() as patch:
        patch.setattr(ReferenceBackend, "_feed", fail)
        with pytest.raises(DeviceError):
            generation.finish()
    assert generation.stop_reason is None
    assert device.generate([1, 2, 3], max_tokens=1).finish().steps[0].position == 0


@pytest.mark.parametrize(
    "options, words",
    [
        ({"prompt": [1.5]}, "whole numbers"),
        ({"prompt": b"Hi"}, "whole numbers"),
        ({"prompt": None}, "whole numbers"),
        ({"max_tokens": 2.5}, "--max-tokens"),
        ({"temperature": "hot"}, "--temperature"),
        ({"top_k": -1}, "--top-k"),
        ({"top_p": 1.5}, "--top-p"),
        ({"top_p": float("nan")}, "--top-p"),
        ({"stop": ""}, "--stop"),
        ({"stop": [3]}, "--stop"),
        ({"prefill": "float"}, "--prefill"),
    ],
)
def test_a_bad_argument_is_named_and_ends_nothing(device, options, words):
    running = device.generate("Once", max_tokens=2)
    with pytest.raises(InputError, match=words):
        device.generate(**options)
    assert running.finish().stop_reason == "length"


def test_closing_ends_the_generation_and_the_device():
    with open_device(small_model(), board="axi64") as device:
        generation = device.generate([1], ignore_eos=True)
        next(generation)
    assert (list(generation), generation.stop_reason) == ([], "cancelled")
    device.close()
    with pytest.raises(InputError, match="closed"):
        device.generate([1])
