"""An order's choices, generated one after another, as the pieces that a reply is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from llamaranth import Device, Generation, Token
from llamaranth.server.figures import Figures, reply_figures
from llamaranth.server.log import log
from llamaranth.server.logprobs import ScoredToken, TokenLabels, token_from_logits
from llamaranth.server.parsing import Order
from llamaranth.server.prompts import Prompt, served_tokenizer
from llamaranth.settings import LARGEST_WORD
from model_tools.tokenizer import TextStream

# How far past its expected place a token's text is looked for in the prompt.
_MAX_SKIPPED_CHARS = 16


@dataclass(frozen=True, kw_only=True)
class ChoiceDelta:
    """More of choice `index`. Its last has the `finish_reason` and the fields after that."""

    index: int
    text: str = ""
    scored: list[ScoredToken] = field(default_factory=list)
    finish_reason: str | None = None
    completion_tokens: int = 0
    speed: Figures | None = None


class ChoiceRunner:
    """Runs `order` on `device`. Choice `k` of each prompt has the order's seed plus `k`."""

    def __init__(self, order: Order, device: Device) -> None:
        self._order, self._device = order, device
        self._tokenizer = served_tokenizer(device.model)
        self._labels = TokenLabels(self._tokenizer)
        self._generation: Generation | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Stop when the step under way ends. Any thread may call this."""
        self._cancelled = True
        generation = self._generation
        if generation:
            generation.cancel()

    def deltas(self) -> Iterator[ChoiceDelta]:
        order, warned = self._order, False
        for index in range(order.choices):
            prompt = order.prompts[index // order.n]
            seed = (order.settings.seed + index % order.n) & LARGEST_WORD
            settings = replace(order.settings, seed=seed, logits=order.scores_prompts)
            generation = self._generation = self._device.generate(prompt.ids, **vars(settings))
            if self._cancelled:
                generation.cancel()
                return
            yield from self._choice(index, prompt, generation)
            if generation.saturation_warning and not warned:
                log.warning("%s", generation.saturation_warning)
                warned = True
        self._generation = None  # Its logits need not wait for a client that reads slowly.

    def _choice(self, index: int, prompt: Prompt, generation: Generation) -> Iterator[ChoiceDelta]:
        order = self._order
        first = next(generation, None)  # Once it is here, the whole prompt has been fed.
        if self._cancelled:
            return
        text = self._tokenizer.decode(prompt.ids) if prompt.text is None else prompt.text
        if order.echo:
            scored = self._scored_prompt(text, generation) if order.scores_prompts else []
            yield ChoiceDelta(index=index, text=text, scored=scored)

        # A token's own place, which is ahead of the text while a stop string may be starting.
        offset, decoder = len(text), TextStream(self._tokenizer, prompt.ids)
        for token in chain([first] if first else [], generation):
            scored = []
            if order.settings.logprobs is not None:
                scored = [self._labels.scored(token, offset)]
                offset += len(decoder.push(token.id))
            yield ChoiceDelta(index=index, text=token.text, scored=scored)
        yield ChoiceDelta(
            index=index,
            scored=self._scored_stop_token(generation, offset) if order.scores_prompts else [],
            finish_reason="stop" if generation.stop_reason == "stop" else "length",
            completion_tokens=len(generation.tokens),
            speed=reply_figures(generation, self._device),
        )

    def _scored_prompt(self, text: str, generation: Generation) -> list[ScoredToken]:
        """Each token after the first is scored by the logits of the position before it."""
        ids, top = generation.prompt_tokens, self._order.settings.logprobs or 0
        vocab = self._device.model.config.sampled_vocab
        rows = (row for step in generation.steps if step.logits is not None for row in step.logits)
        decoder = TextStream(self._tokenizer)
        scored, offset = [], 0
        for position, token_id in enumerate(ids):
            token = Token(token_id, "")
            if position:
                token = token_from_logits(token_id, next(rows)[:vocab], top)
            scored.append(self._labels.scored(token, offset))
            piece = decoder.push(token_id) or self._tokenizer.special_spelling(token_id)
            offset += _chars_taken(text, offset, piece)
        return scored

    def _scored_stop_token(self, generation: Generation, offset: int) -> list[ScoredToken]:
        """Evaluation harnesses drop the last entry as the generated one, so it must be there."""
        config, settings = self._device.model.config, self._order.settings
        step = generation.steps[-1] if generation.steps else None
        if not step or settings.ignore_eos or step.sampled not in config.stop_ids:
            return []
        assert step.sampled is not None and step.logits is not None
        logits = step.logits[-1, : config.sampled_vocab]
        token = token_from_logits(step.sampled, logits, settings.logprobs or 0)
        return [self._labels.scored(token, offset)]


def _chars_taken(text: str, offset: int, piece: str) -> int:
    """How much of `text`, from `offset`, a token's `piece` stands for.

    The tokenizer may have added the piece, as it does BOS, or a space before it. It may also have
    dropped or normalised some text, and then the next piece that is unchanged makes up for that.
    """
    for form in (piece, piece.removeprefix(" ")):
        if text.startswith(form, offset):
            return len(form)
    start = text.find(piece, offset, offset + len(piece) + _MAX_SKIPPED_CHARS)
    return 0 if start < 0 else start + len(piece) - offset
