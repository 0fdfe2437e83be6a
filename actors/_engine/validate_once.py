"""Validating, once for the run, a value that was stored before its type was known.

An input or a message may come as JSON. If making it into its declared class runs validators or
default factories, the outcome is recorded as a step of its own, which later attempts load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actors import _values as values
from actors._api.submission import began_in_format_1
from actors._common.errors import UsageError
from actors._engine.branches import Branch
from actors._engine.engine import Engine
from actors._journal.core.events import Event


async def once(
    engine: Engine,
    branch: Branch,
    key: str,
    what: str,
    validate: Callable[[], tuple[Any, bool]],
    load: Callable[[bytes], Any],
) -> Any:
    """``validate`` gives the value and whether it was converted. ``key`` is one that no call has."""
    name, data = f"validate.{what}", b""
    if what == "input":  # Every attempt begins here, and the input tells the run's format.
        values.naming_classes.set(not began_in_format_1(engine.history.input))
    if key not in engine.history.recorded:
        history = engine.history
        enforce = what in ("input", "message") and not began_in_format_1(history.input)
        with values.enforced(enforce) as enforcement:
            value, converted = validate()
        # A run of format 1 keeps its steps, and one that went on without this step cannot take it now.
        if not converted or began_in_format_1(history.input) or history.goes_beyond(key):
            return value
        try:
            if not enforcement.ran_code and not values.runs_code(value):
                return value
            data = values.dump(value)
        except UsageError:  # A validator made something that only it can make again.
            return value

    async def perform(_: list[Event]) -> None:
        await engine.turns.wait_open(branch)
        engine.conclude(Event("step_completed", key, name, 0, data))

    event = await engine.step(branch, key, name, 0, perform)
    try:
        return load(event.value or b"")
    except UsageError as error:
        await engine.diverge(branch, key, f"the recorded {what} no longer fits its type: {error}")
