"""A job's choices as an HTTP response, whole or as server-sent events."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from itertools import groupby
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from llamaranth.server.choices import ChoiceDelta
from llamaranth.server.errors import ApiError, json_response
from llamaranth.server.figures import Figures
from llamaranth.server.logprobs import ScoredToken, chat_logprobs, completion_logprobs
from llamaranth.server.parsing import Order
from llamaranth.server.worker import Job


class CompletionResponse(Response):
    """Answers `order` from `job`, which is cancelled as soon as the client leaves."""

    def __init__(self, order: Order, job: Job, model_name: str) -> None:
        super().__init__()
        self._order, self._job = order, job
        self._completion_tokens = 0
        self._speed: Figures | None = None
        self._heading = {
            "id": f"{'chatcmpl' if order.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": model_name,
        }
        if order.chat:
            self._heading["object"] = "chat.completion.chunk" if order.stream else "chat.completion"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the only message left to receive is the disconnection.
        leaving = asyncio.ensure_future(receive())
        answering = asyncio.create_task(self._answer(scope, send))
        try:
            await asyncio.wait([leaving, answering], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            self._job.cancel()
            leaving.cancel()
            answering.cancel()

    async def _answer(self, scope: Scope, send: Send) -> None:
        try:
            response = await (self._stream() if self._order.stream else self._whole())
        except ApiError as error:
            response = error.response()
        # The response is not given the real `receive`, which has one listener already.
        await response(scope, asyncio.Queue().get, send)

    async def _next_delta(self) -> ChoiceDelta | None:
        """None after the last. Raises the job's `ApiError`."""
        event = await self._job.events.get()
        if isinstance(event, ApiError):
            raise event
        if event:
            self._completion_tokens += event.completion_tokens
            self._speed = event.speed or self._speed
        return event

    async def _whole(self) -> Response:
        deltas: list[ChoiceDelta] = []
        while delta := await self._next_delta():
            deltas.append(delta)
        by_index = groupby(deltas, key=lambda delta: delta.index)
        choices = [self._whole_choice(list(group)) for _, group in by_index]
        return json_response(self._heading | {"choices": choices} | self._totals())

    def _whole_choice(self, deltas: Sequence[ChoiceDelta]) -> dict[str, Any]:
        text = "".join(delta.text for delta in deltas)
        choice = {
            "index": deltas[-1].index,
            "logprobs": self._logprobs([token for delta in deltas for token in delta.scored]),
            "finish_reason": deltas[-1].finish_reason,
        }
        if self._order.chat:
            return choice | {"message": {"role": "assistant", "content": text}}
        return choice | {"text": text}

    async def _stream(self) -> Response:
        # Nothing is sent before the first delta, so that an early error still has its status.
        return StreamingResponse(
            self._events(await self._next_delta()),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache"},
        )

    async def _events(self, delta: ChoiceDelta | None) -> AsyncIterator[str]:
        opened = None
        try:
            while delta:
                if self._order.chat and delta.index != opened:
                    opened = delta.index
                    yield self._chunk(ChoiceDelta(index=delta.index), opening=True)
                if delta.text or delta.scored or delta.finish_reason:
                    yield self._chunk(delta)
                delta = await self._next_delta()
        except ApiError as error:
            yield _event(error.body)
            return
        if self._order.stream_usage:
            yield _event(self._heading | {"choices": []} | self._totals())
        yield "data: [DONE]\n\n"

    def _chunk(self, delta: ChoiceDelta, *, opening: bool = False) -> str:
        choice: dict[str, Any] = {
            "index": delta.index,
            "logprobs": self._logprobs(delta.scored) if delta.scored else None,
            "finish_reason": delta.finish_reason,
        }
        if not self._order.chat:
            choice["text"] = delta.text
        elif opening:
            choice["delta"] = {"role": "assistant", "content": ""}
        else:
            choice["delta"] = {} if delta.finish_reason else {"content": delta.text}
        return _event(self._heading | {"choices": [choice]})

    def _logprobs(self, tokens: Sequence[ScoredToken]) -> dict[str, Any] | None:
        if self._order.settings.logprobs is None:
            return None
        return chat_logprobs(tokens) if self._order.chat else completion_logprobs(tokens)

    def _totals(self) -> dict[str, Any]:
        """A prompt counts once, however many choices it has. The speed is the last choice's."""
        prompt_tokens = sum(len(prompt.ids) for prompt in self._order.prompts)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": prompt_tokens + self._completion_tokens,
        }
        return {"usage": usage, "speed": self._speed}


def _event(document: dict[str, Any]) -> str:
    return f"data: {json.dumps(document)}\n\n"
