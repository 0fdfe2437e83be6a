"""Several daemons on one real PostgreSQL, each a host of its own."""

import contextlib
import signal

import psutil
import pytest

from actors import RunCancelled, RunParked
from tests.support.project import HELPERS
from tests.support.sandbox import alive, until

APP = """
HOST = os.environ.get("PERDURE_HOST")

def look(line: str):
    note("reconciled")

@tool(reconcile=look)
def charge(line: str) -> str:
    note(f"charging on {HOST} {os.getpid()}")
    hold(line)
    return line

@tool(approval=True)
def risky() -> str:
    return "allowed"

@tool(idempotent=True)
def crowd() -> int:
    (mine := HERE / f"inside-{os.getpid()}").touch()
    time.sleep(0.2)
    count = len(list(HERE.glob("inside-*")))
    mine.unlink()
    return count

@actor
async def payer(ctx: Context) -> str:
    return await ctx.call(charge, "pay")

@actor
async def queued(ctx: Context) -> int:
    return await ctx.call(crowd)

@actor
async def crowder(ctx: Context) -> tuple[str, int]:
    return HOST, await ctx.call(crowd.options(queue="one"))

@actor
async def holder(ctx: Context, gate: str) -> str:
    return await ctx.call(pause.options(queue="one"), gate)

@actor
async def tick(ctx: Context) -> None:
    await ctx.call(effect, ctx.id)

@actor
async def walker(ctx: Context) -> str:
    await ctx.call(pause, "walk")
    return await ctx.call(effect, f"ended on {HOST}")

@actor
async def pacer(ctx: Context) -> None:
    while True:
        await ctx.sleep(0.1)

@actor
async def answerer(ctx: Context) -> None:
    request = await ctx.receive()
    await ctx.reply(request, f"{request.message} from {HOST}")
    await ctx.call(pause, "never")

@actor
async def asker(ctx: Context) -> list[str]:
    return [HOST, await ctx.ask("answerer", "hello"), await ctx.call(risky)]

if HOST == "a":
    del asker
else:
    del answerer
"""
CONFIG = """
[queues.one]
concurrency = 1

[schedules.often]
cron = "* * * * * *"
target = "app.py:tick"
"""


