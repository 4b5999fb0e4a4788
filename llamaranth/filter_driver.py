"""Runs single passes through a core's logit filters, in few round trips."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice

import numpy as np

from hw.interfaces.register_map import LOGIT, MARKS, REGISTERS, Ending, mark_words, wide_logits
from hw.soc.link.protocol import MAX_OPERATIONS
from llamaranth.driver import Driver, StepResult, ending_of, read_of, write_of
from llamaranth.transport import RegisterAccess, Transport
from model_tools.errors import DeviceError
from model_tools.reference.logit_filter import LogitQuery, Selection

_PROGRESS = ("status", "token_out", "step_end_low", "step_end_high", "saturations")
_CANDIDATE = [read_of("candidate"), read_of("candidate_id")]


@dataclass(frozen=True, kw_only=True)
class FilteredStep:
    """A step with the core's own sample, the logits that passed, and the values clipped."""

    result: StepResult
    selection: Selection
    saturations: int


class FilterDriver:
    """The logit filter of `driver`'s core, for a model with `vocab` ids.

    A step takes one round trip to start. Each poll also asks for candidates, so the poll that
    finds the step finished is often the last round trip.
    """

    def __init__(self, transport: Transport, driver: Driver, *, vocab: int, use_ram: bool) -> None:
        self._transport, self._driver, self._use_ram = transport, driver, use_ram
        self._mark_words = -(-vocab // MARKS.widths["bits"])
        self._marks: dict[int, int] | None = None  # What the core holds, if that is known.

    def steps(
        self,
        tokens: Sequence[int],
        query: LogitQuery,
        *,
        position: int,
        temperature: int,
        seed: int,
    ) -> Iterator[FilteredStep]:
        """Feed `tokens` from `position` in one pass. Raises `DeviceError` for a fault.

        All but the first are guesses, for a core with a filter in every column. Each step's logits
        are fetched only when it is asked for, and the steps end at a guess that saturated.
        """
        if self._driver.ending in (Ending.NONE, Ending.HALTED):
            self._driver.halt()  # Otherwise the last run was seen to end.
        self._driver.ending = Ending.NONE
        marks = mark_words(query.marks) if query.settings.use_marks else self._marks
        mark_writes, self._marks = self._mark_writes(marks), None
        self._transport.access(
            [
                *mark_writes,
                write_of("options", use_ram=self._use_ram, interrupt=1, filter_logits=1),
                write_of("filter", **asdict(query.settings)),
                write_of("position", value=position),
                write_of("budget", value=1),
                write_of("temperature", value=temperature),
                write_of("seed", value=seed),
                *[write_of("speculation", host_guesses=1)] * (len(tokens) > 1),
                *(write_of("token_in", token=token) for token in tokens[:-1]),
                write_of("token_in", token=tokens[-1], last=1),
                write_of("control", start=1),
            ]
        )
        self._marks = marks
        yield from _PassReader(self._transport, self._driver, position, len(tokens)).steps(
            query.histogram_bins
        )

    def _mark_writes(self, marks: dict[int, int] | None) -> list[RegisterAccess]:
        """Write the words that change, or all if an earlier host may have left marks behind."""
        if marks is None:
            return []
        if self._marks is None:
            words = list(range(self._mark_words))
        else:
            words = sorted({word for word, _ in marks.items() ^ self._marks.items()})
        return [write_of("marks", word=word, bits=marks.get(word, 0)) for word in words]


@dataclass
class _FilterState:
    """What has been read of one column's filter. `select` makes the registers show it."""

    select: list[RegisterAccess]
    # Reads of `candidate` and `candidate_id` in turn.
    pairs: list[int] = field(default_factory=list)
    waiting: int = 0
    done: bool = False
    floor: int = 0
    sample: int = 0
    clipped: bool = False


class _PassReader:
    """Follows a pass that feeds `count` tokens from `position`."""

    def __init__(self, transport: Transport, driver: Driver, position: int, count: int) -> None:
        self._transport, self._driver, self._position = transport, driver, position
        self._has_guesses = count > 1
        # In the order of their tokens. The last is in column 0.
        self._filters = [
            _FilterState([write_of("column", value=column)] * self._has_guesses)
            for column in reversed(range(count))
        ]
        self._cycles: int | None = None
        self._busy, self._saturations = True, 0

    def steps(self, histogram_bins: int) -> Iterator[FilteredStep]:
        for index, state in enumerate(self._filters):
            if state.clipped:
                return
            while self._busy or not state.done:
                self._poll(state)
            assert self._cycles is not None
            result = StepResult(
                position=self._position + index,
                fed=1,
                cycles=0 if index else self._cycles,
                token=state.sample,
            )
            selection = self._selection(state, histogram_bins)
            yield FilteredStep(result=result, selection=selection, saturations=self._saturations)

    def _poll(self, wanted: _FilterState) -> None:
        """Take `wanted`'s candidates, and those of any filter that the core is waiting for."""
        polled = self._filters if self._busy else [wanted]
        closing = [read_of("column_sample")] * self._has_guesses + [read_of("filter_status")]
        # What the other operations leave of one frame of the serial link.
        spare = MAX_OPERATIONS - len(_PROGRESS) - len(polled) * (len(wanted.select) + len(closing))
        operations, counts = [*map(read_of, _PROGRESS)], []
        for state in polled:
            count = 0 if state.done else state.waiting
            counts.append(max(state.waiting, spare // 2) if state is wanted else count)
            operations += [*state.select, *_CANDIDATE * counts[-1], *closing]
        words = iter(self._transport.access(operations))

        def fields(name: str) -> dict[str, int]:
            return REGISTERS[name].fields.unpack(next(words))

        status, token_out, low, high, saturations = map(fields, _PROGRESS)
        for state, count in zip(polled, counts, strict=True):
            state.pairs += islice(words, 2 * count)
            if self._has_guesses:
                sampled = fields("column_sample")
                state.sample, state.clipped = sampled["token"], bool(sampled["clipped"])
            shown = fields("filter_status")
            state.waiting, state.done, state.floor = (
                shown["waiting"],
                bool(shown["done"]),
                shown["floor"],
            )
        if token_out["valid"]:
            self._cycles = (high["value"] << 32) | low["value"]
            self._filters[-1].sample = token_out["token"]

        self._busy, self._saturations = bool(status["busy"]), saturations["value"]
        if not self._busy:
            self._check_ending(status)
        elif not (wanted.waiting or any(each.waiting and not each.done for each in polled)):
            self._transport.wait()

    def _check_ending(self, status: dict[str, int]) -> None:
        self._driver.ending = ending_of(status)
        if self._cycles is None:
            raise DeviceError(
                f"the core ended its run ({self._driver.ending.name.lower()}) before it fed "
                f"position {self._position}. Check that no other program is driving it."
            )

    def _selection(self, state: _FilterState, histogram_bins: int) -> Selection:
        """Read what remains of a filter that is done."""
        reads = _CANDIDATE * state.waiting + [read_of("histogram")] * min(
            histogram_bins, state.floor
        )
        rest = self._transport.access([*state.select, *reads]) if reads else []
        logits, ids = np.array(state.pairs + rest[: 2 * state.waiting], np.int64).reshape(-1, 2).T
        valid = logits >> LOGIT.offsets["valid"] != 0
        return Selection(
            ids=ids[valid],
            logits=wide_logits(logits[valid].tolist()),
            floor=state.floor,
            histogram=np.array(rest[2 * state.waiting :], np.int64),
        )
