"""Flags that several commands share."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boards.core import CoreConfig
from model_tools.cli.command import at_least, target_named
from model_tools.system.terminal import printable

if TYPE_CHECKING:
    from boards.target import Target
    from llamaranth.backends.base import Step
    from llamaranth.generation import Generation
    from model_tools.models.loading import Model

_SOFTWARE_BACKENDS = ("rtl", "reference", "float")
_HARDWARE_BACKENDS = ("board", "uio", "litex")
# A setting has one name as a keyword, as a flag and in generation_config.json.
_SAMPLING_SETTINGS = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_board(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--board",
        metavar="NAME",
        default="axi512",
        help="a target's name, a board file or a build's report.json (default: %(default)s)",
    )


def add_core(parser: argparse.ArgumentParser) -> None:
    """The flags that resize `--board`'s core, beside `add_speculation`'s."""
    from hw.flags.core import add_core_arguments

    add_core_arguments(parser, without=["speculate"])


def core_flags(args: argparse.Namespace) -> list[str]:
    """Those of `add_core` that were given."""
    from hw.soc.sizing import flag

    names = [field.name for field in fields(CoreConfig) if field.name != "speculate"]
    return [
        flag(name) for name in (*names, "memory_mib", "chip") if getattr(args, name) is not None
    ]


def resized_target(args: argparse.Namespace) -> "Target":
    """`--board`, as `add_core`'s flags change it. With `--columns`, `--speculate` is one too."""
    from hw.flags.core import resize_target

    builds_speculation = True if args.speculate and (args.columns or 1) > 1 else None
    core_args = argparse.Namespace(**vars(args) | {"speculate": builds_speculation})
    return resize_target(target_named(args.board or "axi512"), core_args)


def core_title(target: "Target") -> str:
    """For a plot, which must say which core it is of even if flags have changed that."""
    core = target.core
    return f"{target.name} ({core.lanes} lanes x {core.columns}, {core.bus_width}-bit bus)"


def add_backend(
    parser: argparse.ArgumentParser, *, default: str = "rtl", hardware_only: bool = False
) -> None:
    names = _HARDWARE_BACKENDS if hardware_only else (*_SOFTWARE_BACKENDS, *_HARDWARE_BACKENDS)

    def backend(text: str) -> str:
        if text not in names and not text.lower().endswith(".py"):
            raise argparse.ArgumentTypeError(
                f"invalid choice: {text!r} (choose from {', '.join(names)}, or name a .py file)"
            )
        return text

    rtl = "" if hardware_only else "rtl is the generated Verilog under Verilator, "
    parser.add_argument(
        "--backend",
        metavar=f"{{{','.join(names)},FILE.py}}",
        type=backend,
        default=default,
        help=f"{rtl}board is on a serial port, uio on this machine's bus, litex behind "
        "litex_server, and FILE.py connects a Transport of yours (default: %(default)s)",
    )
    unnamed = "found" if hardware_only else "axi512 for rtl, and found on hardware"
    parser.add_argument(
        "--board",
        metavar="NAME",
        help="a target's name, a board file or a build's report.json; for litex, the SoC's csr.csv "
        f"(default: {unnamed})",
    )
    parser.add_argument(
        "--port",
        help="board's serial port (default: found on USB), uio's device, or litex_server's "
        "HOST:PORT",
    )


def add_max_tokens(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--max-tokens",
        metavar="N",
        type=at_least(0),
        default=default,
        help="new tokens at most (default: %(default)s)",
    )


def add_prompt(parser: argparse.ArgumentParser, *, max_tokens: int) -> None:
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT", default="", help="default: start from BOS")
    prompt.add_argument(
        "--token-ids", metavar="1,2,3", type=_token_ids, help="feed exactly these ids"
    )
    add_max_tokens(parser, max_tokens)
    parser.add_argument("--ignore-eos", action="store_true", help="do not stop at a stop token")
    parser.add_argument(
        "--prefill",
        choices=("reference",),
        help="compute all but the last prompt token on the reference, and load that state",
    )


def add_temperature(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--temperature", metavar="T", type=float, default=0.0, help="default: 0, which is greedy"
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="S", type=at_least(0), default=0)