class Hosts:
    def __init__(self, sandbox, monkeypatch):
        self.sandbox, self._monkeypatch = sandbox, monkeypatch
        self.app = sandbox.app(HELPERS + APP)
        self.daemons = {}

    def serve(self, *names, lease="3"):
        for name in names:
            env = {"PERDURE_HOST": name, "PERDURE_LEASE": lease, "PERDURE_STORE": "memory"}
            with open(self.sandbox.folder / f"{name}.log", "a") as log:
                words = ("serve", "--store", self.sandbox.store)
                self.daemons[name] = self.sandbox.start(*words, env=env, stdout=log, stderr=log)
        until(lambda: all('"ready"' in self.log(name) for name in names))

    def log(self, name):
        return (self.sandbox.folder / f"{name}.log").read_text()

    def client(self, name):
        self._monkeypatch.setenv("PERDURE_HOST", name)
        return self.sandbox.client()

    def signal(self, name, number):
        daemon = psutil.Process(self.daemons[name].pid)
        for process in (daemon, *daemon.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


@pytest.fixture
def hosts(database, sandbox, monkeypatch):
    sandbox.store = database
    yield Hosts(sandbox, monkeypatch)
    sandbox.kill_tree()


def kinds(client, id):
    return [event["kind"] for event in client.log(id)]


def test_hosts_share_runs_messages_queues_and_schedules(hosts, sandbox, postgres):
    (sandbox.folder / "perdure.toml").write_text(CONFIG)
    hosts.serve("a", "b", lease="1h")
    with hosts.client("a") as a, hosts.client("b") as b:
        text = '{"dsn": "postgresql://ann:theirs@db/app"}'
        b.start(f"{hosts.app}:pacer", id="mailbox")
        sandbox.cli("send", "mailbox", text, env={"PERDURE_HOST": "a"})
        assert "theirs" in str(a.log("mailbox")), "only a store's password may be taken out"
        a.cancel("mailbox")

        # Each is submitted on the host that has its code, and the other must pass it by.
        a.start(f"{hosts.app}:answerer", id="answerer")
        b.start(f"{hosts.app}:asker", id="asker")
        with pytest.raises(RunParked, match="approval") as parked:
            a.wait("asker")
        a.approve("asker")
        assert a.wait("asker") == ["b", "hello from a", "allowed"]
        until(lambda: "at never" in sandbox.ledger())
        assert b.show("answerer")["host"] == "a"
        b.cancel("answerer")
        with pytest.raises(RunCancelled):
            b.wait("answerer")

        ids = [client.start(f"{hosts.app}:queued", queue="one") for client in (a, b) * 3]
        assert [a.wait(id) for id in ids] == [1] * 6

        titles = [" ".join(process.cmdline()) for process in sandbox.processes()]
        assert any("postgresql://" in title for title in titles)
        told = [*titles, hosts.log("a"), hosts.log("b"), str(parked.value), str(a.log("asker"))]
        assert not [text for text in told if postgres.password in text]

        # The lease is an hour, so only a handover can move this run.
        a.start(f"{hosts.app}:pacer", id="pacer")
        first = until(lambda: a.show("pacer")["host"])
        second, other = ("b", b) if first == "a" else ("a", a)
        hosts.daemons[first].terminate()
        until(lambda: other.show("pacer")["host"] == second)
        assert hosts.daemons[first].wait(60) == 0

        ticks = [line for line in sandbox.ledger() if line.startswith("often")]
        assert len(ticks) == len(set(ticks)) > 0
        assert other.verify()["ok"]


def test_a_frozen_hosts_open_call_parks_without_reconcile(hosts, sandbox):
    hosts.serve("a")
    with hosts.client("a") as a:
        a.start(f"{hosts.app}:payer", id="payer")
    pid = int(until(sandbox.ledger)[0].split()[-1])
    hosts.serve("b")
    hosts.signal("a", signal.SIGSTOP)
    with hosts.client("b") as b:
        for again in (b.wait, b.resume):
            with pytest.raises(RunParked, match="lost its lease"):
                again("payer")
        sandbox.open("pay")
        hosts.signal("a", signal.SIGCONT)
        until(lambda: not alive(pid))
        b.resolve("payer", done="by hand")
        assert b.wait("payer") == "by hand"
        assert kinds(b, "payer").count("step_completed") == 1
    assert len(sandbox.ledger()) == 1


def test_a_host_that_is_cut_off_kills_its_actors_and_loses_nothing(hosts, sandbox, postgres):
    hosts.serve("a")
    with hosts.client("a") as a:
        a.start(f"{hosts.app}:walker", id="walker")
        until(lambda: "at walk" in sandbox.ledger())
        pid = a.show("walker")["pid"]
        postgres.crash()
        try:
            until(lambda: not alive(pid))
            assert '"lease_lost"' in hosts.log("a")
        finally:
            postgres.start()
        sandbox.open("walk")
        assert a.wait("walker") == "ended on a"
        assert a.verify()["ok"]
    assert postgres.password not in hosts.log("a")


def test_a_queue_counts_the_calls_of_all_hosts_and_outlives_the_holder(hosts, sandbox):
    (sandbox.folder / "perdure.toml").write_text("max_actors = 2\n[queues.one]\nconcurrency = 1")
    hosts.serve("a", "b")
    with hosts.client("a") as a:
        ids = [a.start(f"{hosts.app}:crowder") for _ in range(4)]
        results = [a.wait(id) for id in ids]
        assert {count for _, count in results} == {1} and {host for host, _ in results} == {
            "a",
            "b",
        }
        a.start(f"{hosts.app}:holder", {"gate": "never"}, id="holder")
        until(lambda: "at never" in sandbox.ledger())
        doomed = a.show("holder")["host"]
    with hosts.client("b" if doomed == "a" else "a") as other:
        other.start(f"{hosts.app}:holder", {"gate": "."}, id="next")
        until(lambda: "a place" in other.show("next")["why"])
        hosts.signal(doomed, signal.SIGKILL)
        assert other.wait("next", timeout=60) == "."
