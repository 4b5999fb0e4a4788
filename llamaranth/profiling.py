"""One simulated run, with where its cycles went."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from boards.target import Target
from hw.soc.platforms import platform_of
from llamaranth.backends.base import passes_of
from llamaranth.backends.simulated import SimulatedBackend
from llamaranth.device import Device
from llamaranth.generation import Generation
from model_tools.evaluate.roofline import step_macs, step_payload, weight_payload
from model_tools.models.loading import Model
from model_tools.quantised import QuantisedModel
from model_tools.stream.layout import Stream
from sim.instruments import Instruments
from sim.plots.roofline import PassWork
from sim.profiler import Span, decode_spans
from sim.unit_profile import TrackStretch, decode_stretches

# About as many as can be told apart across a page.
_PICTURE_STRETCHES = 200


@dataclass(frozen=True, kw_only=True)
class Profile:
    """`spans` are the bus's, and `stretches` the units'. Both end with the last pass."""

    generation: Generation
    spans: list[Span]
    stretches: list[TrackStretch]

    @property
    def cycles(self) -> int:
        return sum(span.cycles for span in self.spans)

    def layer_window(self, layer: int) -> range:
        """The cycles that the array spends on `layer` in the last pass."""
        last = self.spans[-1].step
        own = [each for each in self.stretches if (each.step, each.layer) == (last, layer)]
        return range(own[0].start, max(each.end for each in own))


def profile_run(
    model: Model,
    target: Target,
    stream: Stream,
    prompt: Sequence[int],
    *,
    detail: range | None = None,
    **settings: Any,
) -> Profile:
    """`settings` are for `Device.generate`.

    The stretches are fine enough for a picture of the cycles of `detail`, or else of any layer.
    """
    bytes_per_cycle = min(platform_of(target).memory.bytes_per_cycle, target.core.lanes)
    layer_bytes = weight_payload(model.quantised, classifier=False) / model.config.layers
    shown_cycles = len(detail) if detail else layer_bytes / bytes_per_cycle
    instruments = Instruments(
        probes=True, cycles=detail, gap_cycles=int(shown_cycles / _PICTURE_STRETCHES)
    )
    backend = SimulatedBackend(target, stream, instruments=instruments)
    with Device(model, backend) as device:
        generation = device.generate(prompt, **settings).finish()
        spans = decode_spans(backend.simulator.take_profile())
        stretches = decode_stretches(backend.simulator.take_stretches())
    passes = len(passes_of(generation.steps))
    return Profile(
        generation=generation,
        spans=[span for span in spans if span.step < passes],
        stretches=[stretch for stretch in stretches if stretch.step < passes],
    )


def pass_work(generation: Generation, model: QuantisedModel) -> dict[str, list[PassWork]]:
    """The run's passes by kind, for a roofline."""
    kinds: dict[str, list[PassWork]] = {"Prompt": [], "One new token": [], "With kept guesses": []}
    prompt, single, several = kinds.values()
    for steps in passes_of(generation.steps):
        first, tokens = steps[0], sum(step.tokens for step in steps)
        samples = sum(step.sampled is not None for step in steps)
        work = PassWork(
            macs=step_macs(model, first.position, tokens, samples=samples),
            payload_bytes=step_payload(model, first.position, tokens, classifier=samples > 0),
            cycles=first.cycles or 0,
        )
        in_prompt = first.position < len(generation.prompt_tokens)
        (prompt if in_prompt else several if tokens > 1 else single).append(work)
    return kinds
