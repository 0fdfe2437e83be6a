"""One connection to the supervisor, shared by any number of threads and tasks.

Callers put a message in ``_pending`` and get a future. One thread owns the connection: it reads the
answers and completes the futures. If the supervisor dies, the thread reaches or starts another and
sends everything that is pending again. Each message has a number of its own, and is marked when it
is resent, so that the journal does not apply it twice.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import select
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import NamedTuple

from actors._common.backoff import backoff_s
from actors._common.errors import StoreError, UsageError
from actors._journal.core.commands import Submit
from actors._journal.core.events import App
from actors._protocol.messages import Notice
from actors._wire.channel import Channel, Closed
from supervisor._control import protocol as p
from supervisor._control.connect import Connector

OnNotice = Callable[[Notice], None]

_STEADY_S = 0.5  # A connection that lasts this long resets the count of losses.
_QUICK_LOSSES = 50


class _Pending(NamedTuple):
    ask: p.Ask
    future: Future[p.Answer]
    on_notice: OnNotice | None


class Session:
    def __init__(self, connector: Connector) -> None:
        self.daemon = False  # Whether the supervisor that last answered is one.
        self.app: App | None = None  # The last that was named; a new supervisor imports it early.
        self._connector = connector
        self._ops = itertools.count(int.from_bytes(os.urandom(8)) >> 2)
        self._lock = threading.Lock()
        self._pending: dict[int, _Pending] = {}
        self._channel: Channel[p.ToClient] | None = None
        self._closed = False
        self._wakeup = os.pipe()  # Writing to it wakes the thread.
        os.set_blocking(self._wakeup[1], False)
        self._thread = threading.Thread(target=self._run, name="perdure client", daemon=True)
        self._thread.start()

    def ask(self, question: p.Question, on_notice: OnNotice | None = None) -> Future[p.Answer]:
        """Cancelling the future withdraws the question."""
        future: Future[p.Answer] = Future()
        with self._lock:
            if self._closed:
                raise UsageError("this client is closed")
            if isinstance(question, Submit | p.Identify):
                code = (question.origin if isinstance(question, Submit) else question).code
                self.app = None if code.name else code.app
            ask = p.Ask(next(self._ops), question)
            self._pending[ask.op] = _Pending(ask, future, on_notice)
            self._post(ask)
        future.add_done_callback(lambda _: self._withdraw(ask.op))
        return future

    def close(self) -> None:
        """Returns when the runs that only this client waited for have drained."""
        leaving: Future[p.Answer] = Future()
        with self._lock:
            if self._closed:
                return
            self._closed = True
            abandoned, self._pending = self._pending, {}
            ask = p.Ask(next(self._ops), p.Leave())
            self._pending[ask.op] = _Pending(ask, leaving, None)
            self._post(ask)
        _fail(abandoned, UsageError("this client was closed"))
        self._thread.join()
        for fd in self._wakeup:
            os.close(fd)
        if leaving.done() and leaving.result().last:
            self._connector.reap()

    def _withdraw(self, op: int) -> None:
        with self._lock:
            if self._pending.pop(op, None) and self._channel:
                self._post(p.Ask(0, p.Forget(op)))

    def _post(self, ask: p.Ask) -> None:
        if self._channel:
            self._channel.post(ask)
            ask.resent = True
        if not self._channel or self._channel.unsent:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wakeup[1], b"!")

    def _run(self) -> None:
        losses = 0
        while not self._closed:
            if not self._pending:
                os.read(self._wakeup[0], 4096)
                continue
            time.sleep(backoff_s(losses) / 4)
            try:
                if losses > _QUICK_LOSSES:
                    raise StoreError("the supervisor keeps dying; see supervisor.log by the store")
                losses = 1 if self._serve_connection() > _STEADY_S else losses + 1
            except Exception as error:
                losses = 0
                with self._lock:
                    failed, self._pending = self._pending, {}
                if not self._closed:
                    _fail(failed, error)

    def _serve_connection(self) -> float:
        """Connect, and read answers until the connection ends. Returns how long it lasted."""
        channel, welcome = self._connector.connect(lambda: not self._closed, self.app)
        began, self.daemon = time.monotonic(), welcome.daemon
        with self._lock:
            self._channel = channel
            for pending in self._pending.values():
                self._post(pending.ask)
        try:
            with contextlib.suppress(Closed):
                while self._receive(channel):
                    pass
        finally:
            with self._lock:
                self._channel = None
                channel.close()
        return time.monotonic() - began

    def _receive(self, channel: Channel[p.ToClient]) -> bool:
        """Handle what arrives next.

        Returns False once a supervisor that stays up has answered ``Leave``. One that is exiting
        ends the connection itself.
        """
        poll = select.poll()
        poll.register(self._wakeup[0], select.POLLIN)
        poll.register(channel, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
        if not channel.buffered and self._wakeup[0] in dict(poll.poll()):
            os.read(self._wakeup[0], 4096)
        with self._lock:
            channel.flush()
        for message in channel.pull():
            if isinstance(message, p.Welcome):
                raise StoreError(message.error)
            if isinstance(message, p.Progress):
                self._show(message)
                continue
            with self._lock:
                pending = self._pending.pop(message.op, None)
            if pending:
                with contextlib.suppress(InvalidStateError):
                    pending.future.set_result(message)
                if isinstance(pending.ask.question, p.Leave) and not message.last:
                    return False
        return True

    def _show(self, progress: p.Progress) -> None:
        if progress.op == 0:
            logging.getLogger("perdure").warning("%s; waiting", progress.notice.text)
        elif (pending := self._pending.get(progress.op)) and pending.on_notice:
            with contextlib.suppress(OSError):  # A closed stderr is no reason to drop the run.
                pending.on_notice(progress.notice)


def _fail(pending: dict[int, _Pending], error: Exception) -> None:
    for each in pending.values():
        with contextlib.suppress(InvalidStateError):
            each.future.set_exception(error)
