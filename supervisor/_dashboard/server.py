"""Serving the dashboard until SIGINT or SIGTERM."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import socket
from collections.abc import Callable
from typing import Any

import hypercorn.asyncio
from hypercorn.config import Config

from actors._common.errors import UsageError
from actors._journal.stores.address import Address
from supervisor._dashboard import routes
from supervisor._dashboard.actions import Actions
from supervisor._dashboard.guard import Guard


def serve(address: Address, user: str | None, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on port {port}: {why}; choose another --port") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.loglevel = "WARNING"
    config.include_server_header = False
    with contextlib.closing(Actions(address)) as actions:
        app: Any = Guard(routes.build(address, user, actions), port, token)
        announce(f"http://127.0.0.1:{port}/#token={token}")
        asyncio.run(hypercorn.asyncio.serve(app, config, mode="asgi"))
