"""Steps that involve other runs: messages, replies, children and monitors."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import Any

from actors import _values as values
from actors._api import schemas, submission, targets
from actors._common.errors import DeliveryError, RunCancelled, RunFailed, UsageError
from actors._common.handles import Child, Exit, Request
from actors._common.text import storable
from actors._engine.line import Line
from actors._engine.step import Step, Work
from actors._engine.validate_once import validate_once
from actors._journal.core import commands as c
from actors._journal.core import details, rules
from actors._journal.core.events import Event, Run
from actors._journal.core.replies import Outcome
from actors._values.inputs import encode_input

# The exceptions that the journal records as the outcome of these steps.
_ERRORS: dict[str, type[Exception]] = {
    "TimeoutError": TimeoutError,
    "DeliveryError": DeliveryError,
    "UsageError": UsageError,
}


async def send(line: Line, id: str, message: object) -> None:
    data = values.dump(message)
    await _command(line, line.next_key(), "ctx.send", (id, message), lambda s: c.Send(s, id, data))


async def ask(line: Line, id: str, message: object, timeout_s: float | None) -> Any:
    """Two steps: one sends the question, and the next takes the reply."""
    data, key, reply_to = values.dump(message), line.next_key(), line.key_at(1)
    sent = await _command(
        line, key, "ctx.ask", (id, message), lambda s: c.Send(s, id, data, reply_to)
    )
    event = await _expect(line, "ctx.ask", "reply", details.Sent.of(sent).to, timeout_s=timeout_s)
    return values.load(event.value or b"", Any)


async def reply(line: Line, request: Request[Any], value: object) -> None:
    data, _ = values.settle(value, Any)
    await _command(
        line, line.next_key(), "ctx.reply", (request.sender, value),
        lambda step: c.Answer(step, request.sender, request.step, data),
    )  # fmt: skip


async def receive(line: Line, declared: Any, timeout_s: float | None) -> Any:
    event = await _expect(line, "ctx.receive", "message", "", timeout_s=timeout_s)
    mail = details.Received.of(event)
    wants_request = Request in (declared, typing.get_origin(declared))
    if wants_request:
        declared = next(iter(typing.get_args(declared)), Any)
    try:
        if wants_request and not mail.reply_to:
            raise UsageError("expected a Request, and this was sent without ask")
        value = await validate_once(
            line, f"{event.step}.v.0", "message",
            validate=lambda: values.admit(event.value or b"", declared),
            load=lambda data: values.load(data, declared), mail=mail_in(line.run, event),
        )  # fmt: skip
    except values.Edited as error:
        how = f"a message (step {event.step}) no longer fits its type: {error}"
        await line.diverge(event.step, how)
    except UsageError as error:
        where = f"event {mail.mail} of the run's log"
        raise UsageError(f"a message ({where}) does not fit its type: {error}") from None
    return Request(value, mail.sender, mail.reply_to) if mail.reply_to else value


def mail_in(run: Run, received: Event) -> int:
    """The seq of the message that a step took, or 0 if that is in the log of a fork's source."""
    return (
        0
        if run.forked and received.seq <= run.forked.copied
        else details.Received.of(received).mail
    )


async def spawn(line: Line, actor: Any, input: object, id: str | None, options: Any) -> Child[Any]:
    key = line.next_key()
    child = child_of(line, key, actor, input, id, options)
    about = (child.origin.actor, child.digest, id)

    async def work(step: Step) -> Event | None:
        if isinstance(actor, str) and (problem := await misfit(step, actor, [child.input])):
            return step.event(details.Failed("UsageError", problem))
        await step.command(c.Spawn(step.ref, child))
        return None

    spawned = details.Spawned.of(await _take(line, key, "ctx.spawn", about, work))
    home = "" if isinstance(actor, str) else targets.spelling(actor)
    return Child(spawned.child, home, spawned.number)


async def misfit(step: Step, name: str, inputs: list[bytes]) -> str:
    """Why the actor that is served by this name could not start with these inputs, if it could not."""
    try:
        found = await step.perform(lambda: step.read(c.FindActor(name)))
        for input in inputs:
            schemas.check_input(name, found.schema, input)
    except (rules.Refused, UsageError) as error:
        return storable(str(error))
    return ""


def child_of(
    line: Line, key: str, actor: object, input: object, id: str | None, options: Any
) -> c.Submit:
    """The submission of a child that the step ``key`` starts."""
    encoded = encode_input(input)
    id = rules.default_child_id(line.run.id, key) if id is None else id
    identity = submission.identify(actor, encoded.data)
    identity = identity._replace(code=targets.beside(line.run.code, identity.name, identity.code))
    return submission.submission(line.run.user, id, identity, encoded, options)


async def monitor(line: Line, id: str) -> Exit:
    event = await _expect(line, "ctx.monitor", "end", id)
    end = details.Awaited.of(event)
    return Exit(id, end.status, event.value and values.load(event.value, Any), end.error)


async def result(line: Line, id: str, number: int, declared: Any) -> Any:
    event = await _expect(line, "child.result", "end", id, number)
    end = details.Awaited.of(event)
    if end.status == "cancelled":
        raise RunCancelled(id, f"run {id!r} was cancelled")
    if end.status == "failed":
        raise RunFailed(id, f"run {id!r} failed: {end.error}", end.error or "")
    try:
        return values.load(event.value or b"", declared)
    except values.Edited as error:
        await line.diverge(event.step, f"the result of run {id!r} no longer fits its type: {error}")


async def _command(
    line: Line,
    key: str,
    name: str,
    about: tuple[object, ...],
    make: Callable[[c.StepRef], c.Command[Outcome]],
) -> Event:
    return await _take(line, key, name, about, lambda step: step.command(make(step.ref)))


async def _expect(
    line: Line,
    name: str,
    what: c.Expected,
    id: str,
    number: int = 0,
    timeout_s: float | None = None,
) -> Event:
    async def work(step: Step) -> None:
        await step.expect(what, id, number, timeout_s=timeout_s)

    return await _take(line, line.next_key(), name, (id,), work)


async def _take(line: Line, key: str, name: str, about: tuple[object, ...], work: Work) -> Event:
    """``about`` is what replay compares, as it does a tool's arguments."""
    step = line.step(key, name, values.digest(about), lambda digest: values.matches(about, digest))
    event = await step.take(work)
    if event.kind == "step_failed":
        failure = details.Failed.of(event)
        raise _ERRORS[failure.type](failure.message)
    return event
