"""A PostgreSQL store as whole tables. Rows are streamed, so a store need not fit in memory."""

from __future__ import annotations

import typing
from collections.abc import Generator, Iterable

from actors._journal.core.events import code_key, host_key
from actors._journal.stores.postgres import PostgresStore
from actors._journal.stores.store import decode_run
from actors._journal.stores.tables import Row, Table, Tables

_SEQUENCE = "pg_get_serial_sequence('runs', 'number')"


class PostgresTables(Tables):
    def exclude_writers(self) -> None:
        self.store.execute("SET LOCAL lock_timeout = '5s'")
        self.store.execute("SET LOCAL statement_timeout = 0")
        self.store.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        names = ", ".join(table.name for table in self.present())
        self.store.execute(f"LOCK TABLE hosts, {names} IN EXCLUSIVE MODE")

    def rows(self, table: Table) -> Generator[Row]:
        order = table.order.format(bytewise='COLLATE "C"')
        query = f"SELECT {table.columns} FROM {table.name} ORDER BY {order}"
        with self._cursor() as cursor:
            yield from cursor.stream(query, binary=True)

    def load(self, table: Table, rows: Iterable[Row]) -> None:
        columns = table.columns
        if table.name == "runs":
            columns, rows = f"{columns}, holder, code", map(_placed, rows)
        command = f"COPY {table.name} ({columns}) FROM STDIN"
        with self._cursor() as cursor, cursor.copy(command) as copy:
            for row in rows:
                copy.write_row(row)

    def last_number(self) -> int:
        ((number,),) = self.store.execute(f"SELECT pg_sequence_last_value({_SEQUENCE}::regclass)")
        return int(number or 0)

    def set_last_number(self, number: int) -> None:
        self.store.execute(f"SELECT setval({_SEQUENCE}, ?)", [number])

    def _cursor(self) -> typing.Any:
        return typing.cast(PostgresStore, self.store)._connection().cursor()


def _placed(row: Row) -> Row:
    run = decode_run(row[-1])
    holder = run.process and host_key(run.process.store, run.process.boot)
    return *row, holder, code_key(run.code)
