"""``Client``, for a daemon that is reached over HTTP."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import os
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, NoReturn, Unpack, cast

import httpx

from actors._common import limits
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.core.events import FINISHED
from supervisor._client.client import Client
from supervisor._client.remote.commands import RemoteCommands, operation
from supervisor._client.remote.transport import Transport, run_path
from supervisor._views import shapes
from supervisor._views.filters import RunFilter, filter_of
from supervisor._views.results import (
    AppEntry,
    CheckpointEntry,
    LogEntry,
    RetryReport,
    RunReport,
    RunSummary,
    StreamItem,
)

_PAGE = 1000
_FOLLOW_S = 0.25
_RECONNECT_S = 0.1


class RemoteClient(Client):
    def __init__(self, url: str, user: str | None, token: str | None) -> None:
        token = (os.environ.get(limits.HTTP_TOKEN, "") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"a daemon's HTTP API needs token=, or {limits.HTTP_TOKEN}, in ASCII")
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL:
            parts = httpx.URL()
        if not parts.host or parts.userinfo or parts.query:
            raise UsageError("a daemon's address is http://HOST:PORT or https://..., and no more")
        self._transport = Transport(url, token, check_name("a user", user) if user else "")
        self._commands = cast(Any, RemoteCommands(self._transport))
        self._folder = None

    def __getattr__(self, name: str) -> NoReturn:
        """A verb with no route is one that needs these."""
        if name not in ("_reader", "_address"):
            raise AttributeError(name)
        raise UsageError("the HTTP API has no route for this; use a client on the daemon's host")

    def close(self) -> None:
        self._transport.close()

    def _ask(self, question: Any, on_notice: Any = None) -> Future[Any]:
        return self._transport.submit(question)

    def _get(self, path: str, **query: Any) -> Any:
        return self._drive(operation(self._transport.get)(path, **query))

    def show(self, id: str) -> RunReport:
        return cast(RunReport, self._get(run_path(check_name("a run's id", id))))

    def _retry(self, id: str) -> RetryReport:
        path = run_path(check_name("a run's id", id), "retry")
        return cast(
            RetryReport, self._drive(operation(self._transport.post)(path, {}, repeatable=True))
        )

    def apps(self) -> builtins.list[AppEntry]:
        return cast(list[AppEntry], self._get("/v1/apps")["apps"])

    def list(
        self, *, limit: int | None = None, all_users: bool = False, **choice: Unpack[RunFilter]
    ) -> builtins.list[RunSummary]:
        query: dict[str, Any] = {**choice, "all_users": all_users}
        query["status"] = ",".join(filter_of(0, **choice).statuses)
        for key, span in choice.items():
            if isinstance(span, timedelta | int | float):
                query[key] = f"{span.total_seconds() if isinstance(span, timedelta) else span:f}"
        runs: list[RunSummary] = []
        before = 0
        while before is not None and (size := _PAGE if limit is None else limit - len(runs)):
            page = self._get("/v1/runs", **query, limit=min(size, _PAGE), before=before)
            runs, before = runs + page["runs"], page["next"]
        return runs[::-1]

    def _page(self, id: str, after: int) -> Any:
        return self._get(run_path(check_name("a run's id", id), "log"), after=after, limit=_PAGE)

    def log(self, id: str) -> builtins.list[LogEntry]:
        events, after = builtins.list[LogEntry](), 0
        while after is not None:
            page = self._page(id, after)
            events, after = events + page["events"], page["next"]
        return events

    def checkpoints(self, id: str) -> builtins.list[CheckpointEntry]:
        return [shapes.checkpoint(each) for each in self.log(id) if each["kind"] == "checkpoint"]

    def _tail(self, id: str) -> Any:
        return _Tail(self, id)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _reading(self, id: str, after: str | None, also: Iterable[str]) -> Any:
        self.show(id)  # So that an unknown id is refused at once.
        return _Reading(self._transport, id, after, [also] if isinstance(also, str) else also)

    @contextlib.contextmanager
    def _kept_moving(self, reading: Any) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(UsageError):  # Closing the client has closed this too.
                self._transport.submit(reading.close)


class _Tail:
    """As ``Following``."""

    def __init__(self, client: RemoteClient, id: str) -> None:
        self._client, self._id, self._seq = client, id, 0

    def advance(self) -> tuple[list[LogEntry], float | None]:
        status = self._client.show(self._id)["status"]  # First, so that no event comes after it.
        if events := self._client._page(self._id, self._seq)["events"]:
            self._seq = events[-1]["seq"]
            return events, 0
        return [], None if status in (*FINISHED, "parked") else _FOLLOW_S


class _Reading:
    """As ``Reading``. If its connection breaks, it comes back with its cursor."""

    is_catching_up = False

    def __init__(self, http: Transport, id: str, after: str | None, also: Iterable[str]) -> None:
        self.is_over = False
        self._batches = self._read(http, run_path(id, "stream"), after, ",".join(also))

    async def _read(
        self, http: Transport, path: str, after: str | None, also: str
    ) -> AsyncGenerator[list[StreamItem]]:
        while True:
            async with contextlib.aclosing(http.events(path, after=after, also=also)) as batches:
                async for items in batches:
                    if items is None:
                        return
                    if items:
                        after = items[-1]["cursor"]
                        yield items
                        if (
                            items[-1]["kind"] == "status"
                            and items[-1]["value"]["status"] in FINISHED
                        ):
                            return
            await asyncio.sleep(_RECONNECT_S)

    def wait_for_more(self) -> Generator[Any, Any, list[StreamItem]]:
        items: list[StreamItem] = yield lambda: anext(self._batches, [])
        self.is_over = not items
        return items

    async def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # A read that was cancelled is closing it.
            await self._batches.aclose()
