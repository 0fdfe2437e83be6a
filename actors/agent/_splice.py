"""Putting a conversation into a request's body without the SDK's help.

The SDK would copy and then encode each of its values in Python, for every request, which in a long
conversation costs ten times what the rest of a turn does. So the SDK is given a stand-in, and its
HTTP client swaps that for the messages before the request is signed.
"""

from __future__ import annotations

import operator
from contextvars import ContextVar
from typing import Any

import httpx2
import msgspec

_STAND_IN = "the messages, which are put in later"
_SPOT = msgspec.json.encode({"messages": _STAND_IN})[1:-1]

_messages: ContextVar[list[Any]] = ContextVar("messages")


def set_aside(body: dict[str, Any]) -> dict[str, Any]:
    """The body to give the SDK, for the next request of this task."""
    _messages.set(body["messages"])
    return body | {"messages": _STAND_IN}


class SplicingClient(httpx2.AsyncClient):
    """It encodes only the messages that have been added since its last request.

    That is sound because a message is never changed in place: a repair makes a new one.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._sent: list[Any] = []
        self._json = bytearray()  # Of those messages, with commas between them.

    def build_request(self, *args: Any, content: Any = None, **options: Any) -> httpx2.Request:
        before, spot, after = (content or b"").partition(_SPOT)
        if spot:
            content = b"".join(
                [before, b'"messages":[', self._encode(_messages.get()), b"]", after]
            )
        return super().build_request(*args, content=content, **options)

    def _encode(self, messages: list[Any]) -> bytearray:
        if len(self._sent) > len(messages) or not all(map(operator.is_, self._sent, messages)):
            self._sent, self._json = [], bytearray()
        for message in messages[len(self._sent) :]:
            self._json += b"," * bool(self._sent) + msgspec.json.encode(message)
            self._sent.append(message)
        return self._json
