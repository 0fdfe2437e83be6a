"""The client for asyncio and trio. It shares the blocking client's operations and session."""

from __future__ import annotations

import builtins
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from actors._api.submission import RunOptions
from supervisor._client import event_loops, fork, retry
from supervisor._client.client import Client, Input, StoreName
from supervisor._client.commands import MISSING, Operation
from supervisor._client.opening import open_client
from supervisor._views.filters import RunFilter
from supervisor._views.results import (
    AppEntry,
    BackupReport,
    CheckpointEntry,
    CheckReport,
    ForkReport,
    LogEntry,
    ProcessEntry,
    PruneReport,
    RunReport,
    RunSummary,
    StreamItem,
    VerifyReport,
)

if TYPE_CHECKING:
    from actors._api.actor import Actor

R = TypeVar("R")


class AsyncClient:
    """``Client`` for asyncio and trio. It has the same methods, awaited, and ``aclose`` for
    ``close``.

    ``connect_async`` makes one. Use it in ``async with``, or close it with ``aclose``. ``follow``
    and ``stream`` are for ``async for``.

    Tasks may share a client, and a call that waits for a run takes no thread. Cancelling a call
    withdraws the call, and does not cancel the run.
    """

    def __init__(
        self,
        store: StoreName = None,
        user: str | None = None,
        *,
        execute: bool = True,
        token: str | None = None,
    ) -> None:
        self._client = open_client(store, user, execute, token)
        self._commands = self._client._commands

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await event_loops.to_the_end(self._client.close)

    @overload
    async def run(
        self,
        actor: Actor[R],
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> R: ...
    @overload
    async def run(
        self,
        actor: str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any: ...
    async def run(
        self,
        actor: Actor[Any] | str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        return await self._drive(self._commands.run(actor, input, id, **options))

    async def start(
        self,
        actor: Actor[Any] | str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> str:
        return await self._drive(self._commands.start(actor, input, id, **options))

    async def wait(self, id: str, *, timeout: float | None = None) -> Any:
        return await self._drive(self._commands.wait(id), timeout)

    async def resume(
        self,
        id: str,
        *,
        target: Actor[Any] | str | None = None,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        max_wall_clock: float | timedelta | None = None,
        wait: bool = True,
    ) -> Any:
        budget = {"max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
        operation = self._commands.resume(id, target, wait, **budget, max_wall_clock=max_wall_clock)
        return await self._drive(operation)

    async def approve(
        self,
        id: str,
        *,
        step: str | None = None,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        await self._drive(
            self._commands.answer(id, approved=True, step=step, by=by, arguments=arguments)
        )

    async def deny(
        self, id: str, *, reason: str | None = None, step: str | None = None, by: str | None = None
    ) -> None:
        await self._drive(
            self._commands.answer(id, approved=False, reason=reason, step=step, by=by)
        )

    async def send(
        self,
        id: str,
        message: object,
        *,
        key: str | None = None,
        start: Actor[Any] | str | None = None,
        input: Input = None,
    ) -> None:
        await self._drive(self._commands.send(id, message, key, start, input))

    async def interrupt(self, id: str) -> None:
        await self._drive(self._commands.interrupt(id))

    async def cancel(self, id: str) -> None:
        await self._drive(self._commands.cancel(id))

    async def resolve(
        self,
        id: str,
        *,
        done: Any = MISSING,
        retry: bool = False,
        fail: str | None = None,
        step: str | None = None,
        seq: int | None = None,
    ) -> None:
        await self._drive(self._commands.resolve(id, done, retry, fail, step, seq))

    async def fork(
        self,
        id: str,
        *,
        at: int,
        new_id: str | None = None,
        target: Actor[Any] | str | None = None,
    ) -> ForkReport:
        made = await event_loops.to_the_end(lambda: self._client._fork(id, at, new_id, target))
        return fork.warned(made)

    async def retry(self, id: str) -> str:
        return retry.warned(await event_loops.to_the_end(lambda: self._client._retry(id)))

    async def check(
        self, *, target: Actor[Any] | str | None = None, apps: Iterable[str] = ()
    ) -> CheckReport:
        return await event_loops.to_the_end(lambda: self._client.check(target=target, apps=apps))

    async def backup(self, file: str | os.PathLike[str]) -> BackupReport:
        return await event_loops.to_the_end(lambda: self._client.backup(file))

    async def prune(
        self,
        *,
        older_than: float | timedelta,
        status: str | Iterable[str] | None = None,
        dry_run: bool = False,
        all_users: bool = False,
    ) -> PruneReport:
        return await event_loops.to_the_end(
            lambda: self._client.prune(
                older_than=older_than, status=status, dry_run=dry_run, all_users=all_users
            )
        )

    async def stop(self) -> bool:
        return await event_loops.to_the_end(self._client.stop)

    async def reload(self) -> None:
        await event_loops.to_the_end(self._client.reload)

    async def show(self, id: str) -> RunReport:
        return await event_loops.in_pool(lambda: self._client.show(id))

    async def list(
        self, *, limit: int | None = None, all_users: bool = False, **choice: Unpack[RunFilter]
    ) -> builtins.list[RunSummary]:
        return await event_loops.in_pool(
            lambda: self._client.list(limit=limit, all_users=all_users, **choice)
        )

    async def log(self, id: str) -> builtins.list[LogEntry]:
        return await event_loops.in_pool(lambda: self._client.log(id))

    async def follow(self, id: str) -> AsyncIterator[LogEntry]:
        tail = self._client._tail(id)
        while True:
            page, pause_s = await event_loops.in_pool(tail.advance)
            for event in page:
                yield event
            if pause_s is None:
                return
            await event_loops.sleep(pause_s)

    async def stream(
        self, id: str, after: str | None = None, *, also: Iterable[str] = ()
    ) -> AsyncGenerator[StreamItem]:
        reading = await event_loops.in_pool(lambda: self._client._reading(id, after, also))
        with self._client._kept_moving(reading):
            while reading.is_catching_up:
                for item in await event_loops.in_pool(reading.catch_up):
                    yield item
            while not reading.is_over:
                for item in await self._drive(reading.wait_for_more()):
                    yield item

    async def checkpoints(self, id: str) -> builtins.list[CheckpointEntry]:
        return await event_loops.in_pool(lambda: self._client.checkpoints(id))

    async def apps(self) -> builtins.list[AppEntry]:
        return await event_loops.in_pool(self._client.apps)

    async def ps(self) -> builtins.list[ProcessEntry]:
        return await event_loops.in_pool(self._client.ps)

    async def verify(self) -> VerifyReport:
        return await event_loops.in_pool(self._client.verify)

    async def _drive(self, operation: Operation[R], timeout_s: float | None = None) -> R:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        answer: Any = None
        while True:
            try:
                question = operation.send(answer)
            except StopIteration as end:
                result: R = end.value
                return result
            left_s = deadline and max(deadline - time.monotonic(), 0)
            try:
                answer = await event_loops.result_of(self._client._ask(question), left_s)
            except TimeoutError:
                raise TimeoutError(f"the run has not finished after {timeout_s:g} s") from None


def _share_docstrings() -> None:
    """Each method is documented once, on ``Client``, and ``help`` shows that text here too."""
    for name, method in vars(AsyncClient).items():
        if not name.startswith("_"):
            method.__doc__ = getattr(Client, "close" if name == "aclose" else name).__doc__


_share_docstrings()
