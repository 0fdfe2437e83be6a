"""From format 1 to the current one, and what releases on either side of that make of each other."""

import contextlib
import signal
import socket
import sqlite3
import threading

import psycopg
import pytest

from actors import StoreError
from actors._journal.core.events import FORMAT
from actors._journal.process import migrate
from actors._journal.stores import address, copying, upgrade
from actors._journal.stores.errors import Unavailable
from actors._wire.channel import Channel
from supervisor._control import connect as dial
from supervisor._control import daemon_lock
from supervisor._control import protocol as p
from supervisor.api import connect
from tests.formats import make
from tests.support.sandbox import until

# Dies with all of the upgrade done, and none of it committed.
KILLED_UPGRADE = """
import os, signal
from actors._journal.stores import address, migrated_mark, upgrade

upgrade.ADDITIONS[2].append("CREATE TABLE added (x integer)")
place = address.parse(None)
engine = type(place.open(write=False))
upgrade = engine.upgrade
engine.upgrade = lambda store: (upgrade(store), os.kill(os.getpid(), signal.SIGKILL))
place.open(write=True)
"""


@pytest.fixture(params=make.ENGINES)
def old(request):
    """A sandbox whose store is in format 1."""
    url = request.getfixturevalue("database") if request.param == "postgres" else None
    sandbox = request.getfixturevalue("sandbox")
    sandbox.store = url or sandbox.store
    make.load(1, sandbox.folder, url)
    address.parse(sandbox.store).prepare()
    return sandbox


def opened(store, *, write=False):
    return contextlib.closing(address.parse(store).open(write=write))


def contents(store):
    """Its format, and the rows of every table."""
    with opened(store) as reader, reader.transaction(write=False):
        whole = copying.tables_of(reader)
        return reader.format, {table.name: list(whole.rows(table)) for table in whole.present()}


