"""Keeps a journal process alive."""

from __future__ import annotations

import math
import socket
import subprocess
from collections.abc import Callable

import trio

from actors._common.backoff import backoff_s
from actors._journal.core.commands import Adopt, Command, Prune, Request
from actors._journal.core.replies import Changed, FromJournal, Health, Refusal
from actors._journal.core.rules import Refused
from actors._journal.process.client import JournalClient, R
from actors._journal.process.file_watch import Names
from actors._journal.process.full_disk import cannot_prune
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor._control import launch
from supervisor._control.exits import describe_exit, end_child
from supervisor._control.log import log

_STEADY_S = 0.5
_PRUNE_STALLS_S = 30.0


class JournalProcess(JournalClient):
    """The supervisor's client of the journal, which also starts another when one dies."""

    def __init__(
        self,
        store: str,
        on_change: Callable[[Changed], None],
        on_health: Callable[[Health], None],
    ) -> None:
        super().__init__(self._on_report)
        self.pid: int | None = None
        self.trouble = ""
        self._disk_full = False
        self._store = store
        self._files = Names([])  # As the last journal found them.
        self._open = self._unusable = False
        self._on_change = on_change
        self._on_health = on_health
        self._changes = trio.lowlevel.ParkingLot()  # A new journal, or word of its health.

    async def keep(self, first: tuple[subprocess.Popen[bytes], socket.socket]) -> None:
        """Runs until cancelled, and then lets the journal close the store; or until the store is
        unusable, when another journal might make an empty one in its place."""
        process, pipe = first
        failures = 0
        while True:
            self.pid, began = process.pid, trio.current_time()
            self._changes.unpark_all()  # They run once `serve` has set the link.
            try:
                await self.serve(Link(Channel(pipe, FromJournal)))
            finally:
                self.pid, self._open = None, False
                code = await end_child(process, grace_s=5)
            if self._unusable:
                return
            failures = 1 if trio.current_time() - began > _STEADY_S else failures + 1
            log("journal_died", cause=describe_exit(code))
            while True:
                await trio.sleep(backoff_s(failures))
                if change := self._files.change():
                    self._on_report(Health(f"{change}, so nothing more is accepted", fatal=True))
                    return
                try:
                    process, pipe = launch.journal(self._store)
                    break
                except OSError as error:
                    failures += 1
                    self._on_report(Health(f"cannot start a journal process: {error}"))

    async def ask(self, command: Command[R], op: int = 0, resent: bool = False) -> R:
        """Everything waits for a stalled store but a prune, which may be meant to end the stall."""
        may_end_stall = isinstance(command, Prune)
        if not may_end_stall:
            return await super().ask(command, op, resent)
        replies: list[R | Refusal] = []

        def on_reply(reply: R | Refusal) -> None:
            replies.append(reply)
            self._changes.unpark_all()

        # A journal that has the store open tries, and refuses by itself if it lacks the room.
        if self._open or not self._disk_full:
            self.send(command, on_reply, op, resent)
            give_up_at = math.inf
            while not replies and (now := trio.current_time()) < give_up_at:
                give_up_at = min(give_up_at, now + _PRUNE_STALLS_S) if self.trouble else math.inf
                with trio.move_on_at(give_up_at):
                    await self._changes.park()
        if not replies:
            raise cannot_prune(self.trouble, disk_full=self._disk_full)
        if isinstance(reply := replies[0], Refusal):
            raise Refused(reply.code, reply.message)
        return reply

    async def open_pipe(self) -> int:
        """An actor's end of a new pipe. If this journal dies, the actor asks for another."""
        while self.link is None:
            await self._changes.park()
        ours, theirs = socket.socketpair()
        self.link.post(Request(0, Adopt()), [theirs.detach()])
        return ours.detach()

    def _on_report(self, report: Changed | Health) -> None:
        if isinstance(report, Changed):
            self._on_change(report)
        else:
            self.trouble = report.trouble and f"the journal cannot write: {report.trouble}"
            self._disk_full = report.disk_full
            self._unusable = self._unusable or report.fatal
            if not (report.trouble or self._open):
                self._open = True
                self._files = Names([self._store, Address(self._store).file("supervisor.lock")])
            self._changes.unpark_all()
            self._on_health(report)
