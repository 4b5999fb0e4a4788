"""Compares the hardware's trace with the reference, and names where they first differ."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from model_tools.errors import DeviceError
from model_tools.formats import WIDE, Ints
from model_tools.reference import Reference, Stage
from model_tools.reference.sampler import sample
from model_tools.stream.encoding import PORT_OP_BITS, Op

STAGE_OPS = {
    "embedding": Op.EMBED,
    "v": Op.VALUE,
    "k": Op.KEY,
    "q": Op.QUERY,
    "scores": Op.SCORES,
    "mix": Op.MIX,
    "attention_residual": Op.OUTPUT,
    "gate_up": Op.GATE_UP,
    "ffn_residual": Op.DOWN,
    "logits": Op.CLASSIFY,
}
TRACED_OPS = (*STAGE_OPS.values(), Op.PROJECT)


class DivergenceError(DeviceError):
    """The hardware computed something other than the reference did.

    `cycle` is when it showed the first wrong value, or else its last row before it. If a stage
    differs, `stages` has it as the hardware made it and as the reference did.
    """

    exit_status = 1

    def __init__(
        self, message: str, *, cycle: int | None = None, stages: tuple[Stage, Stage] | None = None
    ) -> None:
        super().__init__(message if cycle is None else f"{message}, in cycle {cycle}")
        self.cycle, self.stages = cycle, stages


class TraceRows:
    """The trace's values by column and operation, from which each step takes its own.

    A step's last token is in column 0, and the one before it in column 1. A step of one token
    spreads each KV group's heads over the columns instead.
    """

    def __init__(self, columns: int = 1) -> None:
        self.columns = columns
        # By source, [rows, 2]: each value, and its cycle.
        self._rows: dict[int, Ints] = defaultdict(lambda: np.zeros((0, 2), np.int64))

    def extend(self, sources: Ints, values: Ints, cycles: Ints) -> None:
        """Add rows. A source is an operation, with its column in the bits above."""
        rows = np.stack([values, cycles], axis=1)
        for source in np.unique(sources).tolist():
            self._rows[source] = np.concatenate([self._rows[source], rows[sources == source]])

    def take(self, op: Op, count: int, column: int = 0) -> Ints:
        """The oldest `count` values, or as many as there are, each beside its cycle."""
        source = (column << PORT_OP_BITS) | op
        taken, self._rows[source] = self._rows[source][:count], self._rows[source][count:]
        return taken

    def take_logits(self, tokens: int, vocab: int, last_column: int = 0) -> Ints:
        """A step's logits, [tokens, vocab]."""
        columns = reversed(range(last_column, last_column + tokens))
        return np.stack([self.take(Op.CLASSIFY, vocab, column)[:, 0] for column in columns])


class Lockstep:
    """Feeds the reference what the hardware was fed. Each check raises `DivergenceError`.

    `observer` is given each stage with the hardware's values, once they have been compared.
    """

    def __init__(
        self, reference: Reference, rows: TraceRows, observer: Callable[[Stage], None] | None = None
    ) -> None:
        self._reference, self._rows, self._observer = reference, rows, observer
        self._saturations = reference.saturations.count
        self._cycle: int | None = None  # Of the last row that was taken.
        self._logits = np.zeros((0, reference.config.vocab), np.int64)

    def check(
        self, tokens: Sequence[int], position: int, *, logits: bool, column: int | None = None
    ) -> Ints:
        """Compare one step. Returns the hardware's logits, if it ran the classifier.

        In a pass with guesses, `column` is that of the last of `tokens`.
        """
        reference, stages = self._reference, list[Stage]()
        reference.position, reference.observer = position, stages.append
        reference.feed(tokens, skip=0 if logits else len(tokens))
        found = [self._logits[:0]]
        for stage in stages:
            behind = (column or 0) + position + len(tokens) - 1 - stage.position
            rows = self._take(stage, behind, is_spread=len(tokens) == 1 and column is None)
            values, cycles = rows.T
            self._cycle = int(cycles[-1]) if len(cycles) else self._cycle
            self._compare(stage, values, cycles)
            if self._observer:
                self._observer(stage._replace(values=values))
            if stage.name == "logits":
                found.append(values[None])
        self._logits = np.concatenate(found)
        return self._logits

    def check_rejected(self, guesses: Sequence[int], position: int) -> None:
        """Compare the rows of a pass's last `guesses`. Nobody observes them or counts them."""
        rejected = Lockstep(self._reference, self._rows)
        rejected.check(guesses, position, logits=True, column=0)
        self._saturations += self._reference.saturations.count - rejected._saturations

    def check_sample(self, token: int, temperature: int, seed: int) -> None:
        """Compare the token that followed the last step."""
        position = self._reference.position - 1
        allowed = self._logits[-1, : self._reference.config.sampled_vocab]
        wanted = sample(allowed, temperature=temperature, seed=seed, position=position)
        if token != wanted:
            raise DivergenceError(
                f"the hardware first diverges at position {position}, stage sampler: "
                f"token {token}, where the reference has {wanted}",
                cycle=self._cycle,
            )

    def check_saturations(self, count: int) -> None:
        wanted = self._reference.saturations.count - self._saturations
        if count != wanted:
            raise DivergenceError(
                f"the hardware counted {count} saturations, where the reference has {wanted}"
            )

    def _take(self, stage: Stage, column: int, *, is_spread: bool) -> Ints:
        config, rows = self._reference.config, self._rows
        op = STAGE_OPS.get(stage.name, Op.PROJECT)
        if config.recurrent and op in (Op.VALUE, Op.KEY, Op.QUERY):
            op = Op.PROJECT
        if not is_spread or op not in (Op.SCORES, Op.MIX):
            return rows.take(op, len(stage.values), column)
        size = len(stage.values) // config.heads
        columns = (head % config.group % rows.columns for head in range(config.heads))
        return np.concatenate([rows.take(op, size, column) for column in columns])

    def _compare(self, stage: Stage, values: Ints, cycles: Ints) -> None:
        layer = "" if stage.layer is None else f", layer {stage.layer}"
        where = (
            f"the hardware first diverges at position {stage.position}{layer}, stage {stage.name}"
        )
        stages = stage._replace(values=values), stage
        if len(values) < len(stage.values):
            message = f"{where}: it made {len(values)} rows of {len(stage.values)}"
            raise DivergenceError(message, cycle=self._cycle, stages=stages)
        for element in np.flatnonzero(values != stage.values)[:1]:
            got, wanted = values[element], stage.values[element]
            raise DivergenceError(
                f"{where}, element {element}: {got} ({WIDE.to_real(got):.6g}), where the reference "
                f"has {wanted} ({WIDE.to_real(wanted):.6g})",
                cycle=int(cycles[element]),
                stages=stages,
            )
