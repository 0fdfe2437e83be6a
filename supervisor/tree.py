"""Supervision trees, queues and schedules, declared in Python.

Each class has the keys of its table in ``perdure.toml``. They are plain data, and are checked when
they are given to a supervisor. A span of time is seconds, a ``timedelta``, or text such as "1h30m".
"""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from actors._api.actor import Actor

__all__ = ["ActorChild", "Program", "Queue", "Schedule", "Supervisor"]

_Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
_Restart = Literal["permanent", "transient", "temporary"]
_Span = float | str | dt.timedelta


@dataclass(frozen=True)
class ActorChild:
    """A supervised run. Its id is ``name``, and its state outlives its processes."""

    name: str
    target: Actor[Any] | str
    input: Mapping[str, Any] | None = None
    _: KW_ONLY
    restart: _Restart = "permanent"
    user: str | None = None
    max_memory: int | str | None = None


@dataclass(frozen=True)
class Program:
    """A supervised command, run with no shell. ``shutdown`` is its time to obey SIGTERM."""

    name: str
    command: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    restart: _Restart = "permanent"
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] | None = None
    shutdown: _Span = 5


@dataclass(frozen=True)
class Supervisor:
    """Starts its children in order, and gives up after ``intensity`` restarts in ``period``."""

    name: str
    children: Sequence[ActorChild | Program | Supervisor]
    _: KW_ONLY
    strategy: _Strategy = "one_for_one"
    restart: _Restart = "permanent"
    intensity: int = 5
    period: _Span = 60
    backoff: _Span = 0.1
    max_backoff: _Span = 10


@dataclass(frozen=True, kw_only=True)
class Queue:
    """At most ``concurrency`` of its runs have a process, and ``rate`` begin in any ``period``."""

    concurrency: int | None = None
    rate: int | None = None
    period: _Span = 1


@dataclass(frozen=True)
class Schedule:
    """Starts one run at each tick of ``cron``, and the last ``catch_up`` of those it missed."""

    cron: str
    target: Actor[Any] | str
    input: Mapping[str, Any] | None = None
    _: KW_ONLY
    timezone: str = "UTC"
    catch_up: int = 1
    queue: str | None = None
    user: str | None = None
    max_memory: int | str | None = None
    deadline: _Span | None = None
