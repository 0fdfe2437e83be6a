"""Backups, pruning and retention."""

import contextlib
import os
import sqlite3
import stat

import pytest
from msgspec.structs import replace

from actors import StoreError, UsageError
from actors._common import codec
from actors._journal.core import commands as c
from actors._journal.core.events import Event, Origin
from actors._journal.handlers import prune
from actors._journal.stores.address import Address
from supervisor.api import connect
from tests.e2e.test_daemon import serving
from tests.support.journal import CODE, Journal
from tests.support.project import in_background, kill, open_project
from tests.support.sandbox import until

APP = """
@tool(idempotent=True)
async def bulk(number: int) -> bytes:
    return os.urandom(20_000)

@actor
async def brief(ctx: Context) -> int:
    print("hello")
    return len(await ctx.call(bulk, 0))

@actor
async def idle(ctx: Context) -> None:
    await ctx.receive()

@tool(idempotent=True)
async def over() -> bool:
    await trio.sleep(0.005)
    return (HERE / "gate").exists()

@actor
async def busy(ctx: Context) -> int:
    child = await ctx.spawn(brief)
    await ctx.call(effect, ctx.id)
    async def turn(ctx, number):
        await ctx.call(bulk, number)
        return Done(number) if await ctx.call(over) else number + 1
    await ctx.iterate(turn, 0)
    return await child.result()
"""
ALL = ["cancelled", "completed", "failed"]


class Clerk(Journal):
    """Writes runs straight into a store, long ago."""

    def submission(self, id, user="", **origin):
        origin = Origin(user=user, id=id, actor="main", code=CODE, seed="", nonce=id, **origin)
        return c.Submit(origin, codec.encode({}), 0)

    def start(self, id, **origin):
        return self.claim(self.do(self.submission(id, **origin)).run.number)

    def spawn(self, parent, id):
        self.do(c.Spawn(c.StepRef(parent.number, 1, id, "ctx.spawn", 0), self.submission(id)))
        child = self.store.find("", id)
        return child if child.ended else self.claim(child.number)

    def end(self, run, kind="run_completed", release=True):
        self.do(c.Append(run.number, 1, Event(kind, info='{"type":"E","message":""}')))
        if release:
            self.do(c.Release(run.number, 1, "stopped"))

    def done(self, id, **origin):
        self.end(self.start(id, **origin))

    def prune(self, user="", statuses=ALL):
        """Every batch, each with a resend as after a death of the journal."""
        command, batches = c.Prune(user, self.now + 1, statuses), []
        while not batches or batches[-1].after:
            op = next(self.ops)
            batches.append(self.do(command, op).batch)
            assert self.do(command, op, resent=True).batch == batches[-1]
            command = replace(command, after=batches[-1].after)
        return batches


@pytest.fixture
def clerk(sandbox):
    address = Address(sandbox.store)
    address.prepare()
    with contextlib.closing(address.open(write=True)) as store:
        store.execute("PRAGMA synchronous = OFF")
        yield Clerk(store)


def ids(runs):
    return [run["id"] for run in runs]


def size(store):
    return sum(os.path.getsize(store + suffix) for suffix in ("", "-wal"))


def strays(store):
    """Rows that belong to no run."""
    owners = {
        "events": ["pos >> 32"],
        "outputs": ["run"],
        "marks": ["run"],
        "watchers": ["run", "watcher"],
    }
    with contextlib.closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as db:
        return [
            (table, *row)
            for table, columns in owners.items()
            for owner in columns
            for row in db.execute(
                f"SELECT DISTINCT {owner} FROM {table}"
                f" WHERE {owner} IS NOT NULL AND {owner} NOT IN (SELECT number FROM runs)"
            )
        ]


