"""The exceptions that a tool declares with ``raises``, which reach the actor in their own class.

The actor always gets one that is rebuilt from the record, so that it is the same live and replayed. Its
own ``__init__`` is not called again, since that may take other arguments than it keeps.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from actors import _values as values
from actors._common.errors import UsageError


def dump(error: BaseException, declared: tuple[type[Exception], ...]) -> tuple[bytes, list[str]]:
    """Its record, and the attributes that cannot be stored. Raises if it cannot be rebuilt."""
    kind = type(error)
    arguments = _builtin_base(kind).__reduce__(error)[1]
    slots = (name for each in kind.__mro__ for name in vars(each).get("__slots__", ()))
    state = {name: getattr(error, name) for name in slots if hasattr(error, name)} | vars(error)
    lost = [name for name, value in state.items() if not _is_storable(value)]
    data = values.dump({
        "module": kind.__module__,
        "class": kind.__qualname__,
        "arguments": [each if _is_storable(each) else str(each) for each in arguments],
        "state": {name: value for name, value in state.items() if name not in lost},
    })  # fmt: skip
    load(data, declared)
    return data, lost


def load(data: bytes, declared: tuple[type[Exception], ...]) -> Exception:
    record = values.load_whole(data, Any)
    kind = _find(record["module"], record["class"], declared)
    try:
        error = kind.__new__(kind, *record["arguments"])
        _builtin_base(kind).__init__(error, *record["arguments"])
        for name, value in record["state"].items():
            object.__setattr__(error, name, value)
    except Exception as why:
        raise UsageError(f"a {kind.__qualname__} cannot be rebuilt: {why}") from None
    return error


def _find(module: str, name: str, declared: tuple[type[Exception], ...]) -> type[Exception]:
    """A class that has moved to another module is still found. So is one that is no longer declared."""
    named = [each for each in _family(declared) if each.__qualname__ == name]
    if not named and module in sys.modules:
        named = [
            x for x in _family((Exception,)) if (x.__module__, x.__qualname__) == (module, name)
        ]
    if not named:
        raise UsageError(f"there is no class {name} among those that it raises")
    return next((each for each in named if each.__module__ == module), named[0])


def _family(classes: tuple[type[Exception], ...]) -> Iterator[type[Exception]]:
    for each in classes:
        yield each
        yield from _family(tuple(type.__subclasses__(each)))


def _builtin_base(kind: type[BaseException]) -> Any:
    return next(
        x for x in kind.__mro__ if x.__module__ == "builtins" and issubclass(x, BaseException)
    )


def _is_storable(value: object) -> bool:
    with contextlib.suppress(UsageError):
        values.load_whole(values.dump(value), Any)
        return True
    return False
