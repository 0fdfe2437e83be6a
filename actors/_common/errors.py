"""The exceptions that users see."""

from __future__ import annotations


class PerdureError(Exception):
    """The base of Perdure's exceptions."""


class UsageError(PerdureError, ValueError):
    """Bad input, or an interface used in a way that it does not allow."""

    _refusal = ""  # Its code, if a daemon or the journal refused something.

    @classmethod
    def _of(cls, refusal: str, message: str) -> UsageError:
        error = cls(message)
        error._refusal = refusal
        return error


class StoreError(PerdureError):
    """The store cannot be opened, or its supervisor cannot be reached."""


class StoreDamaged(StoreError):
    """The store's file is corrupt."""


class DeliveryError(PerdureError):
    """The other run is unknown, finished or full, or ended without replying."""


class Undeliverable(DeliveryError, UsageError):
    """A client's message cannot be delivered. Callers catch it as either kind."""


class OutcomeUnknown(PerdureError):
    """Raise this in a tool that cannot tell whether its effect happened."""


class ToolError(PerdureError):
    """A tool's exception, as recorded. It is the same on the first run and on every replay.

    ``type_name`` is the name of the exception's class. ``message`` and ``traceback`` are text.
    """

    def __init__(self, type_name: str, message: str, traceback: str = "") -> None:
        super().__init__(type_name, message, traceback)
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"


class _RunError(PerdureError):
    def __init__(self, id: str, text: str, *more: object) -> None:
        super().__init__(id, text, *more)
        self.id = id

    def __str__(self) -> str:
        return str(self.args[1])


class RunFailed(_RunError):
    """The actor raised. ``error`` holds the exception's type and message."""

    def __init__(self, id: str, text: str, error: str) -> None:
        super().__init__(id, text, error)
        self.error = error


class RunParked(_RunError):
    """The run ``id`` needs a person. The message says why, and gives the command that goes on.

    ``reason`` is "in_doubt", "approval", "budget", "diverged", "crash_loop" or "blocked".
    """

    def __init__(self, id: str, text: str, reason: str) -> None:
        super().__init__(id, text, reason)
        self.reason = reason


class RunCancelled(_RunError):
    """The run was cancelled."""
