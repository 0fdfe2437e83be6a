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


class Server:
    def __init__(self, folder: Path, binaries: Path) -> None:
        self.password = secrets.token_hex(12)
        self._folder, self._binaries = folder, binaries
        self._owner: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]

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

    def _run(self, program: str, *words: str) -> None:
        """With an environment of its own, so that it is no part of a tree that is being killed."""
        done = subprocess.run(
            [self._binaries / program, *words], cwd=self._folder, timeout=_TIMEOUT_S, text=True,
            env={"PGDATA": str(self._folder / "data"), "PATH": os.defpath}, capture_output=True,
            stdin=subprocess.DEVNULL, **self._owner,
        )  # fmt: skip
        if done.returncode:
            raise RuntimeError(f"{program} {words[0]} failed: {done.stderr}")


@contextlib.contextmanager
def open_server() -> Iterator[Server]:
    if (binaries := programs()) is None:
        raise UsageError("PostgreSQL's initdb is not on the PATH; on Debian, install postgresql")
    with tempfile.TemporaryDirectory(prefix="perdure-postgres-") as folder:
        server = Server(Path(folder), binaries)
        server.create()
        try:
            server.start()
            yield server
        finally:
            server.crash()
