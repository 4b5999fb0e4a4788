"""What a device asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from boards.target import Target
from model_tools.errors import InputError
from model_tools.reference import CacheState, Stage
from model_tools.reference.logit_filter import LogitQuery, Selection


@dataclass(frozen=True, kw_only=True)
class Step:
    """One pass through the layers, which fed `tokens` tokens from `position`.

    `cycles` counts from the end of the step before, and is None in software. `sampled` is the
    token chosen, if any. `logits` has a row for each token fed, if they were asked for.

    `drafted` guesses at later tokens shared the pass. Each that was right gives a further step,
    which is marked `guessed` and takes no pass of its own.
    """

    position: int
    tokens: int
    cycles: int | None = None
    sampled: int | None = None
    logits: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    guessed: bool = False
    drafted: int = 0


def passes_of(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """Each step that took a pass, with the guessed ones that follow it."""
    starts = [index for index, step in enumerate(steps) if not step.guessed]
    return [steps[start:end] for start, end in pairwise([*starts, len(steps)])]


@dataclass(frozen=True, kw_only=True)
class QueriedStep(Step):
    """A step with the answer to its request's `query`."""

    selection: Selection


@dataclass(frozen=True, kw_only=True)
class Request:
    """Feed `tokens` from `position`, then sample and feed back up to `budget` tokens.

    `temperature` is in the core's units. A run may end at any of `stops`, and need not. A
    `query` goes with one token and a budget of 1, to a back end that `has_logit_filter`. A core
    that can speculate does so if it is told the `earlier` tokens, those before `position`.

    With a `query`, `guesses` at the next tokens share the pass, up to the back end's
    `guess_columns`. Each gives a further step if that is asked for, unless it saturated.
    """

    tokens: Sequence[int]
    position: int
    budget: int
    temperature: int = 0
    seed: int = 0
    stops: Sequence[int] = ()
    logits: bool = False
    query: LogitQuery | None = None
    earlier: Sequence[int] | None = None
    guesses: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The core that a back end runs on, and what to call it beside a measured figure.

    A board tells its memory's `bytes_per_cycle` itself, since its `target` lacks the wiring.
    """

    target: Target
    label: str
    bytes_per_cycle: float | None = None


class Backend(ABC):
    """A model, and its cache for up to `context` positions.

    `saturations` counts the values clipped in the last run. `observer` is given each stage's
    integers, by the back ends that can see them. Those with `has_integer_state` can exchange it.
    `hardware` is None in software, which has a `software_name`.
    """

    context: int
    clock_mhz: float | None = None
    hardware: Hardware | None = None
    software_name = ""
    has_integer_state = True
    has_logit_filter = False
    guess_columns = 0
    saturations: int = 0
    observer: Callable[[Stage], None] | None = None

    @abstractmethod
    def run(self, request: Request) -> Generator[Step]:
        """Each step as it ends. Positions before the request's must have been fed already.

        The run also ends when the context is full, or when the generator is closed.
        """

    @abstractmethod
    def holds(self, positions: int) -> bool:
        """True if a recurrent state reflects exactly `positions` tokens.

        A run that is abandoned may have gone further, or have stopped inside a token.
        """

    @abstractmethod
    def export_state(self, positions: int) -> CacheState:
        """The cache of the `positions` tokens fed so far, in the reference's form."""

    @abstractmethod
    def import_state(self, state: CacheState, positions: int) -> None:
        """Replace the cache with what `export_state` gave, here or on another back end."""

    def as_passes(
        self, steps: Generator[Step], prompt: Sequence[int], *, host_samples: bool
    ) -> Generator[Step]:
        """The `steps` that continue `prompt`, as a core that speculates takes them."""
        return steps

    def close(self) -> None:  # noqa: B027 - software has nothing to release.
        """Release the hardware, unless that has been done."""


def misplaced_port() -> InputError:
    """The error for a `port` that the chosen back end has no use for."""
    return InputError(
        "--port is for --backend board, uio or litex. Give one of those, or leave --port out."
    )
