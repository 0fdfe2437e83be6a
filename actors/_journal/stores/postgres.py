"""The PostgreSQL store. Many hosts write to it, so a write transaction locks each run it reads."""

from __future__ import annotations

import contextlib
import functools
import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from msgspec.structs import replace

from actors._common import linux
from actors._common.errors import StoreError
from actors._journal.core import lanes
from actors._journal.core.events import FORMAT, Event, Run, code_key, host_key
from actors._journal.stores import migrated_mark, postgres_upgrade
from actors._journal.stores import postgres_session as session
from actors._journal.stores.shared import Notice, SharedStore
from actors._journal.stores.store import (
    EVENT_COLUMNS,
    EVENT_FIELDS,
    SEQ_BITS,
    Order,
    Store,
    decode_run,
    event_row,
)

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_ME = "current_setting('perdure.host')"
_BID_S = 1.0
_LOOK_AGAIN_S = 10.0  # How long a host passes over code that it could not load.
_NOTICES_KEPT = 10_000
_NOTICES_A_PAYLOAD = 4  # A payload holds 8,000 bytes, and an id up to 1,536.
_COPY_FROM_ROWS = 3
_PAGE_EVENTS = 1000
_PAGE_BYTES = 1 << 20
# A page ends with the event that takes it to its size. The server knows the length of a value
# without reading it, so the values beyond the page cost nothing.
_PAGE = f"""
SELECT {EVENT_FIELDS}, pos, through FROM (
    SELECT *, sum(size) OVER (ORDER BY pos {{order}} ROWS UNBOUNDED PRECEDING) AS through FROM (
        SELECT *, coalesce(octet_length(value), 0) + coalesce(octet_length(info), 0) AS size
        FROM events WHERE pos > ? AND pos < ? AND ? IN ('', kind) ORDER BY pos {{order}} LIMIT ?
    ) sized
) summed WHERE through - size < {_PAGE_BYTES} ORDER BY pos {{order}}
"""

_found: set[str] = set()


def exists(url: str) -> bool:
    if url not in _found:
        try:
            with contextlib.closing(session.connect(url)) as connection:
                if session.holds_store(connection, url):
                    _found.add(url)
        except psycopg.Error as error:
            why = " ".join(str(error).split())
            raise StoreError(f"cannot connect to the store {url}: {why}") from None
    return url in _found


