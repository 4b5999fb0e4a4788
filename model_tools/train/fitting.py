"""The training loop. It knows a model only as a function and the weights that it reads."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from model_tools.config import ModelConfig
from model_tools.errors import InputError
from model_tools.system.interrupts import deferred_interrupt
from model_tools.system.memory import check_memory
from model_tools.train.corpus import Windows
from model_tools.train.optimiser import Optimiser
from model_tools.train.progress import LogRow, Monitoring, Progress

# Tokens [batch, count] to logits [batch, count, vocab].
Model = Callable[[Tensor], Tensor]

_WARM_UP, _COOL_DOWN = 0.02, 0.6  # Shares of the steps, at each end.
_FLOAT_BYTES = 4

# Attention over a long window is most of a small model's cost, and little of what it learns.
# So most steps cut their windows into short sequences, where the context divides into them.
_SHORT, _WHOLE_EVERY = 128, 8


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`steps` batches of `batch` windows."""

    steps: int
    batch: int
    learning_rate: float
    seed: int

    def rate(self, step: int) -> float:
        """Rises in a line, holds, and falls in a line to zero."""
        rise, fall = (step + 1) / _WARM_UP, (self.steps - step) / _COOL_DOWN
        return self.learning_rate * min(rise / self.steps, fall / self.steps, 1.0)


def check_fits_memory(config: ModelConfig, schedule: Schedule, context: int) -> None:
    """Refuse a model or a batch that cannot fit in memory. It errs towards allowing them."""
    parameters = sum(math.prod(shape) for shape in config.tensor_shapes().values())
    # Each has its value, its gradient and its momentum.
    weight_bytes = 3 * _FLOAT_BYTES * parameters
    check_memory(
        weight_bytes,
        work=f"training {parameters:,} parameters",
        remedy="Train a smaller model: a new one's size is set by --dim, --hidden, --layers and "
        "--vocab.",
    )
    check_memory(
        _FLOAT_BYTES * (parameters + schedule.batch * context * _kept_values(config)),
        work=f"a step of --batch {schedule.batch} with --context {context}",
        remedy="Lower either.",
    )


def _kept_values(config: ModelConfig) -> int:
    """How many values, at least, the backward pass needs for each token."""
    if config.family == "mamba":
        layer = 3 * config.dim + (8 + config.head_dim) * config.hidden
    else:
        layer = 8 * config.dim + 4 * config.hidden
    return config.layers * layer + 3 * config.vocab


def progress_of(
    weights: Mapping[str, Tensor],
    windows: Windows,
    schedule: Schedule,
    monitoring: Monitoring,
    folder: Path,
    *details: str,
) -> Progress:
    """For a run that has not begun. `details` are whatever else its result depends on."""
    settings = repr((schedule, windows.context, windows.bos, *details))
    return Progress(
        monitoring, folder, [settings, windows.tokens, windows.starts, *weights.values()]
    )


def fit(
    model: Model,
    weights: Mapping[str, Tensor],
    windows: Windows,
    held_out: Windows,
    schedule: Schedule,
    progress: Progress,
) -> float:
    """Lower the next-token loss by changing `weights` in place. Returns the loss on `held_out`.

    It starts where `progress` stopped, and saves that at each validation and at Ctrl-C.
    """
    optimiser, rows = Optimiser(weights), progress.rows
    progress.resume(optimiser)
    if rows:
        print(f"Resuming after step {len(rows):,}, from {progress.path}", file=sys.stderr)
    batches, shown = islice(_shuffled(windows, schedule), len(rows), None), {}
    bar = tqdm(desc="Training", total=schedule.steps, initial=len(rows), unit="step", mininterval=1)
    with bar, deferred_interrupt() as interrupted:
        while len(rows) < schedule.steps and not interrupted.is_set():
            step, rate = len(rows) + 1, schedule.rate(len(rows))
            loss = _backward(model, next(batches), step, schedule)
            optimiser.step(rate)
            validates = step % progress.monitoring.validate_every == 0 or step == schedule.steps
            held_out_loss = mean_loss(model, held_out) if validates else math.nan
            rows.append(
                LogRow(step, step * schedule.batch * windows.context, rate, loss, held_out_loss)
            )
            shown["loss"] = f"{loss:.3f}"
            if validates:
                shown["held_out"] = f"{held_out_loss:.3f}"
            bar.set_postfix(shown, refresh=False)
            bar.update()
            if validates and step < schedule.steps:
                progress.save(optimiser)
    if interrupted.is_set():
        if rows:
            progress.save(optimiser)
            print(f"Saved step {len(rows):,}. Run the same command to go on.", file=sys.stderr)
        raise KeyboardInterrupt
    progress.write_log()
    return rows[-1].held_out_loss


def _backward(model: Model, batch: Tensor, step: int, schedule: Schedule) -> float:
    """Give the weights their gradients in `step`, which counts from 1. Returns the loss."""
    context = batch.shape[1] - 1
    whole = (schedule.steps - step) % _WHOLE_EVERY == 0
    loss = _loss(model, batch, _SHORT if not whole and context % _SHORT == 0 else context)
    if not math.isfinite(loss.item()):
        raise InputError(f"training diverged at step {step}. Lower --learning-rate.")
    loss.backward()
    return loss.item()


@torch.no_grad()
def mean_loss(model: Model, windows: Windows) -> float:
    """Nats a token over every window."""
    indices = torch.arange(len(windows))[:, None]
    each = [_loss(model, windows.batch(index), windows.context) for index in indices]
    return torch.stack(each).mean().item()


def figures(
    weights: Mapping[str, Tensor], windows: Windows, schedule: Schedule, perplexity: float
) -> dict[str, float]:
    """What the command reports of a run."""
    return {
        "parameters": sum(weight.numel() for weight in weights.values()),
        "corpus_tokens": len(windows.tokens),
        "trained_tokens": schedule.steps * schedule.batch * windows.context,
        "held_out_perplexity": perplexity,
    }


def _loss(model: Model, windows: Tensor, length: int) -> Tensor:
    logits = model(windows[:, :-1].reshape(-1, length))
    return cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def _shuffled(windows: Windows, schedule: Schedule) -> Iterator[Tensor]:
    """Endless batches, which use every window once before any is used again."""
    generator = torch.Generator().manual_seed(schedule.seed)
    order = torch.zeros(0, dtype=torch.long)
    while True:
        while len(order) < schedule.batch:
            order = torch.cat([order, torch.randperm(len(windows), generator=generator)])
        yield windows.batch(order[: schedule.batch])
        order = order[schedule.batch :]
