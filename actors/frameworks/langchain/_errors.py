"""Exceptions across the journal. Middleware catches them by type, so they are rebuilt by type."""

from __future__ import annotations

import contextlib
import json
import pkgutil
from typing import Any

from actors._common.errors import ToolError
from actors._common.failure import describe
from actors._common.redaction import redact

_MARK = "raised as "


class NotDurable(BaseException):
    """The agent does something that a replay would get wrong.

    It is no ``Exception``, since middleware turns those into text for the model and carries on.
    """


def dump(error: BaseException) -> dict[str, Any]:
    return _shape(error) | {"text": redact(describe(error).message)}


def load(data: dict[str, Any]) -> Exception:
    """Of the nearest class that can be imported and made without its arguments."""
    text = data["text"]
    for path in data["kinds"]:
        with contextlib.suppress(ImportError, AttributeError, TypeError, ValueError):
            if issubclass(kind := pkgutil.resolve_name(path), Exception):
                kind = _saying(data["name"], kind, text)
                error: Exception = kind.__new__(kind)
                error.args = (text,)
                vars(error).update(data["numbers"])
                return error
    return Exception(text)


def for_journal(error: Exception) -> ToolError:
    """A tool's failure is recorded as text, so its classes go in the traceback's last line."""
    failure = describe(error)
    trace = f"{failure.traceback}{_MARK}{json.dumps(_shape(error))}\n"
    stand_in: ToolError = _saying(failure.type, ToolError, failure.message)(
        failure.type, failure.message, trace
    )
    return stand_in


def from_journal(error: ToolError) -> Exception | None:
    """What the tool raised, or None if the failure is Perdure's own verdict on the call."""
    last = error.traceback.rstrip("\n").rpartition("\n")[2]
    if last.startswith(_MARK):
        return load(json.loads(last.removeprefix(_MARK)) | {"text": error.message})
    return TimeoutError(error.message) if error.type_name == "TimeoutError" else None


def _shape(error: BaseException) -> dict[str, Any]:
    kinds = [x for x in type(error).__mro__ if issubclass(x, Exception)]
    return {
        "name": type(error).__name__,
        "kinds": [f"{kind.__module__}:{kind.__qualname__}" for kind in kinds],
        "numbers": {name: x for name, x in vars(error).items() if type(x) in (int, bool)},
    }


def _saying(name: str, base: type, text: str) -> Any:
    return type(name, (base,), {"__str__": lambda _: text, "__module__": base.__module__})
