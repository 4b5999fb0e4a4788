"""The logits that pass the core's filter give the token that all the logits give."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from llamaranth import Chat, Device, open_device
from llamaranth.backends.software import ReferenceBackend, SoftwareBackend
from model_tools.formats import WIDE
from model_tools.models.loading import Model
from model_tools.reference.arithmetic import Saturations, from_wide, to_wide
from tests.llamaranth.generation.filtered import with_filter
from tests.llamaranth.virtual_board import virtual_board
from tests.models import small_config, small_model, tokens

CHAT = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.1}
# The first answer of the filter always suffices for these.
SURE = [
    CHAT,
    {"temperature": 1.5, "top_k": 5, "min_p": 0.2, "presence_penalty": 2},
    {"temperature": 1, "top_k": 3, "top_p": 0.8, "frequency_penalty": -1},
    {"temperature": 0.7, "min_p": 0.05},
    {"temperature": 2, "min_p": 0.5, "top_k": 3000, "repetition_penalty": 0.5},
    {"temperature": 1, "repetition_penalty": 3},
    {"temperature": 0.7, "presence_penalty": -2, "frequency_penalty": 0.5},
    {"repetition_penalty": 1.5},
    {"presence_penalty": -2},
]
TOP_P = [
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 1.3, "top_p": 0.6},
    {"temperature": 1, "top_p": 0.95, "min_p": 0.01},
    {"temperature": 1, "top_p": 0.8, "repetition_penalty": 1.3, "frequency_penalty": -0.3},
    {"temperature": 4, "top_p": 0},
]
VOCAB, PROMPT = 4000, list(range(0, 90, 3))


class MadeUp(SoftwareBackend):
    """Logits that are peaked or flat, full of ties, or beyond the bins. Low ids are likelier."""

    def __init__(self, config):
        super().__init__(SimpleNamespace(config=config))

    def _feed(self, tokens, position, skip):
        self.saturations += 1
        rng = np.random.default_rng([position, tokens[-1]])
        real = rng.normal(size=VOCAB) - rng.choice([0, 1, 2, 3]) * np.log1p(np.arange(VOCAB))
        kinds = (real, real + 20, real.round(), np.sort(real), 40 * real, real - 61, real + 66)
        wide = WIDE.from_real(kinds[position % len(kinds)])
        return WIDE.to_float32(to_wide(from_wide(wide), Saturations()))[None]

    def holds(self, positions):
        return True

    export_state = import_state = holds


def both(settings, *, count=42, **changes):
    """A generation through the filter, once it has proved equal to that from all the logits."""
    config = small_config(vocab=VOCAB, sampled_vocab=VOCAB - 9, **changes)
    model = SimpleNamespace(config=config, tokenizer=None)
    filtered = with_filter(MadeUp(config), config, stale_marks=range(0, VOCAB, 2))
    ours, wanted = (
        Device(model, backend).generate(PROMPT, max_tokens=count, **settings).finish()
        for backend in (filtered, MadeUp(config))
    )
    assert ours.tokens == wanted.tokens and len(ours.tokens) == count
    assert wanted.logits_read is None and ours.saturations == wanted.saturations > count
    return ours


@pytest.mark.parametrize("settings", SURE, ids=str)
def test_these_settings_never_repeat_a_step(settings):
    ours = both(settings, family="mamba")
    assert ours.repeated_steps == 0 and 0 < ours.logits_read < len(ours.tokens) * VOCAB * 0.6


@pytest.mark.parametrize("settings", TOP_P, ids=str)
def test_top_p_is_exact_whether_or_not_the_first_answer_suffices(settings):
    assert both(settings).repeated_steps < 42


def test_top_p_of_flat_logits_repeats_steps_unless_the_model_is_recurrent():
    settings = {"temperature": 20, "top_p": 0.9}
    assert both(settings, count=7).repeated_steps > 7
    recurrent = both(settings, count=7, family="mamba")
    assert (recurrent.repeated_steps, recurrent.logits_read) == (0, 7 * VOCAB)


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 3000}, {"top_k": 4, "logprobs": 1}, {"top_k": 4, "logits": True}],
    ids=str,
)
def test_these_settings_take_all_logits(settings):
    assert both(settings | {"temperature": 1}, count=3).logits_read == 3 * VOCAB


@pytest.mark.slow
def test_top_p_is_exact_over_many_seeds():
    for seed in range(8):
        for settings in TOP_P:
            both(settings | {"seed": seed}, count=140)


def test_the_rtl_gives_the_references_tokens():
    model = small_model(layers=1, dim=16, hidden=16, heads=1, kv_heads=1, vocab=200)
    cases = [
        CHAT | {"top_k": 5},
        {"temperature": 1, "repetition_penalty": 2},
        {"temperature": 0.05, "top_p": 0.9, "presence_penalty": -0.1},
        {"temperature": 8, "top_p": 0.9},
    ]
    counts = []
    with open_device(model, "rtl", board="ulx3s-85f") as device:
        for settings in cases:
            ours, wanted = (
                each.generate(tokens(2), max_tokens=3, **settings).finish()
                for each in (
                    device,
                    Device(model, with_filter(ReferenceBackend(model), model.config)),
                )
            )
            plain = open_device(model, "reference").generate(tokens(2), max_tokens=3, **settings)
            assert ours.tokens == plain.finish().tokens
            counts.append((ours.logits_read, ours.repeated_steps))
            assert counts[-1] == (wanted.logits_read, wanted.repeated_steps)
    assert all(read < 100 and not repeated for read, repeated in counts[:3])
    # At that temperature the shortlist is far longer than the filter's answer.
    assert counts[3][0] > 200 and counts[3][1]


@pytest.mark.slow
def test_a_board_gives_the_same_tokens_also_when_its_queue_must_be_drained():
    model = small_model(layers=1, dim=16, hidden=16, heads=1, kv_heads=1, vocab=1500)
    reference = open_device(model, "reference")
    with (
        virtual_board("ulx3s-85f") as board,
        open_device(model, "board", port=board.port) as device,
    ):
        for settings, least, most in (
            (CHAT, 40, 100),
            ({"temperature": 1, "min_p": 1e-9}, 1000, 1500),
        ):
            ours, wanted = (
                each.generate(tokens(2), max_tokens=2, **settings).finish()
                for each in (device, reference)
            )
            assert ours.tokens == wanted.tokens
            assert 2 * least <= ours.logits_read <= 2 * most


def test_run_reports_the_logits_read(cli):
    def read(*flags):
        return cli("run", "--max-tokens", 2, "--temperature", 1, "--json", *flags)["logits_read"]

    assert read("--top-k", 5, "--backend", "reference") is None
    assert read() == 0
    assert read("--top-k", 5, "--board", "axi64") == 2 * 512, "it has no filter"
    assert 10 <= read("--top-k", 5, "--board", "ulx3s-85f", "--check") < 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        CHAT,
        {"temperature": 0.7, "top_p": 0.9},
        {"temperature": 1.0, "top_p": 0.95},
        {"temperature": 0.7, "min_p": 0.05},
        {"temperature": 0.7, "repetition_penalty": 1.1},
    ],
    ids=str,
)
def test_smollm2_needs_few_logits_a_token(settings, reference, data_file):
    """With `-s`, it prints the figures of docs/sampling.md."""
    prompts = json.loads(data_file("chat_prompts.json").read_text())
    device, backend = reference
    backend.has_logit_filter = True
    replies, frames = [], 0
    for seed, prompt in enumerate(p for kind in prompts.values() for p in kind[:2]):
        reply = Chat(device).send(prompt, max_tokens=60, seed=seed, **settings)
        next(reply)  # The first step with a penalty also marks the prompt.
        before = backend.registers.frames
        replies.append(reply.finish())
        frames += backend.registers.frames - before
    backend.has_logit_filter = False
    plain = Chat(device).send(prompt, max_tokens=60, seed=seed, **settings).finish()
    assert plain.tokens == reply.tokens and plain.logits_read >= 49_152 * len(plain.tokens)

    count = sum(step.sampled is not None for reply in replies for step in reply.steps)
    read = sum(reply.logits_read for reply in replies) / count
    repeated = sum(reply.repeated_steps for reply in replies)
    trips = frames / (count - len(replies))
    print(
        f"\n{count} tokens: {read:.1f} logits and {trips:.1f} round trips each, {repeated} repeats"
    )
    assert read <= 600
    if settings["temperature"] == 0.7:
        assert repeated <= 0.02 * count and trips <= 5


@pytest.fixture(scope="module")
def reference(smollm2):
    """One for all the tests, since each takes over a gigabyte."""
    model = Model(smollm2)
    backend = with_filter(ReferenceBackend(model), model.config)
    return Device(model, backend), backend
