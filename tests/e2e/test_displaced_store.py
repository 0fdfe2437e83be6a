"""A store that is moved, deleted or replaced while it is in use."""

import contextlib
import os
import shutil
import signal
import socket
import sqlite3
import tempfile
from unittest import mock

import pytest

from actors import StoreError
from actors._journal.core import commands as c
from actors._journal.core import replies
from actors._journal.process.file_watch import Displaced, FileWatch
from actors._journal.process.server import JournalServer
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from supervisor._control import daemon_lock
from supervisor.api import connect
from tests.supervisor.test_serve import APP, Daemon
from tests.support.journal import Journal
from tests.support.sandbox import alive, until


def move_file(store):
    return shutil.move(store, store.with_name("moved.db"))


def move_folder(store):
    return shutil.move(store.parent, store.parent.with_name("moved")) / store.name


def replace_file(store):
    other = Address(str(store.with_name("other.db")))
    other.prepare()
    other.open(write=True).close()
    os.replace(other.path, store)


def delete_file(store):
    store.unlink()


def delete_folder(store):
    shutil.rmtree(store.parent)


def delete_log(store):
    os.unlink(f"{store}-wal")
    return store


def delete_locks(store):
    shutil.rmtree(f"{store}.run")
    return store


def ids_in(store):
    with connect(store) as client:
        assert client.verify()["ok"]
        return [run["id"] for run in client.list()]


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    address = Address(str(tmp_path / "store" / "journal.db"))
    address.prepare()
    return address


@pytest.mark.parametrize(
    "displace",
    [move_file, move_folder, replace_file, delete_file, delete_folder, delete_log, delete_locks],
)
def test_no_write_is_acknowledged_afterwards_and_none_before_is_lost(address, tmp_path, displace):
    path = tmp_path / "store" / "journal.db"
    watch = FileWatch(address, 0)
    ours, theirs = socket.socketpair()
    with ours, theirs, contextlib.closing(address.open(write=True)) as store:
        watch.begin(store)
        Journal(store).submit("before")
        server = JournalServer(store, peer := Channel(theirs, c.Request), watch)
        kept_at = displace(path)
        with contextlib.closing(server._selector), pytest.raises(Displaced, match=str(path)):
            server._transact([(peer, c.Request(1, c.Mark("key", "value")))], write=True)
        assert not Channel(ours, replies.FromJournal).pull()
        said = watch.rescue(store)
    assert ids_in(kept_at or said.rpartition(" ")[2]) == ["before"]
    if displace is replace_file:
        assert ids_in(path) == []


@pytest.mark.parametrize("displace", [move_file, delete_locks])
def test_no_second_journal_writes_while_the_first_has_the_file(address, tmp_path, displace):
    watch = FileWatch(address, 0)
    with contextlib.closing(address.open(write=True)) as store:
        watch.begin(store)
        second = Address(str(displace(tmp_path / "store" / "journal.db")))
        second.prepare()
        with pytest.raises(StoreError, match="another journal"):
            FileWatch(second, 0)


@pytest.mark.parametrize("displace", [move_file, delete_locks])
def test_an_idle_daemon_says_why_it_leaves_and_takes_its_processes_along(sandbox, displace):
    daemon = Daemon(sandbox).ready()
    with sandbox.client() as client:
        client.start(f"{sandbox.app(APP)}:once", {"gate": "never"}, id="r")
    until(sandbox.ledger)
    kept_at = displace(sandbox.folder / "journal.db")
    sandbox.finish(daemon.process, 2)
    assert "was moved or deleted" in daemon.path.read_text().splitlines()[-1]
    until(lambda: not sandbox.processes())
    assert os.path.exists(sandbox.store) == (displace is delete_locks)
    assert ids_in(kept_at) == ["r"]


def test_a_journal_that_dies_unaware_is_not_followed_by_one_with_an_empty_store(sandbox):
    daemon = Daemon(sandbox).ready()
    (journal,) = sandbox.pids("journal")
    os.kill(journal, signal.SIGSTOP)
    move_file(sandbox.folder / "journal.db")
    os.kill(journal, signal.SIGKILL)
    sandbox.finish(daemon.process, 2)
    assert not alive(journal) and not os.path.exists(sandbox.store)


def test_a_daemon_whose_locks_are_gone_is_still_found_and_waited_for(sandbox):
    daemon = Daemon(sandbox).ready()
    (journal,) = sandbox.pids("journal")
    os.kill(journal, signal.SIGSTOP)
    delete_locks(sandbox.store)
    with (
        mock.patch.object(daemon_lock, "_LEAVING_S", 0),
        pytest.raises(StoreError, match="not exited"),
    ):
        daemon_lock.wait_unseated(Address(sandbox.store))
    os.kill(journal, signal.SIGCONT)
    sandbox.finish(daemon.process, 2)
    assert not daemon_lock.wait_unseated(Address(sandbox.store))


def test_a_backup_that_is_copied_onto_the_store_is_noticed_and_left_whole(sandbox):
    daemon, app = Daemon(sandbox).ready(), sandbox.app(APP)
    with sandbox.client() as client:
        client.run(f"{app}:look", {"name": "HOME"}, id="old")
        client.backup(backup := sandbox.folder / "backup.db")
        client.run(f"{app}:look", {"name": "HOME"}, id="new")
    shutil.copyfile(backup, sandbox.store)
    sandbox.finish(daemon.process, 2)
    assert "was overwritten" in daemon.path.read_text()
    assert (sandbox.folder / "journal.db").read_bytes() == backup.read_bytes()
    assert ids_in(sandbox.store) == ["old"]


@pytest.mark.parametrize("mode", ["PASSIVE", "TRUNCATE"])
def test_an_outsiders_checkpoint_is_not_taken_for_a_copy(address, mode):
    watch = FileWatch(address, 0)
    with contextlib.closing(address.open(write=True)) as store:
        watch.begin(store)
        for number in range(3):
            Journal(store).do(c.Mark(str(number), "x" * 50_000))
            watch.check()
            size = os.path.getsize(address.path)
            with contextlib.closing(sqlite3.connect(address.path)) as outsider:
                outsider.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
            assert os.path.getsize(address.path) > size
            watch.check()
