"""How to generate, checked before any device is needed."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from model_tools.errors import CapacityError, InputError
from model_tools.models.loading import Model
from model_tools.reference.sampler import temperature_units
from model_tools.tokenizer import Tokenizer

LARGEST_WORD = (1 << 32) - 1
# Of the presence and frequency penalties, either way, as in OpenAI's API.
LARGEST_PENALTY = 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `Device.generate`. Raises `InputError` for an impossible one."""

    max_tokens: int
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int = 0
    stop: str | Sequence[str] = ()
    ignore_eos: bool = False
    logits: bool = False
    logprobs: int | None = None
    prefill: str | None = None
    speculate: bool = False

    def __post_init__(self) -> None:
        words = {"--max-tokens": self.max_tokens, "--top-k": self.top_k, "--seed": self.seed}
        if self.logprobs is not None:
            words["logprobs"] = self.logprobs
        for flag, value in words.items():
            if not isinstance(value, Integral) or not 0 <= int(value) <= LARGEST_WORD:
                raise InputError(
                    f"{flag} must be a whole number from 0 to {LARGEST_WORD}, not {value!r}"
                )
        if not isinstance(self.temperature, Real):
            raise InputError(f"--temperature must be a number, not {self.temperature!r}")
        temperature_units(self.temperature)
        _check_range("--top-p", self.top_p, 0, 1)
        _check_range("--min-p", self.min_p, 0, 1)
        for flag, penalty in (
            ("--presence-penalty", self.presence_penalty),
            ("--frequency-penalty", self.frequency_penalty),
        ):
            _check_range(flag, penalty, -LARGEST_PENALTY, LARGEST_PENALTY)
        repetition = self.repetition_penalty
        if not isinstance(repetition, Real) or not 0 < repetition <= sys.float_info.max:
            raise InputError(
                f"--repetition-penalty must be a number above 0, not {repetition!r}. For no "
                "penalty, give 1."
            )
        if not isinstance(self.stop, Sequence) or not all(
            isinstance(text, str) and text for text in self.stop_strings
        ):
            raise InputError(f"each --stop must be text that is not empty, not {self.stop!r}")
        if self.prefill not in (None, "reference"):
            raise InputError(f"--prefill must be reference, not {self.prefill!r}")

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @property
    def samples_on_host(self) -> bool:
        """Whether each token takes more than the core's sampler, and so needs its logits."""
        penalised = self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty
        # The likeliest token is on every shortlist, so greedy runs need none.
        shortlisted = self.temperature and (self.top_k or self.top_p < 1 or self.min_p)
        return bool(self.max_tokens and (penalised or shortlisted or self.logprobs is not None))

    def check_model(self, model: Model) -> None:
        if self.stop_strings and not model.tokenizer:
            raise InputError(f"--stop needs text, and {model.name} has none. Give --tokenizer.")


def _check_range(flag: str, value: float, low: int, high: int) -> None:
    if not isinstance(value, Real) or not low <= value <= high:
        raise InputError(f"{flag} must be from {low} to {high}, not {value!r}")


def prompt_ids(model: Model, prompt: str | Sequence[int], context: int) -> list[int]:
    """The ids to feed for `prompt`, if they fit the vocabulary and `context`."""
    if not isinstance(prompt, str):
        given = list(prompt) if isinstance(prompt, Iterable) else [None]
        ids = [int(token) for token in given if isinstance(token, Integral)]
        if len(ids) < len(given) or isinstance(prompt, bytes):
            raise InputError("the prompt must be text, or a sequence of whole numbers.")
    elif model.tokenizer:
        _check_text_can_fit(model.tokenizer, prompt, context)
        ids = model.tokenizer.prompt_ids(prompt)
    elif not prompt and model.config.bos_id is not None:
        ids = [model.config.bos_id]
    else:
        raise InputError(f"{model.name} has no tokenizer. Give --tokenizer, or use --token-ids.")
    if not ids:
        raise InputError("--token-ids is empty. Give at least one id.")
    if len(ids) > context:
        raise CapacityError(
            f"the prompt has {len(ids)} tokens, and the context holds {context}. Shorten it."
        )
    model.config.check_tokens(ids)
    return ids


def _check_text_can_fit(tokenizer: Tokenizer, text: str, context: int) -> None:
    """Refuse a text that the longest tokens could not spell, before the cost of tokenising it."""
    if len(text) > context and len(text) > context * tokenizer.longest_token_chars:
        raise CapacityError(
            f"the prompt has {len(text):,} characters, and the context holds {context} tokens "
            f"of at most {tokenizer.longest_token_chars} characters each. Shorten it."
        )
