"""Steps that involve other runs: messages, replies, children and monitors."""

from __future__ import annotations

import hashlib
import math
import typing
from typing import TYPE_CHECKING, Any

from actors import _values as values
from actors._api import submission
from actors._common import limits
from actors._common.errors import DeliveryError, RunCancelled, RunFailed, UsageError
from actors._common.handles import Request
from actors._engine import validate_once
from actors._engine.waits import Wait
from actors._journal.core.commands import Command, Expect, Poll, Reply, Step, Submit
from actors._journal.core.events import Event

if TYPE_CHECKING:
    from actors._engine.branches import Branch
    from actors._engine.engine import Engine

_ERRORS: dict[str, type[Exception]] = {
    "TimeoutError": TimeoutError,
    "DeliveryError": DeliveryError,
    "UsageError": UsageError,
}


def step_of(engine: Engine, key: str, name: str, *about: object) -> Step:
    digest = values.digest(about) if about else 0
    recorded = engine.history.digest_of(key)
    if recorded is not None and recorded != digest and values.matches(about, recorded):
        digest = recorded
    return Step(engine.run.number, engine.run.attempt, key, name, digest)


async def act(engine: Engine, branch: Branch, step: Step, command: Command) -> Event:
    """A step that the journal carries out."""

    async def perform(_: list[Event]) -> None:
        await engine.turns.wait_open(branch)
        engine.send(command, lambda reply: engine.history.outcomes.extend(reply.events))

    return _unless_failed(await engine.step(branch, step.key, step.name, step.digest, perform))


async def expect(engine: Engine, branch: Branch, what: Expect, timeout_s: float | None) -> Event:
    step = what.step

    async def perform(events: list[Event]) -> None:
        await engine.turns.wait_open(branch, only_waits=True)
        deadline = math.inf if timeout_s is None else 0
        if timeout_s:
            deadline = engine.deadline(step.key, step.name, events, timeout_s, step.digest)
        Poller(engine, what).begin(deadline)

    return _unless_failed(await engine.step(branch, step.key, step.name, step.digest, perform))


class Poller:
    """Asks the journal for a step's outcome, and again whenever there may be news."""

    def __init__(self, engine: Engine, what: Expect, child: Submit | None = None) -> None:
        self._engine = engine
        self._what = what
        self._child = child
        self._again = self._expired = False

    def begin(self, deadline: float) -> None:
        """With a deadline of 0, it asks once."""
        if deadline:
            wait = Wait(deadline, self._expire, self._what, self._ask)
            self._engine.waits.add(self._what.step.key, wait)
        self._expired = not deadline
        self._ask()

    def _expire(self) -> None:
        self._expired = True
        self._ask()

    def _ask(self) -> None:
        if (key := self._what.step.key) in self._engine.polling:
            self._again = True
        elif not self._engine.turns.shut:
            self._engine.polling.add(key)
            self._again = False
            self._engine.send(Poll(self._what, self._expired, self._child), self._answered)

    def _answered(self, reply: Reply) -> None:
        engine, key = self._engine, self._what.step.key
        engine.polling.remove(key)
        self._child = None
        if reply.events:
            engine.waits.discard(key)
            engine.history.outcomes.extend(reply.events)
        elif self._again and engine.turns.awaits(key):
            self._ask()
        engine.waits.nudge()


def _unless_failed(event: Event) -> Event:
    if event.kind == "step_failed":
        failure = event.details()
        raise _ERRORS[failure["type"]](failure["message"])
    return event


def child_of(
    engine: Engine, key: str, actor: object, input: object, id: str | None, options: Any
) -> Submit:
    run, encoded = engine.run, submission.encode_input(input)
    if id is None:
        id = f"{run.id}/{key}"
        if len(id) > limits.NAME_CHARS:
            id = f"{id[:200]}/{hashlib.sha256(id.encode()).hexdigest()[:32]}"
    identity = submission.identify(actor, encoded.data)
    return submission.submission(run.user, id, identity, encoded, options)


async def message_of(engine: Engine, branch: Branch, event: Event, declared: Any) -> Any:
    details = event.details()
    wants_request = Request in (declared, typing.get_origin(declared))
    if wants_request:
        declared = next(iter(typing.get_args(declared)), Any)
    try:
        if wants_request and "reply_to" not in details:
            raise UsageError("expected a Request, and this was sent without ask")
        value = await validate_once.once(
            engine, branch, f"{event.step}.v.0", "message",
            validate=lambda: values.admit(event.value or b"", declared),
            load=lambda data: values.load(data, declared),
        )  # fmt: skip
    except values.Edited as error:
        how = f"a message (step {event.step}) no longer fits its type: {error}"
        await engine.diverge(branch, event.step, how)
    except UsageError as error:
        where = f"event {details['mail']} of the run's log"
        raise UsageError(f"a message ({where}) does not fit its type: {error}") from None
    if "reply_to" in details:
        return Request(value, details["sender"], details["reply_to"])
    return value


async def result_of(engine: Engine, branch: Branch, event: Event, id: str, declared: Any) -> Any:
    details = event.details()
    if details["status"] == "cancelled":
        raise RunCancelled(id, f"run {id!r} was cancelled")
    if details["status"] == "failed":
        raise RunFailed(id, f"run {id!r} failed: {details['error']}", details["error"])
    try:
        return values.load(event.value or b"", declared)
    except values.Edited as error:
        how = f"the result of run {id!r} no longer fits its type: {error}"
        await engine.diverge(branch, event.step, how)
