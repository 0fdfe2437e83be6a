"""Declared types: reading them off functions, and turning decoded values back into them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from actors._errors import UsageError


def hints(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's annotations, less those that name something missing at run time."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    found: dict[str, Any] = {}
    for name, annotation in getattr(function, "__annotations__", {}).items():
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        with contextlib.suppress(NameError, TypeError, AttributeError, SyntaxError):
            scope = getattr(function, "__globals__", {})
            found |= typing.get_type_hints(holder, scope, include_extras=True)
    return found


def convert(value: Any, declared: Any) -> Any:
    """``value``, as decoded or parsed from JSON, as an instance of ``declared``."""
    if declared is Any or declared is object or type(value) is declared:
        return value
    try:
        return _convert(value, declared)
    except Exception as error:  # Validators are users' code, and may raise anything.
        raise UsageError(f"expected {spell(declared)}: {error}") from None


def spell(declared: Any) -> str:
    return declared.__name__ if isinstance(declared, type) else str(declared)


def _convert(value: Any, declared: Any) -> Any:
    try:
        return msgspec.convert(value, declared, dec_hook=_custom, str_keys=True)
    except (TypeError, NameError):  # A type that msgspec cannot tell apart or cannot resolve.
        return _by_parts(value, typing.get_origin(declared), typing.get_args(declared))


def _by_parts(value: Any, origin: Any, parts: tuple[Any, ...]) -> Any:
    if origin in (typing.Union, types.UnionType):
        for member in sorted(parts, key=lambda member: _misfit(value, member)):
            with contextlib.suppress(UsageError):
                return convert(value, member)
        raise ValueError("the value fits no member of the union")
    if origin is typing.Annotated:
        return convert(value, parts[0])
    if origin is list and isinstance(value, list):
        return [convert(item, parts[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {convert(key, parts[0]): convert(item, parts[1]) for key, item in value.items()}
    return value


def _misfit(value: Any, member: Any) -> int:
    """Orders a union's members, so that the one with the value's own fields is tried first."""
    fields = getattr(member, "__dataclass_fields__", None) or getattr(member, "model_fields", None)
    if fields and isinstance(value, dict):
        return len(value.keys() ^ fields.keys())
    return 0 if type(value) is member else 1


def _custom(declared: Any, value: Any) -> Any:
    if hasattr(declared, "model_validate"):
        return declared.model_validate(value)
    if isinstance(declared, type) and issubclass(declared, PurePath | str | int | float):
        return declared(value)
    return value
