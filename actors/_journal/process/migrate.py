"""Moving a store that nothing is using.

The destination is filled, recovered and checked in one transaction. Only then is the source marked,
as ``migrated_mark`` describes. Its runs stay as they are.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from actors._common.clock import system_clock
from actors._common.errors import StoreError, UsageError
from actors._journal.core import verify
from actors._journal.core.commands import Release, Request
from actors._journal.core.events import Run
from actors._journal.handlers import attempts, batch
from actors._journal.process import sweep
from actors._journal.stores import copying, migrated_mark, sqlite
from actors._journal.stores.address import Address
from actors._journal.stores.errors import Unavailable
from actors._journal.stores.shared import SharedStore, host_names
from actors._journal.stores.store import Store

_LOCK_S = 1.0  # A journal outlasts its supervisor by a moment.
_SWEEP_S = 10.0


class Moved(NamedTuple):
    runs: int
    events: int
    unfinished: int
    released: int


def retires(source: Address) -> bool:
    """Whether migrating it marks it. A backup is there to be restored again, and a file that
    cannot be written cannot be served either."""
    if source.url:
        return True
    return os.access(source.path, os.W_OK) and not sqlite.is_backup(source.path)


def migrate(source: Address, destination: Address) -> Moved:
    if source == destination:
        raise UsageError(f"the source and the destination are both {source.name}")
    if not source.exists():
        raise StoreError(f"the store {source.name} does not exist")
    try:
        with contextlib.ExitStack() as stack:
            if destination.exists():
                new = destination.open(write=False)
                with contextlib.closing(new), new.transaction(write=False):
                    _refuse_runs(new, destination)
            stack.enter_context(_locked(source))
            marking = retires(source)
            old = stack.enter_context(contextlib.closing(_open_source(source, write=marking)))
            with contextlib.ExitStack() as source_transaction:
                source_transaction.enter_context(_alone(old, source, write=marking))
                migrated_mark.check(old, source.name, moving_to=destination.name)
                stack.enter_context(_locked(destination))
                new = stack.enter_context(contextlib.closing(destination.open(write=True)))
                with _alone(new, destination, write=True):
                    _refuse_runs(new, destination)
                    moved = _move(old, new)
                    if marking:
                        old.upgrade()  # An older release knows no mark, but refuses the format.
                        migrated_mark.retire(old, destination.name, finished=False)
                    source_transaction.close()
            if marking:
                # The runs have moved, and the first mark already keeps writers out.
                with contextlib.suppress(Unavailable), old.transaction(write=True):
                    migrated_mark.retire(old, destination.name, finished=True)
            return moved
    except UsageError:
        raise
    except (Unavailable, ValueError) as error:
        raise StoreError(
            f"cannot migrate {source.name} to {destination.name}: {error}; "
            "the source's runs are unchanged"
        ) from None


def _open_source(source: Address, *, write: bool) -> Store:
    """As it is, so that a migration which fails has not even upgraded it."""
    if not source.url:
        return sqlite.SqliteStore(source.path, write=write, as_is=True)
    from actors._journal.stores.postgres import PostgresStore

    return PostgresStore(source.url, source.path, write=write, as_is=True)


@contextlib.contextmanager
def _locked(address: Address) -> Iterator[None]:
    """With the locks that a supervisor on this host would need."""
    address.prepare()
    with contextlib.ExitStack() as stack:
        deadline = time.monotonic() + _LOCK_S
        for role in ("supervisor", "daemon", "journal"):
            while (lock := address.try_lock(role)) is None:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"{address.name} is in use; end its daemon with 'perdure stop', "
                        "and any client that waits for a run"
                    )
                time.sleep(0.01)
            stack.callback(os.close, lock)
        yield


@contextlib.contextmanager
def _alone(store: Store, address: Address, *, write: bool) -> Iterator[None]:
    """A transaction during which no other host can write."""
    with store.transaction(write=False):  # So that a refusal does not hold up live hosts.
        _refuse_hosts(store, address)
    with store.transaction(write=write):
        copying.tables_of(store).exclude_writers()
        _refuse_hosts(store, address)
        yield


def _refuse_runs(store: Store, address: Address) -> None:
    if store.runs(None, 0, 1):
        raise UsageError(f"{address.name} already holds runs; migrate into a new store")


def _refuse_hosts(store: Store, address: Address) -> None:
    if isinstance(store, SharedStore) and (leases := store.leases()):
        names = host_names(leases)
        raise StoreError(
            f"{address.name} is in use by these hosts: {names}; run 'perdure stop' on each, "
            f"or if they are dead, wait {math.ceil(max(leases.values()))} s for their leases to end"
        )


def _move(old: Store, new: Store) -> Moved:
    if problems := old.integrity():
        raise StoreError(f"the source is damaged, so nothing was moved: {problems[0]}")
    swept = _sweep_held(old)
    copying.copy(copying.tables_of(old), copied := copying.tables_of(new))
    events, txn = copied.count("events"), batch.begin(new, [], system_clock)
    held = new.held_anywhere()
    for run in held:
        lapsed = run.number not in swept  # Its host may only be frozen.
        cause = "its host's lease expired" if lapsed else "the supervisor died"
        how = Release(run.number, run.attempt, cause, unwatched=True, lapsed=lapsed)
        attempts.release(txn, how, Request(0, how))
    runs = unfinished = 0
    for run in _every_run(new):
        for problem in verify.check(run, new.events_after(run.number, 0, 1 << 32)):
            raise StoreError(
                f"run {run.id!r} fails verification, so nothing was moved: {problem}; "
                "see 'perdure verify' on the source"
            )
        runs, unfinished = runs + 1, unfinished + (not run.ended)
    return Moved(runs, events, unfinished, len(held))


def _sweep_held(store: Store) -> set[int]:
    """Kill what is left of this host's attempts, which only the source's path can identify."""
    held, deadline = store.held(), time.monotonic() + _SWEEP_S
    while sweep.sweep(store.path, held):
        if time.monotonic() > deadline:
            raise StoreError("processes of the source's runs do not die, so nothing was moved")
        time.sleep(0.005)
    return {run.number for run in held}


def _every_run(store: Store) -> Iterator[Run]:
    before = 0
    while page := store.runs(None, before, 500):
        yield from page
        before = page[-1].number
