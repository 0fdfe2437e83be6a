"""Refuses a request unless it names a loopback host, comes from this page, and holds the token."""

from __future__ import annotations

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """ASGI middleware. The token is not a cookie, which a browser would send to every local port."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app = app
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")
        self._authorization = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            # The body stays unread, so the server may close the connection, and must say so.
            app = JSONResponse({"error": refusal[1]}, refusal[0], {"connection": "close"})
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if (host := headers.get("host")) not in self._hosts:
            return 403, f"the Host must be {' or '.join(self._hosts)}"
        own = f"http://{host}"
        if headers.get("origin", own if scope["method"] in ("GET", "HEAD") else None) != own:
            return 403, f"the Origin must be {own}"
        if scope["path"] == "/" or scope["path"].startswith("/static/"):
            return None  # The page's own files hold no data.
        given = headers.get("authorization", "").encode("latin-1")
        if not hmac.compare_digest(given, self._authorization):
            return 401, "the token is missing or wrong; open the link that the dashboard printed"
        return None
