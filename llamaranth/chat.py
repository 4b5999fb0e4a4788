"""A conversation in the model's chat template, whose cache is kept between turns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from llamaranth.device import Device
from llamaranth.generation import Generation
from model_tools.errors import CapacityError, InputError
from model_tools.models.loading import Model
from model_tools.system.files import PathLike
from model_tools.tokenizer import Tokenizer
from model_tools.tokenizer.chat import check_variables

Message = dict[str, str]


class Chat:
    """Turns with the model on `device`. Each feeds only the tokens that the last one did not.

    `chat_template_kwargs` are further variables for the template, such as `enable_thinking`.
    """

    def __init__(
        self,
        device: Device,
        *,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        variables = {} if chat_template_kwargs is None else chat_template_kwargs
        check_variables(variables)
        self._device, self._tokenizer = device, chat_tokenizer(device.model)
        self._variables = dict(variables)
        self._messages = [] if system is None else [_message("system", system)]
        self._tokens: list[int] = []  # `_messages` as the model saw and wrote them.
        self._turn: tuple[Message, Generation] | None = None

    @property
    def messages(self) -> list[dict[str, str]]:
        """Each `role` and `content` so far. A turn that failed or never replied is left out."""
        return [dict(message) for message in self._so_far()[0]]

    def send(
        self,
        text: str,
        *,
        max_tokens: int = 512,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        seed: int = 0,
        stop: str | Sequence[str] = (),
        speculate: bool = False,
    ) -> Generation:
        """The reply to `text`, which joins the conversation as it is read."""
        question = _message("user", text)
        self._settle()
        prompt = self._prompt(question)
        if len(prompt) > self._device.context:
            raise CapacityError(
                f"the chat would have {len(prompt)} tokens, and the context holds "
                f"{self._device.context}. Send a shorter message, or start a new chat."
            )
        reply = self._device.generate(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            seed=seed,
            stop=stop,
            speculate=speculate,
        )
        self._turn = question, reply
        return reply

    def clear(self) -> None:
        """Start again, with the same system prompt."""
        self._settle()
        self._messages = [first for first in self._messages[:1] if first["role"] == "system"]
        self._tokens = []

    def save_state(self, path: PathLike) -> None:
        """Write the device's state, with the messages."""
        self._settle()
        chat = json.dumps({"messages": self._messages, "tokens": self._tokens})
        self._device.save_state(path, metadata={"chat": chat})

    def restore_state(self, path: PathLike) -> None:
        """Replace this conversation, and its system prompt, with a saved one."""
        metadata = self._device.restore_state(path)
        try:
            chat = json.loads(metadata["chat"])
            messages = [_message(each["role"], each["content"]) for each in chat["messages"]]
            tokens = [int(token) for token in chat["tokens"]]
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path}: holds no messages. Give a file that a chat saved.") from None
        self._messages, self._tokens, self._turn = messages, tokens, None

    def _so_far(self) -> tuple[list[Message], list[int]]:
        if self._turn:
            question, reply = self._turn
            if reply.tokens or reply.stop_reason == "stop":
                messages = [*self._messages, question, _message("assistant", reply.text)]
                return messages, reply.prompt_tokens + reply.tokens
        return self._messages, self._tokens

    def _settle(self) -> None:
        if self._turn:
            self._turn[1]._end(wait=True)
        (self._messages, self._tokens), self._turn = self._so_far(), None

    def _prompt(self, question: Message) -> list[int]:
        """The ids so far and those of the new turn, if they spell what the template does.

        A reply's text need not tokenise to the ids that were generated, so those are kept. But a
        template may rewrite earlier turns, and then its own ids are fed.
        """
        tokenizer, messages = self._tokenizer, [*self._messages, question]
        if not self._tokens:
            return tokenizer.chat_ids(messages, variables=self._variables)
        before_reply = self._messages[:-1]
        variants = [[*before_reply, _message("assistant", reply), question] for reply in "ab"]
        rendered, last_prompt, one, other = tokenizer.ids_of_chats(
            [messages, before_reply, *variants], variables=self._variables
        )
        # What follows a reply is the ending that two different replies share.
        pairs = enumerate(zip(reversed(one), reversed(other), strict=False))
        shared = next((count for count, (a, b) in pairs if a != b), len(one))
        continued = self._tokens + one[len(one) - shared :]

        wanted = _spelt(tokenizer, rendered)
        keeps_last_prompt = wanted.startswith(_spelt(tokenizer, last_prompt))
        # Templates trim replies, so white space does not count here.
        same_text = "".join(_spelt(tokenizer, continued).split()) == "".join(wanted.split())
        return continued if keeps_last_prompt and same_text else rendered


def _spelt(tokenizer: Tokenizer, ids: Sequence[int]) -> str:
    """The text of `ids`, with each special token as its number between marks that no text has."""
    pieces, start = [], 0
    for index, token in enumerate(ids):
        if tokenizer.special_spelling(token):
            pieces += [tokenizer.decode(ids[start:index]), f"\ud800{token}\ud800"]
            start = index + 1
    return "".join([*pieces, tokenizer.decode(ids[start:])])


def chat_tokenizer(model: Model) -> Tokenizer:
    """The model's tokenizer, if it has a chat template."""
    if model.tokenizer is None or model.tokenizer.chat_template is None:
        raise InputError(
            f"{model.name} has no chat template. Give it a plain prompt, or use an "
            "instruction-tuned model such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return model.tokenizer


def _message(role: str, content: str) -> Message:
    if not isinstance(content, str):
        raise InputError(f"a {role} message must be text, not {type(content).__name__}")
    return {"role": role, "content": content}
