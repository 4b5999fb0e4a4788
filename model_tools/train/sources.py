"""Where training text comes from: files, or the samples of a teacher."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from model_tools.checkpoint import Checkpoint
from model_tools.errors import InputError
from model_tools.float_model.model import Cache, forward, load_weights
from model_tools.system.files import MAX_CORPUS_BYTES, atomic_output, check_output, read_text
from model_tools.train.conversations import read_conversations
from model_tools.train.corpus import SEPARATOR, Document

_SAMPLE_CACHE_BYTES = 1 << 28


@dataclass(frozen=True)
class Files:
    """`texts` have `SEPARATOR` between their documents, and `conversations` one on each line."""

    texts: Sequence[Path] = ()
    conversations: Sequence[Path] = ()

    @property
    def name(self) -> str:
        """What to call the documents in a message."""
        first, *others = self.inputs
        return f"{first} and the other files" if others else str(first)

    @property
    def inputs(self) -> tuple[Path, ...]:
        return (*self.texts, *self.conversations)

    @property
    def outputs(self) -> tuple[Path, ...]:
        return ()

    def documents(self) -> list[Document]:
        """The files' are interleaved, so that the end, which is held out, has some of each."""
        _check_total_size(self.inputs)
        files: list[Sequence[Document]] = [
            *(
                _stripped(read_text(path, limit=MAX_CORPUS_BYTES).split(SEPARATOR))
                for path in self.texts
            ),
            *(list(read_conversations(path)) for path in self.conversations),
        ]
        placed = [((n + 1) / len(own), each) for own in files for n, each in enumerate(own)]
        return [document for _, document in sorted(placed, key=lambda pair: pair[0])]


def _check_total_size(paths: Sequence[Path]) -> None:
    """One file that is too large, or is missing, is left for its reader to name."""
    sizes = [path.stat().st_size for path in paths if path.is_file()]
    if max(sizes, default=0) <= MAX_CORPUS_BYTES < sum(sizes):
        raise InputError(
            f"the {len(paths)} files have {sum(sizes):,} bytes, and the limit for them all is "
            f"{MAX_CORPUS_BYTES:,}. Give fewer."
        )


@dataclass(frozen=True, kw_only=True)
class TeacherSamples:
    """The documents of `sample_documents`. With `save_to`, they are also kept as a text."""

    teacher: Checkpoint
    tokens: int
    longest: int
    temperature: float
    seed: int
    save_to: Path | None = None

    @property
    def name(self) -> str:
        """What to call the documents in a message."""
        return f"--sample-tokens {self.tokens}"

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.teacher.files

    @property
    def outputs(self) -> tuple[Path, ...]:
        return () if self.save_to is None else (self.save_to,)

    def documents(self) -> Sequence[Document]:
        if self.save_to is not None:
            check_output(self.save_to)
        documents = _stripped(
            sample_documents(self.teacher, self.tokens, self.longest, self.temperature, self.seed)
        )
        if self.save_to is not None:
            with atomic_output(self.save_to) as path:
                path.write_bytes(f"\n{SEPARATOR}\n".join(documents).encode())
        return documents


Source = Files | TeacherSamples


def _stripped(documents: list[str]) -> list[str]:
    return [document.strip() for document in documents if document.strip()]


@torch.inference_mode()
def sample_documents(
    teacher: Checkpoint, tokens: int, longest: int, temperature: float, seed: int
) -> list[str]:
    """Documents of at least `tokens` in all, each from BOS to a stop token or to `longest`."""
    config, tokenizer = teacher.config, teacher.tokenizer
    if tokenizer is None or config.bos_id is None:
        raise InputError(
            f"{teacher.name}: a teacher needs a tokenizer with BOS. Give one with --tokenizer."
        )
    weights, generator = load_weights(teacher), torch.Generator().manual_seed(seed)
    longest, stops = min(longest, config.context), torch.tensor(config.stop_ids, dtype=torch.long)
    cache_bytes = 8 * config.layers * config.kv_heads * config.head_dim * longest
    documents: list[str] = []
    with tqdm(desc="Sampling", total=tokens, unit="token", unit_scale=True, mininterval=1) as bar:
        while tokens > 0:
            batch = max(1, min(128, _SAMPLE_CACHE_BYTES // cache_bytes, -(-tokens // longest)))
            samples = torch.full((batch, longest), -1)
            cache, rows = Cache(), torch.arange(batch)
            last = torch.full((batch, 1), config.bos_id)
            running = torch.ones(batch, dtype=torch.bool)
            for position in range(longest):
                logits = forward(config, weights, last, cache)[:, 0, : config.sampled_vocab]
                totals = torch.softmax(logits / temperature, -1).cumsum(-1)
                draws = torch.rand(len(rows), 1, generator=generator) * totals[:, -1:]
                last = torch.searchsorted(totals, draws)
                count = int(running.sum())
                tokens -= count
                bar.update(count)
                running &= ~torch.isin(last[:, 0], stops)
                samples[rows[running], position] = last[running, 0]
                if not running.any():
                    break
                if count < 0.8 * len(rows):  # Dropping rows copies the cache, so it is done seldom.
                    cache.keep(running)
                    rows, last, running = rows[running], last[running], running[running]
            documents += [tokenizer.decode(row[row >= 0].tolist()) for row in samples]
    return documents