def add_speculation(parser: argparse.ArgumentParser, *, default: bool) -> None:
    parser.add_argument(
        "--speculate",
        action=argparse.BooleanOptionalAction,
        default=default,
        help="get the same text from fewer passes over the weights, on a core that is built to "
        f"(default: {'on' if default else 'off'})",
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add_temperature(parser)
    add_seed(parser)
    add_shortlist(parser)
    add_penalties(parser)
    parser.add_argument(
        "--stop", metavar="TEXT", action="append", default=[], help="end before this; may repeat"
    )


def add_shortlist(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top-k",
        metavar="K",
        type=at_least(0),
        default=0,
        help="sample among the K likeliest tokens (default: 0, which is all)",
    )
    parser.add_argument(
        "--top-p",
        metavar="P",
        type=float,
        default=1.0,
        help="then among the fewest that have this share of the probability (default: 1)",
    )
    parser.add_argument(
        "--min-p",
        metavar="P",
        type=float,
        default=0.0,
        help="then among those with P times the probability of the likeliest (default: 0)",
    )


def add_penalties(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--repetition-penalty",
        metavar="R",
        type=float,
        default=1.0,
        help="above 1, makes the tokens of the prompt and the reply less likely (default: 1)",
    )
    parser.add_argument(
        "--presence-penalty",
        metavar="X",
        type=float,
        default=0.0,
        help="is taken from the logit of each token in the reply so far (default: 0)",
    )
    parser.add_argument(
        "--frequency-penalty",
        metavar="X",
        type=float,
        default=0.0,
        help="is taken from a token's logit for each time that it is in the reply (default: 0)",
    )


def generation_options(args: argparse.Namespace) -> dict[str, Any]:
    """`Device.generate`'s arguments, from those of its flags that the command has."""
    names = (
        *_SAMPLING_SETTINGS,
        "max_tokens",
        "seed",
        "stop",
        "ignore_eos",
        "prefill",
        "speculate",
    )
    return {name: getattr(args, name) for name in names if name in args}


def say_unused_sampling(model: "Model", args: argparse.Namespace) -> None:
    """Name each sampling setting of the model's generation_config.json that is not in use."""
    unused = []
    for name, value in model.sampling_defaults.items():
        if isinstance(value, list):
            unused.append(f"{name} (not implemented)")
        elif name not in _SAMPLING_SETTINGS:
            unused.append(f"{name} {value} (not implemented)")
        elif name not in args:
            unused.append(f"{name} {value} (a request's {name})")
        elif getattr(args, name) != value:
            unused.append(f"{name} {value} (--{name.replace('_', '-')} {value})")
    if unused:
        say(f"note: these settings of generation_config.json are not in use: {', '.join(unused)}.")


def input_files(model: "Model", args: argparse.Namespace) -> list[Path]:
    """What a command with MODEL, --board and --backend reads, and so must not replace."""
    named = (args.board, getattr(args, "backend", None))
    return [*model.files, *(Path(name) for name in named if name and os.path.isfile(name))]


def say(message: str) -> None:
    """On standard error, so that standard output holds only the result."""
    print(printable(message), file=sys.stderr)


def prefill_notice(prompt: Sequence[int]) -> str:
    return f"The reference, not the hardware, computed {len(prompt) - 1} prompt tokens."


def passes_remark(generation: "Generation") -> str:
    """What speculation gained, to follow other figures. Nothing if no guess was kept."""
    rate = generation.tokens_per_pass or 1
    return f", {rate:.2f} tokens a pass" if rate > 1 else ""


def steps_json(steps: Sequence["Step"]) -> list[dict[str, Any]]:
    """An entry for each pass, whose `tokens` include the guesses that were kept."""
    from llamaranth.backends.base import passes_of

    return [
        {
            "position": each[0].position,
            "tokens": sum(step.tokens for step in each),
            "cycles": each[0].cycles,
            "drafted": each[0].drafted,
        }
        for each in passes_of(steps)
    ]


def _token_ids(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be ids with commas between, not {text!r}") from None
