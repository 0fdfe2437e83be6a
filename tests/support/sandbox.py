"""Gives `Sandbox`, a folder and a store for real processes that checks none is left, and `until`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid

import psutil

PRELUDE = '''\
import os, signal, sys, time
from pathlib import Path
import trio
from actors import *

HERE = Path(__file__).parent

def note(line):
    """Append to the ledger: proof, outside the journal, that a tool really ran."""
    with open(HERE / "ledger", "a") as ledger:
        ledger.write(f"{line}\\n")

def hold(gate):
    """Block until the test opens the gate."""
    while not (HERE / gate).exists():
        time.sleep(0.01)

'''


def until(condition, timeout_s=60):
    """Wait for a true value and return it."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise TimeoutError(f"never came true: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Sandbox:
    MARK = "TEST_SANDBOX"

    def __init__(self, folder):
        self.folder = folder
        self.store = str(folder / "journal.db")
        self.env = {**os.environ, self.MARK: uuid.uuid4().hex}
        self._started = []

    def app(self, source, name="app.py"):
        """Write an app. It may use what `actors` exports, `note` and `hold`."""
        path = self.folder / name
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, gate):
        (self.folder / gate).touch()

    def python(self, *args, env=None, interpreter=sys.executable, **options):
        """Start Python in the sandbox's folder."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [interpreter, *map(str, args)],
            env={**self.env, "PERDURE_STORE": self.store, **(env or {})},
            **{"cwd": self.folder, "text": True, **pipes, **options},
        )
        self._started.append(process)
        return process

    def start(self, *args, **options):
        """Start a `perdure` command."""
        return self.python("-m", "supervisor", *args, **options)

    def finish(self, process, code=0):
        """Wait for a started process, and check its exit code unless `code` is None."""
        out, err = process.communicate(timeout=120)
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def cli(self, *args, code=0, **options):
        return self.finish(self.start(*args, **options), code)

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def log(self, id, *args):
        return [json.loads(x) for x in self.cli("log", id, "--json", *args).stdout.splitlines()]

    def client(self, **options):
        """A client in this process, for a `with` block: much cheaper than a command a call."""
        from supervisor.api import connect

        return connect(store=self.store, **options)

    def show(self, id, **options):
        """What `perdure show --json` prints, or None before the run exists."""
        from actors import UsageError

        with self.client(**options) as client, contextlib.suppress(UsageError):
            return client.show(id)

    def pids(self, role):
        with self.client() as client:
            return [row["pid"] for row in client.ps() if row["role"] == role]

    def kill(self, role):
        """SIGKILL the first process of a role, once there is one, and wait until it is dead."""
        pid = until(lambda: self.pids(role))[0]
        os.kill(pid, signal.SIGKILL)
        until(lambda: not alive(pid))
        return pid

    def processes(self):
        """Every live process that this sandbox started, directly or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get(self.MARK) == self.env[self.MARK]
                if ours and process.pid != os.getpid():
                    found.append(process)
        return found

    def kill_tree(self):
        """SIGKILL everything at once: clients, supervisor, journal, spawners and actors."""

        def all_dead():
            victims = self.processes()
            for how in (signal.SIGSTOP, signal.SIGKILL):
                for process in victims:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(how)
            return not victims

        until(all_dead)

    def close(self):
        try:
            with contextlib.suppress(TimeoutError):
                until(lambda: not self.processes(), timeout_s=10)
            left = [process.as_dict(["pid", "cmdline"]) for process in self.processes()]
            assert not left, f"processes left behind: {left}"
        finally:
            self.kill_tree()
            for process in self._started:
                with process:
                    pass