@functools.lru_cache(maxsize=256)
def _dialect(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


class PostgresStore(SharedStore):
    _placing = (*Store._placing, "holder", "code", "bid_until")
    _eligible = (
        f"(bid_until < {_NOW} OR bidder = {_ME}) AND code NOT IN"
        f" (SELECT code FROM lacking WHERE host = {_ME} AND at > {_NOW} - {_LOOK_AGAIN_S})"
    )

    def __init__(self, url: str, path: str, *, write: bool, as_is: bool = False) -> None:
        """A writer must hold this host's journal lock. It upgrades an older store and refuses one
        that has been migrated, unless it is to take the store ``as_is``."""
        super().__init__(path)
        self.host = host_key(path, linux.boot_id())
        self._url, self._write = url, write
        self._db: session.Connection | None = None
        self._unsent: list[tuple[object, ...]] = []
        self._locks: set[str] = set()  # Those that the open transaction has taken.
        self._notices: deque[Notice] = deque(maxlen=_NOTICES_KEPT)
        with self._translated():
            self._connection()
        if write and not as_is:
            try:
                self._take_up()
            except BaseException:
                self.close()
                raise

    def _take_up(self) -> None:
        with self.transaction(write=True):
            migrated = migrated_mark.check(self, self._url)
            self.upgrade()
            if migrated:
                migrated_mark.clear(self)

    def upgrade(self) -> None:
        if self.format < FORMAT:
            postgres_upgrade.upgrade(self._connection(), self.host)
            self.format = FORMAT

    # The connection.

    def is_as_opened(self) -> bool:
        """Whether the connection still works, and the store has not been upgraded since."""
        with contextlib.suppress(psycopg.Error):
            if self._db and self._db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                return postgres_upgrade.format_of(self._db) == self.format
        return False

    def _connection(self) -> session.Connection:
        if self._db is None:
            db = session.connect(self._url)
            with session.closing_on_error(db):
                if self._write:
                    session.become_writer(db, self._url, self.host)
                    db.execute(postgres_upgrade.DECLARE_FORMAT.encode())
                else:
                    session.become_reader(db)
                self.format = postgres_upgrade.format_of(db)
            self._db, self._backend = db, db.info.backend_pid
            db.add_notify_handler(lambda notice: self._hear(notice.pid, notice.payload))
        return self._db

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise session.translated(error, self._url) from None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Iterable[Any]:
        if self._unsent and "events" in sql:
            self._send_events()
        try:
            cursor = self._connection().execute(_dialect(sql), parameters)
        except psycopg.DataError as error:
            raise ValueError(str(error)) from None
        return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        self.forget()
        self._locking = " FOR UPDATE" if write else ""
        try:
            with self._translated():
                db = self._connection()
                db.execute("BEGIN")
                yield
                self._send_events()
                db.execute("COMMIT")
        except BaseException:
            self._roll_back()
            raise
        finally:
            self._locking = ""
            self._locks.clear()
            self.forget()

    def _roll_back(self) -> None:
        self._unsent.clear()
        try:
            if self._db:
                self._db.execute("ROLLBACK")
        except psycopg.Error:
            self.close()

    def begin(self, numbers: Iterable[int]) -> float:
        """One round trip locks a whole batch, in an order that all hosts share."""
        listed = f"ARRAY[{','.join(str(int(number)) for number in numbers)}]::bigint[]"
        cursor = self._connection().execute(
            f"SELECT number, state FROM runs WHERE number = ANY({listed})"
            f" ORDER BY number{self._locking};"
            f" SELECT n, (SELECT max(pos) - (n << {SEQ_BITS}) FROM events"
            f"  WHERE pos > n << {SEQ_BITS} AND pos < (n + 1) << {SEQ_BITS}) FROM unnest({listed}) n;"
            f" SELECT {_NOW}".encode(),
            prepare=False,
        )
        self._known |= {n: replace(decode_run(state), number=n) for n, state in cursor.fetchall()}
        cursor.nextset()
        self._seqs |= dict(cursor.fetchall())
        cursor.nextset()
        return float(cursor.fetchall()[0][0])

    def append(self, number: int, event: Event, op: int) -> None:
        self._seqs[number] = event.seq
        self._unsent.append(event_row(number, event, op))

    def _send_events(self) -> None:
        rows, self._unsent = self._unsent, []
        if len(rows) < _COPY_FROM_ROWS:
            for row in rows:
                self._insert_event(row)
            return
        with self._connection().cursor().copy(f"COPY events ({EVENT_COLUMNS}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _events(self, low: int, high: int, limit: int, kind: str, order: Order) -> Iterator[Event]:
        while (count := min(limit, _PAGE_EVENTS)) > 0:
            rows = list(self.execute(_PAGE.format(order=order), (low, high, kind, count)))
            yield from (Event(*row[:-2]) for row in rows)
            last, size = rows[-1][-2:] if rows else (0, 0)
            if len(rows) < count and size < _PAGE_BYTES:
                return
            limit -= len(rows)
            low, high = (last, high) if order == "ASC" else (low, last)

    def integrity(self) -> list[str]:
        return []  # The server checks its own pages as it reads them.

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    # Runs.

    def _place(self, run: Run) -> tuple[object, ...]:
        holder = run.process and host_key(run.process.store, run.process.boot)
        return (*super()._place(run), holder, code_key(run.code), 0)

    def bid(self, runs: list[Run]) -> list[Run]:
        if not self._locking:
            self.execute("SET LOCAL synchronous_commit = off")  # A bid promises nothing.
        won = self.execute(
            f"UPDATE runs SET bidder = {_ME}, bid_until = {_NOW} + {_BID_S} WHERE number IN"
            f" (SELECT number FROM runs WHERE number = ANY(?) AND due_at IS NOT NULL"
            f"  AND {self._eligible} FOR UPDATE SKIP LOCKED) RETURNING number",
            [[run.number for run in runs]],
        )
        numbers = {number for (number,) in won}
        return [run for run in runs if run.number in numbers]

    def claimable(self, number: int) -> Run | None:
        runs = self._runs("number = ?", number, locking=" FOR UPDATE SKIP LOCKED")
        return self._known.setdefault(number, runs[0]) if runs else None

    def descendants(self, run: Run) -> list[Run]:
        """It reads until two reads agree, since a run that was not yet locked may have spawned."""
        found: list[Run] = []
        while (again := super().descendants(run)) != found and self._locking:
            found = again
        return again

    def held(self) -> list[Run]:
        return self._runs("held = 1 AND holder = ?", self.host)

    def is_alive(self, run: Run) -> bool:
        if (
            not run.process
            or (holder := host_key(run.process.store, run.process.boot)) == self.host
        ):
            return super().is_alive(run)
        return holder in self.leases()

    # Hosts.

    def leases(self, *, daemons: bool = False) -> dict[str, float]:
        query = f"SELECT host, lease_until - {_NOW} FROM hosts WHERE lease_until > {_NOW}"
        return dict(self.execute(query + " AND daemon" * daemons))

    def known_hosts(self) -> set[str]:
        return {host for (host,) in self.execute("SELECT host FROM hosts")}

    def held_by_host(self) -> dict[str, int]:
        return dict(
            self.execute("SELECT holder, count(*) FROM runs WHERE held = 1 GROUP BY holder")
        )

    def renew(self, lease_s: float, daemon: bool) -> None:
        self.execute(
            f"INSERT INTO hosts VALUES (?, {_NOW} + ?, ?) ON CONFLICT (host)"
            " DO UPDATE SET lease_until = excluded.lease_until, daemon = excluded.daemon",
            (self.host, lease_s, daemon),
        )
        # The store may have moved while this host was frozen. A migration locks the table of
        # hosts, so by now it has either seen this lease or left its mark.
        migrated_mark.check(self, self._url, overridable=False)

    def tidy(self) -> None:
        self.execute(f"DELETE FROM hosts WHERE lease_until < {_NOW} - 3600")
        self.execute(
            "DELETE FROM lacking WHERE host = ? OR host NOT IN (SELECT host FROM hosts)",
            [self.host],
        )

    def abandoned(self, limit: int) -> list[Run]:
        # A host that froze in the middle of a statement is not idle, so no timeout frees its locks.
        lapsed = f"SELECT host FROM hosts WHERE lease_until < {_NOW} AND host <> ?"
        if keys := [session.lock_key(f"host {x}") for (x,) in self.execute(lapsed, [self.host])]:
            session.evict(self._connection(), keys, stuck=True)
        where = "held = 1 AND holder <> ALL(?) LIMIT ?"
        hosts = [self.host, *self.leases()]
        runs = self._runs(where, hosts, limit, locking=" FOR UPDATE SKIP LOCKED")
        # Now that they are locked, look again: one may have been claimed under a new lease.
        live = self.leases() if runs else {}
        return [
            x for x in runs if x.process and host_key(x.process.store, x.process.boot) not in live
        ]

    def lock(self, name: str) -> None:
        if self._locking and name not in self._locks:
            self.execute("SELECT pg_advisory_xact_lock(?)", [session.lock_key(f"queue {name}")])
            self._locks.add(name)

    def running_in(self, queue: str) -> Counter[str]:
        self.lock(queue)
        where = "status = 'running' AND split_part(lane, chr(10), 1) = ?"
        rows = self.execute(f"SELECT lane FROM runs WHERE {where}", [queue])
        return Counter(lanes.group_of(lane) for (lane,) in rows)

    def note_lacking(self, run: Run, why: str) -> None:
        self.execute(
            f"INSERT INTO lacking VALUES (?, ?, {_NOW}, ?)"
            " ON CONFLICT (host, code) DO UPDATE SET at = excluded.at, why = excluded.why",
            (self.host, code_key(run.code), why.replace("\0", "")),
        )

    def lacking(self, run: Run) -> dict[str, str]:
        query = (
            f"SELECT host, why FROM lacking WHERE code = ? AND at > {_NOW} - {3 * _LOOK_AGAIN_S}"
        )
        return dict(self.execute(query, [code_key(run.code)]))

    def clear_lacking(self, run: Run) -> None:
        self.execute("DELETE FROM lacking WHERE code = ?", [code_key(run.code)])

    # Notices to and from other hosts.

    def announce(self, notices: list[Notice]) -> None:
        if parts := [
            notices[i : i + _NOTICES_A_PAYLOAD] for i in range(0, len(notices), _NOTICES_A_PAYLOAD)
        ]:
            payloads = [json.dumps(part, ensure_ascii=False) for part in parts]
            self.execute(
                f"SELECT pg_notify('{session.CHANNEL}', p) FROM unnest(?::text[]) p", [payloads]
            )

    def _hear(self, sender: int, payload: str | bytes) -> None:
        if sender != self._backend:
            with contextlib.suppress(ValueError, TypeError):  # Anyone may use the channel.
                self._notices.extend(
                    [(int(number), topics) for number, topics in json.loads(payload)]
                )

    def heard(self) -> list[Notice]:
        if self._db:
            try:
                self._db.pgconn.consume_input()
                while notice := self._db.pgconn.notifies():
                    self._hear(notice.be_pid, notice.extra)
            except psycopg.Error:
                self.close()
        notices = list(self._notices)
        self._notices.clear()
        return notices

    def listener(self) -> tuple[int, int] | None:
        if self._db and self._db.closed:
            self.close()
        return (self._db.fileno(), self._backend) if self._db else None
