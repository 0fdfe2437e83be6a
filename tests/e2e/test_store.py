"""Leftovers, foreign files, a full disk and outside locks."""

import contextlib
import resource
import socket
import sqlite3
import subprocess
import time

import pytest

from actors import StoreError, UsageError
from supervisor.api import connect
from tests.support.project import in_background, open_project
from tests.support.sandbox import until

APP = """
@actor
async def order(ctx: Context) -> list[str]:
    await ctx.call(pause, "gate")
    return [await ctx.call(effect, line) for line in ("charge", "ship")]

@tool
def slow_effect() -> str:
    note("begun")
    hold("gate")
    return "receipt"

@actor
async def midway(ctx: Context) -> list[str]:
    return [await ctx.call(slow_effect), await ctx.call(effect, "ship")]

@actor
async def eager(ctx: Context) -> str:
    note("awake")
    await wait_at("gate")
    return await ctx.call(effect, "charge")
"""


def outsider(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def test_a_stale_socket_is_replaced(own_project):
    (own_project.folder / "journal.db.run").mkdir(mode=0o700)
    with contextlib.chdir(own_project.folder), socket.socket(socket.AF_UNIX) as stale:
        stale.bind("journal.db.run/control.sock")

    assert own_project.api.ps() == []
    own_project.open("gate")
    assert own_project.run("order") == ["charge", "ship"]


def test_a_stranger_named_by_a_pid_record_lives(own_project):
    sandbox = own_project
    command = ("run", "app.py:order", "--id", "order")
    sandbox.start(*command)
    sandbox.noted("at gate")
    sandbox.kill_tree()

    stranger = sandbox.python("-c", "input()", stdin=subprocess.PIPE, start_new_session=True)
    with outsider(sandbox.store) as database:
        moved = "json_set(state, '$.process.pid', ?)"
        changed = database.execute(f"UPDATE runs SET state = {moved} WHERE held", [stranger.pid])
        assert changed.rowcount == 1
    assert sandbox.show("order")["pid"] is None
    sandbox.open("gate")
    assert sandbox.json(*command) == ["charge", "ship"]

    stranger.communicate("\n", timeout=60)
    assert stranger.returncode == 0


def test_a_long_store_path_with_spaces_works(tmp_path):
    folder = tmp_path / ("a long name? 100% #1 " * 10).strip()
    folder.mkdir()
    with open_project(folder, APP) as project:
        assert len(project.store) > 200
        run = project.begin("order")
        project.noted("at gate")
        project.kill("supervisor")
        project.open("gate")
        assert run.result() == run.show()["result"] == ["charge", "ship"]


@contextlib.contextmanager
def full_disk(project):
    """The kernel refuses every write that the journal makes to a file."""
    (journal,) = project.pids("journal")
    soft, hard = resource.prlimit(journal, resource.RLIMIT_FSIZE)
    resource.prlimit(journal, resource.RLIMIT_FSIZE, (0, hard))
    try:
        yield
    finally:
        resource.prlimit(journal, resource.RLIMIT_FSIZE, (soft, hard))


def test_a_full_disk_starts_no_effect_loses_no_result_and_is_explained(project):
    runs = eager, midway = project.begin("eager"), project.begin("midway")
    until(lambda: len(project.ledger()) == 2)
    with full_disk(project):
        project.open("gate")
        assert "disk" in until(lambda: eager.show()["stalled"])
        assert sorted(project.ledger()) == ["awake", "begun"]

    assert (eager.result(), midway.result()) == ("charge", ["receipt", "ship"])
    assert sorted(project.ledger()) == ["awake", "begun", "charge", "ship"]
    assert [(run.show()["stalled"], run.show()["attempt"]) for run in runs] == [(None, 1)] * 2


def test_an_outside_reader_delays_nothing_and_an_outside_writer_only_delays(project):
    run = project.begin("eager")
    project.noted("awake")
    with outsider(project.store) as reader, outsider(project.store) as writer:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sqlite_master").fetchall()
        writer.execute("BEGIN IMMEDIATE")
        release = time.monotonic() + 10
        project.open("gate")
        assert "lock" in until(lambda: run.show()["stalled"])
        until(lambda: time.monotonic() > release)
        assert project.ledger() == ["awake"]
        writer.execute("ROLLBACK")

        assert run.result() == "charge"
        assert project.run("order") == ["charge", "ship"]
    assert (run.show()["stalled"], run.show()["attempt"]) == (None, 1)


def not_a_database(path, project):
    path.write_text("Dear diary,\n" * 100)


def another_programs(path, project):
    with outsider(path) as database:
        database.execute("CREATE TABLE runs (distance_km)")


def newer_format(path, project):
    project.open("gate")
    project.run("order")
    with outsider(project.store) as original, outsider(path) as database:
        original.backup(database)
        database.execute("PRAGMA user_version = 9999")


@pytest.mark.parametrize(
    ("make", "cause"),
    [(not_a_database, "not a"), (another_programs, "another program"), (newer_format, "9999")],
)
def test_a_foreign_store_is_refused_and_untouched(project, tmp_path, make, cause):
    store = tmp_path / "foreign.db"
    make(store, project)
    before = store.read_bytes()

    done = project.cli("run", "app.py:order", "--store", store, code=2)
    assert cause in done.stderr
    assert str(store) in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.raises(StoreError, match=cause), connect(store=store) as client:
        client.list()
    assert store.read_bytes() == before


def test_a_prune_on_a_full_disk_says_how_to_make_room_and_works_once_there_is_some(project):
    stalled = project.begin("midway")
    project.noted("begun")
    old = project.api.start(f"{project.folder}/app.py:eager")
    project.api.cancel(old)
    until(
        lambda: (
            old in [run["id"] for run in project.api.prune(older_than=0, dry_run=True)["removed"]]
        )
    )
    with full_disk(project):
        project.open("gate")
        until(lambda: stalled.show()["stalled"])
        with pytest.raises(UsageError, match=r"(?s)disk.*Free some room"):
            in_background(project.api.prune, older_than=0).result(timeout=20)
    assert stalled.result() == ["receipt", "ship"]
    assert old in [run["id"] for run in project.api.prune(older_than=0)["removed"]]
