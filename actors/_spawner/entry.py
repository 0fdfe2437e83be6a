"""Finding a run's actor in its app, and playing it on an engine."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

import msgspec

from actors import _values as values
from actors._api import targets
from actors._api.actor import Actor
from actors._common.errors import UsageError
from actors._context import Context
from actors._engine import unawaited, validate_once
from actors._engine.branches import Branch
from actors._engine.engine import Engine
from actors._journal.core.commands import Suspend
from actors._journal.core.events import Event
from actors._journal.core.rules import parking


async def play(module: ModuleType | Event, engine: Engine) -> Event | Suspend | None:
    """Returns what ends the attempt, or None for a drain.

    In place of a module that could not be imported comes the event that says so.
    """
    if isinstance(module, Event):
        return module
    run = engine.run
    try:
        name, actor = targets.find(module, run.code.attribute)
        if name != run.actor:
            raise UsageError(f"{run.code} is now the actor {name!r}, not {run.actor!r}")
    except UsageError as error:
        return parking("blocked", str(error))

    async def body(branch: Branch) -> Any:
        arguments = await _arguments(engine, branch, actor)
        result = await actor(Context(engine, branch), **arguments)
        return msgspec.Raw(_stored(result, actor._hints.get("return", Any)))

    unawaited.watch()
    return await engine.play(body)


async def _arguments(engine: Engine, branch: Branch, actor: Actor[Any]) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = await validate_once.once(
            engine, branch, "0", "input",
            validate=lambda: actor._bind(engine.history.input),
            load=lambda data: actor._bind(data, recorded=True)[0],
        )  # fmt: skip
    except UsageError as error:
        await engine.diverge(branch, "0", f"the run's input no longer fits its actor: {error}")
    return arguments


def _stored(result: Any, declared: Any) -> bytes:
    with contextlib.suppress(UsageError):  # A result is worth more than its annotation.
        return values.settle(result, declared)[0]
    try:
        return values.dump(result)
    except UsageError as error:
        raise UsageError(f"the actor's result cannot be stored: {error}") from None
