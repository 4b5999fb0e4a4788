"""Speculation on the Verilog: fewer passes, and nothing else changes."""

import random
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from boards import TARGETS
from hw.soc.sizing import resize
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.backends.software import ReferenceBackend
from llamaranth.device import Device, open_device
from model_tools.errors import InputError
from model_tools.models.loading import lay_out
from model_tools.reference.drafter import count_passes
from tests.models import small_model, tokens

COLUMNS = pytest.mark.parametrize("columns", [2, 3, 4])
STOPPING_PROMPT = [0, 3, 1, 3, 2, 3, 0]


def core_with(columns):
    core = TARGETS["axi64"].core
    return replace(core, columns=columns, speculate=True, logit_filter=True, recurrent=columns == 2)


def speculating(model, columns, *, check=True):
    """With `check`, every row of every column is compared, those of rejected guesses too."""
    target = replace(TARGETS["axi64"], core=core_with(columns))
    return Device(model, SimulatedBackend(target, lay_out(model, target), check=check))


def outcome(device, generation, path):
    device.save_state(path)
    return generation.tokens, generation.stop_reason, generation.saturations, path.read_bytes()


def passes_of(generation):
    return sum(step.sampled is not None and not step.guessed for step in generation.steps)


def assert_unchanged(model, columns, prompt, tmp_path, **settings):
    """The same as without speculation, and as the reference. Returns the speculating run."""
    results = []
    for speculate in (True, False):
        with speculating(model, columns, check=speculate) as device:
            generation = device.generate(prompt, speculate=speculate, **settings).finish()
            results.append((generation, outcome(device, generation, tmp_path / "state")))
    reference = Device(model, ReferenceBackend(model, core_with(columns)))
    wanted = reference.generate(prompt, speculate=True, **settings).finish()
    (on, with_guesses), (off, without) = results
    assert with_guesses == without == outcome(reference, wanted, tmp_path / "state")
    assert not any(step.guessed or step.drafted for step in off.steps)
    # With top-p, a column's filter may keep too few logits for the host to accept its guess.
    if not on.repeated_steps and "top_p" not in settings:
        assert [replace(step, cycles=None) for step in on.steps] == wanted.steps
    if settings.get("logits"):
        assert np.array_equal(on.logits, off.logits)
    return on


def assert_passes_are_the_references(generation, columns, context):
    samples = [step.sampled for step in generation.steps if step.sampled is not None]
    wanted = count_passes(generation.prompt_tokens, samples, columns=columns, context=context)
    assert passes_of(generation) == wanted


def host_sampling(test):
    """Each kind that the core does not have, at a temperature that leaves some guesses right."""
    kinds = [
        {"top_k": 3},
        {"top_p": 0.7},
        {"min_p": 0.3},
        {"repetition_penalty": 1.2},
        {"presence_penalty": -0.5, "frequency_penalty": 0.1},
        {"frequency_penalty": 0.05, "temperature": 0},
        {"top_p": 0.8, "presence_penalty": 0.2},
        {"top_k": 4, "top_p": 0.9, "repetition_penalty": 1.1},
        {"min_p": 0.1, "repetition_penalty": 0.9},
    ]
    cases = [(2 + n % 3, {"temperature": 0.3, "seed": n} | kind) for n, kind in enumerate(kinds)]
    return pytest.mark.parametrize("columns, settings", cases, ids=str)(test)


def echo(**shape):
    """A model whose greedy reply repeats its last token, so that every guess is right."""
    return small_model(tied=True, layers=1, scale={".o": 1e-3, ".down": 1e-3}, **shape)


