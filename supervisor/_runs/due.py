"""Which runs this supervisor may start, and how it asks the journal for them. No I/O or clock."""

from __future__ import annotations

from collections.abc import Collection

from actors._journal.core.commands import Due
from actors._journal.core.events import GATED, Run
from actors._journal.core.lanes import queue_key
from supervisor._control.protocol import Environment
from supervisor._runs.queues import Queues
from supervisor._runs.waiters import Waiters


def question(
    room: int,
    now: float,
    queues: Queues,
    waiters: Waiters,
    *,
    daemon: bool,
    open_gates: Collection[str],
    starting: list[int],
    versions: dict[str, str],
    live: int,
) -> Due | None:
    """The command that finds up to ``room`` runs to start, or None if none can be.

    A daemon runs everything. Any other supervisor runs only what its clients wait for.
    """
    among = None if daemon else waiters.to_run()
    if room <= 0 or among == []:
        return None
    rooms = queues.rooms(room, now)
    rooms |= {queue_key(queue, first): 1 for queue in open_gates for first in (True, False)}
    roots = [run.ancestors[0] for run in waiters.runs.values() if run.ancestors]
    # Runs that are being started, or are held back, are still due as the journal sees it.
    limit = room + len(waiters.holds)
    groups = {queue: dict(each) for queue, each in queues.groups.items() if each}
    return Due(
        limit, among, roots, starting, rooms, queues.limits, versions, live, groups,
        dict(queues.last_groups),
    )  # fmt: skip


def environment_of(
    run: Run, waiters: Waiters, daemon_environment: Environment | None, open_gates: Collection[str]
) -> Environment | None:
    """The environment in which the run is to run, or None if it is not to run now."""
    if run.attempt == 0 and (run.user, run.id) in waiters.holds:
        return None
    if daemon_environment is not None:
        gate_closed = run.queue.startswith(GATED) and run.queue not in open_gates
        return None if gate_closed else daemon_environment
    if run.code.name:  # Only a daemon knows where its code is.
        return None
    offered = (waiter.environment for wanted in waiters.above(run) for waiter in waiters.of(wanted))
    return next((environment for environment in offered if environment is not None), None)
