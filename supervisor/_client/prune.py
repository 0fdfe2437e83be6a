"""``prune``: has the journal delete finished runs, a batch at a time. A dry run only reads."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from actors._common.errors import UsageError
from actors._common.text import suggest
from actors._common.units import parse_duration
from actors._journal.core.commands import Prune
from actors._journal.core.events import FINISHED
from actors._journal.core.replies import PruneBatch, PruneVerdict
from actors._journal.handlers.prune import plan
from supervisor._client.commands import ask

if TYPE_CHECKING:
    from supervisor._client.commands import Operation
    from supervisor._views.reader import Reader
    from supervisor._views.results import PrunedRun, PruneReport


def prune(
    reader: Reader,
    older_than: float | dt.timedelta | str,
    status: str | Iterable[str] | None,
    dry_run: bool,
    all_users: bool,
) -> Operation[PruneReport]:
    user = None if all_users else reader.user
    command = Prune(user, reader.clock() - _age_s(older_than), _statuses(status))
    reader.require_store()
    verdicts: list[PruneVerdict] = []
    gone: set[int] = set()
    while True:
        if dry_run:
            with reader.reading() as store:
                batch = plan(store, command, gone)
            gone.update(each.number for each in batch.verdicts if not each.why)
        else:
            answer = yield from ask(command)
            batch = msgspec.json.decode(answer.text, type=PruneBatch)
        verdicts += batch.verdicts
        if not batch.after:
            return _report(verdicts[::-1], dry_run)
        command = replace(command, after=batch.after)


def _report(verdicts: list[PruneVerdict], dry_run: bool) -> PruneReport:
    def view(verdict: PruneVerdict) -> PrunedRun:
        return {"id": verdict.id, "user": verdict.user or None, "status": verdict.status}

    return {
        "dry_run": bool(dry_run),
        "removed": [view(each) for each in verdicts if not each.why],
        "events": sum(each.events for each in verdicts if not each.why),
        "kept": [{**view(each), "why": each.why} for each in verdicts if each.why],
    }


def _age_s(age: float | dt.timedelta | str) -> float:
    if isinstance(age, dt.timedelta):
        age = age.total_seconds()
    elif isinstance(age, str):
        age = parse_duration(age)
    if isinstance(age, bool) or not isinstance(age, int | float) or not 0 <= age < math.inf:
        raise UsageError(f"older_than must be a time of zero or more, such as '30d', not {age!r}")
    return age


def _statuses(status: str | Iterable[str] | None) -> list[str]:
    finished = sorted(map(str, FINISHED))
    given = finished if status is None else [status] if isinstance(status, str) else list(status)
    for each in given or [""]:
        if each not in finished:
            raise UsageError(
                f"only finished runs are pruned: expected {', '.join(finished)}, "
                f"and found {each!r}{suggest(str(each), finished)}"
            )
    return given
