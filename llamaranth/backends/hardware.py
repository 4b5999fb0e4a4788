"""A core that holds a model, behind any transport."""

from collections.abc import Generator
from dataclasses import replace

from boards.target import Target
from hw.soc.platforms import platform_of
from llamaranth.backends.base import Backend, Hardware, QueriedStep, Request, Step
from llamaranth.driver import Driver
from llamaranth.filter_driver import FilterDriver
from llamaranth.transport import Transport
from model_tools.formats import WIDE
from model_tools.reference import CacheState
from model_tools.reference.logit_filter import LogitQuery
from model_tools.stream.layout import Stream


class HardwareBackend(Backend):
    """The stream is at address 0 of the transport's memory, or on chip. The cache follows it.

    `base` is where the core's bus has that memory.
    """

    def __init__(
        self, transport: Transport, target: Target, stream: Stream, *, base: int = 0
    ) -> None:
        use_ram = not platform_of(target).memory.holds_stream
        self.target, self.stream = target, stream
        self.hardware = Hardware(target=target, label=target.name)
        self.context, self.clock_mhz = stream.context, target.clock_mhz
        self._transport, self._use_ram = transport, use_ram
        self._cache_address = stream.cache_offset if use_ram else 0
        self.driver = Driver(transport, result_depth=target.core.result_depth)
        self.driver.locate(
            stream=base,
            cache=base + self._cache_address,
            stream_bytes=stream.size_bytes if use_ram else 0,
            cache_bytes=stream.cache.size_bytes,
        )
        self.has_logit_filter = bool(self.driver.read("filter_status")["present"])
        self._can_speculate = bool(self.driver.read("drafter_status")["present"])
        if self.has_logit_filter and self._can_speculate and not stream.model.config.recurrent:
            self.guess_columns = target.core.columns - 1
        self._filter = FilterDriver(
            transport, self.driver, vocab=stream.model.config.vocab, use_ram=use_ram
        )
        self._imported: int | None = 0  # The state's tokens, unless a run has changed it since.

    def holds(self, positions: int) -> bool:
        held = self.driver.finished_positions() if self._imported is None else self._imported
        return held == positions

    def export_state(self, positions: int) -> CacheState:
        self.driver.halt()
        return self.stream.cache.parse(
            lambda offset, size: self._transport.read_memory(self._cache_address + offset, size),
            positions,
        )

    def import_state(self, state: CacheState, positions: int) -> None:
        self.driver.halt()
        self._imported = 0
        for offset, data in self.stream.cache.state_image(state):
            self._transport.write_memory(self._cache_address + offset, data)
        self._imported = positions

    def run(self, request: Request) -> Generator[Step]:
        if not request.logits:
            return self._steps(request)
        if self.target.core.columns == 1 or len(request.tokens) == 1:
            return self._steps(request, read_logits=True)
        return self._singly(request)

    def close(self) -> None:
        self._transport.close()

    def _speculates(self, request: Request) -> bool:
        is_wanted = request.earlier is not None and request.budget > 1
        return is_wanted and self._can_speculate and not self.stream.model.config.recurrent

    def _singly(self, request: Request) -> Generator[Step]:
        """A run for each prompt token, since the register gives one token's logits a step."""
        saturations = 0
        for fed, token in enumerate(request.tokens, 1):
            budget = request.budget if fed == len(request.tokens) else 0
            part = replace(
                request, tokens=[token], position=request.position + fed - 1, budget=budget
            )
            yield from self._steps(part, read_logits=True)
            saturations += self.saturations
            self.saturations = saturations

    def _steps(self, request: Request, *, read_logits: bool = False) -> Generator[Step]:
        self._imported = None
        if request.query:
            yield from self._filtered_steps(request, request.query)
            return
        if self._can_speculate:
            self.driver.speculate_after(request.earlier if self._speculates(request) else None)
        results = self.driver.run(
            request.tokens,
            position=request.position,
            budget=request.budget,
            temperature=request.temperature,
            seed=request.seed,
            stops=request.stops,
            all_logits=request.logits,
            read_logits=self.stream.model.config.vocab if read_logits else 0,
            use_ram=self._use_ram,
        )
        try:
            for result in results:
                yield Step(
                    position=result.position,
                    tokens=result.fed,
                    cycles=result.cycles,
                    sampled=result.token,
                    logits=None if result.logits is None else WIDE.to_float32(result.logits[None]),
                    guessed=result.cycles == 0,
                    drafted=result.drafted,
                )
        except GeneratorExit:
            self.driver.halt()
        self.saturations = self.driver.read("saturations")["value"]

    def _filtered_steps(self, request: Request, query: LogitQuery) -> Generator[QueriedStep]:
        for step in self._filter.steps(
            [*request.tokens, *request.guesses],
            query,
            position=request.position,
            temperature=request.temperature,
            seed=request.seed,
        ):
            self.saturations = step.saturations
            yield QueriedStep(
                position=step.result.position,
                tokens=1,
                cycles=step.result.cycles,
                sampled=step.result.token,
                guessed=step.result.position > request.position,
                selection=step.selection,
            )
