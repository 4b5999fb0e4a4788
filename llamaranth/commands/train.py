"""Train a new small model and its tokenizer, or fine-tune any model."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamaranth.commands import options
from model_tools.cli.model_flags import add_classifier_argument
from model_tools.errors import InputError
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from model_tools.config import ModelConfig
    from model_tools.train.sources import Source

MAX_SAMPLE_TOKENS = 1 << 27
MAX_CONTEXT = 1 << 20
MAX_VOCAB = 1 << 20

# The defaults that --from changes: a new model's, then its own. None means that it has no say.
_DEFAULTS = {
    "family": ("llama", None),
    "state_size": (16, None),
    "dim": (64, None),
    "hidden": (172, None),
    "layers": (5, None),
    "heads": (8, None),
    "kv_heads": (4, None),
    "vocab": (512, None),
    "steps": (2800, 500),
    "learning_rate": (0.01, 0.0005),
}
# Where a new model's family has other defaults. None means that it has no such thing.
_FAMILIES: dict[str, dict[str, int | None]] = {
    "llama": {"state_size": None},
    "xlstm": {"state_size": None, "kv_heads": None, "heads": 4, "layers": 4},
    "mamba": {"heads": None, "kv_heads": None, "hidden": 128, "layers": 4},
}


def _between(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}, not {text}")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags. The default shape is the bundled model's."""
    size = _between(int, 1, 2**31 - 1)
    sample_count = _between(int, 1, MAX_SAMPLE_TOKENS)
    vocab_size = _between(int, 258, MAX_VOCAB)
    for flag, meaning in (
        ("--text", "texts, with <|endoftext|> between any documents"),
        ("--conversations", 'JSON Lines, each {"messages": [...]}, for a model that can chat'),
    ):
        parser.add_argument(
            flag, type=Path, metavar="FILE", nargs="+", action="extend", default=[], help=meaning
        )
    parser.add_argument("--teacher", metavar="MODEL", help="a model to sample the text from")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder to write. With --from it may also be a file, X.safetensors",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument(
        "--board",
        metavar="NAME",
        help="first say how fast the model will run on this target, or refuse if it cannot fit",
    )

    parser.add_argument(
        "--tokenizer", type=Path, metavar="FILE", help="that of --from, or else the teacher's"
    )

    progress = parser.add_argument_group("progress", "After Ctrl-C, the same command goes on.")
    progress.add_argument("--log", type=Path, metavar="FILE.csv", help="write each step's loss")
    progress.add_argument(
        "--validate-every",
        type=size,
        default=200,
        metavar="N",
        help="steps between measuring the held-out loss and saving progress (default: %(default)s)",
    )
    progress.add_argument(
        "--resume",
        action="store_true",
        help="refuse to start afresh if there is nothing to go on from",
    )

    tuning = parser.add_argument_group("fine-tuning")
    tuning.add_argument(
        "--from",
        dest="source",
        nargs="?",
        const="",
        metavar="MODEL",
        help="start from this model, and keep its shape and tokenizer (alone: the bundled model)",
    )
    tuning.add_argument(
        "--weights",
        choices=("int8", "int4"),
        help="train through this rounding, and write the quantised model",
    )
    add_classifier_argument(tuning)

    teacher = parser.add_argument_group("teacher")
    teacher.add_argument(
        "--save-samples", type=Path, metavar="FILE", help="keep the samples, for a later --text"
    )
    shape, schedule = parser.add_argument_group("shape"), parser.add_argument_group("schedule")
    shape.add_argument("--family", choices=_FAMILIES, help="the kind of block (default: llama)")
    for group, flag, kind, default, meaning in (
        (teacher, "--sample-tokens", sample_count, 1_500_000, "tokens to sample, at least"),
        (teacher, "--temperature", _between(float, 0.01, 10), 0.8, "sampling temperature"),
        (shape, "--dim", size, None, "width of the residual stream"),
        (shape, "--hidden", size, None, "width of the feed-forward, or a Mamba's channels"),
        (shape, "--layers", _between(int, 1, 4096), None, "layers"),
        (shape, "--heads", size, None, "query heads"),
        (shape, "--kv-heads", size, None, "key and value heads"),
        (shape, "--state-size", size, None, "states in each of a Mamba's channels"),
        (shape, "--vocab", vocab_size, None, "tokens, with 256 bytes, BOS and EOS"),
        (shape, "--context", _between(int, 2, MAX_CONTEXT), 512, "positions"),
        (schedule, "--steps", size, None, "optimiser steps"),
        (schedule, "--batch", size, 4, "windows of the context in a step"),
        (schedule, "--learning-rate", _between(float, 1e-9, 1), None, "the peak rate"),
        (schedule, "--seed", _between(int, 0, 2**63 - 1), 0, "seed of every random choice"),
    ):
        shown = _default_in_words(flag[2:].replace("-", "_"), default)
        group.add_argument(
            flag, type=kind, default=default, metavar="N", help=f"{meaning} (default: {shown})"
        )


