"""A training text's tokenizer, and its windows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import tokenizers
import torch
from numpy.typing import ArrayLike
from tokenizers import decoders, models, pre_tokenizers, processors, trainers
from torch import Tensor

from model_tools.errors import InputError
from model_tools.system.memory import check_memory
from model_tools.train.conversations import CHAT_TEMPLATE, ROLE_TOKENS, Messages

Document = str | Messages

SEPARATOR = "<|endoftext|>"
BOS, EOS = "<s>", "</s>"
BOS_ID, EOS_ID = 0, 1
TOKENIZER_SETTINGS = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": BOS,
    "eos_token": EOS,
}
CHAT_SETTINGS = TOKENIZER_SETTINGS | {"chat_template": CHAT_TEMPLATE}

_HELD_OUT_WINDOWS = 64

# About what `tokenizers` takes for each character of the text that it is working on.
_TOKENISING_BYTES = 200
_PIECE_CHARACTERS = 1 << 14
# No byte-level token reaches from a word into the white space after it.
_WORD_END = re.compile(r"(?<=\S)[ \n]")


def check_tokenisable(texts: Iterable[str], source: str) -> None:
    """Refuse a text that is too long to tokenise, since the library would end the process."""
    longest = max(map(len, texts), default=0)
    check_memory(
        _TOKENISING_BYTES * longest,
        work=f"{source}: tokenising {longest:,} characters at once",
        remedy=f"Divide the text into documents with {SEPARATOR}.",
    )


def has_conversations(documents: Iterable[Document]) -> bool:
    return any(not isinstance(document, str) for document in documents)


def texts(documents: Iterable[Document]) -> Iterator[str]:
    """Each text, and each message of a conversation."""
    for document in documents:
        if isinstance(document, str):
            yield document
        else:
            yield from (message["content"] for message in document)


def pieces(documents: Iterable[Document]) -> Iterator[str]:
    """The documents in short pieces, which give `train_tokenizer`'s tokenizer the same tokens."""
    for document in texts(documents):
        start = 0
        while start < len(document):
            word_end = _WORD_END.search(document, start + _PIECE_CHARACTERS)
            end = word_end.start() if word_end else len(document)
            yield document[start:end]
            start = end


def train_tokenizer(documents: Sequence[Document], vocab: int) -> tokenizers.Tokenizer:
    """Byte-level BPE of at most `vocab` tokens, which can spell any text and puts BOS before it."""
    special = [BOS, EOS, *(ROLE_TOKENS.values() if has_conversations(documents) else ())]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if vocab < len(alphabet) + len(special):
        raise InputError(
            f"--vocab {vocab} leaves no room for the tokens that open a conversation's turns. "
            f"Give at least {len(alphabet) + len(special)}."
        )
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab,
        special_tokens=special,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(pieces(documents), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, BOS_ID)]
    )
    return tokenizer


def tokenizer_files(tokenizer: tokenizers.Tokenizer, *, chats: bool) -> dict[str, bytes]:
    """The tokenizer's part of a Hugging Face folder."""
    settings = CHAT_SETTINGS if chats else TOKENIZER_SETTINGS
    return {
        "tokenizer.json": tokenizer.to_str().encode() + b"\n",
        "tokenizer_config.json": json.dumps(settings, indent=2).encode() + b"\n",
    }


@dataclass(frozen=True)
class Windows:
    """Runs of `context` + 1 tokens, which begin at `starts`. `bos` is None if unused."""

    tokens: Tensor
    starts: Tensor
    context: int
    bos: int | None

    def __len__(self) -> int:
        return len(self.starts)

    def batch(self, indices: Tensor) -> Tensor:
        """Those windows, each with BOS in first place, as a prompt has."""
        windows = self.tokens[self.starts[indices, None] + torch.arange(self.context + 1)].long()
        if self.bos is not None:
            windows[:, 0] = self.bos
        return windows


def cut_windows(
    documents: Sequence[Document], tokenizer: tokenizers.Tokenizer, context: int, source: str
) -> tuple[Windows, Windows]:
    """`windows_of` the documents, for a tokenizer from `train_tokenizer`."""
    encoded = [document_ids(document, tokenizer) for document in documents]
    return windows_of(encoded, context, source, BOS_ID)


def document_ids(document: Document, tokenizer: tokenizers.Tokenizer) -> ArrayLike:
    """A conversation's are those that `CHAT_TEMPLATE` gives it."""

    def encode(text: str) -> list[ArrayLike]:
        parts = (tokenizer.encode(piece, add_special_tokens=False).ids for piece in pieces([text]))
        return [*(np.array(ids, np.int32) for ids in parts), [EOS_ID]]

    # In a message, the spelling of a special token stays text.
    tokenizer.encode_special_tokens = not isinstance(document, str)
    if isinstance(document, str):
        return np.concatenate([[BOS_ID], *encode(document)], dtype=np.int32)
    turns = (
        [[tokenizer.token_to_id(ROLE_TOKENS[message["role"]])], *encode(message["content"])]
        for message in document
    )
    return np.concatenate([[BOS_ID], *chain.from_iterable(turns)], dtype=np.int32)


def windows_of(
    documents: Sequence[ArrayLike], context: int, source: str, bos: int | None
) -> tuple[Windows, Windows]:
    """Windows to train on, and windows from the end of the text that share no token with them.

    A training window starts where a document does, or inside one that is long enough to fill it.
    """
    encoded = [np.asarray(ids, np.int32) for ids in documents]
    total, length = sum(map(len, encoded)), context + 1
    if total < 2 * length:
        raise InputError(
            f"{source}: gives {total} tokens, and a context of {context} needs {2 * length}. "
            "Give more text, or a shorter --context."
        )
    tokens = torch.from_numpy(np.concatenate(encoded))
    held_out = length * min(max(total // (20 * length), 1), _HELD_OUT_WINDOWS)
    split = total - held_out
    starts: list[int] = []
    begin = 0
    for document in encoded:
        last = min(begin + max(len(document) - length, 0), split - length)
        starts += range(begin, last + 1, max(context // 8, 1))
        begin += len(document)
    return (
        Windows(tokens[:split], torch.tensor(starts), context, bos),
        Windows(tokens[split:], torch.arange(0, held_out, length), context, bos),
    )
