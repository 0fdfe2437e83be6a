"""A JSON Schema of a tool's arguments, against which a client checks an approver's corrections.

It is recorded with the request, since a client may not have the tool's code. It only spares the
approver a second request: the tool's own process validates what is to run.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from actors._common.types import hints


def of(function: Callable[..., Any]) -> dict[str, Any]:
    """A schema for each parameter, by name. The name "**" stands for any other."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A builtin.
        return {"**": {}}
    declared = hints(function)
    return {
        "**" if each.kind is each.VAR_KEYWORD else each.name: _schema(declared.get(each.name, Any))
        for each in parameters
        if each.kind is not each.VAR_POSITIONAL
    }


def _schema(declared: Any) -> dict[str, Any]:
    if simple := {str: "string", int: "integer", float: "number", bool: "boolean"}.get(
        declared if isinstance(declared, type) else object
    ):
        return {"type": simple}  # Without the import of pydantic.
    if declared is not Any:
        import pydantic

        with contextlib.suppress(pydantic.PydanticUserError, TypeError, ValueError):
            return pydantic.TypeAdapter(declared).json_schema()
    return {}
