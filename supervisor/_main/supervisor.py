"""The supervisor: it ties its parts together, and decides when to exit."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import socket
import subprocess
from typing import TYPE_CHECKING

import trio

from actors._common import linux
from actors._common.errors import UsageError
from actors._common.units import lease_s
from actors._journal.core.replies import Changed, Health
from actors._journal.core.rules import Refused
from actors._journal.process.file_watch import Names
from actors._journal.stores.address import Address
from actors._protocol.messages import Notice
from supervisor._control.launch import SpawnerProcess
from supervisor._control.log import log, log_run
from supervisor._control.protocol import SOCKET, Options, Welcome
from supervisor._main.connection import Connection
from supervisor._main.health import WriteProbe
from supervisor._runs.forking import ForkingLauncher
from supervisor._runs.journal_process import JournalProcess
from supervisor._runs.lease import Lease
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Services
from supervisor._runs.spawners import Key, Spawners

if TYPE_CHECKING:
    from supervisor._main.daemon import Daemon
    from supervisor._main.daemon_options import DaemonOptions
    from supervisor._telemetry.exporter import Exporter

_AFTER_DRAIN_S = 5.0
_ECHO_S = 1.0


class Supervisor:
    def __init__(
        self, options: Options, daemon_options: DaemonOptions | None, embedded: bool
    ) -> None:
        self._options = options
        self._embedded = embedded
        self._daemon_options = daemon_options
        self._daemon: Daemon | None = None
        self._telemetry: Exporter | None = None
        self._outcome = (0, "")
        self._connections: set[Connection] = set()
        self._opened = trio.Event()
        self._closing = trio.Event()
        self._accepting = trio.CancelScope()
        self._draining = trio.CancelScope()  # Cancelled when the store can take no more.
        self._fatal = ""
        self._journal_pid: int | None = None

    async def run(
        self,
        listener: socket.socket,
        journal: tuple[subprocess.Popen[bytes], socket.socket],
        early: dict[Key, SpawnerProcess],
    ) -> tuple[int, str]:
        options = self._options
        shared = bool(Address(options.store).url)
        socket_path = Address(options.store).file(SOCKET)
        own_socket = Names([socket_path])
        async with trio.open_nursery() as self._nursery:
            nursery = self._nursery
            self.journal = JournalProcess(options.store, self._on_change, self._on_health)
            self._probe = WriteProbe(self.journal, os.path.basename(options.store))
            self.spawners = Spawners(nursery, early)
            launcher = ForkingLauncher(options.store, self.journal, self.spawners, nursery, shared)
            self._idle = launcher.idle
            self.services = Services(options.store, self.journal, launcher, shared)
            self.scheduler = Scheduler(self.services, nursery, options.max_actors)
            nursery.start_soon(self.journal.keep, journal)
            lease = (
                Lease(self.journal, self.scheduler, lease_s(), bool(self._daemon_options))
                if shared
                else None
            )
            for task in (
                launcher.sweeper.run,
                launcher.idle.expire,
                lease.keep if lease else self.scheduler.run,
                self._obey_signals,
            ):
                nursery.start_soon(task)
            if os.environ.get("PERDURE_OTEL"):
                self._start_telemetry()
            if options.founder is not None:
                self._admit(options.founder).attached = True
            if self._daemon_options:
                await self._be_daemon(self._daemon_options, listener)
            else:
                nursery.start_soon(self._accept, listener)
                await self._closing.wait()
            deserted = self._deserted()
            with self._draining:
                if self._daemon:
                    await self._daemon.stop()
                with trio.move_on_after(self._patience_s()):
                    await self.scheduler.drain()
                await launcher.idle.close()
            if lease and not self._fatal:
                await lease.resign()
            if self._telemetry and not self._fatal:
                await self._telemetry.finish()
            self._accepting.cancel()
            nursery.cancel_scope.cancel()
        if not own_socket.change():  # In a folder that was made anew, it is a successor's.
            with contextlib.suppress(OSError):
                os.unlink(socket_path)
        await self.spawners.close()
        if options.temporary and deserted:
            shutil.rmtree(os.path.dirname(options.store), ignore_errors=True)
        os.close(options.lock)
        return (2, self._fatal) if self._fatal else self._outcome

    def _start_telemetry(self) -> None:
        from supervisor._telemetry import exporter, settings

        try:
            if wanted := settings.read(os.environ):
                self._telemetry = exporter.Exporter(wanted, self._options.store, self.journal)
                self._nursery.start_soon(self._telemetry.run)
        except UsageError as error:
            self._fatal = str(error)
            if self._daemon_options:
                self._closing.set()

    async def _be_daemon(self, daemon_options: DaemonOptions, listener: socket.socket) -> None:
        """Returns when it is time to drain."""
        from supervisor._main.daemon import Daemon

        async def govern() -> None:
            await self._opened.wait()
            try:
                await daemon.govern(lambda: self._nursery.start_soon(self._accept, listener))
            except UsageError as error:
                self._fail(2, str(error))

        daemon = self._daemon = Daemon(
            daemon_options,
            self.services,
            self.scheduler,
            self._nursery,
            lambda why: self._fail(1, why),
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(govern)
            await self._closing.wait()
            nursery.cancel_scope.cancel()

    def drain(self, cause: str) -> None:
        if not self._closing.is_set():
            log("stopping", cause=cause)
            self._closing.set()

    def _fail(self, code: int, cause: str) -> None:
        if not self._closing.is_set():
            self._outcome = (code, cause)
        self.drain(cause)

    async def reload(self) -> None:
        if self._daemon is None:
            raise Refused("no_daemon", "this supervisor is not a daemon")
        await self._daemon.reload()

    async def trouble(self) -> str:
        """Why this host should be sent no work, if it should not."""
        if self._closing.is_set():
            return "it is stopping"
        return await self._probe.trouble() or "it has no lease" * self.scheduler.fenced

    def processes(self) -> list[tuple[str, int, str | None]]:
        rows: list[tuple[str, int | None, str | None]] = [("supervisor", os.getpid(), None)]
        rows.append(("journal", self.journal.pid, None))
        rows += [("spawner", spawner.pid, None) for spawner in self.spawners.all]
        attempts = self.scheduler.attempts.values()
        rows += [("actor", each.process.id.pid, each.run.id) for each in attempts if each.process]
        rows += [("idle", pid, None) for pid in self._idle.pids()]
        rows += self._daemon.processes() if self._daemon else []
        return [(role, pid, run) for role, pid, run in rows if pid is not None]

    async def see_off(self) -> bool:
        """A client has left. Returns whether the supervisor leaves with it."""
        if self._daemon_options:
            return False
        if not self._closing.is_set():
            with trio.move_on_after(self._patience_s()):
                await self.scheduler.wait_unwanted()
            if self._deserted():
                self._accepting.cancel()
                self._closing.set()
        return self._closing.is_set()

    def _patience_s(self) -> float:
        return 0 if self._fatal else self.services.drain_s + _AFTER_DRAIN_S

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
                if linux.peer_uid(connection) in (None, os.geteuid()):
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
        connection.link.post(Welcome(os.getpid(), bool(self._daemon_options), self._fatal))
        if self._fatal:
            self._closing.set()
            return
        if self.journal.trouble:
            connection.notify(0, Notice("status", self.journal.trouble))
        await connection.serve()
        self._connections.remove(connection)
        await self.see_off()

    async def _obey_signals(self) -> None:
        first_at: float | None = None
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                name = signal.Signals(number).name
                if number == signal.SIGHUP and self._daemon:
                    self._daemon.request_reload()
                elif first_at is None:
                    first_at = trio.current_time()
                    self.drain(name)
                elif number != signal.SIGTERM or trio.current_time() - first_at >= self._echo_s():
                    log("aborted", cause=f"a second signal, {name}")
                    os._exit(128 + number)  # As in a crash, all its processes die with it.

    def _echo_s(self) -> float:
        """For how long a second SIGTERM is taken for the first. When every process gets one, a
        container's first process passes its own on, and a host sends one as it leaves its block."""
        if self._embedded:
            return math.inf
        return _ECHO_S if os.getppid() == 1 else 0

    def _on_change(self, change: Changed) -> None:
        if self._daemon_options and change.topics is None:
            log_run(change.run)
        if self._telemetry:
            self._telemetry.notice(change.run.number)
        self.scheduler.on_change(change)

    def _on_health(self, health: Health) -> None:
        if health.fatal:
            log("store_unusable", cause=health.trouble)
            self._fatal = health.trouble
            self._draining.cancel()
            if self._opened.is_set():
                for connection in self._connections:
                    connection.link.post(Welcome(os.getpid(), error=self._fatal))
            if self._opened.is_set() or self._daemon_options:
                self._closing.set()
        elif health.trouble:
            log("journal_stalled", cause=health.trouble)
            for connection in self._connections if self._opened.is_set() else ():
                connection.notify(0, Notice("status", self.journal.trouble))
        elif self._journal_pid != self.journal.pid:
            if self._journal_pid is not None:
                self._nursery.start_soon(self.scheduler.catch_up)
                if self._telemetry:
                    self._telemetry.recheck()
            self._journal_pid = self.journal.pid
        self._opened.set()
