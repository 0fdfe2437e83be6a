"""Everything that a client, the CLI or the dashboard reads from a store goes through a ``Reader``.

Reading needs no supervisor, and starts none. Each read is a short transaction, since a long one
would stop SQLite's checkpoints. A method that takes many reads fails at once if its first does,
but once under way it waits for an outage to pass.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from actors._common.backoff import backoff_s
from actors._common.clock import Clock, system_clock
from actors._common.errors import StoreDamaged, StoreError, UsageError
from actors._common.text import check_name
from actors._journal.core import verify
from actors._journal.core.events import Event, Kind, Run, Status
from actors._journal.handlers.transaction import no_such_run
from actors._journal.stores import queries
from actors._journal.stores.address import Address
from actors._journal.stores.errors import Unavailable
from actors._journal.stores.filter import ANY, Filter
from actors._journal.stores.store import Store
from actors._values.inputs import began_in_format_1
from supervisor._views import explain, shapes
from supervisor._views.liveness import Liveness
from supervisor._views.results import AppEntry, ProcessEntry, RunReport, RunSummary, VerifyReport

T = TypeVar("T")

_PAGE = 500
_PAGE_BYTES = 8 << 20
_FOLLOW_S = 0.1
_OUTAGE_S, _FOLLOWED_OUTAGE_S = 60.0, 3600.0


class _Outage(StoreError):
    """The store cannot be read now, but may be later."""


class _Retries:
    """Decides when a series of reads tries again after an outage, and when it gives up."""

    def __init__(self, limit_s: float = _OUTAGE_S) -> None:
        self._limit_s = limit_s
        self._read_at: float | None = None
        self._failures = 0

    def succeeded(self) -> None:
        self._read_at, self._failures = time.monotonic(), 0

    def pause_after(self, outage: _Outage) -> float:
        """Seconds until the next try. It raises the outage if there is to be none."""
        if self._read_at is None:
            raise outage
        if not self._failures:
            self._read_at = time.monotonic()  # The caller may have been slow to ask for more.
        if time.monotonic() - self._read_at > self._limit_s:
            raise outage
        self._failures += 1
        return _FOLLOW_S + backoff_s(2 * self._failures)

    def read(self, read: Callable[[], T]) -> T:
        while True:
            try:
                found = read()
            except _Outage as outage:
                time.sleep(self.pause_after(outage))
            else:
                self.succeeded()
                return found


class Reader:
    """The runs of one user in one store, as users see them.

    The time, the pause between the reads of a followed log, and the state of processes are handed
    in, so that a simulation can supply its own.
    """

    def __init__(
        self,
        address: Address,
        user: str,
        *,
        clock: Clock = system_clock,
        sleep: Callable[[float], None] = time.sleep,
        liveness: Liveness | None = None,
    ) -> None:
        self.address = address
        self.user = user
        self.clock = clock
        self.sleep = sleep
        self._liveness = liveness or Liveness()

    def status_of(self, store: Store, run: Run) -> Status:
        """The status that users see.

        Actors die with their supervisor, and then nobody is left to record their end. Such an
        orphan is stored as running, and shown as queued, since the next supervisor will start it.
        """
        if run.status == "running" and not self._liveness.attempt_is_alive(store, run):
            return "queued"
        return run.status

    def daemon_is_up(self, store: Store) -> bool:
        return self._liveness.daemon_is_up(self.address, store)

    def page_of_runs(
        self, store: Store, user: str | None, before: int, size: int, where: Filter
    ) -> tuple[list[tuple[Run, Status]], int | None]:
        """At most ``size`` runs, newest first, chosen by the status that users see.

        The second result is the next page's ``before``, or None if this page is the last.
        """
        wanted = where.statuses
        if where.parent:
            if (parent := store.find(self.user if user is None else user, where.parent)) is None:
                raise UsageError._of("unknown", no_such_run(user or self.user, where.parent))
            where = where._replace(children_of=children_of(store, parent))
        if "queued" in wanted:  # See status_of.
            where = where._replace(statuses=(*wanted, "running"))
        found = store.runs(user, before, size + 1, where)
        page = [(run, self.status_of(store, run)) for run in found[:size]]
        older = found[size - 1].number if len(found) > size else None
        return [(run, status) for run, status in page if not wanted or status in wanted], older

    def counts(self, user: str | None) -> dict[Status, int]:
        """How many runs of one user, or of everyone, have each status that users see."""
        if not self.address.exists():
            return {}
        with self.reading() as store:
            counts = queries.count_by_status(store, user)
            for run in queries.possible_orphans(store):
                if user in (None, run.user) and (shown := self.status_of(store, run)) != run.status:
                    counts[run.status] -= 1
                    counts[shown] = counts.get(shown, 0) + 1
        return counts

    def require_store(self) -> None:
        if not self.address.exists():
            raise StoreError(f"the store {self.address.name} does not exist")

    @contextlib.contextmanager
    def reading(self) -> Iterator[Store]:
        try:
            with self.address.borrow() as store, store.transaction(write=False):
                yield store
        except Unavailable as error:
            raise _Outage(f"cannot read the store {self.address.name}: {error}") from None

    @contextlib.contextmanager
    def reading_run(self, id: str) -> Iterator[tuple[Store, Run]]:
        check_name("a run's id", id)
        if not self.address.exists():
            raise UsageError(
                f"there is no run {id!r}: the store {self.address.name} does not exist"
            )
        with self.reading() as store:
            if (run := store.find(self.user, id)) is None:
                raise UsageError._of("unknown", no_such_run(self.user, id))
            yield store, run

    def show(self, id: str) -> RunReport:
        with self.reading_run(id) as (store, run):
            status = self.status_of(store, run)
            daemon = not run.ended and self.daemon_is_up(store)
            stored = shapes.run_details(store, run, status)
            explained = explain.explanation(store, run, status, daemon, self.address)
        answer = None if run.ended else self._liveness.survey(self.address, timeout_s=1)
        return {**stored, **explained, "stalled": (answer.text or None) if answer else None}

    def runs(
        self,
        *,
        all_users: bool = False,
        limit: int | None = None,
        where: Filter = ANY,
        before: int = 0,
    ) -> Iterator[RunSummary]:
        """The runs, newest first. ``limit`` only sizes the pages."""
        size, retries = min(limit or _PAGE, _PAGE), _Retries()
        while self.address.exists():
            read = functools.partial(self.summaries, all_users, before, size, where)
            found, older = retries.read(read)
            yield from found
            if older is None:
                return
            before = older

    def summaries(
        self, all_users: bool, before: int, size: int, where: Filter
    ) -> tuple[list[RunSummary], int | None]:
        """As ``page_of_runs``, and cut short once its results are large."""
        with self.reading() as store:
            page, older = self.page_of_runs(
                store, None if all_users else self.user, before, size, where
            )
            rows, room = [], _PAGE_BYTES
            for run, status in page:
                end = store.event(run.number, run.ended) if run.ended else None
                rows.append(shapes.summary(store, run, status, end))
                if (room := room - len((end and end.value) or b"")) < 0:
                    return rows, run.number
            return rows, older

    def apps(self) -> list[AppEntry]:
        if not self.address.exists():
            return []
        with self.reading() as store:
            return shapes.served_actors(store, self.daemon_is_up(store))

    def page(
        self, id: str, seq: int, kind: Kind | None = None, limit: int = _PAGE
    ) -> tuple[Run, list[Event]]:
        with self.reading_run(id) as (store, run):
            return run, _bounded(store.events_after(run.number, seq, limit, kind or ""))

    def events(self, id: str, *, kind: Kind | None = None, follow: bool = False) -> Iterator[Event]:
        tail = Tail(self, id, kind=kind, follow=follow)
        while True:
            page, pause_s = tail.advance()
            yield from page
            if pause_s is None:
                return
            if pause_s:
                self.sleep(pause_s)

    def ps(self) -> list[ProcessEntry]:
        self.address.exists()  # It raises if the path holds something other than a store.
        answer = self._liveness.survey(self.address, timeout_s=10)
        rows = answer.processes if answer else []
        return [{"role": role, "pid": pid, "run": run} for role, pid, run in rows]

    def verify(self) -> VerifyReport:
        self.require_store()
        report: VerifyReport = {"ok": False, "runs": 0, "events": 0, "problems": []}
        try:
            with self.reading() as store:
                report["problems"] += store.integrity()
            self._verify_runs(report)
        except StoreDamaged as error:
            report["problems"].append(str(error))
        report["ok"] = not report["problems"]
        return report

    def _verify_runs(self, report: VerifyReport) -> None:
        before, retries = 0, _Retries()
        retries.succeeded()  # The caller has just read the store.
        while page := retries.read(functools.partial(self._verify_page, before)):
            for run, events, found in page:
                report["problems"] += [f"run {run.id!r}: {problem}" for problem in found]
                report["runs"] += 1
                report["events"] += events
            before = page[-1][0].number

    def _verify_page(self, before: int) -> list[tuple[Run, int, list[str]]]:
        """Runs, each with its count of events and its problems."""
        with self.reading() as store:
            return [
                (
                    run,
                    store.last_seq(run.number),
                    list(verify.check(run, store.events_after(run.number, 0, 1 << 32))),
                )
                for run in store.runs(None, before, 100)
            ]


class Tail(Reader):
    """A run's log, a page at a time. It never sleeps, so that sync and async callers can share it."""

    def __init__(self, reader: Reader, id: str, *, kind: Kind | None = None, follow: bool) -> None:
        super().__init__(reader.address, reader.user)
        self._id, self._kind, self._follow = id, kind, follow
        self._seq = 0
        self._retries = _Retries(_FOLLOWED_OUTAGE_S if follow else _OUTAGE_S)

    def advance(self) -> tuple[list[Event], float | None]:
        """The next events, and the seconds to wait before asking for more; None at the end."""
        try:
            run, page = self.page(self._id, self._seq, self._kind)
        except _Outage as outage:
            return [], self._retries.pause_after(outage)
        self._retries.succeeded()
        if page:
            self._seq = page[-1].seq
            return page, 0
        return [], None if not self._follow or run.ended or run.status == "parked" else _FOLLOW_S


def children_of(store: Store, parent: Run) -> tuple[Run, int]:
    """For a ``Filter``. Format 1 did not record a run's newest child."""
    if not parent.last_child and began_in_format_1(store.event(parent.number, 1).value or b""):
        return parent, 1 << 62
    return parent, parent.last_child


def _bounded(events: Iterator[Event]) -> list[Event]:
    page, size = [], 0
    for event in events:
        page.append(event)
        if (size := size + len(event.value or b"")) > _PAGE_BYTES:
            break
    return page
