"""A run's stream as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator
from typing import NamedTuple

from actors._common.errors import PerdureError
from supervisor._client import event_loops
from supervisor._client.async_client import AsyncClient
from supervisor._client.streaming import Reading
from supervisor._http import limits
from supervisor._views.results import StreamItem


class EventStream(NamedTuple):
    client: AsyncClient
    reading: Reading
    first: list[StreamItem]

    async def chunks(self) -> AsyncGenerator[bytes]:
        """The next is read only when the last has been sent. After an error it just ends, and the
        client that comes back with its cursor is given the status."""
        reading = self.reading
        yield _events(self.first)
        with contextlib.suppress(PerdureError):
            while reading.is_catching_up:
                yield _events(await event_loops.in_pool(reading.catch_up))
            while not reading.is_over:
                more = asyncio.ensure_future(self.client._drive(reading.wait_for_more()))
                try:
                    while not (await asyncio.wait([more], timeout=limits.HEARTBEAT_S))[0]:
                        yield b":\n\n"  # So that no proxy takes the connection for idle.
                    yield _events(more.result())
                finally:
                    more.cancel()


def _events(items: list[StreamItem]) -> bytes:
    events = (f"id: {x['cursor']}\nevent: {x['kind']}\ndata: {json.dumps(x)}\n\n" for x in items)
    return "".join(events).encode()
