"""From a request to its route, within the limits, and from the route's answer to a response."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn
from urllib.parse import unquote_to_bytes

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from actors._common.errors import PerdureError, UsageError
from actors._values import parse_number
from supervisor._client import event_loops
from supervisor._client.async_client import AsyncClient
from supervisor._client.commands import ask
from supervisor._config.http import Token, TokenSpec
from supervisor._control.log import log
from supervisor._control.protocol import Probe
from supervisor._http import limits, openapi
from supervisor._http.caller import Caller, authenticate
from supervisor._http.errors import STATUSES, HttpError
from supervisor._http.event_stream import EventStream
from supervisor._http.routes import ROUTES, Created, Route
from supervisor._http.shapes import Query, StartBody, StreamQuery

_HEALTH_S = 3.0
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_HEADERS_BY_STATUS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
_document = functools.cache(openapi.document)


class Api:
    """An ASGI app. It matches paths itself, since a router would decode the "/" in a child's id."""

    def __init__(self, client: AsyncClient, tokens: Sequence[Token]) -> None:
        self._client, self._tokens = client, tokens
        self._open: Counter[tuple[bool, TokenSpec | None]] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        request, response = Request(scope, receive), _Response(send)
        with contextlib.suppress(ClientDisconnect, TimeoutError):  # It left, or does not read.
            try:
                await self._serve(request, response)
            except (ClientDisconnect, TimeoutError):
                raise
            except Exception as error:
                refusal = _as_http_error(error)
                if not response.has_begun:
                    # A body that was not read ends the connection, and the client must be told.
                    last = {"connection": "close"} if request.method == "POST" else {}
                    await response.json(refusal.body(), STATUSES[refusal.code], last)

    async def _serve(self, request: Request, response: _Response) -> None:
        path = request.scope["raw_path"].decode("latin-1")
        if path == "/healthz" and request.method in ("GET", "HEAD"):
            await self._check_health()
            return await response.json({"ok": True})
        token = authenticate(request.headers.get("authorization", ""), self._tokens)
        if (request.method, path) == ("GET", "/v1/openapi.json"):
            return await response.json(_document())
        route, id = _match(request.method, path)
        if token.role not in route.roles:
            raise HttpError("forbidden", f"a token of the role {token.role!r} may not do this")
        with self._place(route, token):
            user, given = await _parse(request, route)
            caller = Caller(self._client, token, user)
            work = functools.partial(_answer, route, caller, id, given, response)
            await (_until_disconnected(request, work) if route.waits else work())

    async def _check_health(self) -> None:
        try:
            await self._client._drive(ask(Probe()), _HEALTH_S)
        except TimeoutError:
            raise HttpError("unavailable", "the daemon is starting, or does not answer") from None
        except PerdureError:  # Its message may name the store, and this route needs no token.
            raise HttpError("unavailable", "the daemon is stopping, or cannot write") from None

    @contextlib.contextmanager
    def _place(self, route: Route, token: TokenSpec) -> Iterator[None]:
        most = limits.OPEN_WAITS if route.waits else limits.REQUESTS
        share = most // limits.USER_SHARE if token.role == "user" else most
        counts = {(route.waits, None): most, (route.waits, token): share}
        for limit in (limit for key, limit in counts.items() if self._open[key] >= limit):
            what = "streams and waits" if route.waits else "requests"
            raise HttpError("too_many", f"{limit:,} {what} are open, which is the limit")
        self._open.update(counts.keys())
        try:
            yield
        finally:
            self._open.subtract(counts.keys())


