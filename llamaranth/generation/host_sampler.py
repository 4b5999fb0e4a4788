"""Takes the sampler's place, for the settings that the core does not have."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from llamaranth.backends.base import Backend, QueriedStep, Request, Step
from llamaranth.generation.filtering import choose_from, queries
from llamaranth.generation.sampling import Occurrences, SamplingRules, choose
from model_tools.config import ModelConfig
from model_tools.formats import WIDE
from model_tools.reference.drafter import GuessTracker
from model_tools.reference.logit_filter import LogitQuery

_Run = Callable[[Request], Generator[Step]]


class HostSampler:
    """Continues `prompt` on `backend`, and fetches as few logits as that allows.

    With `all_logits` it fetches all, and each step that sampled has them. `logits_read` counts
    those fetched, and `repeated_steps` the steps that ran again because they were too few.

    If the core has a filter in every column, the host guesses as the core's drafter would.
    """

    def __init__(
        self,
        rules: SamplingRules,
        prompt: Sequence[int],
        backend: Backend,
        config: ModelConfig,
        *,
        all_logits: bool,
    ) -> None:
        self.logits_read = self.repeated_steps = 0
        self._rules, self._occurrences, self._backend = rules, Occurrences(prompt), backend
        self._vocab, self._can_repeat = config.sampled_vocab or config.vocab, not config.recurrent
        self._filters = backend.has_logit_filter and not all_logits
        # The latest pass that had a query: its steps that are still to be taken, and the query.
        self._checked: Generator[Step] | None = None
        self._query: LogitQuery | None = None

    def steps(self, run: _Run, request: Request) -> Generator[Step]:
        """What `run(request)` would give with this sampler in the core: a run for each pass.

        A step that is repeated goes straight to the back end, so `run` sees each position once.
        """
        *opening, token = request.tokens
        if opening:
            # On their own, so that they cost no pass of the classifier.
            yield from run(replace(request, tokens=opening, budget=0))
        first = request.position + len(opening)
        tracker = self._guess_tracker(request)
        try:
            for position in range(first, min(first + request.budget, self._backend.context)):
                step, guesses = None, []
                if tracker and position > first:
                    step = self._take_checked() if tracker.waiting[:1] == [token] else None
                    tracker.feed(token, saturates=step is None)
                    guesses = tracker.waiting
                if step is None:
                    single = replace(request, tokens=[token], position=position)
                    step = self._sample(run, single, guesses)
                assert step.sampled is not None
                token = step.sampled
                self._occurrences.add_generated(token)
                yield step
        finally:
            self._end_pass()

    def _guess_tracker(self, request: Request) -> GuessTracker | None:
        if request.earlier is None or not (self._filters and self._backend.guess_columns):
            return None
        columns, context = 1 + self._backend.guess_columns, self._backend.context
        return GuessTracker([*request.earlier, *request.tokens], columns=columns, context=context)

    def _end_pass(self) -> None:
        """Reject the guesses that are left."""
        checked, self._checked = self._checked, None
        if checked:
            checked.close()

    def _take_checked(self) -> Step | None:
        """The step of the latest pass's next guess, unless that needs a pass of its own."""
        step = next(self._checked, None) if self._checked else None
        token = None if step is None else self._choose(step)
        if step is None or token is None:
            return None
        return Step(position=step.position, tokens=1, cycles=0, sampled=token, guessed=True)

    def _choose(self, step: Step) -> int | None:
        assert isinstance(step, QueriedStep) and step.sampled is not None and self._query
        self.logits_read += len(step.selection.ids)
        return choose_from(
            step.selection,
            self._rules,
            self._occurrences,
            position=step.position,
            vocab=self._vocab,
            core_sample=step.sampled,
            marks=self._query.marks,
        )

    def _sample(self, run: _Run, request: Request, guesses: Sequence[int]) -> Step:
        """The step that feeds the request's one token, with the cycles of every try at it."""
        self._end_pass()
        tries = []
        if self._filters:
            tries = queries(
                self._rules,
                self._occurrences,
                vocab=self._vocab,
                can_repeat=self._can_repeat,
                guesses=guesses,
            )
        cycles = 0
        for query in tries:
            self._query = query
            self._checked = run(replace(request, budget=1, query=query, guesses=tuple(guesses)))
            step = next(self._checked)
            if not guesses:
                next(self._checked, None)  # The run ends.
            cycles += step.cycles or 0
            if (token := self._choose(step)) is not None:
                return Step(
                    position=step.position,
                    tokens=1,
                    cycles=cycles,
                    sampled=token,
                    drafted=len(guesses),
                )
            self._end_pass()
            self.repeated_steps += 1
            run = self._backend.run

        step = _only_step(run, replace(request, budget=0, logits=True))
        assert step.logits is not None
        self.logits_read += step.logits.shape[-1]
        ids, logits = np.arange(self._vocab), WIDE.from_real(step.logits[-1, : self._vocab])
        token = choose(ids, logits, self._rules, self._occurrences, position=request.position)
        return replace(step, cycles=step.cycles and step.cycles + cycles, sampled=token)


def _only_step(run: _Run, request: Request) -> Step:
    with closing(run(request)) as steps:
        [step] = steps
    return step
