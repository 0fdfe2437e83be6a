"""Moving, copying, pruning, looking at and exporting a PostgreSQL store."""

# ruff: noqa: F401, F811 (fixtures of other folders)
import contextlib
import json
import os
import signal
import sqlite3

import httpx
import psycopg
import pytest

from actors import StoreError, UsageError
from actors._common.process_id import ProcessId
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.events import Event, Origin
from actors._journal.handlers import operator
from actors._journal.handlers import prune as pruning
from actors._journal.handlers.transaction import Transaction
from actors._journal.process import migrate as migrating
from actors._journal.stores import address
from supervisor.api import connect
from tests.supervisor.dashboard.conftest import dashboard
from tests.supervisor.test_telemetry import attributes, collector
from tests.support.journal import info
from tests.support.sandbox import alive, until

APP = """
import subprocess

@tool(reconcile=lambda: Done("reconciled"))
def pay() -> str:
    note(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    hold("never")

@actor
async def payer(ctx: Context) -> str:
    return await ctx.call(pay)

@actor
async def echo(ctx: Context, text: str = "") -> str:
    print("heard", flush=True)
    return text or await ctx.receive()
"""


def migrate(source, destination):
    return migrating.migrate(address.parse(source), address.parse(destination))


def dump(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return list(db.iterdump())


@contextlib.contextmanager
def writer(url, host, monkeypatch):
    """The store as another host's journal has it."""
    with monkeypatch.context() as patch:
        patch.setenv("PERDURE_HOST", host)
        store = address.parse(url).open(write=True)
    with contextlib.closing(store):
        yield store


def submit(store, id, code, needs=()):
    txn = Transaction(store, store.begin([]))
    origin = Origin(user="", id=id, actor="echo", code=code, seed="", nonce=id, needs=needs)
    return txn, operator.find_or_begin(txn, c.Submit(origin, b"\x80", 0))[0]


def test_a_crashed_store_moves_to_postgres_and_back_and_its_runs_go_on(database, postgres, sandbox):
    app, old = sandbox.app(APP), sandbox.store
    daemon = sandbox.start("serve")
    with sandbox.client() as client:
        until(lambda: sandbox.pids("supervisor"))
        client.start(f"{app}:payer", id="paying")
        client.start(f"{app}:echo", id="listening")
        client.run(f"{app}:echo", {"text": "né\t\\"}, id="done")
        client.start(f"{app}:echo", id="pruned")
        client.cancel("pruned")
        until(lambda: client.prune(older_than=0, status="cancelled")["removed"])
    orphan = int(until(sandbox.ledger)[0])
    with pytest.raises(StoreError, match="is in use"):
        migrate(old, database)
    (journal,) = sandbox.pids("journal")
    # The journal dies first, so that it does not sweep. A stopped daemon starts no other.
    daemon.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    os.kill(journal, signal.SIGKILL)
    until(lambda: not alive(journal))
    daemon.kill()
    daemon.wait()
    before = dump(old)

    assert alive(orphan)
    done = sandbox.cli("migrate", old, database)
    assert "moved 3 runs (2 unfinished)" in done.stdout
    assert "Do not serve it" in done.stderr
    assert not alive(orphan)
    (mark,) = set(dump(old)) ^ set(before)
    assert mark.startswith("""INSERT INTO "marks" VALUES('migrated',""")
    assert "was migrated to postgresql://" in sandbox.cli("serve", code=2).stderr
    with pytest.raises(UsageError, match="already holds runs") as again:
        migrate(old, database)
    assert postgres.password not in done.stdout + done.stderr + str(again.value) + mark

    sandbox.store, back = database, str(sandbox.folder / "back.db")
    with sandbox.client() as client:
        assert client.wait("paying") == "reconciled"
        assert client.backup(sandbox.folder / "copy.db")["runs"] == 3
    assert migrate(database, back).runs == 3
    assert [
        x.name for x in sandbox.folder.glob("*") if "copy" in x.name or "partial" in x.name
    ] == ["copy.db"]
    with connect(store=sandbox.folder / "copy.db") as client:
        assert client.verify()["ok"]
        assert client.show("done")["result"] == "né\t\\"
    with connect(store=back) as client:
        client.send("listening", "hello")
        assert client.wait("listening") == "hello"
        client.start(f"{app}:echo", id="next")
    assert any(line.startswith("""INSERT INTO "runs" VALUES(5,'','next'""") for line in dump(back))
    assert len(sandbox.ledger()) == 1

    with contextlib.closing(sqlite3.connect(back)) as db, db:
        db.execute("DELETE FROM events WHERE pos = (1 << 32) + 2")
    empty = postgres.new_database()
    with pytest.raises(StoreError, match="'paying' fails verification"):
        migrate(back, empty)
    with connect(store=empty) as client:
        assert client.list() == []


def test_a_shared_store_is_forked_checked_shown_and_pruned(
    database,
    postgres,
    sandbox,
    dashboard,
    monkeypatch,
):
    sandbox.store, app = database, sandbox.app(APP)
    with sandbox.client() as client, dashboard() as link:
        for id in ("needed", "spare"):
            client.run(f"{app}:echo", {"text": "hi"}, id=id)
        client.fork("spare", at=1, new_id="fork")
        assert client.check() == {"ok": True, "runs": 1, "problems": []}
        assert [x["id"] for x in client.list(status="queued", actor="echo", since=600)] == ["fork"]

        base, token = link.split("#token=")
        headers = {"authorization": f"Bearer {token}", "origin": base.rstrip("/")}
        with httpx.Client(base_url=f"{base}api", headers=headers, trust_env=False) as web:
            pages = ["counts", "runs?status=queued", "inbox", "processes", "run?id=fork"]
            pages += [f"{x}?id=spare&at=1" for x in ("repeats", "timeline", "conversation")]
            shown = [web.get(page, timeout=60).raise_for_status().json() for page in pages]
            assert web.get("runs?actor=%00").status_code == 400
            web.post("act", json={"verb": "cancel", "id": "fork"}, timeout=60).raise_for_status()
        assert shown[0] == {"counts": {"completed": 2, "queued": 1}, "daemon": False}
        assert shown[4]["forked_from"] == "spare"
        assert postgres.password not in json.dumps(shown)

    def prune(store):
        command = c.Prune(None, 1e12, ["completed"])
        reply = pruning.prune(Transaction(store, 0), command, c.Request(1, command))
        return {x.id: x.why for x in reply.batch.verdicts}

    with writer(database, "a", monkeypatch) as a, writer(database, "b", monkeypatch) as b:
        with a.transaction(write=True):
            submit(a, "reader", a.find("", "fork").code, needs=("needed",))
            with b.transaction(write=True):
                assert prune(b) == {"spare": "", "needed": "another host is using it"}
        with b.transaction(write=True):
            assert prune(b) == {"needed": "run 'reader' reads its log"}
            with a.transaction(write=True):
                assert all(map(a.claimable, (1, 3, 4)))  # Prune has locked none that stays.
                a.renew(60, daemon=True)
                txn, process = Transaction(a, a.begin([])), ProcessId(1, 1, "afar", store="/a")
                claim = Event("attempt_started", info=info(attempt=1, process=process))
                txn.add(txn.add(a.run(4), claim), Event("step_started", "1", "pay"))
        stores = address.parse(database), address.parse(sandbox.folder / "new.db")
        with pytest.raises(StoreError, match="in use by these hosts: a"):
            migrating.migrate(*stores)
        assert not stores[1].exists()
        with a.transaction(write=True):
            a.renew(0, daemon=True)
    assert migrating.migrate(*stores).released == 1
    with contextlib.closing(stores[1].open(write=False)) as moved:
        kinds = [event.kind for event in moved.events_after(4, 3, 10)]
    assert kinds == ["step_abandoned", "attempt_ended"]  # Its host may only be frozen.


def test_hosts_export_each_run_once_even_if_numbers_commit_out_of_order(
    database,
    sandbox,
    collector,
    monkeypatch,
):
    def roots():
        spans = [x for x in collector.spans if x.name.startswith("invoke_")]
        return sorted(attributes(x)["perdure.run.id"] for x in spans)

    def serve(host):
        return sandbox.start("serve", env=collector.env | {"PERDURE_HOST": host})

    def cancelled(store, id):
        txn, run = submit(store, id, code)
        txn.add(run, Event("run_cancelled", info=info()))
        store.announce([(run.number, None)])

    sandbox.store, app = database, sandbox.app(APP)
    first = serve("one")
    monkeypatch.setenv("PERDURE_HOST", "one")
    until(lambda: sandbox.pids("supervisor"))
    with sandbox.client() as client:
        client.run(f"{app}:echo", {"text": "hi"}, id="a")
    until(roots)
    second = serve("two")
    with (
        writer(database, "x", monkeypatch) as slow,
        writer(database, "y", monkeypatch) as quick,
        psycopg.connect(database, autocommit=True) as db,
    ):
        with slow.transaction(write=True):
            slow.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            code = slow.find("", "a").code
            cancelled(slow, "b")
            with quick.transaction(write=True):
                cancelled(quick, "c")
            waits = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '_SELECT virtualtransaction%'"
            since = " AND datname = current_database() AND now() - xact_start > '50ms'"
            until(lambda: db.execute(waits + since).fetchall())
        until(lambda: len(roots()) >= 3 and "two" in str(slow.leases()))
        first.terminate()
        sandbox.finish(first)
        with quick.transaction(write=True):
            cancelled(quick, "d")
    second.terminate()
    sandbox.finish(second)
    assert roots() == ["a", "b", "c", "d"]
