"""The chat page: one static file, which a browser lets reach this server and no other."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

PAGE_PATH = "/"


@cache
def _page() -> tuple[str, str]:
    """Its text, and a content security policy that allows just its own script and style."""
    text = Path(__file__).with_name("chat.html").read_text(encoding="utf-8")
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "base-uri 'none'"]
    rules += ["form-action 'none'", "frame-ancestors 'none'"]
    for tag, source in re.findall(r"<(script|style)>(.*?)</\1>", text, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        rules.append(f"{tag}-src 'sha256-{digest}'")
    return text, "; ".join(rules)


async def chat_page(_: Request) -> Response:
    text, policy = _page()
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}
    return Response(text, headers=headers, media_type="text/html")
