"""Keeps a journal process alive."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Callable

import trio

from actors._journal.client import JournalClient
from actors._journal.commands import Adopt, Changed, FromJournal, Health, Request
from actors._journal.rules import backoff_s
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor import _launch
from supervisor._server.exits import describe_exit, end_child
from supervisor._server.log import log

_STEADY_S = 0.5


class Keeper(JournalClient):
    def __init__(
        self,
        store: str,
        on_change: Callable[[Changed], None],
        on_health: Callable[[Health], None],
    ) -> None:
        super().__init__(self._on_report)
        self.pid: int | None = None
        self.trouble = ""
        self._store = store
        self._on_change = on_change
        self._on_health = on_health

    async def keep(self, first: tuple[subprocess.Popen[bytes], socket.socket]) -> None:
        """Runs until cancelled, and then lets the journal close the store."""
        process, pipe = first
        failures = 0
        while True:
            self.pid, began = process.pid, trio.current_time()
            try:
                await self.serve(Link(Channel(pipe, FromJournal)))
            finally:
                self.pid = None
                code = await end_child(process, grace_s=5)
            failures = 1 if trio.current_time() - began > _STEADY_S else failures + 1
            log("journal_died", cause=describe_exit(code))
            while True:
                await trio.sleep(backoff_s(failures))
                try:
                    process, pipe = _launch.journal(self._store)
                    break
                except OSError as error:
                    failures += 1
                    self._on_report(Health(f"cannot start a journal process: {error}"))

    async def open_pipe(self) -> int:
        """An actor's end of a new pipe. If this journal dies, the actor asks for another."""
        while self.link is None:
            await trio.sleep(0.005)
        ours, theirs = socket.socketpair()
        self.link.post(Request(0, Adopt()), [theirs.detach()])
        return ours.detach()

    def _on_report(self, news: Changed | Health) -> None:
        if isinstance(news, Changed):
            self._on_change(news)
        else:
            self.trouble = news.trouble and f"the journal cannot write: {news.trouble}"
            self._on_health(news)