def columns(store):
    """Of every table."""
    with opened(store) as reader:
        return sorted(
            reader.execute(
                "SELECT table_name, column_name FROM information_schema.columns"
                " WHERE table_schema = 'perdure'"
                if address.parse(store).url
                else "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            )
        )


def test_a_killed_upgrade_leaves_the_store_as_it_was_and_the_next_writer_upgrades_it(old):
    before, layout = contents(old.store), columns(old.store)
    assert before[0] == 1
    old.finish(old.python("-c", KILLED_UPGRADE), code=-signal.SIGKILL)
    assert (contents(old.store), columns(old.store)) == (before, layout)
    with opened(old.store, write=True):
        format, rows = contents(old.store)
    assert format == FORMAT
    assert {name: rows[name] for name in before[1]} == before[1]


def test_an_upgraded_store_has_the_columns_of_a_new_one(old, request):
    shared = address.parse(old.store).url
    new = request.getfixturevalue("postgres").new_database() if shared else old.folder / "new.db"
    address.parse(new).prepare()
    with opened(old.store, write=True), opened(new, write=True):
        assert columns(old.store) == columns(new) != []


def test_an_addition_reaches_an_older_store(old, monkeypatch):
    added = [*upgrade.ADDITIONS[2], "CREATE TABLE added (x integer)"]
    monkeypatch.setitem(upgrade.ADDITIONS, 2, added)
    with opened(old.store, write=True):
        assert ("added", "x") in columns(old.store)


def test_reading_upgrades_nothing_and_a_backup_can_be_restored_and_migrated(old):
    before, backup = contents(old.store), old.folder / "backup.db"
    with old.client() as client:
        assert client.show("completed")["result"] == "completed"
        assert client.log("typed") and client.checkpoints("order") and client.ps() == []
        assert client.prune(older_than=0, dry_run=True)["removed"]
        assert client.verify()["ok"]
        assert client.backup(backup)["runs"] == len(client.list(limit=100))
    assert contents(old.store) == before

    saved, moved = backup.read_bytes(), old.folder / "moved.db"
    migrate.migrate(address.parse(backup), address.parse(moved))
    assert backup.read_bytes() == saved
    for store in (backup, moved):
        with opened(store, write=True) as writer:
            assert writer.format == FORMAT
            assert writer.find("", "queued").status == "queued"


def test_a_migrated_store_takes_the_format_that_an_older_release_refuses(old):
    moved = old.folder / "moved.db"
    migrate.migrate(address.parse(old.store), address.parse(moved))
    assert contents(old.store)[0] == contents(moved)[0] == FORMAT


def test_a_newer_format_is_refused_to_readers_and_writers(sandbox):
    make.load(1, sandbox.folder)
    with contextlib.closing(sqlite3.connect(sandbox.store)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    for write in (False, True):
        with pytest.raises(StoreError, match=r"newer format.*upgrade Perdure"):
            opened(sandbox.store, write=write)


def test_the_upgrade_waits_for_older_hosts_and_then_refuses_their_writes(database, sandbox):
    make.load(1, sandbox.folder, database)
    renew = "INSERT INTO hosts VALUES (%s, extract(epoch FROM now()) + 600, true)"
    with psycopg.connect(database, autocommit=True) as older:  # As a journal of format 1 connects.
        older.execute("SET search_path = perdure; SET perdure.host = 'east/1'")
        for host in ("east/1", "west/2"):
            older.execute(renew, [host])
        with pytest.raises(Unavailable, match=r"waits for these hosts .*: east, west;"):
            opened(database, write=True)
        assert contents(database)[0] == 1

        older.execute("UPDATE hosts SET lease_until = 0")
        with opened(database, write=True) as writer, writer.transaction(write=True):
            writer.renew(60, daemon=True)
        for write in (
            "UPDATE hosts SET lease_until = 1e12",
            "UPDATE runs SET held = 0",
            "INSERT INTO marks VALUES ('key', 'value')",
            "DELETE FROM events",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="upgrade Perdure"):
                older.execute(write)


def test_a_client_names_an_older_daemon_and_can_still_stop_it(tmp_path):
    place, asked = address.parse(tmp_path / "journal.db"), []
    place.prepare()

    def older_daemon():
        while not asked:
            with contextlib.closing(Channel(listener.accept()[0], p.Ask)) as channel:
                channel.post(["Welcome", 7, True, ""])
                channel.wait(60)
                if not channel.hung_up():
                    asked.append(channel.receive(60).question)

    with contextlib.chdir(place.file("")), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(p.SOCKET)
        listener.listen()
        listener.settimeout(60)
        (daemon := threading.Thread(target=older_daemon)).start()
        with pytest.MonkeyPatch.context() as patch, connect(store=place.path) as client:
            patch.setattr(daemon_lock, "is_taken", lambda _: not asked)
            for verb in (lambda: client.send("run", "hello"), client.reload):
                with pytest.raises(StoreError, match=r"older release .*pid 7.*'perdure stop'"):
                    verb()
            assert client.stop()
        daemon.join()
    assert asked == [p.Halt()]


def test_a_daemon_tells_an_older_client_to_upgrade_and_does_nothing_for_it(sandbox):
    app = sandbox.app("@actor\nasync def idle(ctx: Context) -> None:\n    await ctx.receive()")
    daemon = sandbox.start("serve")
    until(lambda: sandbox.pids("supervisor"))
    with sandbox.client() as client:
        client.start(f"{app}:idle", id="run")
        with contextlib.closing(dial.connect(address.parse(sandbox.store))) as older:
            assert not older.receive(60).error
            older.post(p.Ask(1, p.Wait("", "run", {})))
            assert "upgrade Perdure for this program" in older.receive(60).error
        assert client.stop()
    sandbox.finish(daemon)


def test_the_children_of_an_older_run_are_listed(old):
    with old.client() as client:
        children = [run for run in client.list() if run["parent"]]
        parent = children[0]["parent"]
        assert client.list(parent=parent) == [run for run in children if run["parent"] == parent]
