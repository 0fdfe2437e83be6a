"""What daemons record of the actors that they serve by name. These are stored as JSON, in marks."""

from __future__ import annotations

from typing import Any

import msgspec

from actors._journal.core.events import Code


class ServedActor(msgspec.Struct, frozen=True):
    """As the last daemon to serve it found it. The record outlasts that daemon."""

    code: Code  # With its name, and its place on that daemon's host.
    schema: dict[str, Any]  # Of its input.


class Offer(msgspec.Struct, frozen=True):
    """What one host's daemon serves now."""

    versions: dict[str, str]  # Of the code, by the actor's name.
    slots: int  # 0 once it drains.


def file_mark(file: str) -> str:
    """The key of the mark that says that an app's file was once served."""
    return f"served-file:{file!a}"
