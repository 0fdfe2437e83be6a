"""Run actors from Python."""

from __future__ import annotations

import sys as _sys
from typing import TYPE_CHECKING, Any, TypeVar, overload

from actors._errors import RunCancelled, RunFailed, RunParked
from supervisor._client import client as _client
from supervisor._client.client import Client
from supervisor._client.progress import Progress as _Progress

if TYPE_CHECKING:
    from actors import Actor

__all__ = ["Client", "RunCancelled", "RunFailed", "RunParked", "connect", "run"]

_R = TypeVar("_R")


def connect(store: _client.StoreName = None, *, user: str | None = None) -> Client:
    """A client for sync code. It starts a supervisor when it needs one and none is up."""
    return Client(store, user)


@overload
def run(
    actor: Actor[_R],
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
) -> _R: ...
@overload
def run(
    actor: str,
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
) -> Any: ...
def run(
    actor: Actor[Any] | str,
    input: _client.Input = None,
    *,
    id: str | None = None,
    store: _client.StoreName = None,
    user: str | None = None,
) -> Any:
    """Start the run ``id``, attach to it, resume it or fetch its stored result, whichever applies."""
    with connect(store, user=user) as client:
        if not (_sys.stderr and _sys.stderr.isatty()):
            return client.run(actor, input, id=id)
        with _Progress() as progress:
            return client._drive(client._verbs.run(actor, input, id), progress)
