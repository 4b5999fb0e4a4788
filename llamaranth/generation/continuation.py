"""The work of continuing one prompt: runs on a back end, and the tokens and text that they give."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from llamaranth.backends.base import Backend, Request, Step
from llamaranth.backends.software import ReferenceBackend
from llamaranth.generation.host_sampler import HostSampler
from llamaranth.generation.sampling import SamplingRules, log_softmax
from llamaranth.generation.stop_strings import StopStrings
from llamaranth.history import History
from llamaranth.settings import Settings
from model_tools.errors import DeviceError
from model_tools.models.loading import Model
from model_tools.reference.sampler import temperature_units
from model_tools.tokenizer import TextStream

StopReason = Literal["length", "stop", "context", "cancelled"]


@dataclass(frozen=True)
class Token:
    """A generated token, and the text that it settles.

    Part of a character, or what may begin a stop string, waits for a later token. With
    `logprobs`, it has its `logprob`, and `top_logprobs` has the likeliest ids with theirs.
    """

    id: int
    text: str
    logprob: float | None = None
    top_logprobs: tuple[tuple[int, float], ...] = ()


class Continuation:
    """Continues `history`, and keeps it up to date. The attributes are those of `Generation`.

    Setting `cancelled` ends the work after the step under way. It is all that a second thread may
    do here.
    """

    def __init__(
        self, model: Model, backend: Backend, history: History, settings: Settings
    ) -> None:
        self.prompt_tokens: list[int] = list(history.tokens)
        self.tokens: list[int] = []
        self.text_pieces: list[str] = []
        self.steps: list[Step] = []
        self.stop_reason: StopReason | None = None
        self.saturations = 0
        self.cancelled = False
        self._model, self._backend = model, backend
        self._history, self._settings = history, settings
        self._stop_token: int | None = None
        self._sampler: HostSampler | None = None

    @property
    def logits_read(self) -> int | None:
        if not self._backend.hardware:
            return None
        return self._sampler.logits_read if self._sampler else 0

    @property
    def repeated_steps(self) -> int:
        return self._sampler.repeated_steps if self._sampler else 0

    def generate(self) -> Iterator[Token]:
        """Each token with its text. Once this has ended, the back end is not touched again."""
        tokenizer, stops = self._model.tokenizer, StopStrings(self._settings.stop_strings)
        if tokenizer is None:
            yield from self._sample()
            return

        decoder = TextStream(tokenizer, self.prompt_tokens)
        # While text is held back, so is a token, which will carry that text if nothing follows.
        waiting: Token | None = None
        with closing(self._sample()) as sampled:
            for token in sampled:
                piece = decoder.push(token.id)
                text = stops.push(piece) + stops.push_special(tokenizer.special_spelling(token.id))
                self.text_pieces.append(text)
                if waiting:
                    yield waiting
                waiting = replace(token, text=text)
                if stops.found:
                    break
                if piece and not stops.holds_text:
                    yield waiting
                    waiting = None

        rest = stops.push(decoder.flush())
        if self._stop_token is not None:
            rest += stops.push_special(tokenizer.special_spelling(self._stop_token))
        rest += stops.push("", last=True)
        self.text_pieces.append(rest)
        if stops.found:
            self.stop_reason = "stop"
        if waiting:
            yield replace(waiting, text=waiting.text + rest)

    def _sample(self) -> Generator[Token]:
        """Each new token, as yet with no text. Records the steps, and why they ended."""
        history, settings = self._history, self._settings
        stop_ids = () if settings.ignore_eos else self._model.config.stop_ids
        try:
            if settings.prefill:
                self._prefill()
            steps = self._start(stop_ids)
            if settings.speculate:
                steps = self._backend.as_passes(
                    steps, self.prompt_tokens, host_samples=settings.samples_on_host
                )
            with closing(steps):
                while not self.cancelled and (step := next(steps, None)):
                    self.steps.append(step if settings.logits else replace(step, logits=None))
                    history.cached += step.tokens
                    if step.sampled in stop_ids:
                        self._stop_token, self.stop_reason = step.sampled, "stop"
                        return
                    if step.sampled is not None:
                        history.tokens.append(step.sampled)
                        self.tokens.append(step.sampled)
                        yield self._token(step.sampled, step)
        except DeviceError:
            history.cached = 0  # Nothing vouches for the memory now.
            raise
        if len(self.tokens) == settings.max_tokens and history.cached >= len(self.prompt_tokens):
            self.stop_reason = "length"
        else:
            self.stop_reason = "cancelled" if self.cancelled else "context"

    def _start(self, stop_ids: Sequence[int]) -> Generator[Step]:
        """The steps from the first token that is not cached, sampled by the core or the host."""
        history, settings, config = self._history, self._settings, self._model.config
        request = Request(
            tokens=history.tokens[history.cached :],
            position=history.cached,
            budget=int(settings.max_tokens),
            temperature=temperature_units(settings.temperature),
            seed=int(settings.seed),
            stops=stop_ids,
            logits=settings.logits,
            earlier=history.tokens[: history.cached] if settings.speculate else None,
        )
        if not settings.samples_on_host:
            return self._run(request)
        rules = SamplingRules(
            repetition_penalty=float(settings.repetition_penalty),
            presence_penalty=float(settings.presence_penalty),
            frequency_penalty=float(settings.frequency_penalty),
            temperature=request.temperature,
            top_k=int(settings.top_k),
            top_p=float(settings.top_p),
            min_p=float(settings.min_p),
            seed=request.seed,
        )
        all_logits = settings.logits or settings.logprobs is not None
        self._sampler = HostSampler(
            rules, self.prompt_tokens, self._backend, config, all_logits=all_logits
        )
        return self._sampler.steps(self._run, request)

    def _run(self, request: Request) -> Generator[Step]:
        try:
            yield from self._backend.run(request)
        finally:
            self.saturations += self._backend.saturations

    def _token(self, sampled: int, step: Step) -> Token:
        if self._settings.logprobs is None:
            return Token(sampled, "")
        assert step.logits is not None
        logprobs = log_softmax(step.logits[-1, : self._model.config.sampled_vocab])
        likeliest = np.argsort(-logprobs, kind="stable")[: self._settings.logprobs]
        top = tuple(zip(likeliest.tolist(), logprobs[likeliest].tolist(), strict=True))
        return Token(sampled, "", float(logprobs[sampled]), top)

    def _prefill(self) -> None:
        """Compute all but the last token of the prompt on the reference, and load that cache."""
        tokens = self.prompt_tokens[:-1]
        if not tokens or self.cancelled:
            return
        reference = ReferenceBackend(self._model)
        for _ in reference.run(Request(tokens=tokens, position=0, budget=0)):
            if self.cancelled:
                return
        self._backend.import_state(reference.export_state(len(tokens)), len(tokens))
        self._history.cached = len(tokens)
