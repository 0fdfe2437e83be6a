"""An attempt's way to the journal.

One pipe carries every command, and the journal applies them in order. So an event is on disk before
any that is sent after it, and a caller waits only when an effect must not start sooner.
"""

from __future__ import annotations

from collections.abc import Callable

import trio

from actors._common import limits
from actors._journal.core.commands import Append, Command
from actors._journal.core.events import Event, Run
from actors._journal.core.replies import Refusal, Stored, seq_of
from actors._journal.process.client import JournalClient, R

_BLOCK_S = 2.0  # Well under the time in which an actor must answer a cancel.
_HURRY_S = 0.2
_HURRIED_STEPS = 32


class Recorder:
    """Sends an attempt's commands. ``on_refusal`` hears of every refusal before its sender does."""

    def __init__(
        self, run: Run, journal: JournalClient, on_refusal: Callable[[Refusal], None]
    ) -> None:
        self.journal = journal
        self.sealed = False  # The attempt's last event is chosen, and nothing may follow it.
        self.active_at = self._hurried_at = trio.current_time()  # When a reply last came.
        self.before_send: Callable[[], None] | None = None  # It may note what has to come first.
        self._run = run
        self._on_refusal = on_refusal
        self._hurried = 0

    def send(self, command: Command[R], on_reply: Callable[[R | Refusal], None]) -> None:
        def received(reply: R | Refusal) -> None:
            self.journal.floor = max(self.journal.floor, seq_of(reply))
            self.active_at = trio.current_time()
            if isinstance(reply, Refusal):
                self._on_refusal(reply)
            on_reply(reply)

        if self.before_send:
            self.before_send()
        if not self.sealed:
            self.journal.send(command, received)

    async def ask(self, command: Command[R], *, alone: bool) -> R | Refusal:
        """Send a command and wait for its reply. ``alone`` means that no other branch exists."""
        answered: trio.Event | None = None
        replies: list[R | Refusal] = []

        def on_reply(reply: R | Refusal) -> None:
            replies.append(reply)
            if answered is not None:
                answered.set()

        self.send(command, on_reply)
        if alone:
            self.hurry()
        if not replies:
            await (answered := trio.Event()).wait()
        return replies[0]

    def note(
        self, event: Event, on_reply: Callable[[Stored | Refusal], None] = lambda reply: None
    ) -> None:
        """Record an event without waiting for it."""
        self.send(Append(self._run.number, self._run.attempt, event), on_reply)

    async def record(self, event: Event, *, alone: bool) -> bool:
        """Wait until an event is on disk. False means that the run was cancelled instead."""
        command = Append(self._run.number, self._run.attempt, event)
        return isinstance(await self.ask(command, alone=alone), Stored)

    def record_now(self, event: Event) -> bool:
        """Block the event loop until an event is on disk. False if the journal does not answer soon."""
        replies: list[Stored | Refusal] = []
        self.note(event, replies.append)
        self.journal.wait_for(lambda: bool(replies), _BLOCK_S)
        return bool(replies)

    @property
    def has_room(self) -> bool:
        return len(self.journal.pending) < limits.UNSENT_EVENTS

    def wait_for_room(self) -> bool:
        """Block the event loop while too much is unanswered. False if that does not end soon."""
        if not self.has_room:
            self.journal.wait_for(lambda: self.has_room, _BLOCK_S)
        return self.has_room

    def hurry(self) -> None:
        """Read the pending replies at once, which spares two passes through the event loop.

        Only a branch with no siblings may block like this. Now and then it takes the slow way, so
        that the other tasks run.
        """
        self._hurried += 1
        if self._hurried < _HURRIED_STEPS and self.active_at < self._hurried_at + _HURRY_S:
            self.journal.wait_briefly()
        else:
            self._hurried, self._hurried_at = 0, self.active_at
