"""The SDKs' errors as data and back, since retry policies and users catch them by type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import agents
import httpx2
import openai

from actors._common.redaction import redact

_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-request-id")
_MOST_CAUSES = 50
OF_ONE_TEXT: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (agents.ModelBehaviorError, agents.UserError)
}


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def dump(error: BaseException) -> dict[str, Any] | None:
    if isinstance(error, agents.ModelRefusalError):
        return {"type": "ModelRefusalError", "message": error.refusal}
    if type(error) in OF_ONE_TEXT.values():
        return {"type": type(error).__name__, "message": redact(str(error))}
    if not isinstance(error, openai.APIError):
        return None
    kind = next(x for x in type(error).__mro__ if getattr(openai, x.__name__, None) is x)
    data: dict[str, Any] = {"type": kind.__name__, "message": redact(error.message)}
    data["body"] = _redacted(error.body)
    if isinstance(error, openai.APIStatusError):
        headers = {k: v for k, v in error.response.headers.items() if k in _HEADERS}
        data |= {"status": error.status_code, "headers": headers}
    return data


def _redacted(body: object) -> object:
    if isinstance(body, dict):
        return {name: _redacted(value) for name, value in body.items()}
    if isinstance(body, list):
        return [_redacted(each) for each in body]
    return redact(body) if isinstance(body, str) else body


def load(data: dict[str, Any]) -> BaseException:
    name, message = data["type"], data["message"]
    kind: Any = getattr(openai if "body" in data else agents, name)
    if "body" not in data:
        return kind(message)  # type: ignore[no-any-return]
    request = httpx2.Request("POST", "recorded:")
    error: openai.APIError = kind.__new__(kind)  # Each subclass takes other arguments.
    if isinstance(error, openai.APIStatusError):
        response = httpx2.Response(data["status"], headers=data["headers"], request=request)
        openai.APIStatusError.__init__(error, message, response=response, body=data["body"])
    else:
        openai.APIError.__init__(error, message, request, body=data["body"])
    return error
