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
from tests.cases.rig import in_background, open_rig
from tests.lab import until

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


def test_c13_a_stale_socket_is_replaced(own_rig):
    (own_rig.folder / "journal.db.run").mkdir(mode=0o700)
    with contextlib.chdir(own_rig.folder), socket.socket(socket.AF_UNIX) as stale:
        stale.bind("journal.db.run/control.sock")

    assert own_rig.api.ps() == []
    own_rig.open("gate")
    assert own_rig.run("order") == ["charge", "ship"]


def test_c13_a_stranger_named_by_a_pid_record_lives(own_rig):
    lab = own_rig
    command = ("run", "app.py:order", "--id", "order")
    lab.start(*command)
    lab.noted("at gate")
    lab.kill_tree()

    stranger = lab.python("-c", "input()", stdin=subprocess.PIPE, start_new_session=True)
    with outsider(lab.store) as database:
        moved = "json_set(state, '$.process.pid', ?)"
        changed = database.execute(f"UPDATE runs SET state = {moved} WHERE held", [stranger.pid])
        assert changed.rowcount == 1
    assert lab.show("order")["pid"] is None
    lab.open("gate")
    assert lab.json(*command) == ["charge", "ship"]

    stranger.communicate("\n", timeout=60)
    assert stranger.returncode == 0


def test_c13_a_long_store_path_with_spaces_works(tmp_path):
    folder = tmp_path / ("a long name? 100% #1 " * 10).strip()
    folder.mkdir()
    with open_rig(folder, APP) as rig:
        assert len(rig.store) > 200
        run = rig.begin("order")
        rig.noted("at gate")
        rig.kill("supervisor")
        rig.open("gate")
        assert run.result() == run.show()["result"] == ["charge", "ship"]


@contextlib.contextmanager
def full_disk(rig):
    """The kernel refuses every write that the journal makes to a file."""
    (journal,) = rig.pids("journal")
    soft, hard = resource.prlimit(journal, resource.RLIMIT_FSIZE)
    resource.prlimit(journal, resource.RLIMIT_FSIZE, (0, hard))
    try:
        yield
    finally:
        resource.prlimit(journal, resource.RLIMIT_FSIZE, (soft, hard))


def test_c14_a_full_disk_starts_no_effect_loses_no_result_and_is_explained(rig):
    runs = eager, midway = rig.begin("eager"), rig.begin("midway")
    until(lambda: len(rig.ledger()) == 2)
    with full_disk(rig):
        rig.open("gate")
        assert "disk" in until(lambda: eager.show()["stalled"])
        assert sorted(rig.ledger()) == ["awake", "begun"]

    assert (eager.result(), midway.result()) == ("charge", ["receipt", "ship"])
    assert sorted(rig.ledger()) == ["awake", "begun", "charge", "ship"]
    assert [(run.show()["stalled"], run.show()["attempt"]) for run in runs] == [(None, 1)] * 2


def test_c14_an_outside_reader_delays_nothing_and_an_outside_writer_only_delays(rig):
    run = rig.begin("eager")
    rig.noted("awake")
    with outsider(rig.store) as reader, outsider(rig.store) as writer:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sqlite_master").fetchall()
        writer.execute("BEGIN IMMEDIATE")
        release = time.monotonic() + 10
        rig.open("gate")
        assert "lock" in until(lambda: run.show()["stalled"])
        until(lambda: time.monotonic() > release)
        assert rig.ledger() == ["awake"]
        writer.execute("ROLLBACK")

        assert run.result() == "charge"
        assert rig.run("order") == ["charge", "ship"]
    assert (run.show()["stalled"], run.show()["attempt"]) == (None, 1)


def not_a_database(path, rig):
    path.write_text("Dear diary,\n" * 100)


def another_programs(path, rig):
    with outsider(path) as database:
        database.execute("CREATE TABLE runs (distance_km)")


def newer_format(path, rig):
    rig.open("gate")
    rig.run("order")
    with outsider(rig.store) as original, outsider(path) as database:
        original.backup(database)
        database.execute("PRAGMA user_version = 9999")


@pytest.mark.parametrize(
    ("make", "cause"),
    [(not_a_database, "not a"), (another_programs, "another program"), (newer_format, "9999")],
)
def test_c15_a_foreign_store_is_refused_and_untouched(rig, tmp_path, make, cause):
    store = tmp_path / "foreign.db"
    make(store, rig)
    before = store.read_bytes()

    done = rig.cli("run", "app.py:order", "--store", store, code=2)
    assert cause in done.stderr
    assert str(store) in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.raises(StoreError, match=cause), connect(store=store) as client:
        client.list()
    assert store.read_bytes() == before


def test_a_prune_on_a_full_disk_says_how_to_make_room_and_works_once_there_is_some(rig):
    stalled = rig.begin("midway")
    rig.noted("begun")
    old = rig.api.start(f"{rig.folder}/app.py:eager")
    rig.api.cancel(old)
    until(
        lambda: old in [run["id"] for run in rig.api.prune(older_than=0, dry_run=True)["removed"]]
    )
    with full_disk(rig):
        rig.open("gate")
        until(lambda: stalled.show()["stalled"])
        with pytest.raises(UsageError, match=r"(?s)disk.*Free some room"):
            in_background(rig.api.prune, older_than=0).result(timeout=20)
    assert stalled.result() == ["receipt", "ship"]
    assert old in [run["id"] for run in rig.api.prune(older_than=0)["removed"]]
