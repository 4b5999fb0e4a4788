"""Command-line flags that resize a target's core: one for each field of `CoreConfig`."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from typing import get_type_hints

from boards.core import CoreConfig
from boards.target import Target
from hw.flags.chip import add_chip_argument, on_chip
from hw.soc.sizing import flag, resize

_HELP = {
    "lanes": "weight bytes that the MAC array takes a cycle",
    "columns": "vectors that the MAC array multiplies by each weight",
    "bus_width": "data bits of the AXI master, or of all of them together",
    "ports": "AXI masters that share an IP core's bus: 1, 2 or 4",
    "axi3": "keep an IP core's masters to AXI3, as a Zynq-7000 needs",
    "address_width": "address bits of the AXI4 master",
    "buffer_words": "depth of the weight buffer, in words of `lanes` bytes",
    "burst_words": "words in the longest read burst",
    "program_depth": "instructions in the longest program",
    "max_dim": "largest model dimension",
    "max_hidden": "largest feed-forward dimension",
    "max_head_dim": "largest head",
    "max_vocab": "largest vocabulary",
    "max_context": "longest context",
    "head_norms": "build the norms on Q and K heads that Qwen3 needs",
    "recurrent": "build the operations that xLSTM and Mamba need",
    "sleep": "disable the registers of idle units: less power, but harder to route",
    "logit_filter": "build the filter that spares a sampling host most of the logits",
    "speculate": "let idle columns check guesses, for several tokens a pass",
    "result_depth": "results that may wait for the host before the core pauses",
}


def add_core_arguments(parser: argparse.ArgumentParser, *, without: Collection[str] = ()) -> None:
    """Add the flags, but for the fields in `without`. A boolean one also gets a `--no-` form."""
    group = parser.add_argument_group("the core", "Each defaults to the board's own value.")
    types = get_type_hints(CoreConfig)
    for name in (field.name for field in fields(CoreConfig) if field.name not in without):
        words = name.replace("_", " ")
        if types[name] is bool:
            text = _HELP.get(name, f"build the core with {words}, or without")
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=text)
        else:
            group.add_argument(flag(name), type=int, metavar="N", help=_HELP.get(name, words))
    group.add_argument(
        "--memory-mib",
        type=int,
        metavar="N",
        help="memory that an IP core may use for its stream and its cache",
    )
    add_chip_argument(parser)


def resize_target(target: Target, args: argparse.Namespace) -> Target:
    """`target` as the flags change it. See `hw.soc.sizing.resize`."""
    given = {field.name: getattr(args, field.name) for field in fields(CoreConfig)}
    chosen = {name: value for name, value in given.items() if value is not None}
    return resize(on_chip(target, args.chip), chosen, memory_mib=args.memory_mib)
