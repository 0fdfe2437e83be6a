"""Gives `Project`: a sandbox with one app and one client, whose tests share a supervisor."""

import contextlib
import itertools
import os
import signal
import textwrap
import threading
from concurrent.futures import Future
from unittest import mock

import pytest

from actors import RunParked
from tests.support.sandbox import Sandbox, alive, until

HELPERS = '''\
def first_time(name):
    """True once for a name, however many processes ask."""
    try:
        (HERE / f"once-{name}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

def die_once(name="die"):
    if first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)

async def wait_at(gate):
    """Like `hold`, for async code."""
    while not (HERE / gate).exists():
        await trio.sleep(0.02)

@tool
def effect(line: str) -> str:
    note(line)
    return line

@tool(idempotent=True)
async def pause(gate: str) -> str:
    note(f"at {gate}")
    await wait_at(gate)
    return gate

'''

TERMINAL = {"run_completed", "run_failed", "run_cancelled"}


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))


def in_background(function, *args, **kwargs):
    future = Future()

    def work():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Run:
    """A run for which a client waits in the background."""

    def __init__(self, client, target, input, id):
        self.id = id
        self._client = client
        self._future = in_background(client.run, target, input, id=id)

    def result(self):
        return self._future.result(timeout=120)

    def end(self):
        """Wait until the run stops, for whatever reason, and return its status."""
        self._future.exception(timeout=120)
        return self.show()["status"]

    def parked(self):
        """Wait until the run parks, and return what `show` says of it."""
        with pytest.raises(RunParked) as raised:
            self.result()
        shown = self.show()
        assert (raised.value.id, raised.value.reason) == (self.id, shown["reason"])
        assert shown["status"] == "parked"
        return shown

    def resume(self):
        self._future = in_background(self._client.resume, self.id)
        return self

    def show(self):
        return self._client.show(self.id)

    def events(self, kind=None):
        """The log, checked for gaps and for events after its end."""
        log = self._client.log(self.id)
        assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
        assert not TERMINAL & {event["kind"] for event in log[:-1]}
        return [event for event in log if kind in (None, event["kind"])]

    def names(self, kind):
        return [event["name"] for event in self.events(kind)]

    def kill(self):
        kill(until(lambda: self.show()["pid"]))


class Project(Sandbox):
    """Apps may also use what is in HELPERS. The name of a gate starts with "gate"."""

    def __init__(self, folder):
        super().__init__(folder)
        self.api = self.client()
        self._numbers = itertools.count(1)

    def app(self, source, name="app.py"):
        return super().app(HELPERS + textwrap.dedent(source), name)

    def new_id(self):
        return f"run-{next(self._numbers)}"

    def begin(self, actor, app="app.py", /, **input):
        return Run(self.api, f"{self.folder / app}:{actor}", input, self.new_id())

    def run(self, actor, app="app.py", /, **input):
        return self.begin(actor, app, **input).result()

    def noted(self, line, times=1):
        until(lambda: self.ledger().count(line) >= times)

    def place(self, text, app="app.py"):
        """The number of the one line of the app that holds `text`."""
        lines = (self.folder / app).read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if text in line)
        return number

    def reset(self):
        def leaving():
            ids = [row["run"] for row in self.api.ps() if row["run"]]
            return [id for id in ids if (self.show(id) or {}).get("status") != "running"]

        until(lambda: not leaving())  # Or a kill meant for the next actor could hit the last.
        for pattern in ("ledger", "gate*", "once-*"):
            for path in self.folder.glob(pattern):
                path.unlink()


@contextlib.contextmanager
def open_project(folder, source, env=None):
    with mock.patch.dict(os.environ, env or {}), contextlib.closing(Project(folder)) as project:
        os.environ[project.MARK] = project.env[project.MARK]
        project.app(source)
        with project.api:
            yield project


@pytest.fixture(scope="module")
def shared_project(request, tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), request.module.APP) as project:
        yield project


@pytest.fixture
def project(shared_project):
    """The module's project, which serves the module's APP, with an empty ledger and closed gates."""
    shared_project.reset()
    return shared_project


@pytest.fixture
def own_project(request, tmp_path):
    """A project with the module's APP and a new store, on which no supervisor is up."""
    with open_project(tmp_path, request.module.APP) as project:
        yield project
