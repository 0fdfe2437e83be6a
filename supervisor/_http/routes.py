"""What each route does. They use the operations and views of the Python client."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, cast, get_args

from msgspec import UNSET

from actors._common import codec
from actors._common.errors import RunCancelled, RunFailed, RunParked, UsageError
from actors._common.units import parse_duration
from supervisor._client import event_loops, retry
from supervisor._client.commands import MISSING
from supervisor._client.streaming import Reading
from supervisor._config.http import Role
from supervisor._http import shapes as s
from supervisor._http.caller import Caller
from supervisor._http.errors import HttpError
from supervisor._http.event_stream import EventStream
from supervisor._views import repeats, shapes
from supervisor._views.filters import filter_of
from supervisor._views.results import RunReport, StreamItem

_ANYONE: tuple[Role, ...] = get_args(Role)
_STEERS: tuple[Role, ...] = ("operator", "user")
_OPERATES: tuple[Role, ...] = ("operator",)


class Created(NamedTuple):
    answer: object


Handler = Callable[[Caller, str, Any], Awaitable[Any]]


class Route(NamedTuple):
    """Its handler is given the run's id, and the body of a POST or the query of a GET."""

    method: str
    path: str
    handler: Handler
    roles: tuple[Role, ...]
    takes: type
    gives: type
    creates: bool = False
    waits: bool = False


ROUTES: list[Route] = []


