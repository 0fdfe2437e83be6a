"""What daemons record of themselves and their actors. These are stored as JSON, in marks."""

from __future__ import annotations

from typing import Any

import msgspec

from actors._journal.core.events import Code


class ServedActor(msgspec.Struct, frozen=True):
    """As the last daemon to serve it found it. The record outlasts that daemon."""

    code: Code  # With its name, and its place on that daemon's host.
    schema: dict[str, Any]  # Of its input.


class QueueLimits(msgspec.Struct, frozen=True):
    concurrency: int | None = None  # Live processes. Apart from them, calls in flight.
    rate: int | None = None  # First starts in any period. Apart from them, calls.
    period_s: float = 1.0
    per_group: int | None = None  # Live processes.


class Handler(msgspec.Struct, frozen=True):
    """The actor that an alert starts."""

    actor: str
    code: Code


class Timetable(msgspec.Struct, frozen=True):
    """A schedule, as people are shown it."""

    cron: str
    timezone: str
    actor: str
    user: str
    queue: str


class Offer(msgspec.Struct, frozen=True):
    """What one host's daemon serves now."""

    versions: dict[str, str]  # Of the code, by the actor's name.
    slots: int  # 0 once it drains.
    queues: dict[str, QueueLimits] = {}
    alerts: dict[str, Handler] = {}  # By their keys in the configuration.
    schedules: dict[str, Timetable] = {}
    is_current: bool = True  # Not from the host's restart until its daemon has loaded its apps.


def file_mark(file: str) -> str:
    """The key of the mark that says that an app's file was once served."""
    return f"served-file:{file!a}"
