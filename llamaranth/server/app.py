"""The routes."""

import time
from collections.abc import Sequence
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from llamaranth import LlamaranthError, Model
from llamaranth.server.access import restrict
from llamaranth.server.errors import api_error, json_response
from llamaranth.server.page import PAGE_PATH, chat_page
from llamaranth.server.parsing import OrderParser
from llamaranth.server.prompts import served_tokenizer
from llamaranth.server.replies import CompletionResponse
from llamaranth.server.uploads import Uploads
from llamaranth.server.worker import Worker
from llamaranth.settings import Settings


class Service:
    """`app` serves `model` under the first of `names`, and answers to them all."""

    def __init__(
        self,
        model: Model,
        worker: Worker,
        *,
        names: Sequence[str],
        defaults: Settings,
        api_key: str | None,
        max_request_bytes: int,
        cors_origins: Sequence[str] = (),
    ) -> None:
        self._worker, self._name = worker, names[0]
        self.uploads = Uploads(max_request_bytes)
        self._parser = OrderParser(model, names=names, context=worker.context, defaults=defaults)
        self._card = {
            "id": self._name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "llamaranth",
            "device": worker.description,
            "has_chat_template": served_tokenizer(model).chat_template is not None,
        }
        app = Starlette(
            routes=[
                Route(PAGE_PATH, chat_page),
                Route("/v1/models", self._models),
                Route("/v1/models/{name:path}", self._model),
                Route("/v1/completions", partial(self._complete, chat=False), methods=["POST"]),
                Route("/v1/chat/completions", partial(self._complete, chat=True), methods=["POST"]),
            ],
            exception_handlers=dict.fromkeys((LlamaranthError, HTTPException, Exception), _explain),
        )
        app.router.redirect_slashes = False
        self.app = restrict(app, api_key=api_key, cors_origins=cors_origins)

    async def _models(self, _: Request) -> Response:
        return json_response({"object": "list", "data": [self._card]})

    async def _model(self, request: Request) -> Response:
        self._parser.check_model(request.path_params["name"])
        return json_response(self._card)

    async def _complete(self, request: Request, *, chat: bool) -> Response:
        async with self.uploads.body(request) as body:
            # Tokenising a long prompt would hold up every other client's stream.
            order = await run_in_threadpool(self._parser.parse, body, chat=chat)
        return CompletionResponse(order, self._worker.submit(order), self._name)


async def _explain(_: Request, error: Exception) -> Response:
    return api_error(error).response()
