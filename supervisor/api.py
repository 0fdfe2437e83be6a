"""Run actors from Python.

``run`` runs one actor and returns its result. For more than one call, ``connect`` gives a
``Client``, and ``connect_async`` an ``AsyncClient``. ``open_supervisor`` puts a daemon inside a
trio program.
"""

from __future__ import annotations

import os as _os
import sys as _sys
from typing import TYPE_CHECKING, Any, TypeVar, overload

from actors._common.errors import RunCancelled, RunFailed, RunParked
from actors._journal.stores import address as _address
from supervisor._client.async_client import AsyncClient
from supervisor._client.client import Client
from supervisor._client.client import Input as _Input
from supervisor._client.client import StoreName as _StoreName
from supervisor._client.internal import InternalClient as _InternalClient
from supervisor._client.opening import open_client as _open_client

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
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


def connect(
    store: _StoreName = None,
    *,
    user: str | None = None,
    execute: bool = True,
    token: str | None = None,
) -> Client:
    """Return a ``Client`` for sync code. Use it in a ``with`` block, or close it.

    ``store`` is a path, a ``sqlite:///`` or ``postgresql://`` URL, or "memory" for a store that
    ends with the client. The default is ``$PERDURE_STORE``, or else ``.perdure/journal.db``.
    ``user`` names the namespace of run ids that the client works in. With ``execute=False``, no
    actor ever runs on this host or in this environment for the client's sake.

    ``store`` may also be a daemon's ``http://`` or ``https://`` address. Actors are then given by
    name, and ``token`` is by default ``$PERDURE_HTTP_TOKEN``.

    Nothing is opened or started before a method needs it. Raises ``UsageError`` if the store or the
    user is not a valid name.
    """
    return _open_client(store, user, execute, token)


def connect_async(
    store: _StoreName = None,
    *,
    user: str | None = None,
    execute: bool = True,
    token: str | None = None,
) -> AsyncClient:
    """Return an ``AsyncClient`` for asyncio or trio. The arguments are those of ``connect``.

    Use it in ``async with``, or close it with ``aclose``.
    """
    return AsyncClient(store, user, execute=execute, token=token)


def open_supervisor(
    store: _StoreName = None,
    *,
    user: str | None = None,
    tree: Supervisor | None = None,
    queues: Mapping[str, Queue] | None = None,
    schedules: Mapping[str, Schedule] | None = None,
    max_actors: int | None = None,
    apps: Sequence[str] | None = None,
    config: str | _os.PathLike[str] | None = None,
) -> AbstractAsyncContextManager[AsyncClient]:
    """Own the store's daemon for the length of an ``async with`` block, in a trio program.

    The block is given an ``AsyncClient``; ``store`` and ``user`` are as in ``connect``. Runs go on
    in the background while it lasts. Leaving it lets their steps in flight finish, and they can be
    resumed.

    ``tree`` is a supervision tree to keep running, and ``queues`` and ``schedules`` are given by
    name; their classes are in ``supervisor.tree``. ``max_actors`` limits how many runs have a
    process at once. ``apps`` are the modules or files whose actors it serves by name. ``config`` is
    the path of a TOML file, whose settings the other arguments override.

    Raises ``PerdureError`` if the configuration is bad, if the store already has a daemon, or if
    the tree gives up.
    """
    from supervisor._client import embedded

    file = None if config is None else _os.path.abspath(_os.path.expanduser(config))
    given = embedded.settings(tree, queues, schedules, max_actors, apps, file)
    return embedded.embed(store, user, given, file)


@overload
def run(
    actor: Actor[_R],
    input: _Input = None,
    *,
    id: str | None = None,
    store: _StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> _R: ...
@overload
def run(
    actor: str,
    input: _Input = None,
    *,
    id: str | None = None,
    store: _StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> Any: ...
def run(
    actor: Actor[Any] | str,
    input: _Input = None,
    *,
    id: str | None = None,
    store: _StoreName = None,
    user: str | None = None,
    **options: Unpack[RunOptions],
) -> Any:
    """Start a run of ``actor``, wait for it, and return its result.

    ``actor`` is a function marked with ``@actor``, or a string such as "app.py:name". ``input``
    maps its parameters to their values. If the run ``id`` exists, this attaches to it, resumes it
    or returns its stored result, so a script can simply be run again after a crash.

    ``store`` and ``user`` are as in ``connect``, and ``options`` as in ``Client.run``. Progress is
    shown if standard error is a terminal. For many runs, one ``Client`` is much faster.

    Raises ``RunFailed`` if the actor raised, ``RunCancelled`` if the run was cancelled,
    ``RunParked`` if it needs a person, ``UsageError`` for a bad argument, and ``StoreError`` if the
    store cannot be used.
    """
    if _address.is_http(_address.spelled(store)):
        with connect(store, user=user) as remote:
            return remote.run(actor, input, id=id, **options)
    with _InternalClient(store, user) as client:
        if not (_sys.stderr and _sys.stderr.isatty()):
            return client.run(actor, input, id=id, **options)
        with client.showing_progress():
            return client.run(actor, input, id=id, **options)
