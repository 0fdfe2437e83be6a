"""The mock model with no server: an httpx transport for a simulation, under trio."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

import httpx2
import trio

from chaos.mock._server import Delivery, refusal

if TYPE_CHECKING:
    from chaos.mock._anthropic import MockAnthropic

WaitSet = Callable[[threading.Event], Awaitable[None]]

_READ_TIMEOUT_S = 600.0


class Transport(httpx2.AsyncBaseTransport):
    """`wait_set` waits for a reply's `hold` or `pause`."""

    def __init__(self, mock: "MockAnthropic", wait_set: WaitSet) -> None:
        self._mock, self._wait_set = mock, wait_set

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = {**request.headers, "x-api-key": self._mock.api_key}
        delivery = self._mock._decide(request.url.raw_path.decode(), headers, await request.aread())
        await self._wait(delivery, delivery.reply.hold)
        if delivery.fault and delivery.fault.kind in ("error", "html"):
            status, headers, body = refusal(delivery.fault, delivery.route)
            return httpx2.Response(status, headers=headers, content=body)
        headers = {"content-type": delivery.route.stream_type}
        return httpx2.Response(200, headers=headers, content=self._stream(delivery))

    async def _wait(self, delivery: Delivery, event: threading.Event | None) -> None:
        await trio.lowlevel.checkpoint()
        if event and not event.is_set():
            delivery.request.stalled = True
            await self._wait_set(event)

    async def _stream(self, delivery: Delivery) -> AsyncIterator[bytes]:
        first, rest = delivery.halves()
        yield first
        await self._wait(delivery, delivery.reply.pause)
        if (fault := delivery.fault) is None:
            delivery.request.completed = True
            yield rest
        elif fault.kind == "error_event":
            yield delivery.route.error_event(fault)
        elif fault.kind == "hang":
            delivery.request.stalled = True
            await trio.sleep(_READ_TIMEOUT_S)
            raise httpx2.ReadTimeout("the reply stopped")
        elif fault.kind == "drop":
            raise httpx2.RemoteProtocolError("the connection was closed in mid-reply")
