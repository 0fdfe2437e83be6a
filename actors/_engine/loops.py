"""``ctx.iterate``: a loop whose every boundary is a checkpoint."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from actors import _values as values
from actors._api.tool import Done
from actors._common.errors import UsageError
from actors._common.types import hints
from actors._engine.line import Line
from actors._engine.step import Step
from actors._engine.validate_once import validate_once
from actors._journal.core import details
from actors._journal.core.events import Event

_NAME = "ctx.iterate"


async def iterate(
    line: Line,
    key: str,
    function: Callable[..., Any],
    state: Any,
    once: Callable[[int, Any], Awaitable[Any]],
) -> Any:
    """Every checkpoint is an outcome of the one step ``key``, and replay sees only the last.

    ``once`` runs the iteration of a given number on a state. ``function`` gives the types.
    """
    state_type, result_type = _declared(function, state)
    count = since = 0
    result: Any = None

    async def checkpoint(step: Step) -> Event:
        nonlocal since
        if not line.is_alone_in(key):
            since = 0
        done = isinstance(result, Done)
        data, _ = _settle(result.value if done else result, result_type if done else state_type)
        step.report("checkpoint", str(count + 1))
        return step.event(details.Checkpoint(count + 1, done, since), data)

    if not line.is_recorded(key):
        first = await validate_once(
            line, f"{key}.i0.0", "state",
            validate=lambda: _admit(state, state_type),
            load=lambda data: values.load(data, state_type),
        )  # fmt: skip
        result = await once(0, first)
    while True:
        step = line.step(key, _NAME)
        step.stoppable = False  # Any other outcome would hide the checkpoint before it.
        event = await step.take(checkpoint)
        reached = details.Checkpoint.of(event)
        count = reached.iteration
        # While the loop is alone, all between its first checkpoint and its last is its own, and a
        # resume need not even read it.
        since = reached.since or event.seq
        try:
            state = values.load(event.value or b"", result_type if reached.done else state_type)
        except UsageError as error:
            await step.diverge(f"checkpoint {count} of step {key} no longer fits: {error}")
        if reached.done:
            return state
        result = await once(count, state)


def _admit(value: Any, declared: Any) -> tuple[Any, bool]:
    try:
        return values.admit(values.dump(value), declared)
    except UsageError as error:
        raise UsageError(f"the state or result of ctx.iterate: {error}") from None


def _settle(value: Any, declared: Any) -> tuple[bytes, Any]:
    try:
        return values.settle(value, declared)
    except UsageError as error:
        raise UsageError(f"the state or result of ctx.iterate: {error}") from None


def _declared(function: Callable[..., Any], state: Any) -> tuple[Any, Any]:
    """The types of the state and of the result."""
    annotations = hints(function)
    parameter = "".join(list(inspect.signature(function).parameters)[1:2])
    has_fields = (
        "__dataclass_fields__",
        "__struct_fields__",
        "__attrs_attrs__",
        "_fields",
        "model_validate",
    )
    own = type(state) if any(hasattr(state, mark) for mark in has_fields) else Any
    returns = annotations.get("return")
    dones = [t for t in (returns, *typing.get_args(returns)) if typing.get_origin(t) is Done]
    return annotations.get(parameter, own), typing.get_args(dones[0])[0] if dones else Any
