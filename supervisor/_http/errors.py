"""Every way in which a request is refused: a stable code, and the status that goes with it."""

from __future__ import annotations

from typing import Literal, TypedDict

from actors._common.errors import PerdureError, UsageError

ErrorCode = Literal[
    "invalid", "unauthorized", "forbidden", "unknown_route", "unknown_run", "unknown_actor",
    "wrong_method", "too_slow", "conflict", "wrong_state", "finished", "too_large", "mailbox_full",
    "too_many", "internal", "unavailable",
]  # fmt: skip

STATUSES: dict[ErrorCode, int] = {
    "invalid": 400, "unauthorized": 401, "forbidden": 403, "unknown_route": 404, "unknown_run": 404,
    "unknown_actor": 404, "wrong_method": 405, "too_slow": 408, "conflict": 409, "wrong_state": 409,
    "finished": 409, "too_large": 413, "mailbox_full": 429, "too_many": 429, "internal": 500,
    "unavailable": 503,
}  # fmt: skip

_OF_REFUSALS: dict[str, ErrorCode] = {
    "unknown": "unknown_run",
    "unknown_actor": "unknown_actor",
    "conflict": "conflict",
    "state": "wrong_state",
    "finished": "finished",
    "full": "mailbox_full",
}


class Problem(TypedDict):
    code: ErrorCode
    message: str


class ErrorBody(TypedDict):
    error: Problem


class HttpError(Exception):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, error: PerdureError) -> HttpError:
        if isinstance(error, UsageError):
            return cls(_OF_REFUSALS.get(error._refusal, "invalid"), str(error))
        return cls("unavailable", str(error))

    def body(self) -> ErrorBody:
        return {"error": {"code": self.code, "message": str(self)}}
