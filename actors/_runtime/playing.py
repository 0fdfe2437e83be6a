"""Finding a run's actor in its app, and playing it on an engine."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

import msgspec

from actors import _code
from actors import _values as values
from actors._actor import Actor
from actors._context import Context
from actors._errors import UsageError
from actors._journal.commands import Suspend
from actors._journal.records import Event
from actors._journal.rules import parking
from actors._runtime import unawaited
from actors._runtime import validating
from actors._runtime.engine import Engine
from actors._runtime.turns import Branch


async def play(module: ModuleType, engine: Engine) -> Event | Suspend | None:
    """Returns what ends the attempt, or None for a drain."""
    run = engine.run
    try:
        name, actor = _code.find(module, run.code.attribute)
        if name != run.actor:
            raise UsageError(f"{run.code} is now the actor {name!r}, not {run.actor!r}")
    except UsageError as error:
        return parking("blocked", str(error))

    async def body(branch: Branch) -> Any:
        input = codec.decode(engine.history.input)
        return await actor(Context(engine, branch), **actor._bind(input))

    unawaited.watch()
    return await engine.play(body)
