"""Exceptions that keep their classes through the journal, since hooks and fallbacks catch by class.

The first run gets the rebuilt exception too, so that it takes the same path as every replay.
"""

from __future__ import annotations

import contextlib
import json
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from pydantic_core import to_jsonable_python

from actors._common.errors import OutcomeUnknown, ToolError
from actors._common.failure import describe
from actors._common.redaction import redact
from actors._common.text import storable

_CLASSES = "Raised as "  # Begins the last line of a recorded traceback.


def dump(error: BaseException) -> dict[str, Any] | None:
    """A model's error as plain data, with those of its attributes that are."""
    if not isinstance(error, Exception):
        return None
    state = {}
    for name, value in vars(error).items():
        if not name.startswith("_"):
            with contextlib.suppress(ValueError):
                state[name] = _redacted(to_jsonable_python(value))
    failure = describe(error)
    message = redact(failure.message)
    return {"name": failure.type, "classes": _paths(error), "message": message, "state": state}


def load(data: dict[str, Any]) -> Exception:
    return _rebuilt(**data) or ToolError(data["name"], data["message"])


def with_classes(error: Exception) -> Exception:
    """What a step raises in place of ``error``. A step's record has no other room for classes."""
    if doubts := ExceptionGroup("", [error]).subgroup(OutcomeUnknown):
        return doubts.exceptions[0]
    failure = describe(error)
    kind = _saying(failure.type, (ToolError,), failure.message)
    trace = f"{failure.traceback}{_CLASSES}{json.dumps(_outline(error))}\n"
    return kind(failure.type, failure.message, trace)


def original(error: ToolError) -> Exception | None:
    """What went into ``with_classes``, or None if the failure is Perdure's own, such as a denial."""
    last = error.traceback.rstrip().rpartition("\n")[2]
    if not last.startswith(_CLASSES):
        return None
    return _from_outline(json.loads(last.removeprefix(_CLASSES))) or error


def _outline(error: Exception) -> dict[str, Any]:
    if isinstance(error, ExceptionGroup):
        members = [_outline(each) for each in error.exceptions]
        return {"classes": _paths(error), "message": storable(error.message), "members": members}
    failure = describe(error)
    lost = [name for name in vars(error) if name != "message" and not name.startswith("_")]
    return {
        "name": failure.type,
        "classes": _paths(error),
        "message": failure.message,
        "lost": lost,
        "args": error.args if [type(x) for x in error.args] in ([str], [int]) else (),
    }


def _from_outline(outline: dict[str, Any]) -> Exception | None:
    if "members" not in outline:
        return _rebuilt(**outline, state={})
    members = [_from_outline(x) or ToolError(x["name"], x["message"]) for x in outline["members"]]
    kinds = (x for x in map(_find, outline["classes"]) if x and issubclass(x, ExceptionGroup))
    return ExceptionGroup.__new__(next(kinds, ExceptionGroup), outline["message"], members)


def _paths(error: BaseException) -> list[str]:
    """The fewest importable classes that cover the error's own, which may be local or generated."""
    found: list[type] = []
    for kind in type(error).__mro__:
        if _find(_path(kind)) is kind and not any(issubclass(each, kind) for each in found):
            found.append(kind)
    return [_path(kind) for kind in found]


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _find(path: str) -> type[Exception] | None:
    try:
        kind = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        return None
    return kind if isinstance(kind, type) and issubclass(kind, Exception) else None


def _rebuilt(
    name: str,
    classes: Sequence[str],
    message: str,
    state: dict[str, Any],
    lost: Sequence[str] = (),
    args: Sequence[object] = (),
) -> Exception | None:
    """No constructor is called, since each takes other arguments."""
    bases = tuple(filter(None, map(_find, classes)))
    exact = [kind for kind in bases if kind.__name__ == name and len(bases) == 1 and not lost]
    makers: list[Callable[[], type[Exception]]] = [
        lambda: exact[0],
        lambda: _saying(name, bases, message, lost),
    ]
    for make in makers if bases else ():
        with contextlib.suppress(Exception):
            kind = make()
            error = kind.__new__(kind)
            error.args = tuple(args) or (message,)  # A KeyError's text is not its key.
            vars(error).update({"message": message} | state)
            if str(error) == message:
                return error
    return None


def _saying(
    name: str, bases: tuple[type[Exception], ...], message: str, lost: Sequence[str] = ()
) -> type[Exception]:
    def explain(_: Exception, attribute: str) -> NoReturn:
        raise AttributeError(
            f"this {name} has no {attribute!r}, since a step records only an error's class and "
            "text. Catch it inside the tool, and return what you need"
        )

    members = {"__str__": lambda _: message, "__module__": bases[0].__module__}
    return type(name, bases, members | ({"__getattr__": explain} if lost else {}))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(storable(value)) if isinstance(value, str) else value
