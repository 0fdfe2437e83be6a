"""What a run is filed under among the due runs, in the column ``lane``. No I/O.

The runs of one lane can all start or all cannot, so the search for due runs skips a lane at a time,
and a backlog that cannot start costs it nothing. A lane's parts are joined by line feeds, which no
name holds. Format 1 had only the first:

1. The run's queue. Runs that await their first attempt are kept apart, since only they count against
   the queue's rate.
2. The name under which it is served, with the versions of that code which could not replay it.
"""

from __future__ import annotations

from typing import NamedTuple

from actors._journal.core.events import Run


class Lane(NamedTuple):
    queue_key: str
    name: str = ""
    unfit: tuple[str, ...] = ()


def queue_key(queue: str, first: bool) -> str:
    return f"{queue}\tnew" if queue and first else queue


def of(run: Run) -> str:
    key = queue_key(run.queue, not run.attempt)
    return key + "\n" + "\t".join((run.code.name, *run.unfit)) if run.code.name else key


def parse(lane: str) -> Lane:
    key, _, served = lane.partition("\n")
    name, *unfit = served.split("\t")
    return Lane(key, name, tuple(unfit))
