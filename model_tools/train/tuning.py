"""More training for a model of any family, in float or through its rounding."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from model_tools.checkpoint import Checkpoint
from model_tools.config import ModelConfig
from model_tools.errors import InputError
from model_tools.float_model.model import forward, load_weights
from model_tools.quantise.balance import balanced
from model_tools.quantise.calibration import MOST_WINDOWS, calibrate_on
from model_tools.quantise.model_file import (
    FOLDER_FILE,
    is_quantised_file,
    save_checkpoint,
    save_quantised,
)
from model_tools.system.files import check_output, check_outputs, check_side_file
from model_tools.system.folders import check_writable, output_folder
from model_tools.tokenizer import Tokenizer
from model_tools.train import corpus, fitting
from model_tools.train.progress import Monitoring
from model_tools.train.rounded import RoundedWeights
from model_tools.train.sources import Files, Source

# A template has a limit of time for each call.
_CHATS_AT_ONCE = 128


def fine_tune(
    checkpoint: Checkpoint,
    source: Source,
    schedule: fitting.Schedule,
    output: Path,
    monitoring: Monitoring,
    *,
    context: int,
    rounding: str | None = None,
    classifier: str = "int8",
) -> dict[str, float]:
    """Train, write the model, and return the figures to print.

    `output` is a `.safetensors` file, or a folder for one. With a `rounding`, `int8` or `int4`,
    training goes through it and the model is written quantised, its classifier as `classifier`.
    """
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    if tokenizer is None:
        raise InputError(f"--from {checkpoint.name}: has no tokenizer. Give one with --tokenizer.")
    context = min(context, config.context)
    fitting.check_fits_memory(config, schedule, context)
    file = _output_file(output, checkpoint, source, monitoring.log)
    monitoring.check()
    if isinstance(source, Files) and source.conversations and tokenizer.chat_template is None:
        raise InputError(
            f"--conversations: {checkpoint.name} has no chat template to put them in. Leave out "
            "--from to train a new model that has one, or start from a model that can chat."
        )
    documents = source.documents()
    corpus.check_tokenisable(corpus.texts(documents), source.name)
    training, held_out = corpus.windows_of(
        _encode(documents, tokenizer, config),
        context,
        source.name,
        tokenizer.bos_id if tokenizer.adds_bos else None,
    )

    rounded, checkpoint = None, balanced(checkpoint, rounding) if rounding else checkpoint
    weights = {name: values.requires_grad_() for name, values in load_weights(checkpoint).items()}
    if rounding:
        chosen = torch.linspace(0, len(training) - 1, min(len(training), MOST_WINDOWS)).long()
        windows = training.batch(chosen)[:, :-1]
        start = calibrate_on(checkpoint, rounding, windows, progress=True, classifier=classifier)
        rounded = RoundedWeights(weights, start)

    def model(tokens: Tensor) -> Tensor:
        return forward(config, rounded.current() if rounded else weights, tokens)

    before = math.exp(fitting.mean_loss(model, held_out))
    details = repr(config), str(rounding), classifier
    progress = fitting.progress_of(weights, training, schedule, monitoring, file.parent, *details)
    after = math.exp(fitting.fit(model, weights, training, held_out, schedule, progress))
    with output_folder(file.parent):
        if rounded:
            save_quantised(rounded.quantised(), file)
        else:
            tuned = replace(checkpoint, tensor=lambda name: weights[name].detach().numpy())
            save_checkpoint(tuned, file)
    progress.finish()
    return fitting.figures(weights, training, schedule, after) | {"starting_perplexity": before}


def _encode(
    documents: Sequence[corpus.Document], tokenizer: Tokenizer, config: ModelConfig
) -> list[ArrayLike]:
    """A conversation is put in the model's own chat template."""
    conversations = [document for document in documents if not isinstance(document, str)]
    rendered = (
        ids
        for start in range(0, len(conversations), _CHATS_AT_ONCE)
        for ids in tokenizer.ids_of_chats(
            conversations[start : start + _CHATS_AT_ONCE], add_generation_prompt=False
        )
    )
    # A model that ends its documents with BOS finds that at the start of the next.
    ends = [] if config.bos_id in config.stop_ids and tokenizer.adds_bos else config.stop_ids[:1]

    def ids_of(document: corpus.Document) -> list[int]:
        if isinstance(document, str):
            return [*tokenizer.prompt_ids(document, closed=False), *ends]
        return next(rendered)

    return [np.array(ids_of(document), np.int32) for document in documents]


def _output_file(output: Path, checkpoint: Checkpoint, source: Source, log: Path | None) -> Path:
    """The file that `output` stands for, unless it would replace an input or a checkpoint."""
    is_folder = output.suffix.lower() != ".safetensors"
    file = output / FOLDER_FILE if is_folder else output
    check_writable(file.parent)
    if file.parent.is_dir():
        check_output(file)
    if file.name == FOLDER_FILE and file.with_name("config.json").exists():
        raise InputError(f"-o {output}: holds a checkpoint already. Choose another name.")
    check_outputs(
        [file.parent, file, *source.outputs, log], inputs=[*checkpoint.files, *source.inputs]
    )
    if is_folder:
        check_side_file(file, "a model in Llamaranth's format", is_quantised_file)
    return file
