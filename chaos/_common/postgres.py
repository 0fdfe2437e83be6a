"""A throwaway PostgreSQL server on loopback, for trials, tests and benchmarks."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from actors import UsageError

_TIMEOUT_S = 120
_ROLE = "perdure"


def programs() -> Path | None:
    """The folder of the server's programs. Debian keeps it off the PATH."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    found = shutil.which("initdb") or next(reversed(debian), None)
    return Path(found).resolve().parent if found else None


def pooler() -> str | None:
    """PgBouncer's program. Debian keeps it off the PATH of all but root."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class PostgresServer:
    """A PostgreSQL server of our own. Get one from `open_server`."""

    def __init__(self, folder: Path, binaries: Path) -> None:
        self.password = secrets.token_hex(12)
        self._folder, self._binaries = folder, binaries
        self._owner: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = _free_port()

    def url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgresql://{_ROLE}:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def create(self) -> None:
        (secret := self._folder / "password").write_text(self.password)
        secret.chmod(0o644)  # The folder is private.
        self._run(
            "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=password",
            f"--username={_ROLE}", f"--pwfile={secret}",
        )  # fmt: skip
        with open(self._folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
            settings.write("unix_socket_directories = ''\n")

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder / 'log'}")

    def crash(self) -> None:
        """Stop it with no checkpoint, so that its next start recovers from its log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self) -> str:
        """The URL of an empty database."""
        import psycopg

        name = f"d{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return self.url(name)

    @contextlib.contextmanager
    def open_standby(self) -> Iterator[PostgresServer]:
        """A server that follows this one, and can only be read."""
        with tempfile.TemporaryDirectory(prefix="perdure-postgres-") as folder:
            standby = PostgresServer(Path(folder), self._binaries)
            standby.password = self.password
            standby._run(
                "pg_basebackup", f"--dbname={self.url()}", "--pgdata=data", "--checkpoint=fast",
                "--no-sync", "--write-recovery-conf",
            )  # fmt: skip
            with open(Path(folder, "data", "postgresql.conf"), "a") as settings:
                settings.write(f"port = {standby.port}\n")
            try:
                standby.start()
                yield standby
            finally:
                standby.crash()

    @contextlib.contextmanager
    def open_pooler(self, **settings: object) -> Iterator[int]:
        """PgBouncer before this server. Yields its port."""
        port = _free_port()
        config, users, log = (self._folder / f"pooler-{port}.{x}" for x in ("ini", "users", "log"))
        users.write_text(f'"{_ROLE}" "{self.password}"\n')
        own = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        own |= {"auth_type": "plain", "auth_file": users}
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"]
        config.write_text("\n".join(lines + [f"{k} = {v}" for k, v in (own | settings).items()]))
        with open(log, "w") as output:
            command = [pooler() or "pgbouncer", str(config)]
            process = subprocess.Popen(command, env={}, stderr=output, **self._owner)
        try:
            deadline = time.monotonic() + _TIMEOUT_S
            while f"listening on 127.0.0.1:{port}" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"pgbouncer did not start: {log.read_text()}")
                time.sleep(0.01)
            yield port
        finally:
            process.kill()
            process.wait()

    def _run(self, program: str, *words: str) -> None:
        """Run a server program without the trial's mark, so that the trial never kills it."""
        done = subprocess.run(
            [self._binaries / program, *words], cwd=self._folder, timeout=_TIMEOUT_S, text=True,
            env={"PGDATA": str(self._folder / "data"), "PATH": os.defpath}, capture_output=True,
            stdin=subprocess.DEVNULL, **self._owner,
        )  # fmt: skip
        if done.returncode:
            raise RuntimeError(f"{program} {words[0]} failed: {done.stderr}")


@contextlib.contextmanager
def open_server() -> Iterator[PostgresServer]:
    if (binaries := programs()) is None:
        raise UsageError("PostgreSQL's initdb is not on the PATH; on Debian, install postgresql")
    with tempfile.TemporaryDirectory(prefix="perdure-postgres-") as folder:
        server = PostgresServer(Path(folder), binaries)
        server.create()
        try:
            server.start()
            yield server
        finally:
            server.crash()