@pytest.mark.parametrize("batch", [2, 500])
def test_prune_keeps_what_is_still_needed_and_a_dry_run_foretells_it(
    sandbox, clerk, monkeypatch, batch
):
    monkeypatch.setattr(prune, "_RUNS", batch)
    for chain in ("dead", "live"):
        clerk.done(f"{chain}-1")
        clerk.done(f"{chain}-2", needs=(f"{chain}-1",))
    clerk.done("dead-3", needs=("dead-2",))
    live = clerk.start("live-3", needs=("live-2",))
    clerk.end(clerk.spawn(live, "child"))
    clerk.done("adopted")
    clerk.spawn(live, "adopted")
    watched = clerk.start("watched")
    step = c.StepRef(live.number, 1, "9", "ctx.monitor", 0)
    clerk.do(c.Poll(c.Expect(step, "end", "watched"), False))
    clerk.end(watched)
    elder = clerk.start("elder")
    heir = clerk.spawn(elder, "heir")
    clerk.end(elder)
    clerk.end(clerk.start("unreleased"), release=False)
    for id in ("inbox", "inbox~2"):
        clerk.done(id, queue="tree:inbox")
    clerk.do(c.Mark("alias::inbox", "inbox~2"))
    talked = clerk.start("talked")
    clerk.do(c.Post("", "talked", codec.encode("hi"), "key"))
    clerk.do(c.Output(talked.number, b"printed"))
    clerk.do(c.Poll(c.Expect(replace(step, number=talked.number), "end", "heir"), False))
    clerk.end(talked, "run_failed")
    clerk.done("live-1", user="ada")

    with sandbox.client() as client:
        before = client.list(all_users=True)
        plan = client.prune(older_than="1d", dry_run=True)
        assert ids(plan["removed"]) == ["dead-1", "dead-2", "dead-3", "inbox", "talked"]
        assert {run["id"]: run["why"] for run in plan["kept"]} == {
            "live-1": "run 'live-2' reads its log",
            "live-2": "run 'live-3' reads its log",
            "child": "the unfinished run 'live-3' may ask for its result",
            "adopted": "the unfinished run 'live-3' may ask for its result",
            "watched": "the unfinished run 'live-3' may ask for its result",
            "elder": "its budget covers the unfinished run 'heir'",
            "unreleased": "its process is not yet known to be dead",
            "inbox~2": "it is the current run of 'inbox' in a supervision tree",
        }
        assert ids(client.prune(older_than=0, status="failed", dry_run=True)["removed"]) == [
            "talked"
        ]
        assert client.prune(older_than="9000w", dry_run=True)["removed"] == []
        assert client.list(all_users=True) == before and client.ps() == []

        clerk.prune()
        left = [run for run in before if run["id"] not in ids(plan["removed"])]
        assert client.list(all_users=True) == left and strays(sandbox.store) == []

        clerk.end(live)
        clerk.end(heir)
        clerk.prune(None)
        assert ids(client.list(all_users=True)) == ["unreleased", "inbox~2"]
        assert client.verify()["ok"] and strays(sandbox.store) == []


def test_a_long_log_goes_in_several_batches_and_its_space_comes_back(sandbox, clerk):
    run = clerk.start("long")
    for step in range(14):
        clerk.do(c.Append(run.number, 1, Event("step_completed", str(step), value=bytes(1 << 20))))
    clerk.end(run)
    clerk.start("later")
    assert size(sandbox.store) > 14 << 20
    clerk.do(c.Prune("", clerk.now + 1, ALL))  # Whoever asked for this batch never came back.
    assert strays(sandbox.store) == [("events", run.number)]
    assert len(clerk.prune()) > 2
    assert strays(sandbox.store) == [] and size(sandbox.store) < 200_000
    assert clerk.store.integrity() == [] and clerk.store.find("", "later")


