"""What a run is filed under among the due runs, in the column ``lane``. No I/O.

The runs of one lane can all start or all cannot, so the search for due runs skips a lane at a time,
and a backlog that cannot start costs it nothing. A lane's parts are joined by line feeds, which no
name holds. Empty parts at the end are left out, so most runs have only the first, as in format 1.

1. The run's queue. Runs that await their first attempt are kept apart, since only they count against
   the queue's rate.
2. The name under which it is served, with the versions of that code which could not replay it.
3. For a *ranked* run, its priority, written so that a higher one sorts first.
4. Its group.
"""

from __future__ import annotations

from typing import NamedTuple

from actors._common.limits import PRIORITY
from actors._journal.core.events import Run


class Lane(NamedTuple):
    queue_key: str
    name: str
    unfit: tuple[str, ...]
    # What the ranked lanes of this queue and name start with, and those of this priority.
    stem: str
    level: str
    priority: int

    @property
    def queue(self) -> str:
        return self.queue_key.partition("\t")[0]


def queue_key(queue: str, first: bool) -> str:
    return f"{queue}\tnew" if queue and first else queue


def of(run: Run) -> str:
    key = queue_key(run.queue, not run.attempt)
    served = "\t".join((run.code.name, *run.unfit)) if run.code.name else ""
    if run.is_ranked:
        return f"{key}\n{served}\n{PRIORITY - run.priority:07}\n{run.group}"
    return f"{key}\n{served}" if served else key


def parse(lane: str) -> Lane:
    key, served, rank, _ = (*lane.split("\n"), "", "", "")[:4]
    name, *unfit = served.split("\t")
    stem = f"{key}\n{served}\n" * bool(rank)
    return Lane(
        key, name, tuple(unfit), stem, stem and f"{stem}{rank}\n", PRIORITY - int(rank or PRIORITY)
    )


def turn_key(queue: str, priority: int) -> str:
    """Of the runs among which groups take turns."""
    return f"{queue}\n{priority}"


def group_of(lane: str) -> str:
    return "".join(lane.split("\n")[3:])


def after(lane: str) -> str:
    """The least that sorts after a lane."""
    return f"{lane}\1"


def past(prefix: str) -> str:
    """The least that sorts after every lane with this ``stem`` or ``level``."""
    return f"{prefix[:-1]}\v"
