"""Removing finished runs, a bounded batch at a time.

Batches go from the newest run to the oldest. A run needs only the logs of older ones, so one pass
removes a whole chain, and whatever stays keeps all that it needs in turn.

Where hosts share the store, a batch is judged without locks, the runs that are to go are locked,
and it is judged again. Whatever comes to need a run locks it first, so it is either seen by the
second judgement or finds the run gone.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Iterator

import msgspec
from msgspec.structs import replace

from actors._journal.core import commands as c
from actors._journal.core.commands import Request
from actors._journal.core.events import GATED, Run
from actors._journal.core.replies import (
    PruneBatch,
    Pruned,
    PruneVerdict,
)
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores import pruning
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store

_RUNS = 500
_BYTES = 4 << 20
_NEWEST = 1 << 62
# The keys of two marks.
_REMAINS = "prune:remains"  # The removed run whose log was too long to delete in one batch.
_LAST_REPLY = "prune:answer"  # For a resend, which would find the runs gone and report none.


def prune(txn: Transaction, command: c.Prune, request: Request) -> Pruned:
    store, last_reply = txn.store, _LAST_REPLY
    if isinstance(store, SharedStore):
        last_reply += f":{os.path.basename(store.path)}"
        pruning.exclude_other_hosts(store)  # They all share the one mark for remains.
    if request.resent:
        op, _, text = store.mark(last_reply).partition(" ")
        if op == str(request.op):
            return Pruned(request.op, msgspec.json.decode(text, type=PruneBatch))
    if remains := store.mark(_REMAINS):
        _erase_log(store, int(remains), _BYTES)
        batch = PruneBatch([], command.after or _NEWEST)
    else:
        batch = plan(store, command)
        if isinstance(store, SharedStore):
            batch = _confirmed(store, command, batch)
        batch = _remove_some(store, batch)
    if remains or any(not verdict.why for verdict in batch.verdicts):
        store.set_mark(last_reply, f"{request.op} {msgspec.json.encode(batch).decode()}")
        store.forget()
        store.reclaim()
    return Pruned(request.op, batch)


def plan(store: Store, command: c.Prune, gone: Container[int] = ()) -> PruneBatch:
    """Judge the next runs that match, as if those in ``gone`` had been removed. It only reads."""
    page = pruning.runs_before(store, command.after or _NEWEST, _RUNS)
    verdicts = _judged(store, command, [run for run in page if _matches(run, command)], gone)
    return PruneBatch(verdicts, page[-1].number if len(page) == _RUNS else 0)


def _confirmed(store: SharedStore, command: c.Prune, batch: PruneBatch) -> PruneBatch:
    """Lock the runs that are to go, and judge those again."""
    if not (going := [each.number for each in batch.verdicts if not each.why]):
        return batch
    locked = pruning.try_lock(store, going)
    again = {each.number: each for each in _judged(store, command, locked, ())}
    verdicts = [
        again.get(each.number) or replace(each, why=each.why or "another host is using it")
        for each in batch.verdicts
    ]
    return PruneBatch(verdicts, batch.after)


def _judged(
    store: Store, command: c.Prune, runs: list[Run], gone: Container[int]
) -> list[PruneVerdict]:
    return list(map(_Judge(store, command, runs, gone).verdict, runs)) if runs else []


def _matches(run: Run, command: c.Prune) -> bool:
    return (
        bool(run.ended)
        and run.status in command.statuses
        and run.updated <= command.ended_before
        and command.user in (None, run.user)
    )


def _may_be_retried(run: Run) -> bool:
    """Whether it has a batch that a retry would take up again."""
    has_failed = run.status != "completed" or any(batch.failed for batch in run.batches.values())
    return bool(run.batches) and has_failed and not run.successor


class _Judge:
    """Decides which runs of one batch may go. Ask it about them newest first."""

    def __init__(
        self, store: Store, command: c.Prune, runs: list[Run], gone: Container[int]
    ) -> None:
        self._store, self._command = store, command
        self._going: set[int] = set()
        self._numbered = functools.cache(functools.partial(pruning.run, store))
        self._elders = functools.cache(self._elders_of_family)
        self._needers: dict[tuple[str, str], list[tuple[int, str]]] = {
            (run.user, run.id): [] for run in runs
        }
        for number, needer in pruning.needers_after(store, runs[-1].number):
            if number not in gone:
                for id in needer.needs:
                    self._needers.get((needer.user, id), []).append((number, needer.id))

    def verdict(self, run: Run) -> PruneVerdict:
        if not (why := next(self._reasons_to_keep(run), "")):
            self._going.add(run.number)
        return PruneVerdict(run.number, run.user, run.id, run.status, run.ended, why)

    def _reasons_to_keep(self, run: Run) -> Iterator[str]:
        if run.process:
            yield "its process is not yet known to be dead"
        for number, id in self._needers[run.user, run.id]:
            if number not in self._going:
                yield f"run {id!r} reads its log"
        for number in (*run.ancestors, *self._followers(run)):
            other = self._numbered(number)
            while other and other.successor:  # It may use the children of its source.
                other = self._numbered(other.successor)
            if other and not other.ended:
                yield f"the unfinished run {other.id!r} may ask for its result"
        parent = self._numbered(run.ancestors[-1]) if run.ancestors else None
        if parent and _may_be_retried(parent) and not _matches(parent, self._command):
            yield f"a retry of the run {parent.id!r} would use its result"
        if heir := self._elders((*run.ancestors, run.number)[0]).get(run.number):
            yield f"its budget covers the unfinished run {heir!r}"
        if run.queue.startswith(GATED):
            name = run.id.partition("~")[0]
            if (self._store.mark(f"alias:{run.user}:{name}") or name) == run.id:
                yield f"it is the current run of {name!r} in a supervision tree"

    def _followers(self, run: Run) -> list[int]:
        """Those that waited for its end, or spawned it when it already existed."""
        marks = pruning.marks(self._store, run.number)
        adopters = [int(value) for key, value in marks.items() if key.startswith("adopter:")]
        return pruning.watchers(self._store, run.number) + adopters

    def _elders_of_family(self, root: int) -> dict[int, str]:
        """Each ancestor of an unfinished run, with that run's id."""
        members = pruning.unfinished_descendants(self._store, root)
        return {number: member.id for member in members for number in member.ancestors}


def _remove_some(store: Store, batch: PruneBatch) -> PruneBatch:
    room = _BYTES
    for done, verdict in enumerate(batch.verdicts, 1):
        if verdict.why:
            continue
        number = verdict.number
        pruning.delete_run(store, number)
        if (room := _erase_log(store, number, room)) <= 0:
            return PruneBatch(batch.verdicts[:done], number)
    return batch


def _erase_log(store: Store, number: int, room: int) -> int:
    """Delete about ``room`` bytes of a removed run's log at most. Returns the room that is left."""
    room -= pruning.delete_events(store, number, room)
    if room <= 0:
        store.set_mark(_REMAINS, str(number))
    else:
        store.clear_mark(_REMAINS)
    return room