class _Response:
    def __init__(self, send: Send) -> None:
        self.has_begun = False
        self._send = send

    async def json(
        self, body: object, status: int = 200, more: dict[str, str] | None = None
    ) -> None:
        data = json.dumps(body).encode() + b"\n"
        headers = {"content-type": "application/json", "content-length": str(len(data))}
        await self.begin(status, headers | (more or {}))
        await self.write(data, more=False)

    async def begin(self, status: int, headers: dict[str, str]) -> None:
        self.has_begun = True
        headers = _HEADERS | _HEADERS_BY_STATUS.get(status, {}) | headers
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._post({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, data: bytes, *, more: bool) -> None:
        await self._post({"type": "http.response.body", "body": data, "more_body": more})

    async def _post(self, message: Message) -> None:
        async with asyncio.timeout(limits.SEND_S):
            await self._send(message)


async def _answer(route: Route, caller: Caller, id: str, given: Any, response: _Response) -> None:
    if "{id}" in route.path:
        await caller.check_visible(id)
    try:
        answer = await route.handler(caller, id, given)
    except UsageError as error:
        if caller.is_held and error._refusal == "unknown_actor":  # Its message lists every name.
            raise HttpError("unknown_actor", "no daemon has served that actor") from None
        raise
    if isinstance(answer, Created):
        await response.json(answer.answer, 201)
    elif isinstance(answer, EventStream):
        await response.begin(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"})
        async with contextlib.aclosing(answer.chunks()) as chunks:
            async for chunk in chunks:
                await response.write(chunk, more=True)
        await response.write(b"", more=False)
    elif answer is None:
        await response.begin(204, {})
        await response.write(b"", more=False)
    else:
        await response.json(answer)


async def _until_disconnected(request: Request, work: Any) -> None:
    async def listen() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.create_task(work()), asyncio.create_task(listen())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if tasks[0].done():
            tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()


def _match(method: str, path: str) -> tuple[Route, str]:
    parts, id = path.split("/"), ""
    if len(parts) > 3:  # /v1/runs/{id}
        id = unquote_to_bytes(parts[3].encode("latin-1")).decode(errors="surrogateescape")
        parts[3] = "{id}"
    routes = {route.method: route for route in ROUTES if route.path == "/".join(parts)}
    if not routes:
        raise HttpError("unknown_route", "there is no such route; write a / in an id as %2F")
    if method not in routes:
        raise HttpError("wrong_method", f"this route takes {' and '.join(routes)}")
    return routes[method], id


async def _parse(request: Request, route: Route) -> tuple[str, Any]:
    """The user that a request names, and what its route takes."""
    params = request.query_params
    given = {name: ",".join(params.getlist(name)) for name in params}
    query = _convert("query", given, route.takes if route.method == "GET" else Query, strict=False)
    if isinstance(query, StreamQuery):
        query.after = request.headers.get("last-event-id") or query.after
    if route.method == "GET":
        return query.user, query
    data = await _read_body(request)
    body = await event_loops.in_pool(
        lambda: _convert("body", _loads(data), route.takes, strict=True)
    )
    if not (isinstance(body, StartBody) and body.user):
        return query.user, body
    if query.user not in ("", body.user):
        raise UsageError("the query and the body name different users")
    return body.user, body


async def _read_body(request: Request) -> bytes:
    too_large = HttpError("too_large", f"a body has at most {limits.BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_S):
            async for chunk in request.stream():
                data += chunk
                if len(data) > limits.BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise HttpError("too_slow", f"the body took more than {limits.BODY_S:g} s") from None
    return bytes(data)


def _loads(data: bytes) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"it has {constant}")

    try:
        return json.loads(data or b"{}", parse_float=parse_number, parse_constant=refuse)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UsageError(f"the body is not valid JSON in UTF-8: {error}") from None


def _convert(what: str, given: Any, shape: type, *, strict: bool) -> Any:
    try:
        return msgspec.convert(given, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"the {what} does not fit this route: {error}") from None


def _as_http_error(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, PerdureError):
        return HttpError.of(error)
    # Only the places, since the message could quote a request.
    log(
        "http_error",
        type=type(error).__name__,
        at="".join(traceback.format_tb(error.__traceback__)[-4:]),
    )
    return HttpError("internal", "the server has a fault; see the daemon's log")
