"""Validating, once for the run, a value that was stored before its type was known.

An input or a message may come as JSON. If making it into its declared class runs validators or
default factories, the outcome is recorded as a step of its own, which later attempts load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actors import _values as values
from actors._common.errors import UsageError
from actors._engine.line import Line


async def validate_once(
    line: Line,
    key: str,
    what: str,
    validate: Callable[[], tuple[Any, bool]],
    load: Callable[[bytes], Any],
    mail: int = 0,
) -> Any:
    """``validate`` gives the value and whether it was converted. ``key`` is one that no call has.

    For a message, ``mail`` is its seq.
    """
    name, data = f"validate.{what}", b""
    if not line.is_recorded(key):
        enforce = what in ("input", "message") and not line.began_in_format_1
        with values.enforced(enforce) as enforcement:
            value, converted = validate()
        # A run of format 1 keeps its steps, and one that went on without this step cannot take it now.
        if not converted or line.began_in_format_1 or line.went_on_without(key):
            return value
        try:
            if not enforcement.ran_code and not values.runs_code(value):
                return value
            data = values.dump(value)
        except UsageError:  # A validator made something that only it can make again.
            return value

    step = line.step(key, name)
    step.mail = mail
    event = await step.record_value(lambda: data)
    try:
        return load(event.value or b"")
    except UsageError as error:
        await step.diverge(f"the recorded {what} no longer fits its type: {error}")
