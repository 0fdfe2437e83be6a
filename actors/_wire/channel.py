"""Typed messages, and descriptors, over a Unix socket that never blocks."""

from __future__ import annotations

import array
import contextlib
import functools
import os
import select
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from actors._common import linux
from actors._wire.frames import BadFrame, Splitter, frame

T = TypeVar("T")

_READ_BYTES = 120_000  # Under the size at which malloc maps fresh pages.
_FD_SPACE = socket.CMSG_SPACE(64)
_encode = msgspec.msgpack.Encoder().encode


@functools.cache
def decoder(incoming: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(incoming)


class Closed(Exception):
    """The peer is gone, or sent nonsense."""


class Channel(Generic[T]):
    def __init__(self, connection: socket.socket | int, incoming: Any) -> None:
        if isinstance(connection, int):
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, connection)
        connection.setblocking(False)
        connection.set_inheritable(False)
        self.socket = connection
        self.fds: deque[int] = deque()  # Received, in order; a message says how many are its own.
        self.unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._decode = decoder(incoming).decode
        self._splitter = Splitter()
        self.buffered: deque[T] = deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    def post(self, message: object, fds: Sequence[int] = ()) -> None:
        """Queue a message and send what fits. The channel closes ``fds``."""
        data, sent = frame(_encode(message)), 0
        if not (fds or self.unsent):
            try:  # noqa: SIM105 (every step comes this way, and `suppress` is not free)
                sent = self.socket.send(data)
            except OSError:  # `flush` will meet it again.
                pass
        if sent < len(data):
            self.unsent.append((memoryview(data)[sent:], fds))
            self.flush()

    def flush(self) -> None:
        while self.unsent:
            data, fds = self.unsent[0]
            try:
                sent = socket.send_fds(self.socket, [data], fds) if fds else self.socket.send(data)
            except BlockingIOError:
                return
            except OSError:  # Whoever reads this channel will find it closed.
                self._break()
                return
            close_all(fds)
            if sent < len(data):
                self.unsent[0] = (data[sent:], ())
            else:
                self.unsent.popleft()

    def pull(self) -> list[T]:
        """The messages that one read completes."""
        if self.buffered:
            messages = list(self.buffered)
            self.buffered.clear()
            return messages
        try:
            data, extra, _, _ = self.socket.recvmsg(_READ_BYTES, _FD_SPACE, linux.RECEIVE_FLAGS)
            for _, _, raw in extra:
                self.fds.extend(array.array("i", raw))
            if not data:
                raise Closed("the other process is gone")
            return [self._decode(payload) for payload in self._splitter.feed(data)]
        except BlockingIOError:
            return []
        except (OSError, BadFrame, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Closed(str(error)) from error

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until there may be something to pull, sending what is queued meanwhile."""
        if self.buffered:
            return True
        poll = select.poll()
        poll.register(self.socket, select.POLLIN | (select.POLLOUT if self.unsent else 0))
        ready = poll.poll(None if timeout_s is None else timeout_s * 1000)
        if self.unsent:
            self.flush()
        return bool(ready)

    def hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLHUP)
        return bool(poll.poll(0))

    def receive(self, timeout_s: float | None = None) -> T:
        """Block for the next message."""
        while not self.buffered:
            if not self.wait(timeout_s):
                raise TimeoutError
            self.buffered.extend(self.pull())
        return self.buffered.popleft()

    def _break(self) -> None:
        while self.unsent:
            close_all(self.unsent.pop()[1])
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        while self.unsent:
            close_all(self.unsent.pop()[1])
        while self.fds:
            os.close(self.fds.pop())
        self.socket.close()


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
