"""The verbs that only read. They need no supervisor, and start none.

Each read is a short transaction, since a long one would stop SQLite's checkpoints.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from actors._errors import StoreError, UsageError
from actors._journal import audit
from actors._journal.address import Address
from actors._journal.records import Event, Run
from actors._journal.store import ANY, Filter, Store, Unavailable
from actors._journal.transaction import no_such_run
from actors._text import check_name
from supervisor._client import explain, views
from supervisor._client.views import View

if TYPE_CHECKING:
    from supervisor._protocol import Answer

_PAGE = 500
_PAGE_BYTES = 8 << 20


class Reader:
    def __init__(self, address: Address, user: str) -> None:
        self.address = address
        self.user = user

    @contextlib.contextmanager
    def reading(self) -> Iterator[Store]:
        try:
            store = self.address.open(write=False)
            with contextlib.closing(store), store.transaction(write=False):
                yield store
        except Unavailable as error:
            raise StoreError(f"cannot read the store {self.address.name}: {error}") from None

    @contextlib.contextmanager
    def reading_run(self, id: str) -> Iterator[tuple[Store, Run]]:
        check_name("a run's id", id)
        if not self.address.exists():
            raise UsageError(
                f"there is no run {id!r}: the store {self.address.name} does not exist"
            )
        with self.reading() as store:
            if (run := store.find(self.user, id)) is None:
                raise UsageError(no_such_run(self.user, id))
            yield store, run

    def show(self, id: str) -> View:
        with self.reading_run(id) as (store, run):
            view = views.details(store, run) | explain.account(store, run, self.address)
        answer = None if run.ended else self._survey(timeout_s=1)
        return view | {"stalled": (answer.text or None) if answer else None}

    def runs(
        self,
        *,
        all_users: bool = False,
        limit: int | None = None,
        where: Filter = ANY,
        before: int = 0,
    ) -> Iterator[View]:
        """Newest first. ``limit`` only sizes the pages."""
        size, wanted = min(limit or _PAGE, _PAGE), where.statuses
        if "queued" in wanted:  # A run whose supervisor died is stored as running.
            where = where._replace(statuses=(*wanted, "running"))
        while self.address.exists():
            with self.reading() as store:
                page = store.runs(None if all_users else self.user, before, size, where)
                found = [views.summary(store, run) for run in page]
            yield from (view for view in found if not wanted or view["status"] in wanted)
            if len(page) < size:
                return
            before = page[-1].number

    def page(self, id: str, seq: int, kind: str = "") -> tuple[Run, list[Event]]:
        with self.reading_run(id) as (store, run):
            return run, _bounded(store.events_after(run.number, seq, _PAGE, kind))

    def events(self, id: str, *, kind: str = "", follow: bool = False) -> Iterator[Event]:
        seq = 0
        while True:
            run, page = self.page(id, seq, kind)
            yield from page
            if page:
                seq = page[-1].seq
            elif not follow or run.ended or run.status == "parked":
                return
            else:
                time.sleep(0.1)

    def ps(self) -> list[View]:
        self.address.exists()
        answer = self._survey(timeout_s=10)
        rows = answer.processes if answer else []
        return [{"role": role, "pid": pid, "run": run} for role, pid, run in rows]

    def _survey(self, timeout_s: float) -> Answer | None:
        from supervisor._client.dial import survey  # `perdure list` has no need of it.

        return survey(self.address, timeout_s)

    def verify(self) -> View:
        if not self.address.exists():
            raise StoreError(f"the store {self.address.name} does not exist")
        report: View = {"runs": 0, "events": 0}
        problems: list[str] = []
        try:
            with self.reading() as store:
                problems += store.integrity()
            self._audit(report, problems)
        except StoreError as error:
            if "damaged" not in str(error):
                raise
            problems.append(str(error))
        return {"ok": not problems, **report, "problems": problems}

    def _audit(self, report: View, problems: list[str]) -> None:
        before = 0
        while True:
            with self.reading() as store:
                page = store.runs(None, before, 100)
                for run in page:
                    found = audit.check(run, store.events_after(run.number, 0, 1 << 32))
                    problems += [f"run {run.id!r}: {problem}" for problem in found]
                    report["runs"] += 1
                    report["events"] += store.last_seq(run.number)
            if not page:
                return
            before = page[-1].number


def _bounded(events: Iterator[Event]) -> list[Event]:
    page, size = [], 0
    for event in events:
        page.append(event)
        if (size := size + len(event.value or b"")) > _PAGE_BYTES:
            break
    return page