def _default_in_words(name: str, default: float | None) -> str:
    new, tuned = _DEFAULTS.get(name, (default, None))
    words = f"{new}, or {tuned} with --from" if tuned else str(new)
    for family, own in _FAMILIES.items():
        if own.get(name):
            words += f", {own[name]} for {family}"
    return words


def main(args: argparse.Namespace) -> None:
    """Train, write the model, and print the result. Progress goes to standard error."""
    _settle(args)
    result = {"output": str(args.output), **_train(args)}
    summary = (
        "Wrote {output}: {parameters:,} parameters, trained on {trained_tokens:,} tokens from a "
        "corpus of {corpus_tokens:,}. Held-out perplexity: {held_out_perplexity:.3f}"
    )
    summary += "." if args.source is None else ", from {starting_perplexity:.3f}."
    print(json.dumps(result) if args.json else printable(summary.format(**result)))


def _settle(args: argparse.Namespace) -> None:
    """Refuse flags that would do nothing, and fill in the defaults that depend on --from."""
    if bool(args.text or args.conversations) == (args.teacher is not None):
        raise InputError(
            "the text comes either from --text and --conversations, or from --teacher. Give one."
        )
    is_new = args.source is None
    for name in ("weights", "classifier"):
        if getattr(args, name) and is_new:
            raise InputError(
                f"--{name} needs --from MODEL. Train in float first, and then fine-tune that model."
            )
    # Either flag asks for a quantised model.
    args.weights = args.weights or (args.classifier and "int8")
    args.classifier = args.classifier or "int8"
    if args.teacher is None and (args.save_samples or (args.tokenizer and is_new)):
        raise InputError("--tokenizer and --save-samples need --teacher. Leave them out.")
    family = args.family or "llama"
    for name, (new, tuned) in _DEFAULTS.items():
        default = _FAMILIES[family].get(name, new) if is_new else tuned
        if getattr(args, name) is None:
            setattr(args, name, default)
        elif default is None:
            cause = f"--family {family} has none" if is_new else "--from keeps the model's shape"
            raise InputError(f"--{name.replace('_', '-')}: {cause}. Leave the flag out.")


def _train(args: argparse.Namespace) -> dict[str, Any]:
    from model_tools.models.loading import load_float
    from model_tools.train.families import Architecture, config_of, settings_of
    from model_tools.train.fitting import Schedule
    from model_tools.train.new_model import train_new
    from model_tools.train.progress import Monitoring
    from model_tools.train.tuning import fine_tune

    schedule = Schedule(
        steps=args.steps, batch=args.batch, learning_rate=args.learning_rate, seed=args.seed
    )
    monitoring = Monitoring(
        validate_every=args.validate_every, log=args.log, must_resume=args.resume
    )
    if args.source is None:
        names = ("dim", "hidden", "layers", "vocab", "context", "heads", "kv_heads", "state_size")
        sizes = {name: getattr(args, name) or 0 for name in names}
        architecture = Architecture(family=args.family, **sizes)
        on_board = _check_board(config_of(settings_of(architecture)), args)
        return train_new(architecture, _source(args), schedule, args.output, monitoring) | on_board
    start = load_float(args.source or None, "--from", tokenizer=args.tokenizer)
    on_board = _check_board(start.config, args)
    figures = fine_tune(
        start,
        _source(args),
        schedule,
        args.output,
        monitoring,
        context=args.context,
        rounding=args.weights,
        classifier=args.classifier,
    )
    return figures | on_board


def _check_board(config: "ModelConfig", args: argparse.Namespace) -> dict[str, Any]:
    """Say how the model will run on --board, and return what that adds to the result."""
    if args.board is None:
        return {}
    from llamaranth.forecast import forecast
    from model_tools.system.files import check_outputs

    check_outputs([args.save_samples, args.log], inputs=[args.board])
    expected = forecast(
        config,
        args.board,
        output=args.output,
        weights=args.weights,
        classifier=args.classifier,
        is_new=args.source is None,
    )
    options.say(expected.text)
    return {"board": expected.figures}


def _source(args: argparse.Namespace) -> "Source":
    from model_tools.models.loading import load_float
    from model_tools.train.sources import Files, TeacherSamples

    if args.teacher is None:
        return Files(args.text, args.conversations)
    # With --from, --tokenizer is that model's.
    tokenizer = args.tokenizer if args.source in (None, args.teacher) else None
    return TeacherSamples(
        teacher=load_float(args.teacher, "--teacher", tokenizer=tokenizer),
        tokens=args.sample_tokens,
        longest=args.context,
        temperature=args.temperature,
        seed=args.seed,
        save_to=args.save_samples,
    )
