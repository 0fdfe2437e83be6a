"""The identity of a process, as a store holds it."""

from __future__ import annotations

import msgspec


class ProcessId(msgspec.Struct, frozen=True):
    """Enough to tell a process from a later one with the same number."""

    pid: int
    started: int
    boot: str
    session: str = ""
    store: str = ""
