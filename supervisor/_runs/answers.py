"""Answering a client's questions about runs. Those about the supervisor itself are not here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
import trio

from actors._common import limits
from actors._journal.core.commands import FindActor, Get, Prune, ReadNews
from actors._journal.core.rules import Refused
from actors._protocol.messages import Notice
from supervisor._control import protocol as p
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Rejected, Services, Unloadable
from supervisor._runs.waiters import Waiter

_GRACE_S = 1.5  # For a daemon that was started just before this client to show itself.
_LOOK_AGAIN_S = 0.1


async def answer(
    services: Services,
    scheduler: Scheduler,
    question: p.RunQuestion,
    op: int,
    *,
    resent: bool,
    on_notice: Callable[[Notice], None] | None = None,
) -> p.Answer:
    try:
        match question:
            case p.Wait():
                notify = on_notice if question.watch else None
                waiter = Waiter(question.environment, notify, question.lasting)
                change = await scheduler.wait(question.user, question.id, waiter)
                return p.Answer(op, run=change.run, end=change.end) if change else p.Answer(op)
            case p.Identify() if question.code.name:
                return await _identify_by_name(services, scheduler, question, op)
            case p.Identify():
                own = scheduler.environment
                environment = question.environment if own is None else own
                actor = await services.launcher.describe(question.code, question.input, environment)
                return p.Answer(op, text=actor.actor, needs=actor.needs)
            case ReadNews():
                return p.Answer(op, news=await scheduler.readers.wait_for_news(question))
            case Get():
                found = await services.journal.ask(question, op, resent)
                return p.Answer(op, run=found.run, end=found.end)
            case Prune():
                pruned = await services.journal.ask(question, op, resent)
                return p.Answer(op, text=msgspec.json.encode(pruned.batch).decode())
        return p.Answer(op, run=(await services.journal.ask(question, op, resent)).run)
    except Refused as refusal:
        return p.Answer(op, (refusal.code, str(refusal)))
    except Unloadable as error:
        return p.Answer(op, ("unloadable", str(error)))


async def _identify_by_name(
    services: Services, scheduler: Scheduler, question: p.Identify, op: int
) -> p.Answer:
    """The answer has the input's schema. If the code is served here, it judges the input too."""
    name, environment = question.code.name, scheduler.environment
    if (served := scheduler.served.catalog.actors.get(name)) is None or environment is None:
        grace_s = _GRACE_S if environment is None else 0
        return p.Answer(op, schema=await _recorded_schema(services, name, grace_s))
    with contextlib.suppress(Unloadable):  # Code that is broken for now is no fault of the input.
        try:
            actor = await services.launcher.describe(served.code, question.input, environment)
        except Rejected as error:
            return p.Answer(op, ("invalid_input", str(error)), schema=served.schema)
        return p.Answer(op, needs=actor.needs, schema=served.schema)
    return p.Answer(op, schema=served.schema)


async def _recorded_schema(services: Services, name: str, grace_s: float) -> dict[str, Any]:
    began = trio.current_time()
    while True:
        try:
            return (await services.journal.ask(FindActor(name))).schema
        except Refused as refusal:
            patience_s = limits.IMPORT_S if refusal.code == "busy" else grace_s
            if trio.current_time() >= began + patience_s:
                raise Refused("unknown_actor", str(refusal)) from None
        await trio.sleep(_LOOK_AGAIN_S)
