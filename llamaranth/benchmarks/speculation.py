"""Measure speculation on SmolLM2's greedy replies, for the tables of docs/speculation.md."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from boards import TARGETS
from boards.target import Target
from llamaranth.backends.base import Request, Step
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.backends.software import ReferenceBackend
from llamaranth.benchmarks.pages import markdown_table, rewrite_table
from llamaranth.chat import Chat
from llamaranth.device import open_device
from model_tools.cli.command import run_command
from model_tools.models.loading import Model, lay_out, load_model
from model_tools.reference.drafter import GuessTracker
from model_tools.system.files import read_text
from sim.estimate.cycles import CycleModel
from sim.estimate.memory import memory_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = Path(__file__).with_name("prompts.json")
MAX_TOKENS = 110
COLUMNS = (2, 3, 4)
EARLIER_TOKENS = 900
_FAILING_PASSES = 12


class GreedyReply(NamedTuple):
    """A stop token is among the `samples`, since it too takes a sample."""

    prompt: list[int]
    samples: list[int]


def passes(reply: GreedyReply, *, columns: int, context: int) -> list[tuple[int, int]]:
    """The position and the tokens of each pass after the prompt's, by the reference's drafter."""
    tracker = GuessTracker(reply.prompt, columns=columns, context=context)
    return [
        (position, 1 + len(tracker.waiting))
        for position, token in enumerate(reply.samples[:-1], len(reply.prompt))
        if not tracker.feed(token)
    ]


def tokens_per_pass(replies: Sequence[GreedyReply], *, columns: int, context: int) -> float:
    """Samples after each reply's first, over the passes that made them."""
    count = sum(len(passes(reply, columns=columns, context=context)) for reply in replies)
    return sum(len(reply.samples) - 1 for reply in replies) / count


def tokens_per_second(
    replies: Sequence[GreedyReply], cycles: CycleModel, target: Target, *, columns: int
) -> float:
    """By the estimate's cycles for each pass. With `columns` 1, the core does not speculate."""
    assert target.clock_mhz is not None
    core, memory = target.core, memory_of(target)
    cost = cache(lambda position, tokens: cycles.step(core, memory, position, tokens=tokens))
    total = sum(
        cost(*each)
        for reply in replies
        for each in passes(reply, columns=columns, context=core.max_context)
    )
    return target.clock_mhz * 1e6 * sum(len(reply.samples) - 1 for reply in replies) / total


def _greedy_replies(model: Model, prompts: Sequence[str]) -> list[GreedyReply]:
    replies = []
    with open_device(model, "reference") as device:
        for text in prompts:
            generation = Chat(device).send(text, max_tokens=MAX_TOKENS).finish()
            samples = [step.sampled for step in generation.steps if step.sampled is not None]
            replies.append(GreedyReply(generation.prompt_tokens, samples))
    return replies


def _passes_table(groups: Mapping[str, Sequence[GreedyReply]], context: int) -> str:
    def rates(columns: int) -> Iterator[str]:
        for replies in groups.values():
            yield f"{tokens_per_pass(replies, columns=columns, context=context):.2f}"

    return markdown_table(["Columns", *groups], ([str(n), *rates(n)] for n in COLUMNS))


def _boards_table(model: Model, groups: Mapping[str, Sequence[GreedyReply]]) -> str:
    rows = []
    for weights in ("int8", "int4"):
        cycles = CycleModel(model.quantise(weights).quantised)
        for target in TARGETS.values():
            if target.core.speculate and target.clock_mhz:
                columns = target.core.columns
                cases = [("All", 1), ("All", columns), ("edit", columns)]
                rates = (
                    tokens_per_second(groups[kind], cycles, target, columns=count)
                    for kind, count in cases
                    if kind in groups
                )
                rows.append([f"`{target.name}`, {weights}", *(f"{rate:.1f}" for rate in rates)])
    head = ["Tokens/s", "Without", "With", *["With, edit"] * ("edit" in groups)]
    return markdown_table(head, rows)


def _cycles_a_token(steps: Sequence[Step]) -> float:
    """The first step is the prompt's."""
    return sum(step.cycles or 0 for step in steps[1:]) / (len(steps) - 1)


def _rtl_rows(model: Model, prompt: list[int], *, with_failures: bool) -> Iterator[list[str]]:
    """Every row of every column is checked. The reference computes all but the prompt's last."""
    target, position = TARGETS["axi512"], len(prompt) - 1
    reference = ReferenceBackend(model)
    list(reference.run(Request(tokens=prompt[:-1], position=0, budget=0)))
    with closing(SimulatedBackend(target, lay_out(model, target), check=True)) as backend:
        backend.import_state(reference.export_state(position), position)

        def run(budget: int, earlier: Sequence[int] | None) -> list[Step]:
            request = Request(
                tokens=prompt[-1:],
                position=position,
                budget=budget,
                stops=model.config.stop_ids,
                earlier=earlier,
            )
            return list(backend.run(request))

        # Later steps only cost more, so the first is a lower bound on the reply's mean.
        without = _cycles_a_token(run(2, None))

        def row(title: str, steps: list[Step]) -> list[str]:
            count = sum(not step.guessed for step in steps[1:])
            figures = (len(steps) - 1, count, _cycles_a_token(steps), without)
            return [f"{title}, from position {position}", *(f"{each:,.0f}" for each in figures)]

        steps = run(MAX_TOKENS, prompt[:-1])
        yield row("An edit", steps)
        if with_failures:
            # Taught that id 0 follows each token of the reply, the drafter always guesses wrongly.
            misleading = [token for step in steps for token in (step.sampled or 0, 0)]
            yield row(
                "Every guess fails", run(1 + _FAILING_PASSES, (misleading * position)[:position])
            )


def _rtl_table(model: Model, edit: GreedyReply, others: Sequence[GreedyReply]) -> str:
    conversation = [token for reply in others for token in (*reply.prompt, *reply.samples)]
    earlier = (conversation * EARLIER_TOKENS)[:EARLIER_TOKENS]
    rows = [
        *_rtl_rows(model, edit.prompt, with_failures=False),
        *_rtl_rows(model, earlier + edit.prompt, with_failures=True),
    ]
    return markdown_table(["On `axi512`", "Tokens", "Passes", "Cycles a token", "Without"], rows)


def _tables(model: Model, prompts: Mapping[str, list[str]], *, rtl: bool) -> Iterator[str]:
    replies = {kind: _greedy_replies(model, texts) for kind, texts in prompts.items()}
    groups = {"All": [reply for each in replies.values() for reply in each], **replies}
    yield _passes_table(groups, model.config.context)
    yield _boards_table(model, groups)
    others = [reply for kind, each in replies.items() if kind != "edit" for reply in each]
    if rtl and replies.get("edit") and others:
        yield _rtl_table(model, replies["edit"][0], others)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "prompts",
        metavar="FILE.json",
        nargs="?",
        default=PROMPTS,
        help="an object with a list of prompts for each kind (default: ten of the project's)",
    )
    parser.add_argument("--page", metavar="FILE", type=Path, help="rewrite this page's tables")
    parser.add_argument(
        "--no-rtl", action="store_true", help="do not simulate the first prompt of the kind edit"
    )


def main(args: argparse.Namespace) -> None:
    prompts: dict[str, list[str]] = json.loads(read_text(args.prompts))
    for table in _tables(load_model(MODEL), prompts, rtl=not args.no_rtl):
        print(table, flush=True)
        if args.page:
            rewrite_table(args.page, table)


if __name__ == "__main__":
    prog = "python -m llamaranth.benchmarks.speculation"
    run_command(add_arguments, main, prog=prog, description=__doc__)
