"""A new small model and its tokenizer, trained from scratch into a Hugging Face folder."""

import math
from functools import partial
from pathlib import Path

from model_tools.float_model.model import forward
from model_tools.quantise.model_file import is_quantised_file
from model_tools.system.files import check_outputs, check_side_file, read_json
from model_tools.system.folders import check_writable, write_folder
from model_tools.train import corpus, families, fitting
from model_tools.train.progress import Monitoring
from model_tools.train.sources import Source

_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)


def train_new(
    architecture: families.Architecture,
    source: Source,
    schedule: fitting.Schedule,
    folder: Path,
    monitoring: Monitoring,
) -> dict[str, float]:
    """Train, write the model into `folder`, and return the figures to print."""
    settings = families.settings_of(architecture)
    config = families.config_of(settings)
    fitting.check_fits_memory(config, schedule, architecture.context)
    _check_folder(folder, source, monitoring)

    documents = source.documents()
    corpus.check_tokenisable(corpus.pieces(documents), source.name)
    tokenizer = corpus.train_tokenizer(documents, config.vocab)
    training, held_out = corpus.cut_windows(documents, tokenizer, architecture.context, source.name)
    weights = families.initial_weights(config, schedule.seed)
    model = partial(forward, config, weights)
    progress = fitting.progress_of(weights, training, schedule, monitoring, folder, repr(settings))
    perplexity = math.exp(fitting.fit(model, weights, training, held_out, schedule, progress))
    tokenizer_files = corpus.tokenizer_files(tokenizer, chats=corpus.has_conversations(documents))
    write_folder(folder, families.files(settings, weights) | tokenizer_files)
    progress.finish()
    return fitting.figures(weights, training, schedule, perplexity)


def _check_folder(folder: Path, source: Source, monitoring: Monitoring) -> None:
    """Nothing in `folder` may be replaced but a model that was trained from scratch."""
    check_writable(folder)
    files = [folder / name for name in _FILES]
    check_outputs([folder, *files, *source.outputs, monitoring.log], inputs=source.inputs)
    monitoring.check()
    for file in files:
        check_side_file(file, "a file of a newly trained model", lambda _: _holds_ours(folder))


def _holds_ours(folder: Path) -> bool:
    """Other programs write more in these two files, and the trainer always writes the same."""
    return (
        read_json(folder / "generation_config.json") == families.TOKEN_SETTINGS
        and read_json(folder / "tokenizer_config.json")
        in (corpus.TOKENIZER_SETTINGS, corpus.CHAT_SETTINGS)
        and not is_quantised_file(folder / "model.safetensors")
    )
