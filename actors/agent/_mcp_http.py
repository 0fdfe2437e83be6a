"""The HTTP client under an MCP connection. It watches what the SDK's errors leave out: whether a
call can have run, and which tokens were sent."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2
from mcp import types

from actors.agent._mcp import Http

# Statuses that turn a request away. Gateways also send 302, 408, 409, 424, 499 and 503 for a
# request that they did pass on.
_REFUSALS = {301, 307, 308, *range(400, 408), *range(410, 418), 421, 422, 426, 428, 429, 431, 451}

# The protocol answers an unknown session with 404, but the reference servers answer with 400.
_NO_SESSION = re.compile(r"session[ _-]?id|not initiali[sz]ed", re.IGNORECASE)


class Withheld(httpx2.RequestError):
    """A request was not sent. As a RequestError, it fails that request and not the connection."""


@dataclass(frozen=True)
class Refusal:
    status: int
    body: str
    session_lost: bool
    is_answer: bool  # Whether it is a JSON-RPC reply to this call, so that a tool may have seen it.
    wait_s: float


class Delivery:
    """What became of the requests of one call. Without evidence, a call may have run."""

    def __init__(self) -> None:
        self.refusal: Refusal | None = None  # Of the latest request.
        self.watched = False
        self.over = False
        self.unrefused: list[httpx2.Request] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _delivery.set(self)  # The SDK posts a message in the context of its sender.
        try:
            yield
        finally:
            self.over = True
            _delivery.reset(token)

    def may_have_run(self, error: Exception) -> bool:
        cause = error.__cause__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and self.unrefused:
            return self.unrefused != [cause.request]
        return bool(self.unrefused) or not self.watched


_delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


class Watcher(httpx2.Auth):
    """Wraps the user's auth, since only there is every request seen, with its repeats."""

    def __init__(self, transport: Http) -> None:
        self.status = 0  # Of the latest POST.
        self._transport = transport
        url = httpx2.URL(transport.url)
        from_url = httpx2.BasicAuth(url.username, url.password) if url.userinfo else httpx2.Auth()
        self._auth = transport.auth or from_url

    def client(self, timeout_s: float) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._transport.headers,
            auth=self,
            timeout=httpx2.Timeout(None, connect=timeout_s / 2),
            # A call sent on an idle connection just as the server closes it would be in doubt.
            limits=httpx2.Limits(max_keepalive_connections=0),
        )

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        # A GET only listens, or resumes the reply to a call that did arrive.
        delivery = (request.method == "POST" and _delivery.get()) or Delivery()
        delivery.watched = True
        endpoint, plain = request.url.copy_with(query=None), _values(request)
        async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
            response = None
            while sent := await _advance(flow, response):
                for_server = sent is request or sent.url.copy_with(query=None) == endpoint
                if for_server:
                    if delivery.over and not delivery.unrefused:
                        raise Withheld("the call was given up before it was sent")
                    self._transport.note_tokens(_values(sent) - plain)
                    delivery.refusal = None
                    delivery.unrefused.append(sent)
                response = yield sent
                if sent.method == "POST":
                    self.status = response.status_code
                if for_server and response.status_code in _REFUSALS:
                    await response.aread()
                    if refusal := _refusal(response):
                        delivery.refusal = refusal
                        delivery.unrefused.remove(sent)


async def _advance(
    flow: AsyncGenerator[httpx2.Request, httpx2.Response], response: httpx2.Response | None
) -> httpx2.Request | None:
    try:
        return await (anext(flow) if response is None else flow.asend(response))
    except StopAsyncIteration:
        return None
    except Exception as error:
        # Its message may quote a secret that was never sent here, and so cannot be hidden.
        raise Withheld(f"its auth= raised {type(error).__name__}") from None


def _values(request: httpx2.Request) -> set[str]:
    return {*request.headers.values(), *request.url.params.values()}


def _refusal(response: httpx2.Response) -> Refusal | None:
    """None if the body owns up to an internal error, which can come after a tool has acted."""
    status, body = response.status_code, response.text
    try:
        reply = json.loads(body)
        is_answer, code = reply.get("id") is not None, reply["error"]["code"]
    except (ValueError, LookupError, TypeError, AttributeError):
        is_answer, code = False, None
    if is_answer and code == types.INTERNAL_ERROR:
        return None
    session_lost = "mcp-session-id" in response.request.headers and (
        status == 404 or (status == 400 and bool(_NO_SESSION.search(body)))
    )
    wait = response.headers.get("retry-after", "")
    return Refusal(status, body, session_lost, is_answer, float(wait) if wait.isdecimal() else 1)
