"""Supervision trees, queues and schedules, declared in Python.

Each class has the keys of its table in ``perdure.toml``. They are plain data, and are checked when
they are given to a supervisor. A span of time is seconds, a ``timedelta``, or text such as "1h30m".
A name has at most 200 characters, and no ``~``, ``@`` or ``/``.

    tree = Supervisor("root", [Program("cache", ["redis-server"]), ActorChild("inbox", inbox)])
    queues = {"mail": Queue(concurrency=2)}
    schedules = {"digest": Schedule("30 7 * * mon-fri", digest, queue="mail")}
    async with supervisor.api.open_supervisor(tree=tree, queues=queues, schedules=schedules):
        ...

Every child of a supervisor has a ``restart`` type. A "permanent" child is restarted after any exit,
a "transient" one after an abnormal exit or along with a sibling, and a "temporary" one never.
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
    """An actor that a `Supervisor` keeps running.

    If its process dies, a restart resumes the same run from the journal. If the run ends, a restart
    begins a new one, with the id ``name~2``, then ``name~3`` and so on. Only a run that completes
    is a normal exit. Waiting and parking are not exits.

    Args:
        name: The id of its first run, unique in the tree. A message sent to this name goes to
            whichever run is current.
        target: The actor, or text that names it: a served name, or such as "app.py:inbox".
        input: The actor's arguments, by name.
        restart: "permanent" restarts it after any exit, "transient" after an abnormal one or along
            with a sibling, and "temporary" never.
        user: The user whose run it is. None is the default user, whatever user the daemon has.
        max_memory: The run's memory limit, as bytes or as text such as "512MB". None is no limit.
    """

    name: str
    target: Actor[Any] | str
    input: Mapping[str, Any] | None = None
    _: KW_ONLY
    restart: _Restart = "permanent"
    user: str | None = None
    max_memory: int | str | None = None


@dataclass(frozen=True)
class Program:
    """A command that a `Supervisor` keeps running. It must stay in the foreground.

    Exit code 0 is a normal exit. It has no input, shares the supervisor's output, and dies with the
    supervisor. The next sibling starts as soon as it has a process, ready to serve or not.

    Args:
        name: Its name in logs, unique in the tree.
        command: The executable and its arguments, one word an item. No shell expands them.
        restart: "permanent" restarts it after any exit, "transient" after an abnormal one or along
            with a sibling, and "temporary" never.
        cwd: Its working directory. The default is the current one.
        env: Variables to add to the supervisor's environment.
        shutdown: How long it has after SIGTERM before it and its descendants get SIGKILL.
    """

    name: str
    command: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    restart: _Restart = "permanent"
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] | None = None
    shutdown: _Span = 5


@dataclass(frozen=True)
class Supervisor:
    """Starts its children in order, restarts those that exit, and stops them in reverse order.

    If restarts come too fast it gives up: it stops its children and exits abnormally, which its own
    supervisor deals with. When the root gives up, the daemon drains and exits.

    Args:
        name: Its name in logs, unique in the tree.
        children: Actors, programs and other supervisors.
        strategy: Which siblings are restarted along with a child: none ("one_for_one"), those after
            it ("rest_for_one"), or all ("one_for_all").
        restart: Whether its own supervisor restarts it after it gives up. Only "temporary" does not.
        intensity: The most restarts that it allows in any ``period``. At one more, it gives up.
        period: The span of time over which restarts are counted.
        backoff: The pause before a restart. It doubles with each restart in the period, and up to
            half of it is taken off at random.
        max_backoff: The longest pause.
    """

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
    """Limits on the runs, and on the tools' tries and model calls, that have ``queue=NAME``.

    Its name is its key in ``queues``. What would exceed a limit waits until it fits. Runs and calls
    are counted apart, each against the whole of a limit.

    Args:
        concurrency: How many of its runs may have a process at once, and how many of its calls may
            be in flight. None is no limit.
        rate: How many runs, and how many calls, may start in any ``period``. A run that resumes does
            not count. None is no limit.
        period: The span of time over which ``rate`` is counted.
        per_group: How many of its runs with one ``group`` may have a process at once.
    """

    concurrency: int | None = None
    rate: int | None = None
    period: _Span = 1
    per_group: int | None = None


@dataclass(frozen=True)
class Schedule:
    """Starts one run of an actor at each of the times, or ticks, that ``cron`` names.

    Its name is its key in ``schedules``. A run's id is that name and the tick's time in UTC, such as
    "digest@2027-03-01T06:30:00Z", so no crash starts a tick twice. Its runs may overlap.

    Args:
        cron: Five fields, such as "30 7 * * mon-fri"; six, with seconds first; or one of "@hourly",
            "@daily", "@weekly", "@monthly" and "@yearly".
        target: The actor, or text that names it: a served name, or such as "app.py:digest".
        input: The actor's arguments, by name.
        timezone: The IANA name of the zone in which ``cron`` is read, such as "Europe/Paris".
        catch_up: How many of the latest missed ticks start late, from 0 to 1,000. A tick is missed
            if no supervisor reaches it within a minute, or none was running.
        queue: The name of a declared `Queue` for its runs.
        user: The user whose runs they are. None is the default user.
        max_memory: Each run's memory limit, as bytes or as text such as "512MB". None is no limit.
        deadline: How long after its first start a run fails if it has not finished.
    """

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
