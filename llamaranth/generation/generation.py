"""One prompt's continuation, as its reader sees it."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from llamaranth.backends.base import Step
from llamaranth.generation.continuation import StopReason, Token
from llamaranth.generation.turn import Turn
from model_tools.errors import InputError


class Generation:
    """An iterator of tokens, plain or asynchronous, which does the work as it is read.

    The attributes grow with it. `tokens` leaves out a stop token.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn, self._progress = turn, turn.continuation
        self.prompt_tokens: list[int] = self._progress.prompt_tokens
        self.tokens: list[int] = self._progress.tokens
        self.steps: list[Step] = self._progress.steps
        # Another thread need not finish a reply that nobody can read any more.
        weakref.finalize(self, turn.abandon)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Token:
        self._turn.add_user()
        token = self._turn.read()
        if token is None:
            raise StopIteration
        return token

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Token:
        self._turn.add_user()
        try:
            token = await asyncio.to_thread(self._turn.read)
        except asyncio.CancelledError:
            self.cancel()
            raise
        if token is None:
            raise StopAsyncIteration
        return token

    def finish(self, on_token: Callable[[Token], object] | None = None) -> Self:
        """Generate whatever is left, and give each token to `on_token`."""
        for token in self:
            if on_token:
                on_token(token)
        return self

    def cancel(self) -> None:
        """Stop when the step under way ends. Any thread or signal handler may call this."""
        self._turn.cancel()

    @property
    def text(self) -> str:
        """What was generated so far, up to any stop string."""
        return "".join(self._progress.text_pieces)

    @property
    def stop_reason(self) -> StopReason | None:
        """None until the end, and after an error."""
        return self._progress.stop_reason

    @property
    def logits(self) -> NDArray[np.float32]:
        """A row for each position fed so far."""
        rows = [step.logits for step in self.steps if step.logits is not None]
        if not rows:
            raise InputError("no logits were kept. Generate with logits=True, and read a token.")
        return np.concatenate(rows)

    @property
    def saturations(self) -> int:
        """The count of values that were clipped."""
        return self._progress.saturations

    @property
    def logits_read(self) -> int | None:
        """How many logits the host has fetched in order to sample. None in software."""
        return self._progress.logits_read

    @property
    def repeated_steps(self) -> int:
        """How often a step ran again, because the logits fetched did not settle its token."""
        return self._progress.repeated_steps

    @property
    def tokens_per_pass(self) -> float | None:
        """Samples after the first, over the passes that made them. None until there are any."""
        guessed = [step.guessed for step in self.steps if step.sampled is not None][1:]
        return len(guessed) / guessed.count(False) if guessed else None

    @property
    def saturation_warning(self) -> str | None:
        """What to tell the user if values were clipped."""
        if not self.saturations:
            return None
        return f"warning: {self.saturations:,} values saturated. So the text may be poor."

    def _end(self, *, wait: bool) -> None:
        """Cancel, and with `wait` return only once the attributes are final."""
        self._turn.cancel()
        if wait:
            self._turn.finish()
