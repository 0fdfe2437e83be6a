"""The simulation's model: one script, which answers each agent in its provider's protocol."""

from __future__ import annotations

import httpx2

from chaos.mock import MockAnthropic, MockOpenAI
from chaos.mock._chat import PATH
from chaos.mock._transport import Transport, WaitSet


class ModelTransport(httpx2.AsyncBaseTransport):
    def __init__(self, mock: MockAnthropic, wait_set: WaitSet) -> None:
        self._mock, self._wait_set = mock, wait_set
        self._is_chat = isinstance(mock, MockOpenAI)
        self._twin = (MockAnthropic if self._is_chat else MockOpenAI)(mock.script)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        mock, twin, is_chat = self._mock, self._twin, request.url.path == PATH
        twin.script, twin.requests = mock.script, mock.requests
        twin.context_window = mock.context_window
        try:
            transport = Transport(mock if is_chat == self._is_chat else twin, self._wait_set)
            return await transport.handle_async_request(request)
        finally:
            mock._script_error = mock._script_error or twin._script_error
