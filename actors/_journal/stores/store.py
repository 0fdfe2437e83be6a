"""The store interface, in SQL that any engine can run. It keeps rows and applies no rules."""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from actors._common import linux
from actors._journal.core import lanes
from actors._journal.core.events import Event, Run
from actors._journal.core.rules import due_at, expires_at
from actors._journal.stores.filter import ANY, Filter

# An event's key is its run's number and its seq in one integer, so a run's log lies in one piece.
SEQ_BITS = 32
_SEQ_MASK = (1 << SEQ_BITS) - 1
EVENT_FIELDS = f"kind, step, name, digest, value, info, pos & {_SEQ_MASK}, time"  # Of an Event.
_EVENT = f"SELECT {EVENT_FIELDS} FROM events"
EVENT_COLUMNS = "pos, op, time, kind, step, name, digest, info, value"
_RUN = "SELECT number, state FROM runs"
_ROWS_AT_ONCE = 100

Order = Literal["ASC", "DESC"]

decode_run = msgspec.json.Decoder(Run).decode


class Store(abc.ABC):
    """Runs, their logs, and the few tables beside them.

    It caches the runs that it has lately read or written, and their last seqs. An engine calls
    ``forget`` whenever those may no longer be what is stored.
    """

    format: int  # Only a reader's, or that of a migration's source, can be an older one.
    host = ""  # This one's key, where many share the store.
    # The columns of a run that are derived from its state, so that they can be indexed.
    _placing: tuple[str, ...] = ("status", "due_at", "held", "lane", "family", "expires_at")
    _eligible = "1 = 1"  # Of the runs that are due, those that this host may start.
    _locking = ""  # Ends each query for runs.

    def __init__(self, path: str) -> None:
        self.path = path  # As in its Address.
        self._known: dict[int, Run] = {}
        self._seqs: dict[int, int] = {}

    def forget(self) -> None:
        self._known.clear()
        self._seqs.clear()

    @abc.abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Iterable[Any]: ...

    @abc.abstractmethod
    def transaction(self, *, write: bool) -> contextlib.AbstractContextManager[None]:
        """All or nothing, and on disk when the block ends. It may raise ``Unavailable``."""

    @abc.abstractmethod
    def integrity(self) -> list[str]:
        """What the engine finds wrong with its own files."""

    @abc.abstractmethod
    def upgrade(self) -> None:
        """Bring it to the current format, as part of the write transaction that is open."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def reclaim(self) -> None:  # noqa: B027
        """Give the space of deleted rows back, if the engine does not see to that itself."""

    def _one(self, sql: str, *parameters: object) -> Any:
        rows = list(self.execute(sql, parameters))
        return rows[0] if rows else None

    def insert_rows(self, table: str, columns: str, rows: Sequence[Sequence[object]]) -> None:
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            values = [value for row in some for value in row]
            self.execute(f"INSERT INTO {table} ({columns}) VALUES {places}", values)

    def using(self, index: str) -> str:
        """Follows a table's name, for an engine that would not choose the index by itself."""
        return ""

    def _runs(self, where: str, *parameters: object, locking: str = "") -> list[Run]:
        rows = self.execute(f"{_RUN} WHERE {where}{locking or self._locking}", parameters)
        return [replace(decode_run(state), number=number) for number, state in rows]

    # Runs.

    def run(self, number: int) -> Run | None:
        if number not in self._known:
            for run in self._runs("number = ?", number):
                self._known[number] = run
        return self._known.get(number)

    def claimable(self, number: int) -> Run | None:
        """None, too, if another host is busy with the run."""
        return self.run(number)

    def is_alive(self, run: Run) -> bool:
        """Whether the process of its latest attempt is, as far as this host can tell."""
        return bool(run.process and linux.is_alive(run.process))

    def find(self, user: str, id: str) -> Run | None:
        return next(iter(self._runs("tenant = ? AND id = ?", user, id)), None)

    def runs(
        self, user: str | None, before: int = 0, limit: int = 1000, where: Filter = ANY
    ) -> list[Run]:
        """A page of one user's runs, or of everyone's, newest first."""
        terms, values = where.as_sql(user)
        found = []
        for status in dict.fromkeys(where.statuses) or [""]:
            of_status = " AND status = ?" * bool(status)
            query = f"{terms}{of_status} AND number < ? ORDER BY number DESC LIMIT ?"
            found += self._runs(query, *values, *[status] * bool(status), before or 1 << 62, limit)
        return sorted(found, key=lambda run: -run.number)[:limit]

    def ids(self, user: str, prefix: str, limit: int) -> list[str]:
        query = "SELECT id FROM runs WHERE tenant = ? AND id >= ? ORDER BY id LIMIT ?"
        return [id for (id,) in self.execute(query, (user, prefix, limit)) if id.startswith(prefix)]

    def lane_from(self, lane: str) -> tuple[str, float] | None:
        """The first lane from this one on in which a run is due or has a timer, and when that is."""
        where = "due_at IS NOT NULL AND lane >= ? ORDER BY lane, due_at LIMIT 1"
        row = self._one(f"SELECT lane, due_at FROM runs WHERE {where}", lane)
        return (row[0], row[1]) if row else None

    def due_in(
        self, lane: str, skip: list[int], now: float, limit: int
    ) -> tuple[list[Run], float | None]:
        """The runs of a lane that can start, and when the next one can."""
        return self._due("lane = ?", [lane], skip, now, limit)

    def due_among(
        self, numbers: list[int], roots: list[int], skip: list[int], now: float, limit: int
    ) -> tuple[list[Run], float | None]:
        """The same, of these runs and of their families."""
        members = f"SELECT number FROM runs WHERE family IN ({_listed(numbers + roots)})"
        scope = f"(number IN ({_listed(numbers)}) OR number IN ({members}))"
        return self._due(scope, [], skip, now, limit)

    def _due(
        self, scope: str, parameters: list[str], skip: list[int], now: float, limit: int
    ) -> tuple[list[Run], float | None]:
        where = f"{scope} AND number NOT IN ({_listed(skip)}) AND due_at BETWEEN ? AND ?"
        where += f" AND {self._eligible} ORDER BY due_at, number LIMIT ?"
        spans = ((-1e18, -1), (0, now))  # Queued runs, and those whose timer is over.
        runs = [run for span in spans for run in self._runs(where, *parameters, *span, limit)]
        soonest = f"SELECT min(due_at) FROM runs WHERE {scope} AND due_at > ?"
        return runs, self._one(soonest, *parameters, now)[0]

    def expiring(self, limit: int) -> list[Run]:
        """Runs with an ``expires_at``, the nearest first."""
        return self._runs("expires_at IS NOT NULL ORDER BY expires_at LIMIT ?", limit)

    def descendants(self, run: Run) -> list[Run]:
        """Those that have not finished, oldest first."""
        family = self._runs("family = ? ORDER BY number", (*run.ancestors, run.number)[0])
        return [member for member in family if run.number in member.ancestors]

    def held(self) -> list[Run]:
        """The runs that have a process on this host, or had one when it was last heard of."""
        return self.held_anywhere()

    def held_anywhere(self) -> list[Run]:
        return self._runs("held = 1")

    def insert(self, run: Run) -> Run:
        columns = ("tenant", "id", "actor", "created", *self._placing, "state")
        row = self._one(
            f"INSERT INTO runs ({', '.join(columns)})"
            f" VALUES ({', '.join('?' * len(columns))}) RETURNING number",
            *(run.user, run.id, run.actor, run.created, *self._place(run), _state(run)),
        )
        return replace(run, number=row[0])

    def update(self, before: Run, run: Run) -> None:
        self._known[run.number] = run
        stepping = before.status == run.status == "running" and before.process is run.process
        # Setting an indexed column rewrites its index page even if the value is the same.
        if stepping or self._place(before) == (place := self._place(run)):
            self.execute("UPDATE runs SET state = ? WHERE number = ?", (_state(run), run.number))
        else:
            self.execute(
                f"UPDATE runs SET {' = ?, '.join(self._placing)} = ?, state = ? WHERE number = ?",
                (*place, _state(run), run.number),
            )

    def _place(self, run: Run) -> tuple[object, ...]:
        """The values of ``_placing``."""
        family = run.ancestors[0] if run.ancestors and not run.ended else None
        held = int(run.process is not None)
        return run.status, due_at(run), held, lanes.of(run), family, expires_at(run)

    # Events.

    def last_seq(self, number: int) -> int:
        if seq := self._seqs.get(number):
            return seq
        row = self._one(
            "SELECT pos FROM events WHERE pos > ? AND pos < ? ORDER BY pos DESC LIMIT 1",
            *key_range(number),
        )
        return int(row[0]) & _SEQ_MASK if row else 0

    def append(self, number: int, event: Event, op: int) -> None:
        self._seqs[number] = event.seq
        self._insert_event(event_row(number, event, op))

    def _insert_event(self, row: tuple[object, ...]) -> None:
        self.execute(
            f"INSERT INTO events ({EVENT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row
        )

    def event(self, number: int, seq: int) -> Event:
        return Event(*self._one(f"{_EVENT} WHERE pos = ?", number << SEQ_BITS | seq))

    def written_by(self, number: int, op: int, after: int) -> Event | None:
        where = "pos > ? AND pos < ? AND op = ? ORDER BY pos DESC LIMIT 1"
        row = self._one(f"{_EVENT} WHERE {where}", *key_range(number, after), op)
        return Event(*row) if row else None

    def events_after(self, number: int, seq: int, limit: int, kind: str = "") -> Iterator[Event]:
        return self._events(*key_range(number, seq), limit, kind, "ASC")

    def events_before(self, number: int, seq: int, limit: int) -> Iterator[Event]:
        return self._events(*key_range(number, 0, seq), limit, "", "DESC")

    def _events(self, low: int, high: int, limit: int, kind: str, order: Order) -> Iterator[Event]:
        """Those between two keys. They are read as they are taken, so a caller that stops early
        pays only for what it took. An engine whose ``execute`` fetches all rows must page them."""
        where = f"pos > ? AND pos < ? AND ? IN ('', kind) ORDER BY pos {order} LIMIT ?"
        rows = self.execute(f"{_EVENT} WHERE {where}", (low, high, kind, limit))
        return itertools.starmap(Event, rows)

    # The text of replies under way, in pieces. `at` is how many bytes came before a piece.

    def add_piece(self, number: int, step: str, at: int, text: bytes) -> None:
        insert = (
            "INSERT INTO pieces (run, step, at, text) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        )
        self.execute(insert, (number, step, at, text))

    def text_from(self, number: int, step: str, at: int) -> bytes:
        query = "SELECT text FROM pieces WHERE run = ? AND step = ? AND at >= ? ORDER BY at"
        return b"".join(text for (text,) in self.execute(query, (number, step, at)))

    def drop_pieces(self, number: int, step: str) -> None:
        self.execute("DELETE FROM pieces WHERE run = ? AND step = ?", (number, step))

    # Who waits for whose end.

    def watch(self, number: int, watcher: int) -> None:
        insert = "INSERT INTO watchers (run, watcher) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.execute(insert, (number, watcher))

    def unwatch(self, watcher: int) -> None:
        self.execute("DELETE FROM watchers WHERE watcher = ?", (watcher,))

    def watched_by(self, watcher: int) -> list[Run]:
        return self._runs("number IN (SELECT run FROM watchers WHERE watcher = ?)", watcher)

    def watchers_of(self, number: int) -> list[Run]:
        """A row outlasts the end that it waits for, and so keeps that run from being pruned."""
        return self._runs("number IN (SELECT watcher FROM watchers WHERE run = ?)", number)

    # Small durable facts: aliases, schedules' last ticks, messages' keys, queues' recent starts.

    def mark(self, key: str) -> str:
        row = self._one("SELECT value FROM marks WHERE key = ?", key)
        return str(row[0]) if row else ""

    def marks_under(self, prefix: str) -> dict[str, str]:
        """Those whose keys start so, by the rest of the key, in order."""
        query = "SELECT key, value FROM marks WHERE key >= ? AND key < ? ORDER BY key"
        rows = self.execute(query, (prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)))
        return {key.removeprefix(prefix): value for key, value in rows}

    def set_mark(self, key: str, value: str, number: int | None = None) -> None:
        """A mark with a run's ``number`` is needed only as long as that run is."""
        self.execute(
            "INSERT INTO marks (key, value, run) VALUES (?, ?, ?)"
            " ON CONFLICT (key) DO UPDATE SET value = excluded.value",
            (key, value, number),
        )

    def clear_mark(self, key: str) -> None:
        self.execute("DELETE FROM marks WHERE key = ?", (key,))

    def starts(self, queue: str) -> list[float]:
        return [at for (at,) in self.execute("SELECT at FROM starts WHERE queue = ?", (queue,))]

    def note_start(self, queue: str, at: float, forget_before: float) -> None:
        self.execute("DELETE FROM starts WHERE queue = ? AND at < ?", (queue, forget_before))
        self.execute("INSERT INTO starts (queue, at) VALUES (?, ?)", (queue, at))

    # Captured output.

    def output(self, number: int) -> bytes:
        row = self._one("SELECT data FROM outputs WHERE run = ?", number)
        return bytes(row[0]) if row else b""

    def set_output(self, number: int, data: bytes) -> None:
        self.execute(
            "INSERT INTO outputs (run, data) VALUES (?, ?)"
            " ON CONFLICT (run) DO UPDATE SET data = excluded.data",
            (number, data),
        )


def key_range(number: int, after: int = 0, before: int = 0) -> tuple[int, int]:
    """The keys between which a run's events lie, or those between two seqs. Both are excluded."""
    base = number << SEQ_BITS
    return base + after, base + (before or 1 << SEQ_BITS)


def _listed(numbers: list[int]) -> str:
    return ", ".join(str(int(number)) for number in [0, *numbers])


def event_row(number: int, e: Event, op: int) -> tuple[object, ...]:
    return number << SEQ_BITS | e.seq, op, e.time, e.kind, e.step, e.name, e.digest, e.info, e.value


def _state(run: Run) -> str:
    return msgspec.json.encode(run).decode()
