"""From requests to pages and actions, and from their results and errors to JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from actors._common import limits
from actors._common.errors import PerdureError, UsageError
from actors._common.text import inert
from actors._journal.stores.address import Address
from supervisor._dashboard import (
    conversation,
    lists,
    processes,
    queues,
    repeats,
    run,
    schedules,
    timeline,
)
from supervisor._dashboard.actions import Action, Actions
from supervisor._dashboard.parameters import ChildQuery, InboxQuery, Json, ListQuery, RunQuery

_BODY_BYTES = limits.MIB
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_TYPES[".svg"] = "image/svg+xml"


def build(address: Address, user: str | None, actions: Actions) -> Starlette:
    """With a ``user``, lists hold only that user's runs, and a bare id names one of them."""

    def page(path: str, shape: type, read: Callable[[Address, Any], Json]) -> Route:
        def get(request: Request) -> Response:
            given = {key: value for key, value in request.query_params.items() if value}
            if any("\0" in value for value in given.values()):
                raise UsageError("a name cannot hold a NUL character")
            if user and (issubclass(shape, ListQuery) or "user" not in given):
                given["user"] = user
            return _json(read(address, msgspec.convert(given, shape, strict=False)))

        return Route(f"/api/{path}", get)

    async def act(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _BODY_BYTES:
                return _json({"error": "the request is over the limit of 1 MiB"}, 413)
        return _json(await run_in_threadpool(actions.act, msgspec.json.decode(body, type=Action)))

    routes = [
        page("counts", ListQuery, lists.counts),
        page("runs", ListQuery, lists.runs),
        page("children", ChildQuery, lists.children),
        page("inbox", InboxQuery, lists.inbox),
        page("queues", ListQuery, queues.page),
        page("schedules", ListQuery, schedules.page),
        page("processes", ListQuery, lambda address, _: processes.tree(address)),
        page("run", RunQuery, run.page),
        page("repeats", RunQuery, repeats.of_fork),
        page("retry-repeats", RunQuery, repeats.of_retry),
        page("timeline", RunQuery, timeline.page),
        page("conversation", RunQuery, conversation.page),
        Route("/api/act", act, methods=["POST"]),
        *(_file(p) for p in Path(__file__).with_name("static").iterdir() if p.suffix in _TYPES),
    ]
    errors = (PerdureError, msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refuse))


def _file(path: Path) -> Route:
    """Read once, so that an upgrade under a running server does not mix two versions."""
    data = path.read_bytes()

    async def get(_: Request) -> Response:
        return Response(data, media_type=_TYPES[path.suffix])

    return Route("/" if path.name == "index.html" else f"/static/{path.name}", get)


def _refuse(_: Request, error: Exception) -> Response:
    ours = isinstance(error, PerdureError) and not isinstance(error, UsageError)
    return _json({"error": str(error)}, 503 if ours else 400)


def _json(view: Json, status: int = 200) -> Response:
    return Response(json.dumps(_made_inert(view)), status, media_type="application/json")


def _made_inert(value: Any) -> Any:
    """Spell out control characters in every string.

    A bidirectional override could make a call look like another to the person who approves it.
    """
    if isinstance(value, dict):
        return {key: _made_inert(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_made_inert(item) for item in value]
    return inert(value) if isinstance(value, str) else value
