"""Finding a run's actor in its app, and playing it on an engine."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

from actors import _values as values
from actors._api import targets
from actors._api.actor import Actor
from actors._api.current import CurrentRun, this_run
from actors._common.errors import UsageError
from actors._context import Context
from actors._engine import unawaited
from actors._engine.ending import Last
from actors._engine.engine import Engine
from actors._engine.line import Line
from actors._engine.validate_once import validate_once
from actors._journal.core.events import Event
from actors._journal.core.rules import parking


async def play(module: ModuleType | Event, engine: Engine) -> Last:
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
    unawaited.watch()
    return await play_actor(actor, engine)


async def play_actor(actor: Actor[Any], engine: Engine) -> Last:
    async def body(line: Line) -> bytes:
        values.naming_classes.set(not line.began_in_format_1)  # Branches inherit it from here.
        arguments = await _arguments(line, actor)
        if actor._needs_asyncio:
            from actors._asyncio import body as asyncio_body

            result = await asyncio_body.run(line, lambda main: actor(Context(main), **arguments))
        else:
            result = await actor(Context(line), **arguments)
        return _stored(result, actor._hints.get("return", Any))

    return await engine.play(body)


async def _arguments(line: Line, actor: Actor[Any]) -> dict[str, Any]:
    """It also sets ``current_run()``, which binds the input in the same way at each read."""

    def load(validated: bytes) -> dict[str, Any]:
        this_run.set(CurrentRun(line, lambda: actor._bind(validated, recorded=True)[0]))
        return this_run.get().input

    this_run.set(CurrentRun(line, lambda: actor._bind(line.input)[0]))
    try:
        arguments: dict[str, Any] = await validate_once(
            line, "0", "input", validate=lambda: actor._bind(line.input), load=load
        )
    except UsageError as error:
        await line.diverge("0", f"the run's input no longer fits its actor: {error}")
    return arguments


def _stored(result: Any, declared: Any) -> bytes:
    with contextlib.suppress(UsageError):  # A result is worth more than its annotation.
        return values.settle(result, declared)[0]
    try:
        return values.dump(result)
    except UsageError as error:
        raise UsageError(f"the actor's result cannot be stored: {error}") from None
