"""The integer reference and the float model, run as the core would run them."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boards.core import CoreConfig
from llamaranth.backends.base import Backend, Request, Step
from model_tools.errors import InputError, UnsupportedError
from model_tools.formats import TILE, WIDE
from model_tools.models.loading import Model
from model_tools.reference import CacheState, Reference
from model_tools.reference.drafter import GuessTracker
from model_tools.reference.sampler import sample


class SoftwareBackend(Backend):
    """Samples exactly as the core does. A step is up to a tile, so a long prompt can be ended."""

    def __init__(self, model: Model) -> None:
        self._config, self.context = model.config, model.config.context
        self._step_tokens = TILE

    @abstractmethod
    def _feed(self, tokens: Sequence[int], position: int, skip: int) -> NDArray[np.float32]:
        """Logits for all of `tokens` but the first `skip`."""

    def run(self, request: Request) -> Generator[Step]:
        tokens, position, budget = request.tokens, request.position, request.budget
        self.saturations, most = 0, self._step_tokens
        while len(tokens) > most:
            logits = self._feed(tokens[:most], position, 0 if request.logits else most)
            yield Step(position=position, tokens=most, logits=logits if request.logits else None)
            tokens, position = tokens[most:], position + most
        while position < self.context:
            logits = self._feed(
                tokens, position, 0 if request.logits else len(tokens) - (budget > 0)
            )
            sampled = None
            if budget:
                sampled = sample(
                    WIDE.from_real(logits[-1, : self._config.sampled_vocab]),
                    temperature=request.temperature,
                    seed=request.seed,
                    position=position + len(tokens) - 1,
                )
            kept = logits if request.logits else None
            yield Step(position=position, tokens=len(tokens), sampled=sampled, logits=kept)
            if sampled is None or budget == 1 or sampled in request.stops:
                return
            tokens, position, budget = [sampled], position + len(tokens), budget - 1


class ReferenceBackend(SoftwareBackend):
    """With a `core`, a generation that speculates gets the passes that this core would take."""

    software_name = "the integer reference"

    def __init__(self, model: Model, core: CoreConfig | None = None) -> None:
        super().__init__(model)
        self._reference = Reference(model.quantised)
        self._columns = core.columns if core and not model.config.recurrent else 1
        self._core = core
        self._last_feed_saturated = False

    def as_passes(
        self, steps: Generator[Step], prompt: Sequence[int], *, host_samples: bool
    ) -> Generator[Step]:
        core = self._core
        guesses = core and core.speculate and (core.logit_filter or not host_samples)
        columns = self._columns if guesses else 1
        tracker, token = GuessTracker(prompt, columns=columns, context=self.context), None
        self._step_tokens = TILE - TILE % self._columns
        try:
            with closing(steps):
                for step in steps:
                    if token is None:
                        yield from _cut(step, self._columns)
                    elif tracker.feed(token, saturates=self._last_feed_saturated):
                        yield replace(step, guessed=True)
                    else:
                        yield replace(step, drafted=len(tracker.waiting))
                    token = step.sampled
        finally:
            self._step_tokens = TILE

    def _feed(self, tokens: Sequence[int], position: int, skip: int) -> NDArray[np.float32]:
        reference, before = self._reference, self._reference.saturations.count
        reference.position, reference.observer = position, self.observer
        logits = reference.feed(tokens, skip=skip)
        self.saturations += reference.saturations.count - before
        self._last_feed_saturated = reference.saturations.count > before
        return WIDE.to_float32(logits)

    def holds(self, positions: int) -> bool:
        return self._reference.held == positions

    def export_state(self, positions: int) -> CacheState:
        self._reference.position = positions
        return self._reference.export_state()

    def import_state(self, state: CacheState, positions: int) -> None:
        self._reference.import_state(state, positions)


def _cut(step: Step, columns: int) -> Iterator[Step]:
    """A prompt's step, as steps of `columns` tokens at most."""
    for first in range(0, step.tokens, columns):
        end = min(first + columns, step.tokens)
        yield Step(
            position=step.position + first,
            tokens=end - first,
            sampled=step.sampled if end == step.tokens else None,
            logits=None if step.logits is None else step.logits[first:end],
        )


class FloatBackend(SoftwareBackend):
    software_name = "the float model"
    has_integer_state = False

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if model.checkpoint is None:
            raise InputError(
                f"--backend float needs a float checkpoint, and {model.name} is quantised. "
                "Give the checkpoint that it was exported from."
            )
        from model_tools.float_model.model import FloatModel

        self._model, self._held = FloatModel(model.checkpoint), 0

    def _feed(self, tokens: Sequence[int], position: int, skip: int) -> NDArray[np.float32]:
        self._model.rewind(position)
        self._held = 0
        logits = self._model.feed(tokens)
        self._held = self._model.position
        return logits[skip:]

    def holds(self, positions: int) -> bool:
        return self._held == positions

    def export_state(self, positions: int) -> CacheState:
        raise UnsupportedError("the float model's cache has no integer form")

    def import_state(self, state: CacheState, positions: int) -> None:
        raise UnsupportedError("the float model cannot continue from an integer cache")
