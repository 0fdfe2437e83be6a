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
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import SEQ_BITS, Store, _span, decode_run

_RUNS = 500
_BYTES = 4 << 20
_EVENT_BYTES = 256  # What an event counts for beside its value.
_NEWEST = 1 << 62
# Marks: the removed run whose log was too long for one batch, and the last answer, for a resend.
_REMAINS, _ANSWER = "prune:remains", "prune:answer"
# Each matches an index. On PostgreSQL, one that looked at a run's state would slow every step.
_NEEDERS = """SELECT number, state FROM runs WHERE state LIKE '%"needs":%' AND number > ?"""
_NEEDERS_BY_LOG = f"""
SELECT pos >> {SEQ_BITS}, info FROM events
WHERE kind = 'run_started' AND info LIKE '%"needs":%' AND pos >= (?::bigint + 1) << {SEQ_BITS}
"""


class _Needer(msgspec.Struct):
    user: str
    id: str
    needs: tuple[str, ...] = ()


def prune(txn: Transaction, command: c.Prune, request: Request) -> Pruned:
    store, answer = txn.store, _ANSWER
    if shared := isinstance(store, SharedStore):
        answer += f":{os.path.basename(store.path)}"
        # One host at a time, since there is one mark for remains.
        store.execute("SELECT pg_advisory_xact_lock(hashtextextended('perdure prune', 0))")
    if request.resent:
        op, _, text = store.mark(answer).partition(" ")
        if op == str(request.op):
            return Pruned(request.op, msgspec.json.decode(text, type=PruneBatch))
    if remains := store.mark(_REMAINS):
        _erase_log(store, int(remains), _BYTES)
        batch = PruneBatch([], command.after or _NEWEST)
    else:
        batch = plan(store, command)
        batch = _remove_some(store, _confirmed(store, batch) if shared else batch)
    if remains or any(not verdict.why for verdict in batch.verdicts):
        store.set_mark(answer, f"{request.op} {msgspec.json.encode(batch).decode()}")
        store.forget()
        store.reclaim()
    return Pruned(request.op, batch)


def plan(store: Store, command: c.Prune, gone: Container[int] = ()) -> PruneBatch:
    """Judge the next runs that match, as if those in ``gone`` had been removed. It only reads."""
    page = _read(store, "number < ? ORDER BY number DESC LIMIT ?", command.after or _NEWEST, _RUNS)
    verdicts = _judged(store, [run for run in page if _matches(run, command)], gone)
    return PruneBatch(verdicts, page[-1].number if len(page) == _RUNS else 0)


def _confirmed(store: Store, batch: PruneBatch) -> PruneBatch:
    """Lock the runs that are to go, and judge those again."""
    if not (going := ", ".join(str(each.number) for each in batch.verdicts if not each.why)):
        return batch
    locked = _read(store, f"number IN ({going}) ORDER BY number DESC FOR UPDATE SKIP LOCKED")
    again = {each.number: each for each in _judged(store, locked, ())}
    verdicts = [
        again.get(each.number) or replace(each, why=each.why or "another host is using it")
        for each in batch.verdicts
    ]
    return PruneBatch(verdicts, batch.after)


def _read(store: Store, where: str, *parameters: object) -> list[Run]:
    """The store's own methods would lock each run that they return."""
    rows = store.execute(f"SELECT number, state FROM runs WHERE {where}", parameters)
    return [replace(decode_run(state), number=number) for number, state in rows]


def _judged(store: Store, runs: list[Run], gone: Container[int]) -> list[PruneVerdict]:
    return list(map(_Judge(store, runs, gone).verdict, runs)) if runs else []


def _matches(run: Run, command: c.Prune) -> bool:
    return (
        bool(run.ended)
        and run.status in command.statuses
        and run.updated < command.ended_before
        and command.user in (None, run.user)
    )


class _Judge:
    """Of one batch, whose runs it must be given newest first."""

    def __init__(self, store: Store, runs: list[Run], gone: Container[int]) -> None:
        self._store = store
        self._going: set[int] = set()
        self._numbered = functools.cache(functools.partial(_read, store, "number = ?"))
        self._elders = functools.cache(self._elders_of_family)
        self._needers: dict[tuple[str, str], list[tuple[int, str]]] = {
            (run.user, run.id): [] for run in runs
        }
        decode = msgspec.json.Decoder(_Needer).decode
        query = _NEEDERS_BY_LOG if isinstance(store, SharedStore) else _NEEDERS
        for number, state in store.execute(query, (runs[-1].number,)):
            if number not in gone:
                needer = decode(state)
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
            for other in self._numbered(number):
                if not other.ended:
                    yield f"the unfinished run {other.id!r} may ask for its result"
        if heir := self._elders((*run.ancestors, run.number)[0]).get(run.number):
            yield f"its budget covers the unfinished run {heir!r}"
        if run.queue.startswith(GATED):
            name = run.id.partition("~")[0]
            if (self._store.mark(f"alias:{run.user}:{name}") or name) == run.id:
                yield f"it is the current run of {name!r} in a supervision tree"

    def _followers(self, run: Run) -> list[int]:
        """Those that waited for its end, or spawned it when it already existed."""
        execute, number = self._store.execute, (run.number,)
        watchers = list(execute("SELECT watcher FROM watchers WHERE run = ?", number))
        marks = list(execute("SELECT key, value FROM marks WHERE run = ?", number))
        adopters = [int(value) for key, value in marks if key.startswith("adopter:")]
        return [watcher for (watcher,) in watchers] + adopters

    def _elders_of_family(self, root: int) -> dict[int, str]:
        """Each ancestor of an unfinished run, with that run's id."""
        members = _read(self._store, "family = ?", root)
        return {number: member.id for member in members for number in member.ancestors}


def _remove_some(store: Store, batch: PruneBatch) -> PruneBatch:
    room = _BYTES
    for done, verdict in enumerate(batch.verdicts, 1):
        if verdict.why:
            continue
        number = verdict.number
        store.execute("DELETE FROM runs WHERE number = ?", (number,))
        for table in ("outputs", "marks", "watchers"):
            store.execute(f"DELETE FROM {table} WHERE run = ?", (number,))
        store.unwatch(number)
        if (room := _erase_log(store, number, room)) <= 0:
            return PruneBatch(batch.verdicts[:done], number)
    return batch


def _erase_log(store: Store, number: int, room: int) -> int:
    """Delete about ``room`` bytes of a removed run's log at most. Returns the room that is left."""
    start, end = _span(number)
    sizes = store.execute(
        "SELECT pos, length(value) FROM events WHERE pos > ? AND pos < ? ORDER BY pos LIMIT ?",
        (start, end, room // _EVENT_BYTES + 1),
    )
    for pos, size in list(sizes):
        if (room := room - _EVENT_BYTES - (size or 0)) <= 0:
            end = pos + 1
            break
    store.execute("DELETE FROM events WHERE pos > ? AND pos < ?", (start, end))
    if room <= 0:
        store.set_mark(_REMAINS, str(number))
    else:
        store.execute("DELETE FROM marks WHERE key = ?", (_REMAINS,))
    return room
