"""A model, open on one back end."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Literal, Self

from boards.target import Target
from llamaranth.backends.base import Backend, misplaced_port
from llamaranth.backends.software import FloatBackend, ReferenceBackend
from llamaranth.generation import Generation
from llamaranth.generation.continuation import Continuation
from llamaranth.generation.turn import Turn
from llamaranth.history import History
from llamaranth.settings import Settings, prompt_ids
from llamaranth.state_file import READER_VERSION, State, model_digest, read_state, write_state
from llamaranth.transport import Transport
from model_tools.cli.command import target_named
from model_tools.errors import CapacityError, InputError
from model_tools.models.loading import Model, lay_out, load_model
from model_tools.reference import Reference
from model_tools.system.files import check_outputs

if TYPE_CHECKING:
    from sim.instruments import Instruments

BackendName = Literal["rtl", "reference", "float", "board", "uio", "litex"]
SOFTWARE = ("rtl", "reference", "float")


class Device:
    """Generates text, one prompt at a time. Close it, or use it in a `with` block.

    Each method first ends any unfinished generation. It cancels the calling thread's own, and
    completes another thread's, so that threads take turns. `close` cancels any.
    """

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model: Model = model
        self._backend, self._history, self._closed = backend, History(), False
        self._turn: Turn | None = None
        # Held by the thread that is inside a method, whose signal handler may call `close`.
        self._lock = threading.RLock()

    @property
    def context(self) -> int:
        """Positions that fit: the model's context, or less if the hardware holds less."""
        return self._backend.context

    @property
    def clock_mhz(self) -> float | None:
        """The core clock of a board's bitstream."""
        return self._backend.clock_mhz

    @property
    def tokens(self) -> list[int]:
        """The last prompt and what was generated after it. As a prompt, it continues that run."""
        return list(self._history.tokens)

    def generate(
        self,
        prompt: str | Sequence[int] = "",
        *,
        max_tokens: int = 128,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        seed: int = 0,
        stop: str | Sequence[str] = (),
        ignore_eos: bool = False,
        logits: bool = False,
        logprobs: int | None = None,
        prefill: Literal["reference"] | None = None,
        speculate: bool = False,
    ) -> Generation:
        """Continue `prompt`, which is text or exact ids.

        Tokens that the cache already holds are not fed again, unless their `logits` are wanted.
        `prefill` computes all but the last token on the reference, and loads that state.
        With `speculate`, a core that is built for it gets the same tokens from fewer passes.
        """
        ids = prompt_ids(self.model, prompt, self.context)
        settings = Settings(
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            seed=seed,
            stop=stop,
            ignore_eos=ignore_eos,
            logits=logits,
            logprobs=logprobs,
            prefill=prefill,
            speculate=speculate,
        )
        settings.check_model(self.model)
        if prefill and not self._backend.hardware:
            raise InputError("--prefill loads state into a core. Use it with --backend rtl.")
        with self._claimed():
            reusable = self._cached().reusable(ids, recurrent=self.model.config.recurrent)
            self._history = History(ids, 0 if logits or prefill else reusable)
            self._turn = Turn(Continuation(self.model, self._backend, self._history, settings))
            return Generation(self._turn)

    def save_state(
        self, path: str | PathLike[str], *, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Write `tokens` and their cache, whole or not at all, with any `metadata` of yours."""
        metadata = metadata or {}
        if not all(isinstance(text, str) for pair in metadata.items() for text in pair):
            raise InputError("a state's metadata must have text for its keys and its values.")
        check_outputs([path], inputs=self.model.files)
        with self._claimed():
            cached = self._cached().cached if self._backend.has_integer_state else 0
            state = State(
                model_name=self.model.name,
                model_digest=self._digest,
                history=History(self.tokens, cached),
                cache=self._backend.export_state(cached) if cached else {},
                metadata=metadata,
            )
        write_state(state, path)

    def restore_state(self, path: str | PathLike[str]) -> dict[str, str]:
        """Load what `save_state` wrote for this model, on any back end. Returns its metadata.

        A file that is refused changes nothing.
        """
        state = read_state(path)
        same_weights = state.model_digest == self._digest
        if not same_weights and not self._is_from_an_earlier_reading(state):
            raise InputError(
                f"{path}: is a state of {state.model_name} ({state.model_digest[:12]}), and this "
                f"device runs another model, {self.model.name} ({self._digest[:12]}). Open the "
                "model that saved it, quantised in the same way."
            )
        cached = state.history.cached
        if cached > self.context:
            raise CapacityError(
                f"{path}: caches {cached} tokens, and this device's context holds {self.context}. "
                "Restore it on a larger core, or on the reference."
            )
        if not same_weights:
            cached = 0  # That cache is of other weights, so the tokens are fed again.
        if cached:
            try:
                Reference(self.model.quantised).import_state(state.cache, cached)
            except InputError as error:
                raise InputError(f"{path}: {error}. Save the state again.") from None
        with self._claimed():
            self._history = History(state.history.tokens)
            if cached and self._backend.has_integer_state:
                self._backend.import_state(state.cache, cached)
                self._history.cached = cached
        return dict(state.metadata)

    def close(self) -> None:
        """Cancel any generation, and release the hardware."""
        self._closed = True  # At once, so that no thread that waits for its turn takes it.
        if self._turn:
            self._turn.cancel()
        with self._lock:
            try:
                if self._turn:
                    self._turn.cancel()  # It may have begun meanwhile.
                    self._turn.finish()
            finally:
                self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _digest(self) -> str:
        return model_digest(self.model.quantised)

    def _cached(self) -> History:
        """The history, less a recurrent state that an abandoned run has moved on from."""
        history = self._history
        if (
            history.cached
            and self.model.config.recurrent
            and not self._backend.holds(history.cached)
        ):
            history.cached = 0
        return history

    def _is_from_an_earlier_reading(self, state: State) -> bool:
        """Whether a release that read or rounded these files differently saved `state`."""
        if state.reader_version >= READER_VERSION:
            return False
        released = self.model.released_form()
        return released is not None and model_digest(released) == state.model_digest

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        """Have the back end and the history alone, once any unfinished generation has ended."""
        turn = self._turn
        if turn and not turn.belongs_to_another_thread():
            turn.cancel()
        with self._lock:
            if self._turn:
                self._turn.finish()
            if self._closed:
                raise InputError("the device is closed. Open another.")
            yield


def backend_of(device: Device) -> Backend:
    """For the rest of this package. It is no part of the public API."""
    return device._backend


def open_device(
    model: Model | str | PathLike[str] | None = None,
    backend: BackendName | Transport | str = "rtl",
    *,
    board: str | PathLike[str] | None = None,
    port: str | None = None,
) -> Device:
    """`model`, or what `load_model` makes of it, ready to generate.

    `rtl` simulates `board`, by default `axi512`. The back end `board` is on the serial `port`, or
    else on the one that is found on USB. `uio` is a core on this machine's bus, and `litex` one
    behind the `litex_server` at `port`.

    `backend` may also be a `Transport`, which the device takes over and closes, or the name of a
    Python file whose `connect()` gives one. `board` then names the core, unless it is built in.
    """
    try:
        model = model if isinstance(model, Model) else load_model(model)
    except BaseException:
        if isinstance(backend, Transport):
            backend.close()
        raise
    return Device(model, open_backend(model, backend, board=board, port=port))


def open_backend(
    model: Model,
    backend: BackendName | Transport | str = "rtl",
    *,
    board: str | PathLike[str] | Target | None = None,
    port: str | None = None,
    instruments: "Instruments | None" = None,
    check: bool = False,
) -> Backend:
    """Load `model` into a back end. Simulators are compiled, and boards uploaded to, as needed.

    Only the back ends in `SOFTWARE` take a `Target` for `board`.
    """
    waveform = instruments and instruments.trace_format
    if backend != "rtl" and (waveform or check):
        flag = {"vcd": "--vcd", "fst": "--wave", None: "--check"}[waveform]
        raise InputError(f"{flag} looks inside the simulated core. Use it with --backend rtl.")
    if backend not in SOFTWARE:
        from llamaranth.backends.board import open_connected
        from llamaranth.backends.connect import connect

        assert not isinstance(board, Target)
        return open_connected(model, connect(backend, board=board, port=port))
    if port is not None:
        raise misplaced_port()
    target = board if isinstance(board, Target) else target_named(board or "axi512")
    if backend == "rtl":
        from llamaranth.backends.simulated import SimulatedBackend

        return SimulatedBackend(
            target, lay_out(model, target), instruments=instruments, check=check
        )
    return ReferenceBackend(model, target.core) if backend == "reference" else FloatBackend(model)
