"""Actors that daemons serve by name: the record of them, and runs that a version cannot replay.

A run remembers the versions of its code on which it diverged or could not be loaded. It passes to a
live host of any other version instead of parking, and once parked it is tried again when one is served.
"""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from actors._common.text import suggest
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.commands import Request
from actors._journal.core.events import Code, Event, Run
from actors._journal.core.replies import NamedActor, Reply, RunPage, RunState
from actors._journal.core.rules import Refused
from actors._journal.core.served import ServedActor, file_mark
from actors._journal.handlers import offers
from actors._journal.handlers.transaction import Transaction, blocking_steps
from actors._journal.stores.filter import Filter
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store

_ACTOR = "app:"  # The key of a mark, before the name.
_UNFIT_KEPT = 8
_PAGE = 200


def serve(txn: Transaction, command: c.Serve, request: Request) -> Reply:
    store = txn.store
    for actor in command.actors:
        store.set_mark(_ACTOR + actor.code.name, msgspec.json.encode(actor).decode())
    for file in command.files:
        store.set_mark(file_mark(file), "1")
    offers.record(store, command.offer)
    return Reply(request.op)


def recorded(store: Store) -> dict[str, ServedActor]:
    """Every actor that has ever been served, by name."""
    stored = store.marks_under(_ACTOR).items()
    return {name: msgspec.json.decode(text, type=ServedActor) for name, text in stored}


def find(store: Store, name: str) -> ServedActor:
    if text := store.mark(_ACTOR + name):
        return msgspec.json.decode(text, type=ServedActor)
    names = list(store.marks_under(_ACTOR))
    hint = f"{suggest(name, names)}; the names are {', '.join(names)}" if names else ""
    raise Refused(
        "unknown_actor",
        f"no daemon has served an actor named {name!r}{hint}. Serve it with 'perdure serve --app', "
        "or give its place as file.py:name or package.module:name",
    )


def find_actor(txn: Transaction, command: c.FindActor, request: Request) -> NamedActor:
    store = txn.store
    try:
        actor = find(store, command.name)
    except Refused as refusal:
        if isinstance(store, SharedStore) and store.leases(daemons=True).keys() - offers.live(
            store
        ):
            raise Refused("busy", str(refusal)) from None  # A daemon is still importing its apps.
        raise
    return NamedActor(request.op, actor.schema)


def park_or_pass(txn: Transaction, run: Run, parking: Event, op: int) -> Run:
    """Record the park of a served run, unless a host of another version may do better."""
    store, name = txn.store, run.code.name or run.actor
    if not _is_for_code(store, run, details.Parked.of(parking).reason):
        return txn.add(run, parking, op)
    unfit = (*(each for each in run.unfit if each != run.version), run.version)[-_UNFIT_KEPT:]
    store.update(run, run := replace(run, unfit=unfit))
    if not (isinstance(store, SharedStore) and offers.hosts_for(offers.live(store), name, unfit)):
        return txn.add(run, parking, op)
    if not run.code.name:  # It came by path, and only a name says which hosts may have it.
        run = txn.add(run, details.CodeMoved(Code.named(name)).event())
    ended = details.AttemptEnded(run.attempt, details.PASSED_ON, False, txn.now - run.running_since)
    return txn.add(run, ended.event(), op)


def _is_for_code(store: Store, run: Run, reason: str | None) -> bool:
    """Whether other code might end a park. A step that an outside service blocks says so itself."""
    return reason == "diverged" or (reason == "blocked" and not blocking_steps(store, run))


def parked_by_code(txn: Transaction, command: c.ParkedByCode, request: Request) -> RunPage:
    page = txn.store.runs(None, command.before, _PAGE, Filter(("parked",)))
    runs = [run for run in page if _is_for_code(txn.store, run, run.reason)]
    return RunPage(request.op, runs, page[-1].number if len(page) == _PAGE else 0)


def try_again(txn: Transaction, command: c.TryAgain, request: Request) -> RunState:
    run = txn.numbered(command.number)
    if run.attempt == command.attempt and _is_for_code(txn.store, run, run.reason):
        run = txn.add(run, Event("run_resumed"))
    return RunState(request.op, run)
