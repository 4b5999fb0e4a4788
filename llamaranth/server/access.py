"""Who may call the server: those who bear its key, and the web pages of some origins."""

import hashlib
import hmac
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from llamaranth.server.errors import ApiError
from llamaranth.server.page import PAGE_PATH
from model_tools.errors import InputError

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def restrict(app: ASGIApp, *, api_key: str | None, cors_origins: Sequence[str]) -> ASGIApp:
    """`app`, behind `api_key` if there is one, and open to pages from `cors_origins`."""
    if api_key is not None:
        app = _RequireKey(app, key=api_key)
    if cors_origins:
        # Outermost, because a preflight bears no key, and a page must be able to read any error.
        app = CORSMiddleware(
            app,
            allow_origins=cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )
    return app


def browser_origin(typed: str) -> str:
    """What a browser sends in its Origin header, for an origin as a user may have typed it."""
    if typed in ("*", "null"):
        return typed
    origin = typed.lower().removesuffix("/")
    try:
        parts = urlsplit(origin)
        is_origin = origin == f"{parts.scheme}://{parts.netloc}" and parts.hostname
        is_origin = is_origin and parts.port != 0 and parts.username is None
    except ValueError:
        parts, is_origin = None, False
    if not parts or not is_origin or "*" in origin or not origin.isascii():
        raise InputError(
            f"--cors-origin {typed!r}: is not an origin. Give a scheme and a host in ASCII, with "
            "no path, such as http://localhost:3000, or * for every origin."
        )
    return origin.removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))


class _RequireKey:
    """Refuses every request that does not bear `key`, but for the page that asks for it."""

    def __init__(self, app: ASGIApp, *, key: str) -> None:
        self._app, self._digest = app, _digest(key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        answer = self._app
        has_key = scheme.lower() == "bearer" and hmac.compare_digest(_digest(key), self._digest)
        if not has_key and (scope["method"], scope["path"]) != ("GET", PAGE_PATH):
            answer = ApiError(
                401,
                "the API key is missing or wrong. Send the header Authorization: Bearer KEY.",
                code="invalid_api_key",
                headers={"WWW-Authenticate": "Bearer"},
            ).response()
        await answer(scope, receive, send)


def _digest(key: str) -> bytes:
    """Digests have one length, so the time to compare them does not even tell the key's."""
    return hashlib.sha256(key.strip().encode()).digest()
