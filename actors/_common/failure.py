"""An exception as the journal records it, with a traceback cut down to the user's own code."""

from __future__ import annotations

import os
import traceback

import msgspec

from actors._common.errors import ToolError
from actors._common.text import storable

_MACHINERY = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep + "_",
    f"{os.sep}chaos{os.sep}_simulation{os.sep}",
    f"{os.sep}threading.py",
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
    f"{os.sep}trio{os.sep}_",
    f"{os.sep}outcome{os.sep}_",
    f"{os.sep}importlib{os.sep}",
    f"{os.sep}concurrent{os.sep}futures{os.sep}",
    "<frozen ",
    "<string>",
)


class Failure(msgspec.Struct, frozen=True):
    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    def as_error(self) -> ToolError:
        return ToolError(self.type, self.message, self.traceback)


def describe(error: BaseException) -> Failure:
    error = sole(error)
    trace = _frames(error)
    if isinstance(error, ToolError):
        trace += error.traceback
    if error.__cause__ is not None:
        cause = sole(error.__cause__)
        trace += f"caused by {type(cause).__name__}: {_message(cause)}\n{_frames(cause)}"
    return Failure(type(error).__name__, storable(_message(error)), storable(trace))


def suggest_asyncio(failure: Failure, decorator: str) -> Failure:
    """If the failure is that of asyncio code under trio, say what to add."""
    signs = ("no running event loop", "no current event loop", "trio.run received unrecognized")
    if any(sign in failure.message for sign in signs) and "asyncio=True" not in failure.message:
        message = f"{failure.message} (use @{decorator}(asyncio=True) for asyncio)"
        return msgspec.structs.replace(failure, message=message)
    return failure


def sole(error: BaseException) -> BaseException:
    """The first exception in a group, which is how a nursery hands on even a single one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _frames(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    return _format(frames)


def here() -> str:
    """The user's lines that led to this call."""
    return _format(traceback.extract_stack())


def awaiting(coroutine: object) -> str:
    """The user's lines at which a suspended coroutine waits."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append((frame, frame.f_lineno))
        coroutine = getattr(coroutine, "cr_await", None)
    return _format(traceback.StackSummary.extract(frames))


def _format(frames: traceback.StackSummary) -> str:
    own = [frame for frame in frames if not any(part in frame.filename for part in _MACHINERY)]
    return "".join(traceback.format_list(own[-20:]))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ raised)"
