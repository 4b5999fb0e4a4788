"""The generated Verilog under Verilator."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace

from boards.target import Target
from llamaranth.backends.base import Hardware, Request, Step
from llamaranth.backends.hardware import HardwareBackend
from llamaranth.transport import RegisterAccess, Transport
from model_tools.errors import InputError
from model_tools.formats import WIDE
from model_tools.reference import CacheState, Reference
from model_tools.reference.drafter import GuessTracker
from model_tools.stream.encoding import Op
from model_tools.stream.layout import Stream
from sim.board import BoardSimulator
from sim.instruments import Instruments
from sim.lockstep import TRACED_OPS, DivergenceError, Lockstep, TraceRows
from sim.platforms import open_simulator
from sim.simulator import Simulator


class SimulatorTransport(Transport):
    """Reaches a simulated core, whose time passes only when the host acts or waits."""

    def __init__(self, simulator: Simulator | BoardSimulator) -> None:
        self._simulator = simulator

    def access(self, operations: Sequence[RegisterAccess]) -> list[int]:
        return self._simulator.access(operations)

    def write_memory(self, address: int, data: bytes) -> None:
        self._simulator.write_memory(address, data)

    def read_memory(self, address: int, size: int) -> bytes:
        return self._simulator.read_memory(address, size)

    def wait(self) -> None:
        self._simulator.wait()

    def close(self) -> None:
        self._simulator.close()


class SimulatedBackend(HardwareBackend):
    """Logits come from the core's trace port. `check` compares every row with the reference."""

    def __init__(
        self,
        target: Target,
        stream: Stream,
        *,
        instruments: Instruments | None = None,
        check: bool = False,
    ) -> None:
        self.simulator = open_simulator(target, stream, instruments=instruments)
        transport = SimulatorTransport(self.simulator)
        super().__init__(transport, target, stream)
        self.hardware = Hardware(target=target, label=f"simulated {target.name}")
        self._reference = Reference(stream.model) if check else None

    def set_latency(self, cycles: int) -> None:
        """Change the latency of an IP core's memory."""
        if not isinstance(self.simulator, Simulator):
            raise InputError(f"{self.target.name} has the latency of its own memory")
        self.simulator.set_timing(latency_cycles=cycles)

    def import_state(self, state: CacheState, positions: int) -> None:
        super().import_state(state, positions)
        if self._reference:
            self._reference.import_state(state, positions)

    def run(self, request: Request) -> Generator[Step]:
        self.driver.halt()
        self.simulator.take_trace()
        wanted = [Op.CLASSIFY] if request.logits else []
        self.simulator.trace(TRACED_OPS if self._reference else wanted)
        rows, vocab = TraceRows(self.target.core.columns), self.stream.model.config.vocab
        lockstep = self._reference and Lockstep(self._reference, rows, self.observer)

        unfed, tracker = [*request.tokens, *request.guesses], self._guess_tracker(request)
        with closing(self._steps(request)) as steps:
            for step in steps:
                rows.extend(*self.simulator.take_trace())
                fed, unfed = unfed[: step.tokens], unfed[step.tokens :]
                logits = column = None
                if request.guesses:
                    column = len(unfed)
                elif tracker and step.position >= request.position + len(request.tokens):
                    column = self._follow_guesses(tracker, step, fed[0], rows, lockstep)
                if lockstep:
                    classified = request.logits or step.sampled is not None
                    logits = lockstep.check(fed, step.position, logits=classified, column=column)
                    if step.sampled is not None:
                        lockstep.check_sample(step.sampled, request.temperature, request.seed)
                elif request.logits:
                    logits = rows.take_logits(step.tokens, vocab, column or 0)
                unfed += [] if step.sampled is None or request.guesses else [step.sampled]
                if request.logits and logits is not None:
                    step = replace(step, logits=WIDE.to_float32(logits))
                try:
                    yield step
                except GeneratorExit:
                    if not request.guesses:
                        raise
                    break  # That is how the host rejects the rest, and the pass is complete.
        if lockstep and request.guesses and unfed:
            lockstep.check_rejected(unfed, request.position + 1 + len(request.guesses) - len(unfed))
        if lockstep:
            lockstep.check_saturations(self.saturations)

    def _guess_tracker(self, request: Request) -> GuessTracker | None:
        """What knows the columns of the trace that each token is in, if the core will guess."""
        if not self._speculates(request) or not (request.logits or self._reference):
            return None
        prompt = [*(request.earlier or ()), *request.tokens]
        return GuessTracker(prompt, columns=self.target.core.columns, context=self.context)

    def _follow_guesses(
        self,
        tracker: GuessTracker,
        step: Step,
        token: int,
        rows: TraceRows,
        lockstep: Lockstep | None,
    ) -> int | None:
        """Clear away rejected guesses' rows. Returns `token`'s column, if its pass guessed."""
        rejected = [] if step.guessed else tracker.waiting
        if rejected and lockstep:
            lockstep.check_rejected(rejected, step.position)
        elif rejected:
            rows.take_logits(len(rejected), self.stream.model.config.vocab)
        # Only the core knows whether a right guess saturated.
        if tracker.feed(token, saturates=not step.guessed) != step.guessed:
            raise DivergenceError(
                f"the hardware first diverges at position {step.position}, stage drafter: it kept "
                f"a guess of token {token}, which the reference did not make"
            )
        return len(tracker.waiting) if step.guessed or tracker.waiting else None
