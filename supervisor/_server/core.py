"""The supervisor: it ties its parts together, and decides when to exit."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import trio

from actors import _os
from actors._journal.address import Address
from actors._journal.commands import Changed, Health
from actors._wire.messages import Notice
from supervisor._protocol import SOCKET, Options, Welcome
from supervisor._server.attempt import Services
from supervisor._server.connection import Connection
from supervisor._server.keeper import Keeper
from supervisor._server.log import log
from supervisor._server.scheduler import Scheduler
from supervisor._server.spawners import Spawners
from supervisor._server.sweeper import Sweeper

_AFTER_DRAIN_S = 5.0


class Supervisor:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._connections: set[Connection] = set()
        self._opened = trio.Event()
        self._closing = trio.Event()
        self._accepting = trio.CancelScope()
        self._fatal = ""
        self._journal_pid: int | None = None

    async def run(
        self, listener: socket.socket, journal: tuple[subprocess.Popen[bytes], socket.socket]
    ) -> int:
        options = self._options
        async with trio.open_nursery() as self._nursery:
            nursery = self._nursery
            self.journal = Keeper(options.store, self._on_change, self._on_health)
            self.spawners = Spawners(nursery)
            sweeper = Sweeper(options.store)
            self._services = Services(options.store, self.journal, self.spawners, sweeper)
            self.scheduler = Scheduler(self._services, nursery, options.max_actors)
            nursery.start_soon(self.journal.keep, journal)
            for task in (sweeper.run, self.scheduler.run, self._obey_signals):
                nursery.start_soon(task)
            if options.founder is not None:
                self._admit(options.founder).attached = True
            nursery.start_soon(self._accept, listener)
            await self._closing.wait()
            deserted = self._deserted()
            with trio.move_on_after(self._patience_s()):
                await self.scheduler.drain()
            self._accepting.cancel()
            with contextlib.suppress(OSError):
                os.unlink(Address(options.store).file(SOCKET))
            nursery.cancel_scope.cancel()
        if options.temporary and deserted:
            shutil.rmtree(os.path.dirname(options.store), ignore_errors=True)
        os.close(options.lock)
        return 2 if self._fatal else 0

    def processes(self) -> list[tuple[str, int, str | None]]:
        rows: list[tuple[str, int | None, str | None]] = [("supervisor", os.getpid(), None)]
        rows.append(("journal", self.journal.pid, None))
        rows += [("spawner", spawner.pid, None) for spawner in self.spawners.all]
        rows += [("actor", each.pid, each.run.id) for each in self.scheduler.attempts.values()]
        return [(role, pid, run) for role, pid, run in rows if pid is not None]

    async def see_off(self) -> bool:
        """A client has left. Returns whether the supervisor leaves with it."""
        if not self._closing.is_set():
            with trio.move_on_after(self._patience_s()):
                await self.scheduler.wait_unwanted()
            if self._deserted():
                self._accepting.cancel()
                self._closing.set()
        return self._closing.is_set()

    def _patience_s(self) -> float:
        return 0 if self._fatal else self._services.drain_s + _AFTER_DRAIN_S

    def _deserted(self) -> bool:
        return not any(connection.attached for connection in self._connections)

    async def _accept(self, listener: socket.socket) -> None:
        with self._accepting, listener:
            while True:
                await trio.lowlevel.wait_readable(listener)
                try:
                    connection, _ = listener.accept()
                except OSError:  # Out of descriptors, perhaps; the client waits in the backlog.
                    await trio.sleep(0.05)
                    continue
                if _os.peer_uid(connection) in (None, os.geteuid()):
                    self._admit(connection)
                else:
                    connection.close()

    def _admit(self, socket: socket.socket | int) -> Connection:
        connection = Connection(self, socket)
        self._connections.add(connection)
        self._nursery.start_soon(self._serve, connection)
        return connection

    async def _serve(self, connection: Connection) -> None:
        await self._opened.wait()
        connection.link.post(Welcome(os.getpid(), error=self._fatal))
        if self._fatal:
            self._closing.set()
            return
        if self.journal.trouble:
            connection.notify(0, Notice("status", self.journal.trouble))
        await connection.serve()
        self._connections.remove(connection)
        await self.see_off()

    async def _obey_signals(self) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for _ in signals:
                self._closing.set()

    def _on_change(self, change: Changed) -> None:
        self.scheduler.on_change(change)

    def _on_health(self, health: Health) -> None:
        if health.fatal:
            log("store_unusable", cause=health.trouble)
            self._fatal = health.trouble
            if self._opened.is_set():
                for connection in self._connections:
                    connection.link.post(Welcome(os.getpid(), error=self._fatal))
                self._closing.set()
        elif health.trouble:
            log("journal_stalled", cause=health.trouble)
            for connection in self._connections if self._opened.is_set() else ():
                connection.notify(0, Notice("status", self.journal.trouble))
        elif self._journal_pid != self.journal.pid:
            if self._journal_pid is not None:
                self._nursery.start_soon(self.scheduler.catch_up)
            self._journal_pid = self.journal.pid
        self._opened.set()