def _route(
    line: str, roles: tuple[Role, ...], takes: type, gives: type = RunReport, **more: bool
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        method, path = line.split()
        ROUTES.append(Route(method, path, handler, roles, takes, gives, **more))
        return handler

    return register


@_route("GET /v1/apps", _ANYONE, s.Query, s.AppList)
async def apps(caller: Caller, _: str, query: s.Query) -> s.AppList:
    """The actors that are served by name, with the schemas of their inputs."""
    found = await event_loops.in_pool(caller.reader.apps)
    return {"apps": [each for each in found if caller.may_use(each["name"])]}


@_route("POST /v1/runs", _STEERS, s.StartBody, creates=True)
async def start(caller: Caller, _: str, body: s.StartBody) -> Created | RunReport:
    """Start a run, unless one has that id. If that has another input, this is a conflict."""
    actor, input = caller.name(body.actor), caller.values(body.input, body.exact)
    if body.id is not None:
        await caller.check_visible(body.id, may_be_new=True)
    if caller.is_held and (body.priority or 0) > 0:
        raise HttpError("forbidden", "a token held to one user cannot put its runs before others'")
    submit = caller.commands.submit(
        actor, input, body.id, queue=body.queue, max_memory=body.max_memory, deadline=body.deadline,
        priority=body.priority, delay=body.delay, group=body.group,
    )  # fmt: skip
    id, is_new = await caller.drive(submit)
    report = await caller.show(id)
    return Created(report) if is_new else report


@_route("GET /v1/runs", _ANYONE, s.ListQuery, s.RunPage)
async def list_runs(caller: Caller, _: str, query: s.ListQuery) -> s.RunPage:
    """One page of runs."""
    reader = caller.reader
    if caller.is_held and query.all_users:
        raise HttpError("forbidden", f"this token is held to the user {reader.user!r}")
    since, older = (parse_duration(x) if x else None for x in (query.since, query.older_than))
    statuses = query.status.split(",") if query.status else None
    where = filter_of(
        reader.clock(), statuses, query.actor or None, since, older, query.parent or None
    )
    if query.parent:
        await caller.check_visible(query.parent)
    if query.actor and not caller.may_use(query.actor):
        return {"runs": [], "next": None}
    where = where._replace(actors=where.actors or caller.token.actors)
    runs, before = await event_loops.in_pool(
        lambda: reader.summaries(query.all_users, query.before, query.limit, where)
    )
    return {"runs": runs, "next": before}


@_route("GET /v1/runs/{id}", _ANYONE, s.Query)
async def show(caller: Caller, id: str, query: s.Query) -> RunReport:
    """Where a run is, and why."""
    return await caller.show(id)


@_route("GET /v1/runs/{id}/log", _ANYONE, s.LogQuery, s.LogPage)
async def log(caller: Caller, id: str, query: s.LogQuery) -> s.LogPage:
    """One page of a run's events."""

    def read() -> s.LogPage:
        _, events = caller.reader.page(id, query.after, limit=query.limit)
        more = bool(events and caller.reader.page(id, events[-1].seq, limit=1)[1])
        return {"events": [*map(shapes.event, events)], "next": events[-1].seq if more else None}

    return await event_loops.in_pool(read)


@_route("GET /v1/runs/{id}/result", _ANYONE, s.ResultQuery, s.RunResult, waits=True)
async def result(caller: Caller, id: str, query: s.ResultQuery) -> s.RunResult:
    """Wait until the run ends or parks, or the time is up, and then say where it is."""
    outcome: s.ExactOutcome = {}
    with contextlib.suppress(TimeoutError):
        try:
            data = await caller.client._drive(caller.commands.result(id), query.timeout)
            masked = caller.token.role != "operator" and codec.has_secret(data)
            data = codec.encode(codec.decode(data)) if masked else data
            outcome = {"result": base64.b64encode(data).decode(), "masked": masked}
        except (RunFailed, RunParked, RunCancelled) as error:
            kind: Any = type(error).__name__
            whose, text, *more = error.args
            if caller.is_held and isinstance(error, RunParked):
                text = text.partition("\n  ")[0]  # Without the operator's commands.
            outcome = {"raises": kind, "arguments": [whose, text, *more]}
    report = cast(s.RunResult, await caller.show(id))
    return {**report, "exact": outcome} if query.exact else report


@_route("GET /v1/runs/{id}/stream", _ANYONE, s.StreamQuery, StreamItem, waits=True)
async def stream(caller: Caller, id: str, query: s.StreamQuery) -> EventStream | None:
    """The run's stream, as server-sent events. Past its end, the answer is 204."""
    also = query.also.split(",") if query.also else ()
    reading = await event_loops.in_pool(
        lambda: Reading(caller.reader, id, query.after or None, also, execute=False)
    )
    first = await event_loops.in_pool(reading.catch_up)  # So that a bad cursor gets a status.
    return None if reading.is_over and not first else EventStream(caller.client, reading, first)


@_route("POST /v1/runs/{id}/messages", _STEERS, s.MessageBody)
async def send(caller: Caller, id: str, body: s.MessageBody) -> RunReport:
    """Put a message in a run's mailbox. With start, begin the run if its id is new."""
    start = None if body.start is None else caller.name(body.start)
    message, input = caller.value(body.message, body.exact), caller.values(body.input, body.exact)
    return await caller.show(
        await caller.drive(caller.commands.post(id, message, body.key, start, input))
    )


@_route("POST /v1/runs/{id}/approve", _OPERATES, s.ApproveBody)
async def approve(caller: Caller, id: str, body: s.ApproveBody) -> RunReport:
    """Allow a call that awaits approval, perhaps with corrected arguments."""
    await caller.drive(
        caller.commands.answer(
            id, approved=True, step=body.step, seq=body.seq, by=body.by,
            arguments=caller.values(body.arguments, body.exact), token=caller.token.name,
        )
    )  # fmt: skip
    return await caller.show(id)


@_route("POST /v1/runs/{id}/deny", _OPERATES, s.DenyBody)
async def deny(caller: Caller, id: str, body: s.DenyBody) -> RunReport:
    """Refuse a call that awaits approval."""
    await caller.drive(
        caller.commands.answer(
            id, approved=False, step=body.step, seq=body.seq, by=body.by, reason=body.reason,
            token=caller.token.name,
        )
    )  # fmt: skip
    return await caller.show(id)


@_route("POST /v1/runs/{id}/resolve", _OPERATES, s.ResolveBody)
async def resolve(caller: Caller, id: str, body: s.ResolveBody) -> RunReport:
    """Say what became of a call in doubt, with exactly one of done, retry and fail."""
    done = MISSING if body.done is UNSET else caller.value(body.done, body.exact)
    await caller.drive(
        caller.commands.resolve(id, done, body.retry, body.fail, body.step, body.seq or None)
    )
    return await caller.show(id)


@_route("POST /v1/runs/{id}/resume", _OPERATES, s.ResumeBody)
async def resume(caller: Caller, id: str, body: s.ResumeBody) -> RunReport:
    """Let a parked run go on, perhaps with new limits. This does not wait for it."""
    if body.target == "":
        raise UsageError("target must be the name of a served actor")
    await caller.drive(
        caller.commands.unpark(
            id, body.target and caller.name(body.target), max_tokens=body.max_tokens,
            max_cost_usd=body.max_cost_usd, max_wall_clock=body.max_wall_clock,
        )
    )  # fmt: skip
    return await caller.show(id)


@_route("POST /v1/runs/{id}/retry", _OPERATES, s.Body, s.Successor)
async def retry_run(caller: Caller, id: str, body: s.Body) -> s.Successor:
    """Make a finished run's one successor, and show it with the effects that it may repeat."""
    repeated = await event_loops.in_pool(lambda: repeats.effects_of_retry(caller.reader, id))
    made = await caller.drive(retry.retry(caller.reader.user, id, repeated))
    return {**await caller.show(made["id"]), "repeats": repeated}


@_route("POST /v1/runs/{id}/cancel", _STEERS, s.Body)
async def cancel(caller: Caller, id: str, body: s.Body) -> RunReport:
    """Cancel a run and its descendants."""
    await caller.drive(caller.commands.cancel(id))
    return await caller.show(id)


@_route("POST /v1/runs/{id}/interrupt", _STEERS, s.Body)
async def interrupt(caller: Caller, id: str, body: s.Body) -> RunReport:
    """Stop the reply in flight."""
    await caller.drive(caller.commands.interrupt(id))
    return await caller.show(id)
