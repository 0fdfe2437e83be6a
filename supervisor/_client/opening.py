"""Choosing the client that a store's name calls for."""

from __future__ import annotations

from actors._journal.stores import address
from supervisor._client.client import Client, StoreName


def open_client(store: StoreName, user: str | None, execute: bool, token: str | None) -> Client:
    if not address.is_http(url := address.spelled(store)):
        return Client(store, user, execute=execute, token=token)
    from supervisor._client.remote.client import RemoteClient  # Only it needs the HTTP library.

    return RemoteClient(url, user, token)
