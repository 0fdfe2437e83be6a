"""Checks the arguments of ``list``, and turns them into the store's ``Filter``."""

from __future__ import annotations

import typing
from collections.abc import Iterable
from datetime import timedelta
from typing import TypedDict

from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._journal.core.events import Status
from actors._journal.stores.filter import Filter

_STATUSES = list(typing.get_args(Status))


class RunFilter(TypedDict, total=False):
    """The keyword arguments with which ``Client.list`` chooses runs."""

    status: str | Iterable[str] | None
    actor: str | None
    since: float | timedelta | None
    older_than: float | timedelta | None
    parent: str | None


def filter_of(
    now: float,
    status: str | Iterable[str] | None = None,
    actor: str | None = None,
    since: float | timedelta | None = None,
    older_than: float | timedelta | None = None,
    parent: str | None = None,
) -> Filter:
    statuses = tuple([status] if isinstance(status, str) else status or ())
    for each in (x for x in statuses if x not in _STATUSES):
        hint = suggest(str(each), _STATUSES) or f"; there are {', '.join(_STATUSES)}"
        raise UsageError(f"there is no status {each!r}{hint}")
    names = () if actor is None else (check_name("an actor's name", actor),)
    times = _ago(now, "since", since), _ago(now, "older_than", older_than)
    return Filter(
        statuses, names, *times, "" if parent is None else check_name("a run's id", parent)
    )


def _ago(now: float, name: str, span: float | timedelta | None) -> float | None:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise UsageError(f"{name} takes seconds from 0 or a timedelta, not {span!r}")
    return None if seconds is None else now - seconds
