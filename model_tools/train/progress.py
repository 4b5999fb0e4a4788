"""What a run of training leaves as it goes: a log of its loss, and a file to resume from."""

import csv
import hashlib
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from model_tools.errors import InputError
from model_tools.system.files import atomic_output, check_output
from model_tools.system.folders import output_folder
from model_tools.train.optimiser import Optimiser

# Changing it makes the files of earlier code belong to other runs.
_RESUME_VERSION = 1
_LOG_KEY = "log"


class LogRow(NamedTuple):
    """Losses are nats a token. `held_out_loss` is NaN in a step that did not measure it."""

    step: float
    tokens: float
    learning_rate: float
    loss: float
    held_out_loss: float


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """The loss goes to the CSV file `log`. With `must_resume`, starting afresh is an error."""

    validate_every: int = 200
    log: Path | None = None
    must_resume: bool = False

    def check(self) -> None:
        """Before the work."""
        if self.log:
            with output_folder(self.log.parent):
                check_output(self.log)


class Progress:
    """The steps so far, of the one run whose settings and data are `identity`.

    Its file in `folder` is named after those, so no other run reads it or replaces it.
    """

    def __init__(
        self, monitoring: Monitoring, folder: Path, identity: Iterable[str | Tensor]
    ) -> None:
        digest = hashlib.sha256(str(_RESUME_VERSION).encode())
        for part in identity:
            digest.update(
                part.encode() if isinstance(part, str) else part.detach().numpy().tobytes()
            )
        self.path = folder / f"training-{digest.hexdigest()[:12]}.resume"
        self.monitoring, self.rows = monitoring, list[LogRow]()

    def resume(self, optimiser: Optimiser) -> None:
        """Take up `rows` and the optimiser's state from the file, if there is one."""
        if not self.path.exists():
            if self.monitoring.must_resume:
                raise InputError(
                    f"--resume: {self.path.parent} has no unfinished run with these flags and this "
                    "text. Give the same ones as before, or leave --resume out to start afresh."
                )
            return
        try:
            state = safetensors.torch.load_file(self.path)
            self.rows += [LogRow(*row) for row in state.pop(_LOG_KEY).tolist()]
            optimiser.load(state)
        except (OSError, SafetensorError, KeyError, RuntimeError, TypeError):
            raise InputError(f"{self.path}: is damaged. Delete it, to start afresh.") from None

    def save(self, optimiser: Optimiser) -> None:
        state = optimiser.state() | {_LOG_KEY: torch.tensor(self.rows, dtype=torch.float64)}
        with output_folder(self.path.parent), atomic_output(self.path) as temporary:
            temporary.write_bytes(
                safetensors.torch.save({k: v.contiguous() for k, v in state.items()})
            )
        self.write_log()

    def write_log(self) -> None:
        log, text = self.monitoring.log, io.StringIO()
        if log is None:
            return
        writer = csv.writer(text)
        writer.writerow(LogRow._fields)
        for step, tokens, *figures in self.rows:
            cells = ("" if math.isnan(figure) else f"{figure:.6g}" for figure in figures)
            writer.writerow([int(step), int(tokens), *cells])
        with output_folder(log.parent), atomic_output(log) as temporary:
            temporary.write_bytes(text.getvalue().encode())

    def finish(self) -> None:
        """Call it once the model has been written."""
        self.path.unlink(missing_ok=True)
