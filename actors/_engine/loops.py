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
from actors._engine import validate_once
from actors._engine.branches import Branch
from actors._engine.engine import Engine
from actors._journal.core.events import Event, info

_NAME = "ctx.iterate"


async def iterate(
    engine: Engine,
    branch: Branch,
    key: str,
    function: Callable[..., Any],
    state: Any,
    once: Callable[[int, Any], Awaitable[Any]],
) -> Any:
    state_type, result_type = _declared(function, state)
    count = since = 0
    result: Any = None

    async def checkpoint(events: list[Event]) -> None:
        done = isinstance(result, Done)
        data, _ = _settle(result.value if done else result, result_type if done else state_type)
        await engine.turns.wait_replayed(branch)
        details = info(iteration=count + 1, done=done, since=since)
        engine.conclude(Event("checkpoint", key, _NAME, 0, data, details))
        engine.notify("checkpoint", str(count + 1), key)

    if key not in engine.history.recorded:
        first = await validate_once.once(
            engine, branch, f"{key}.i0.0", "state",
            validate=lambda: _admit(state, state_type),
            load=lambda data: values.load(data, state_type),
        )  # fmt: skip
        result = await once(0, first)
    while True:
        event = await engine.step(branch, key, _NAME, 0, checkpoint)
        details = event.details()
        count = details["iteration"]
        # With no sibling branches, all between this loop's first checkpoint and its last is its
        # own, and a resume need not even read it.
        since = (details["since"] or event.seq) if branch is engine.root else 0
        try:
            state = values.load(event.value or b"", result_type if details["done"] else state_type)
        except UsageError as error:
            await engine.diverge(
                branch, key, f"checkpoint {count} of step {key} no longer fits: {error}"
            )
        if details["done"]:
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
