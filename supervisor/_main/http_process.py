"""Keeps the daemon's HTTP server alive.

It is a process of its own and a client like any other, so that no request can delay the scheduler.
The daemon holds the listening socket, so connections wait while the server is replaced.
"""

from __future__ import annotations

import contextlib
import os
import socket

import msgspec
import trio

from actors._common import passwords
from actors._common.backoff import backoff_s
from actors._common.errors import UsageError
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor._config.http import Token
from supervisor._control import launch
from supervisor._control.exits import describe_exit, end_child
from supervisor._control.log import log

_BACKLOG = 4096
_STEADY_S = 5.0


class HttpOptions(msgspec.Struct):
    """What the server is sent as it starts. A pipe keeps the tokens off its command line."""

    store: str
    tokens: tuple[Token, ...]


class HttpProcess:
    def __init__(self, store: str, listen: tuple[str, int], tokens: tuple[Token, ...]) -> None:
        family = socket.AF_INET6 if ":" in listen[0] else socket.AF_INET
        try:
            self._listener = socket.create_server(listen, family=family, backlog=_BACKLOG)
        except OSError as error:
            why = str(error.strerror).partition(" (while")[0]
            raise UsageError(f"cannot listen at {listen[0]}:{listen[1]}: {why}") from None
        self.pid: int | None = None
        self._options = HttpOptions(Address(store).name, tokens)
        self._life = trio.CancelScope()

    def use(self, tokens: tuple[Token, ...]) -> None:
        """Other tokens take a new server, which also ends the streams of one that was revoked."""
        if tokens != self._options.tokens:
            self._options.tokens = tokens
            self._life.cancel()

    async def keep(self) -> None:
        """Runs until cancelled."""
        with self._listener:
            host, port = self._listener.getsockname()[:2]
            log("http_listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}")
            failures = 0
            while True:
                await trio.sleep(backoff_s(failures))
                began = trio.current_time()
                try:
                    cause = await self._live()
                except OSError as error:
                    cause = str(error)
                if not self._life.cancel_called:
                    log("http_died", cause=cause)
                failures = 1 if trio.current_time() - began > _STEADY_S else failures + 1

    async def _live(self) -> str:
        self._life = trio.CancelScope()
        with contextlib.ExitStack() as stack:
            ours, theirs = socket.socketpair()
            link: Link[None] = Link(Channel(ours, None))
            stack.callback(link.close)
            lifeline, writer = os.pipe()
            stack.callback(os.close, writer)
            with theirs, open(lifeline, "rb"):
                fds = [theirs.fileno(), lifeline, self._listener.fileno()]
                process = launch.python(
                    "supervisor._http.server", *fds,
                    fds=fds, stdout=2, env=passwords.environment(), start_new_session=True,
                )  # fmt: skip
            self.pid = process.pid
            try:
                link.post(self._options)
                with self._life:
                    async for _ in link:  # It says nothing, so this ends when it does.
                        pass
            finally:
                self.pid = None
                code = await end_child(process)
        return describe_exit(code)
