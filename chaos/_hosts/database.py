"""The scratch database of a trial with many hosts, on the user's server or on one of its own."""

from __future__ import annotations

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from actors import StoreError, UsageError
from actors._common import passwords
from actors._common.text import one_line
from chaos._common.postgres import open_server
from chaos._common.processes import wait_until
from chaos._faults.proxy import Upstream

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise UsageError(
        "--hosts needs psycopg; install Perdure with its extra: pip install '.[postgres]'"
    ) from None

_RESTART_S = 120.0
_POLL_S = 0.05
_MAX_LINE = 400


class Database:
    """The scratch database. Its URLs hold no password, since `passwords` keeps those apart."""

    def __init__(self, server: str, restart: Callable[[], None] | None) -> None:
        self.name = f"perdure_chaos_{secrets.token_hex(6)}"
        self.keep = False
        self._server, self._restart = passwords.without_secrets(server), restart
        self._secrets = passwords.secrets.get(self._server, {})
        with self._connect() as connection:
            info = connection.info
            self._user, self._host, self._port = info.user, info.hostaddr or info.host, info.port
            self._secrets = {"password": info.password} if info.password else {}
            mode = info.get_parameters().get("sslmode", "")
        if mode.startswith(("require", "verify")):
            raise UsageError(f"the proxies read the traffic, so they cannot use sslmode={mode}")

    @property
    def restartable(self) -> bool:
        return self._restart is not None

    @property
    def upstream(self) -> Upstream:
        local = self._host.startswith("/")
        return f"{self._host}/.s.PGSQL.{self._port}" if local else (self._host, self._port)

    def url(self, proxy_port: int | None = None) -> str:
        host, port = ("127.0.0.1", proxy_port) if proxy_port else (self._host, self._port)
        query = {"host": host, "port": port, "sslmode": "disable", "gssencmode": "disable"}
        url = f"postgresql://{quote(self._user, safe='')}@/{self.name}?{urlencode(query)}"
        passwords.secrets[url] = self._secrets
        return url

    def restart(self) -> bool:
        """Restart the server and wait for it. True if that broke a connection made beforehand."""
        with self._connect() as canary:
            if self._restart:
                self._restart()
            if not wait_until(self._is_up, _RESTART_S, _POLL_S):
                raise StoreError(f"{self._server} did not come back after its restart")
            with contextlib.suppress(psycopg.Error):
                canary.execute("SELECT 1")
            return canary.closed

    def create(self) -> None:
        self._administer(f"CREATE DATABASE {self.name} TEMPLATE template0")

    def drop(self) -> None:
        self._administer(f"DROP DATABASE {self.name} WITH (FORCE)")

    def _administer(self, statement: str) -> None:
        with self._connect() as connection:
            try:
                connection.execute(statement.encode())
            except psycopg.Error as error:
                raise StoreError(f"{statement} failed on {self._server}: {_why(error)}") from None

    def _is_up(self) -> bool:
        with contextlib.suppress(StoreError), self._connect():
            return True
        return False

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            options: dict[str, Any] = {"connect_timeout": 5, **conninfo_to_dict(self._server)}
            options.update(self._secrets)
            return psycopg.connect(**options, autocommit=True)
        except psycopg.Error as error:
            raise StoreError(f"cannot connect to {self._server}: {_why(error)}") from None


def _why(error: object) -> str:
    return one_line(" ".join(str(error).split()), _MAX_LINE)


def _run(command: str, environment: dict[str, str]) -> None:
    """Run the restart command. Its output goes to a file, as the server would hold a pipe open."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            code = subprocess.call(
                ["/bin/sh", "-c", command], env=environment, timeout=_RESTART_S,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            raise UsageError(f"the --restart command took more than {_RESTART_S:g} s") from None
        if code:
            output.seek(0)
            said = output.read(_MAX_LINE * 10)
            for secret in (x for each in passwords.secrets.values() for x in each.values() if x):
                said = said.replace(secret, "***")
            raise UsageError(f"the --restart command exited with {code}: {_why(said)}")


@contextlib.contextmanager
def open_database(store: str | None, restart: str | None) -> Iterator[Database]:
    if store is None:
        with open_server() as server:

            def crash_and_start() -> None:
                server.crash()
                server.start()

            (database := Database(server.url(), crash_and_start)).create()
            yield database
        return
    database = Database(store, partial(_run, restart, dict(os.environ)) if restart else None)
    database.create()
    try:
        yield database
    finally:
        try:
            if not database.keep:
                database.drop()
        except StoreError as error:
            database.keep = True
            print(f"warning: {error}", file=sys.stderr)
        if database.keep:
            print(f"the scratch database is kept as {database.name}", file=sys.stderr)
