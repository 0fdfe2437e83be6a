"""The server's process. It lives no longer than its daemon, and reaches it as a client does."""

from __future__ import annotations

import asyncio
import os
import sys
from typing import Any, NoReturn

import hypercorn.asyncio
from hypercorn.config import Config

from actors._common import linux
from actors._wire.channel import Channel
from supervisor._client.async_client import AsyncClient
from supervisor._client.session import Session
from supervisor._control.connect import Connector
from supervisor._http import limits
from supervisor._http.app import Api
from supervisor._main.http_process import HttpOptions


def main() -> NoReturn:
    pipe, lifeline, listener = map(int, sys.argv[1:])
    linux.die_with(lifeline)
    tether: Channel[HttpOptions] = Channel(pipe, HttpOptions)
    options = tether.receive()

    client = AsyncClient(options.store, execute=False)
    connector = Connector(client._client._address, temporary=False)
    connector.hosting = True  # So it starts no supervisor of its own.
    client._client._session = Session(connector)

    config = Config()
    config.bind = [f"fd://{listener}"]
    config.backlog = limits.OPEN_WAITS
    config.loglevel = "ERROR"
    config.include_server_header = False
    config.keep_alive_timeout = limits.IDLE_S
    app: Any = Api(client, options.tokens)

    async def serve() -> None:
        # Given a trigger, hypercorn leaves the signals alone.
        await hypercorn.asyncio.serve(
            app, config, shutdown_trigger=asyncio.Event().wait, mode="asgi"
        )

    asyncio.run(serve())
    os._exit(1)
