"""A store that has been migrated is never served beside its copy by mistake."""

import contextlib
import signal

import pytest

from actors import StoreError, UsageError
from actors._journal.process import migrate as migrating
from actors._journal.stores import address, migrated_mark
from supervisor.api import connect
from tests.support.journal import Journal

# Dies at the given commit of a migration's last three: the mark, the copy, the mark again.
KILLED_MIGRATION = """
import contextlib, os, signal, sys
from actors._journal.process import migrate as migrating
from actors._journal.stores import address, migrated_mark

def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)

def retire(store, destination, *, finished, retire=migrated_mark.retire):
    retire(store, destination, finished=finished)
    if sys.argv[2] == ("last mark" if finished else "first mark"):
        die()

@contextlib.contextmanager
def alone(store, place, *, write, alone=migrating._alone):
    with alone(store, place, write=write):
        yield
        if sys.argv[2] == "copy" and place == destination:
            die()

migrated_mark.retire, migrating._alone, destination = retire, alone, address.parse(sys.argv[1])
migrating.migrate(address.parse(None), destination)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def source(request):
    """A sandbox whose store holds one queued run."""
    url = request.getfixturevalue("database") if request.param == "postgres" else None
    sandbox = request.getfixturevalue("sandbox")
    sandbox.store = url or sandbox.store
    with writer(sandbox.store) as store:
        Journal(store).submit("run")
    return sandbox


def writer(store):
    (place := address.parse(store)).prepare()
    return contextlib.closing(place.open(write=True))


def migrate(source, destination):
    return migrating.migrate(address.parse(source), address.parse(destination))


def served(store):
    """The runs that a supervisor would find."""
    with contextlib.suppress(StoreError), writer(store) as opened:
        return [run.id for run in opened.runs(None)]
    return []


def test_a_migrated_store_is_read_and_backed_up_but_not_written_until_overridden(
    source, monkeypatch
):
    new, backup = source.folder / "new.db", source.folder / "backup.db"
    migrate(source.store, new)
    with connect(store=source.store) as client:
        for refused in (
            lambda: client.cancel("run"),
            lambda: migrate(source.store, source.folder / "another.db"),
        ):
            with pytest.raises(StoreError, match=rf"migrated to {new}.*{migrated_mark.OVERRIDE}=1"):
                refused()
        assert client.show("run")["status"] == "queued"
        client.backup(backup)
    for copy in ("first.db", "second.db"):
        assert migrate(backup, source.folder / copy).runs == 1
    assert served(backup) == served(new) == ["run"]

    with monkeypatch.context() as patch, connect(store=source.store) as client:
        patch.setenv(migrated_mark.OVERRIDE, "1")
        client.cancel("run")
    assert served(source.store) == ["run"]  # Once is enough.


def test_a_killed_migration_loses_nothing_and_never_leaves_two_stores_to_serve(source):
    new = source.folder / "new.db"

    def kill_at(commit):
        source.finish(source.python("-c", KILLED_MIGRATION, new, commit), code=-signal.SIGKILL)
        return served(source.store), served(new)

    assert kill_at("first mark") == (["run"], [])
    assert kill_at("copy") == ([], [])
    with pytest.raises(StoreError, match="run the same 'perdure migrate' again"):
        writer(source.store)
    assert kill_at("last mark") == ([], ["run"])
    with pytest.raises(UsageError, match="already holds runs"):
        migrate(source.store, new)


def test_a_host_that_wakes_after_a_migration_gets_no_lease(database, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_HOST", "frozen")
    with writer(database) as frozen:
        monkeypatch.setenv("PERDURE_HOST", "mover")
        migrate(database, tmp_path / "new.db")
        with pytest.raises(StoreError, match="was migrated"), frozen.transaction(write=True):
            frozen.renew(60, daemon=True)
        assert frozen.leases() == {}
