"""A channel under trio. Posting never waits, so no cancellation can leave half a frame."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Generic, TypeVar

import trio

from actors._wire.channel import Channel, Closed

T = TypeVar("T")


class Link(Generic[T]):
    def __init__(self, channel: Channel[T]) -> None:
        self.channel = channel
        self._flushing = False
        self._ready: list[T] = []

    @property
    def behind(self) -> bool:
        """Whether anything is only partly sent, or read but not yet handed on."""
        return bool(self._ready or self.channel.unsent)

    def post(self, message: object, fds: Sequence[int] = ()) -> None:
        self.channel.post(message, fds)
        if self.channel.unsent and not self._flushing:
            self._flushing = True
            trio.lowlevel.spawn_system_task(self._flush)

    async def _flush(self) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while self.channel.unsent:
                await trio.lowlevel.wait_writable(self.channel.socket)
                self.channel.flush()
        self._flushing = False

    async def receive(self) -> T:
        while not self._ready:
            if not self.channel.buffered:
                await self._wait_readable()
            self._ready = self.channel.pull()[::-1]
        return self._ready.pop()

    def wait(self, timeout_s: float) -> bool:
        """Block the event loop until there may be something to pull."""
        return self.channel.wait(timeout_s)

    def pull(self) -> list[T]:
        """What one read brings. It may be called only when the link is not ``behind``."""
        return self.channel.pull()

    def drain(self) -> Iterator[T]:
        """What has already arrived."""
        while self._ready:
            yield self._ready.pop()
        while messages := self.channel.pull():
            yield from messages

    async def _wait_readable(self) -> None:
        if self.channel.fileno() < 0:
            raise Closed("closed")
        try:
            await trio.lowlevel.wait_readable(self.channel.socket)
        except trio.ClosedResourceError as error:
            raise Closed("closed") from error

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.receive()
        except Closed:
            raise StopAsyncIteration from None

    def close(self) -> None:
        if self.channel.fileno() >= 0:
            trio.lowlevel.notify_closing(self.channel.socket)
        self.channel.close()