def test_bad_input_is_refused_and_leaves_no_file(sandbox, clerk):
    (sandbox.folder / "taken").write_text("mine")
    (sandbox.folder / "old.db-wal").touch()
    (sandbox.folder / "link").symlink_to(sandbox.store)
    files = sorted(sandbox.folder.rglob("*"))
    with sandbox.client() as client:
        for name, message in {
            "taken": "already exists",
            "old.db": "old.db-wal is left from another database",
            "journal.db": "is the store",
            "link": "is the store",
            "journal.db-journal": "is the store",
            "journal.db.run/copy": "is the store",
            ".": "name of a new file",
            "missing/copy.db": "No such file or directory",
        }.items():
            with pytest.raises((UsageError, StoreError), match=message):
                client.backup(sandbox.folder / name)
        for status in ("parked", [], ["failed", "running"]):
            with pytest.raises(UsageError, match="only finished runs"):
                client.prune(older_than=0, status=status)
        for age in (-1, float("nan"), None, "soon"):
            with pytest.raises(UsageError, match="a time"):
                client.prune(older_than=age)
    absent = sandbox.cli("prune", "--older-than", "1d", "--store", "typo.db", code=2)
    assert "does not exist" in absent.stderr
    assert (
        sorted(sandbox.folder.rglob("*")) == files
        and (sandbox.folder / "taken").read_text() == "mine"
    )


def test_backups_and_pruning_under_load_kills_and_a_stalled_follower(tmp_path):
    workers = ["busy-1", "busy-2"]
    (tmp_path / "perdure.toml").touch()
    with open_project(tmp_path, APP) as project, serving(project):
        api, app = project.api, tmp_path / "app.py"
        for id in workers:
            api.start(f"{app}:busy", id=id)
            until(lambda id=id: api.checkpoints(id))  # So that no kill leaves `effect` in doubt.
            api.wait(f"{id}/1")
        follower = project.start("log", "busy-1", "--follow", "--json")
        follower.stdout.readline()  # And no more, so it soon blocks on its pipe.
        wal = f"{project.store}-wal"
        stored, logged = os.path.getsize(project.store), os.path.getsize(wal)
        until(lambda: os.path.getsize(project.store) > stored + (6 << 20))  # Checkpoints go on.
        assert os.path.getsize(wal) < logged + (4 << 20)

        for number, victim in enumerate(["journal", "actor"]):
            api.run(f"{app}:brief", id=f"brief-{number}")
            acknowledged = api.show("busy-1")["events"]
            copying = in_background(api.backup, tmp_path / f"copy-{number}.db")
            pruned = in_background(api.prune, older_than=0)
            if victim == "actor":
                kill(until(lambda: api.show("busy-2")["pid"]))
            else:
                project.kill(victim)
            assert set(ids(pruned.result(120)["removed"])) <= {f"brief-{n}" for n in range(2)}
            copy = copying.result(120)
            assert stat.S_IMODE(os.stat(copy["file"]).st_mode) == 0o600
            with connect(store=copy["file"]) as restored:
                counts = {"runs": copy["runs"], "events": copy["events"]}
                assert restored.verify() == {"ok": True, "problems": [], **counts}
                assert restored.show("busy-1")["events"] >= acknowledged

        assert follower.poll() is None
        follower.kill()

        assert "wrote" in project.cli("backup", "last.db").stdout
        until(lambda: "its process" not in str(api.prune(older_than=0, dry_run=True)))
        said = project.cli("prune", "--older-than", "0s").stdout
        assert "busy-1/1 (completed): the unfinished run 'busy-1' may ask" in said
        assert sorted(ids(api.list())) == ["busy-1", "busy-1/1", "busy-2", "busy-2/1"]

        project.open("gate")
        assert [api.wait(id) for id in workers] == [20_000] * 2
        with connect(store=tmp_path / "last.db") as restored:
            assert restored.wait("busy-2") == 20_000
        assert project.ledger() == workers and api.verify()["ok"]

        # Retention takes what has completed, and later what completes, but not what was cancelled.
        api.cancel(api.start(f"{app}:idle", id="cancelled"))
        (tmp_path / "perdure.toml").write_text(
            'retention = { completed = "1ms", cancelled = "1d" }'
        )
        api.reload()
        until(lambda: ids(api.list()) == ["cancelled"])
        api.start(f"{app}:brief", id="late")
        until(lambda: ids(api.list()) == ["cancelled"])
        until(lambda: size(project.store) < 1 << 20)
        assert api.verify()["ok"] and strays(project.store) == []
    assert '"event": "pruned"' in (tmp_path / "daemon.log").read_text()
    assert not list(tmp_path.glob("*.partial"))