@pytest.mark.parametrize("seed", range(9))
def test_random_runs_give_the_same_tokens_logits_and_state(seed, tmp_path):
    """Small vocabularies make some guesses right and some wrong. Most runs cross a tile's edge."""
    draw, columns = random.Random(seed), 2 + seed % 3
    vocab, context = draw.randint(3, 12), draw.choice([75, 200])
    model = small_model(
        seed=seed, vocab=vocab, layers=1, context=context, window=draw.choice([None, 5, 66])
    )
    prompt = [draw.randrange(vocab) for _ in range(draw.randint(45, 62))]
    settings = dict(temperature=(0, 0.4, 1.0)[seed // 3], seed=seed, logits=seed % 2 == 0)
    ours = assert_unchanged(model, columns, prompt, tmp_path, max_tokens=30, **settings)
    assert_passes_are_the_references(ours, columns, context)
    assert ours.tokens_per_pass > 1


@COLUMNS
def test_all_guesses_are_kept_until_the_budget_ends_among_them(columns, tmp_path):
    for budget in range(1 + 2 * columns, 1 + 3 * columns):
        ours = assert_unchanged(echo(), columns, [7, 7, 7], tmp_path, max_tokens=budget)
        assert ours.tokens == [7] * budget and ours.stop_reason == "length"
        assert passes_of(ours) == 1 + -(-(budget - 1) // columns)


@COLUMNS
def test_the_context_ends_among_the_guesses(columns, tmp_path):
    for length in range(55, 55 + columns):
        ours = assert_unchanged(echo(context=64), columns, [7] * length, tmp_path)
        assert ours.stop_reason == "context" and ours.tokens_per_pass > 1.5


def seeds_that_stop_in_a_guess(model, columns, settings):
    reference, sizes = open_device(model, "reference"), dict(columns=columns, context=200)
    for seed in range(200):
        reply = reference.generate(STOPPING_PROMPT, seed=seed, **settings).finish().tokens
        with_stop = count_passes(STOPPING_PROMPT, [*reply, 3], **sizes)
        if with_stop == count_passes(STOPPING_PROMPT, reply, **sizes):
            yield seed


@COLUMNS
def test_a_stop_token_falls_among_the_guesses(columns, tmp_path):
    model, settings = small_model(vocab=4, layers=1, stop_ids=(3,)), {"temperature": 2.0}
    for seed in islice(seeds_that_stop_in_a_guess(model, columns, settings), 2):
        ours = assert_unchanged(model, columns, STOPPING_PROMPT, tmp_path, seed=seed, **settings)
    assert ours.stop_reason == "stop" and ours.steps[-1].guessed


@pytest.mark.parametrize("settings", [{}, {"top_k": 9}], ids=str)
def test_no_guess_is_kept(settings, tmp_path):
    model, prompt = small_model(layers=1), list(range(99))
    ours = assert_unchanged(model, 4, prompt, tmp_path, max_tokens=12, temperature=8.0, **settings)
    assert ours.tokens_per_pass == 1
    assert_passes_are_the_references(ours, 4, model.config.context)


@pytest.mark.parametrize("settings", [{}, {"presence_penalty": 0.1}], ids=str)
def test_saturations_are_counted_once_and_never_for_a_guess(settings, tmp_path):
    model = small_model(vocab=2, layers=1, scale={".up": 3e4, ".down": 3e4})
    ours = assert_unchanged(
        model, 3, [0, 1, 0, 1, 1], tmp_path, max_tokens=12, temperature=1.0, **settings
    )
    assert ours.saturations
    assert passes_of(ours) > count_passes(ours.prompt_tokens, ours.tokens, columns=3, context=200)


@host_sampling
def test_the_host_checks_guesses_with_its_own_sampling(columns, settings, tmp_path):
    """With 40 ids the filters hold some back. The run crosses a tile's edge."""
    draw = random.Random(settings["seed"])
    model = small_model(seed=settings["seed"], vocab=40, layers=1, window=draw.choice([None, 5]))
    # Its own reply is the prompt, so that some of what it says next has been seen before.
    opening = open_device(model, "reference").generate([1], max_tokens=50, **settings).finish()
    ours = assert_unchanged(model, columns, opening.tokens, tmp_path, max_tokens=30, **settings)
    assert ours.tokens_per_pass > 1
    if not ours.repeated_steps and "top_p" not in settings:
        assert_passes_are_the_references(ours, columns, model.config.context)


@COLUMNS
@pytest.mark.parametrize("ending", ["length", "context", "stop", "cancelled"])
def test_each_ending_falls_among_the_hosts_guesses(columns, ending, tmp_path):
    settings = dict(top_k=1, temperature=0.5, max_tokens=3 + columns)
    if ending == "stop":
        model = small_model(vocab=4, layers=1, stop_ids=(3,))
        settings = dict(min_p=0.01, temperature=2.0)
        settings["seed"] = next(seeds_that_stop_in_a_guess(model, columns, settings))
        ours = assert_unchanged(model, columns, STOPPING_PROMPT, tmp_path, **settings)
    elif ending == "cancelled":
        assert_goes_on_after_a_halt(columns, tmp_path, **settings)
        return
    else:
        length = 61 if ending == "context" else 3
        ours = assert_unchanged(echo(context=64), columns, [7] * length, tmp_path, **settings)
    assert ours.stop_reason == ending and any(step.guessed for step in ours.steps)


def test_every_columns_candidates_are_drained_while_the_core_waits(tmp_path):
    """All 700 logits pass, which is more than a filter holds."""
    settings = dict(min_p=1e-9, temperature=8.0, max_tokens=4, seed=1)
    model = small_model(vocab=700, layers=1)
    first = open_device(model, "reference").generate([5, 5, 5], **settings).finish().tokens[0]
    ours = assert_unchanged(model, 3, [first, first, first, 5, 5], tmp_path, **settings)
    assert ours.logits_read >= 4 * 700


@pytest.mark.parametrize("how", ["reused", "restored", "prefilled"])
def test_the_drafter_knows_tokens_that_this_run_did_not_feed(how, tmp_path):
    model, prompt = small_model(vocab=6, layers=1), tokens(40, 6)
    with speculating(model, 3) as device:
        device.generate(
            [5, 4, 3, 2, 1, 0] * 3, max_tokens=5, speculate=True
        ).finish()  # To be forgotten.
        if how == "reused":
            device.generate(prompt[:-1], max_tokens=0).finish()
        elif how == "restored":
            earlier = open_device(model, "reference")
            earlier.generate(prompt[:-1], max_tokens=0).finish()
            earlier.save_state(tmp_path / "state")
            device.restore_state(tmp_path / "state")
        prefill = "reference" if how == "prefilled" else None
        ours = device.generate(
            prompt, max_tokens=20, temperature=0.5, prefill=prefill, speculate=True
        ).finish()
    assert ours.steps[0].position == len(prompt) - 1 and ours.tokens_per_pass > 1
    assert_passes_are_the_references(ours, 3, model.config.context)


def assert_goes_on_after_a_halt(columns, tmp_path, **settings):
    model, reference = echo(), open_device(echo(), "reference")
    with speculating(model, columns) as device:
        states = []
        for each in (device, reference):
            generation = each.generate([7, 7, 7], speculate=True, **settings)
            assert [next(generation).id for _ in range(2)] == [7, 7]
            generation.cancel()
            rest = each.generate([*each.tokens, 9, 2], max_tokens=6, speculate=True).finish()
            states.append(outcome(each, rest, tmp_path / "state"))
    assert states[0] == states[1]


@COLUMNS
def test_a_run_that_is_halted_among_the_guesses_goes_on_rightly(columns, tmp_path):
    assert_goes_on_after_a_halt(columns, tmp_path, max_tokens=40)


def test_kept_guesses_save_cycles():
    with speculating(echo(dim=64, hidden=256), 4, check=False) as device:
        on, off = (
            sum(step.cycles for step in device.generate([7], **settings).finish().steps[2:])
            for settings in ({"max_tokens": 26, "speculate": True}, {"max_tokens": 26})
        )
    assert on < 0.3 * off


def test_a_recurrent_model_does_not_speculate(tmp_path):
    model = small_model(family="mamba", vocab=3, layers=1)
    assert assert_unchanged(model, 2, [1, 1, 1], tmp_path, max_tokens=9).tokens_per_pass == 1


def test_the_commands_report_tokens_a_pass(cli, tmp_path):
    echo().save(tmp_path / "echo.safetensors")
    board = tmp_path / "board.py"
    board.write_text(
        "from dataclasses import replace\nfrom boards import TARGETS\nBASE = TARGETS['axi64']\n"
        "TARGET = replace(BASE, core=replace(BASE.core, columns=3, speculate=True, "
        "logit_filter=True))\n"
    )
    flags = [tmp_path / "echo.safetensors", "--board", board, "--token-ids", "7,7", "--json"]
    on_reference = ["run", "--backend", "reference"]
    for command in (["run"], on_reference, ["profile", "-o", tmp_path / "profile"]):
        report = cli(*command, *flags, "--max-tokens", 9, "--speculate")
        assert report["tokens_per_pass"] == 8 / 3
        passes = [(step["position"], step["tokens"], step["drafted"]) for step in report["steps"]]
        assert passes == [(0, 2, 0), (2, 3, 2), (5, 3, 2), (8, 2, 2)]
        assert all(
            (step["cycles"] is None) == (command == on_reference) for step in report["steps"]
        )
        assert cli(*command, *flags, "--max-tokens", 4)["tokens_per_pass"] == 1
    assert cli(*on_reference, *flags, "--max-tokens", 4)["steps"] == []


def test_every_target_with_several_columns_speculates():
    for target in TARGETS.values():
        assert target.core.speculate == (target.core.columns > 1), target.name


def test_one_column_cannot_speculate():
    assert not replace(TARGETS["axi512"].core, columns=1).speculate
    assert not resize(TARGETS["axi512"], {"columns": 1}).core.speculate
    with pytest.raises(InputError, match="--speculate needs at least 2 columns"):
        resize(TARGETS["axi64"], {"speculate": True})
