"""Declared types: reading them off functions and classes, and taking them apart."""

from __future__ import annotations

import ast
import contextlib
import datetime as dt
import functools
import importlib
import inspect
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from typing import Any

import msgspec

_MISSING_NAMES = 32
_WRAPPERS = ("Required", "NotRequired", "ReadOnly", "Final")
# pydantic's classes that only mark a constraint, and the class that their values have.
_MARKERS: dict[str, type] = {
    **{f"{kind}Datetime": dt.datetime for kind in ("Aware", "Naive", "Past", "Future")},
    "PastDate": dt.date,
    "FutureDate": dt.date,
    "EmailStr": str,
}


class Unresolved(type):
    """Stands in an annotation for a name that is missing at run time."""

    scope: dict[str, Any]
    parts: Any

    def __getitem__(cls, parts: Any) -> Unresolved:
        return _unresolved(cls.__name__, cls.scope, parts)

    def __getattr__(cls, name: str) -> Unresolved:
        if name.startswith(("_", "model_")):
            raise AttributeError(name)
        return _unresolved(f"{cls.__name__}.{name}", cls.scope)

    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "any"}

    @functools.cache  # noqa: B019 (Classes live as long as the process.)
    def resolve(cls) -> Any:
        """What the module's source imports under this name, as under ``if TYPE_CHECKING``."""
        first, *rest = cls.__name__.split(".")
        with contextlib.suppress(Exception):  # An import may raise anything.
            found = cls.scope[first] if first in cls.scope else _imported(first, cls.scope)
            found = functools.reduce(getattr, rest, found)
            return found if cls.parts is None else found[cls.parts]
        return ITS_OWN


def _unresolved(name: str, scope: dict[str, Any], parts: Any = None) -> Unresolved:
    return Unresolved(name, (), {"scope": scope, "parts": parts})


ITS_OWN: Any = _unresolved("its own class", {})  # Whatever class the value was written with.


def _imported(name: str, scope: dict[str, Any]) -> Any:
    for statement in ast.walk(ast.parse(inspect.getsource(sys.modules[scope["__name__"]]))):
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        for alias in statement.names:
            if (alias.asname or alias.name.partition(".")[0]) != name:
                continue
            if isinstance(statement, ast.Import):
                module = importlib.import_module(alias.name)
                return module if alias.asname else sys.modules[name]
            source = __import__(statement.module or "", scope, None, [alias.name], statement.level)
            return getattr(source, alias.name)
    raise NameError(name)


def _evaluate(annotation: Any, scope: dict[str, Any], names: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    for _ in range(_MISSING_NAMES):
        try:
            return typing.get_type_hints(holder, scope, names, include_extras=True)["it"]
        except NameError as error:
            names = names | {str(error.name): _unresolved(str(error.name), scope)}
        except (TypeError, AttributeError, SyntaxError):
            break
    return ITS_OWN


def _parameters(owner: object) -> dict[str, Any]:
    return {each.__name__: each for each in getattr(owner, "__type_params__", ())}


def hints(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's annotations. A name that is missing at run time is ``Unresolved``."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", {})
    return {
        name: _evaluate(annotation, scope, _parameters(function))
        for name, annotation in getattr(function, "__annotations__", {}).items()
    }


@functools.lru_cache(maxsize=4096)
def class_hints(cls: type) -> dict[str, Any]:
    """The annotations of a class and its bases, as ``hints`` reads them."""
    found = {}
    for base in reversed(cls.__mro__):
        scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
        inner = {name: each for name, each in vars(base).items() if isinstance(each, type)}
        names = {**inner, base.__name__: base, **_parameters(base)}
        for name, annotation in inspect.get_annotations(base).items():
            found[name] = _evaluate(annotation, scope, names)
    return found


def spell(declared: Any) -> str:
    return declared.__name__ if isinstance(declared, type) else str(declared)


def unwrap(declared: Any) -> tuple[Any, Any, tuple[Any, ...], tuple[Any, ...]]:
    """A type less its aliases and notes; then its origin, its parts and its constraints."""
    constraints: tuple[Any, ...] = ()
    while not isinstance(declared, type):
        origin, parts = typing.get_origin(declared), typing.get_args(declared)
        if origin is typing.Annotated:
            declared = parts[0]
            constraints += _constraints(parts[1:])
        elif declared is None:
            declared = types.NoneType
        elif isinstance(declared, typing.NewType):
            declared = declared.__supertype__
        elif type(alias := origin or declared).__name__ == "TypeAliasType":
            scope = getattr(sys.modules.get(alias.__module__), "__dict__", {})
            value = _evaluate(alias.__value__, scope, {alias.__name__: alias})
            declared = _fill(value, dict(zip(alias.__type_params__, parts, strict=False)))
        elif getattr(origin, "_name", None) in _WRAPPERS or origin in (
            abc.Awaitable,
            abc.Coroutine,
        ):
            declared = parts[-1] if parts else Any
        else:
            origin = typing.Union if origin is types.UnionType else origin
            return declared, origin, parts, constraints
    if declared.__name__ in _MARKERS and declared.__module__.startswith("pydantic."):
        constraints, declared = (declared, *constraints), _MARKERS[declared.__name__]
    return declared, declared, (), constraints


def is_field(default: object) -> bool:
    """Whether it is what ``pydantic.Field`` returns. The app may not have imported pydantic."""
    return isinstance(default, getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ()))


def _constraints(notes: abc.Iterable[Any]) -> tuple[Any, ...]:
    """The notes of an ``Annotated`` that msgspec or pydantic would check a value by."""
    return tuple(
        note
        for each in notes
        for note in (each.metadata if is_field(each) else [each])
        if isinstance(note, msgspec.Meta)
        or (hasattr(note, "__get_pydantic_core_schema__") and not isinstance(note, type))
        or type(note).__module__.startswith(("annotated_types", "pydantic."))
    )


def substitute(hint: Any, cls: type, declared: Any) -> Any:
    """The type of a field of ``cls``, with the arguments that ``declared`` gives its parameters."""
    if isinstance(hint, type) or not (origin := typing.get_origin(declared)):
        return hint
    parameters = getattr(origin, "__parameters__", ()) if origin is cls else ()
    return _fill(hint, dict(zip(parameters, typing.get_args(declared), strict=False)))


def _fill(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    parameters = () if isinstance(hint, type) else getattr(hint, "__parameters__", ())
    return hint[tuple(given.get(p, p) for p in parameters)] if parameters and given else hint
