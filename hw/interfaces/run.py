"""How a run is controlled."""

from collections.abc import Iterator
from typing import Any

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw.interfaces.payloads import Payloads
from hw.interfaces.register_map import STOP_REGISTERS, Ending, Fault
from hw.lib.pipeline import flow

# An id is as wide as its register, so that no wrong one can pass for a right one.
PROMPT_TOKEN = data.StructLayout({"token": 31, "last": 1})
STOPS = data.ArrayLayout(data.StructLayout({"token": 31, "enable": 1}), len(STOP_REGISTERS))


def speculation_signature(payloads: Payloads) -> wiring.Signature:
    """Speculation, as seen by whoever controls a run.

    Members:
        enable: Guess during the run. It must hold until the end.
        forget: Pulses to make the drafter forget the conversation.
        ready: Low while it does so.
        recall: Between runs, tokens for the drafter to learn.
        guessed: High if the result on offer needed no pass of its own.
        drafted: The guesses that the drafter added to its pass, or 0 if it had none.
        host_guesses: While `enable` is low, takes all of a step's tokens but the first for guesses.
        samples: Each column's, in the pass of the result on offer.
        clipped: The columns of that pass in which a guess saturated.
    """
    return wiring.Signature(
        {
            "enable": Out(1),
            "forget": Out(1),
            "ready": In(1),
            "recall": Out(flow(payloads.token)),
            "guessed": In(1),
            "drafted": In(payloads.column),
            "host_guesses": Out(1),
            "samples": In(payloads.samples),
            "clipped": In(payloads.samples.length),
        }
    )


def earlier_column_ports(payloads: Payloads, direction: wiring.Flow) -> dict[str, wiring.Member]:
    """The logits of columns 1 and up, and the same with the samplers' noise."""
    return {
        "earlier_logits": direction(flow(payloads.logit)).array(payloads.earlier.length),
        "earlier_scores": direction(flow(payloads.scored)).array(payloads.earlier.length),
    }


def earlier_column_streams(source: Any, sink: Any) -> Iterator[tuple[Any, Any]]:
    """The streams of `earlier_column_ports` in two components, in pairs."""
    yield from zip(source.earlier_logits, sink.earlier_logits, strict=True)
    yield from zip(source.earlier_scores, sink.earlier_scores, strict=True)


def run_signature(payloads: Payloads) -> wiring.Signature:
    """A run, as seen by whoever controls it.

    Members:
        start: Pulses to begin a run.
        halt: Pulses to abandon it.
        all_logits: Run the classifier in every step, and not only in those that sample.
        position: The position of the next token. Add `extra_tokens + 1` for each result taken.
        has_budget: High while more tokens may be sampled.
        stops: Sampling an enabled one of these tokens ends the run.
        prompt: The tokens to feed. Generation follows the one marked `last`.
        results: One for each step.
        busy: High from the cycle after `start` until the run has ended and the memory is idle.
        fault: Why the last run failed, if it did.
        ending: Why it ended otherwise.
    """
    return wiring.Signature(
        {
            "start": Out(1),
            "halt": Out(1),
            "all_logits": Out(1),
            "position": Out(payloads.position),
            "has_budget": Out(1),
            "stops": Out(STOPS),
            "prompt": Out(stream.Signature(PROMPT_TOKEN)),
            "results": In(stream.Signature(payloads.result)),
            "busy": In(1),
            "fault": In(Fault),
            "ending": In(Ending),
        }
    )
