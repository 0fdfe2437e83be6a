"""Answering a client's questions about runs. Those about the supervisor itself are not here."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from actors._journal.core.commands import Get, Prune, ReadNews
from actors._journal.core.rules import Refused
from actors._protocol.messages import Notice
from supervisor._control import protocol as p
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Services, Unloadable
from supervisor._runs.waiters import Waiter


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
