"""A trio process's side of the journal. It keeps each request until it is answered, and sends it
again down the next pipe if the journal dies."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar, cast

import trio

from actors._journal.core.commands import AnyCommand, Command, Read, Request
from actors._journal.core.events import Event
from actors._journal.core.replies import Changed, FromJournal, Health, Refusal, Reply, seq_of
from actors._journal.core.rules import Refused
from actors._wire.channel import Closed

R = TypeVar("R", bound=Reply)
OnReply = Callable[[Any], None]

_BRIEF_S = 0.05


class JournalLink(Protocol):
    """One pipe to one journal: a ``Link``, or what a test puts in its place."""

    @property
    def behind(self) -> bool: ...
    def post(self, message: object, fds: Sequence[int] = ()) -> None: ...
    def __aiter__(self) -> AsyncIterator[FromJournal]: ...
    def wait(self, timeout_s: float) -> bool: ...
    def pull(self) -> Iterable[FromJournal]: ...
    def drain(self) -> Iterable[FromJournal]: ...
    def close(self) -> None: ...


def new_op() -> int:
    """A request id that no other process will use, with room to count up from it."""
    return int.from_bytes(os.urandom(8)) >> 2


class JournalClient:
    def __init__(self, on_news: Callable[[Changed | Health], None] | None = None) -> None:
        self.link: JournalLink | None = None
        self.pending: dict[int, tuple[Request, OnReply]] = {}
        self.floor = 0  # Any event that a request writes from now on has a seq above this.
        self._on_news = on_news
        self._op = new_op()
        self._resent: set[int] = set()
        self._held: list[Reply] = []

    def send(
        self,
        command: Command[R],
        on_reply: Callable[[R | Refusal], None],
        op: int = 0,
        resent: bool = False,
    ) -> None:
        self._op += 1
        request = Request(op or self._op, cast("AnyCommand", command), resent, self.floor)
        if earlier := self.pending.get(op):  # The same request is still on its way.
            self.pending[op] = (earlier[0], _both(earlier[1], on_reply))
            return
        self.pending[request.op] = (request, on_reply)
        if self.link:
            self.link.post(request)

    async def ask(self, command: Command[R], op: int = 0, resent: bool = False) -> R:
        """Send a command and wait for its reply. A refusal is raised as ``Refused``."""
        answered = trio.Event()
        replies: list[R | Refusal] = []
        self.send(command, _both(replies.append, _setter(answered)), op, resent)
        await answered.wait()
        if isinstance(reply := replies[0], Refusal):
            raise Refused(reply.code, reply.message)
        return reply

    async def wait_answered(self) -> None:
        """Wait until no request is pending."""
        while self.pending:
            op, answered = next(reversed(self.pending)), trio.Event()
            request, on_reply = self.pending[op]
            self.pending[op] = (request, _both(on_reply, _setter(answered)))
            await answered.wait()

    async def read(self, number: int) -> list[Event]:
        """What replay needs of a run's log, newest first."""
        page = await self.ask(Read(number))
        events = list(page.events)
        while page.before:
            page = await self.ask(Read(number, page.before))
            events += page.events
        return events

    async def serve(self, link: JournalLink) -> None:
        """Use one pipe until it closes."""
        self.link = link
        self._resent, self._held = set(self.pending), []
        for request, _ in self.pending.values():
            request.resent = True
            link.post(request)
        try:
            async for message in link:
                self._hear(message)
        finally:
            self.link = None
            link.close()

    def wait_briefly(self) -> None:
        """Block for a moment, in the hope that all that is pending gets answered."""
        link = self.link
        try:
            while link and self.pending and not link.behind and link.wait(_BRIEF_S):
                for message in link.pull():
                    self._hear(message)
        except Closed:
            return  # `serve` will find that out too.

    def wait_for(self, answered: Callable[[], bool], at_most_s: float) -> None:
        """Block until ``answered``, or until the pipe closes or the time is up."""
        link, deadline = self.link, time.monotonic() + at_most_s
        with contextlib.suppress(Closed):  # `serve` will find that out too.
            while link and not answered() and link.wait(max(deadline - time.monotonic(), 0)):
                for message in link.drain():
                    self._hear(message)

    def _hear(self, message: FromJournal) -> None:
        if not isinstance(message, Reply):
            if self._on_news:
                self._on_news(message)
        elif not self._resent:
            self._hand_over(message)
        else:
            # Some answers name old events and some new ones; hand them on in log order.
            self._held.append(message)
            self._resent.discard(message.op)
            if not self._resent:
                for reply in sorted(self._held, key=seq_of):
                    self._hand_over(reply)

    def _hand_over(self, reply: Reply) -> None:
        self.pending.pop(reply.op)[1](reply)


def _setter(event: trio.Event) -> OnReply:
    return lambda _: event.set()


class _All(list[OnReply]):
    def __call__(self, reply: Reply) -> None:
        for on_reply in self:
            on_reply(reply)


def _both(first: OnReply, second: OnReply) -> OnReply:
    """It stays flat, since a thousand readers may share a request."""
    both = first if isinstance(first, _All) else _All([first])
    both.append(second)
    return both
