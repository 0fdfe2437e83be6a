"""Run actors from Python."""

from __future__ import annotations

import os as _os
import sys as _sys
from typing import TYPE_CHECKING, Any, TypeVar, overload

from actors._common.errors import RunCancelled, RunFailed, RunParked
from supervisor._client import client as _client
from supervisor._client.async_client import AsyncClient
from supervisor._client.client import Client
from supervisor._client.internal import InternalClient as _InternalClient

if TYPE_CHECKING:
    from collections.abc import Mapping
    from contextlib import AbstractAsyncContextManager
    from typing import Unpack

    from actors import Actor
    from actors._api.submission import RunOptions
    from supervisor.tree import Queue, Schedule, Supervisor

__all__ = [
    "AsyncClient",
    "Client",
    "RunCancelled",
    "RunFailed",
    "RunParked",
    "connect",
    "connect_async",
    "open_supervisor",
    "run",
]

_R = TypeVar("_R")


def connect(store: _client.StoreName = None, *, user: str | None = None) -> Client:
    """A client for sync code. It starts a supervisor when it needs one and none is up."""
    return Client(store, user)


def connect_async(store: _client.StoreName = None, *, user: str | None = None) -> AsyncClient:
    """The same for asyncio or trio. Use it in ``async with``, or close it with ``aclose``."""
    return AsyncClient(store, user)


def open_supervisor(
    store: _client.StoreName = None,
    *,
    user: str | None = None,
    tree: Supervisor | None = None,
    queues: Mapping[str, Queue] | None = None,
    schedules: Mapping[str, Schedule] | None = None,
    max_actors: int | None = None,
    config: str | _os.PathLike[str] | None = None,
) -> AbstractAsyncContextManager[AsyncClient]:
    """Own the store's daemon for the length of an ``async with`` block, in a trio program.

    Leaving the block drains it. If the tree gives up, the block raises ``PerdureError``.
    """
    from supervisor._client import embedded

    file = None if config is None else _os.path.abspath(_os.path.expanduser(config))
    given = embedded.settings(tree, queues, schedules, max_actors, file)
    return embedded.embed(store, user, given, file)


@overload
def run(
    actor: Actor[_R],
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> _R: ...
@overload
def run(
    actor: str,
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> Any: ...
def run(
    actor: Actor[Any] | str,
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> Any:
    """Start the run ``id``, attach to it, resume it or fetch its stored result, whichever applies.

    ``options`` are those of ``Client.run``. Returns the run's result, or raises ``RunFailed``,
    ``RunParked`` or ``RunCancelled``. Progress is shown if standard error is a terminal.
    """
    with _InternalClient(store, user) as client:
        if not (_sys.stderr and _sys.stderr.isatty()):
            return client.run(actor, input, id=id, **options)
        with client.showing_progress():
            return client.run(actor, input, id=id, **options)
