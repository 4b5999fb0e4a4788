"""Conversations to train on, and the chat template of a model that is trained on them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from model_tools.errors import InputError
from model_tools.system.files import MAX_CORPUS_BYTES, read_text

Messages = list[dict[str, str]]

# By role: the token that opens its turn. The token that ends a document also ends each turn.
ROLE_TOKENS = {role: f"<|{role}|>" for role in ("system", "user", "assistant")}
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    + "".join(
        f"{{% if message.role == '{role}' %}}{token}{{% endif %}}"
        for role, token in ROLE_TOKENS.items()
    )
    + "{{ message.content }}{{ eos_token }}{% endfor %}"
    + f"{{% if add_generation_prompt %}}{ROLE_TOKENS['assistant']}{{% endif %}}"
)
_FORM = 'Give each line as {"messages": [{"role": "user", "content": "Hello"}, ...]}.'


def read_conversations(path: Path) -> Iterator[Messages]:
    """Those of a file of JSON Lines. Blank lines are passed over."""
    for number, line in enumerate(read_text(path, limit=MAX_CORPUS_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            yield _messages(json.loads(line))
        except (ValueError, RecursionError) as error:
            cause = (
                f"not valid JSON ({error.msg})"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise InputError(f"{path}, line {number}: {cause}. {_FORM}") from None


def _messages(line: Any) -> Messages:
    messages = line.get("messages") if isinstance(line, dict) else line
    if not isinstance(messages, list) or not messages:
        raise ValueError("it has no list of messages")
    return [_message(message, number) for number, message in enumerate(messages, 1)]


def _message(message: Any, number: int) -> dict[str, str]:
    if not isinstance(message, dict) or not isinstance(message.get("content"), str):
        raise ValueError(f"message {number} has no text for its content")
    role = str(message.get("role")).lower()
    if role not in ROLE_TOKENS:
        raise ValueError(
            f"message {number} has the role {role[:40]!r}, and not {' or '.join(ROLE_TOKENS)}"
        )
    if message.get("tool_calls"):
        raise ValueError(f"message {number} calls a tool, which is not supported")
    message["content"].encode()  # JSON can spell half of a character, which no tokenizer takes.
    return {"role": role, "content": message["content"]}
