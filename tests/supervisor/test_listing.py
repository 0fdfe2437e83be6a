"""Choosing among runs, by filter and by completion."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from actors import UsageError
from actors._journal.stores.address import Address
from actors._journal.stores.filter import Filter
from supervisor._views.liveness import Liveness
from supervisor._views.reader import Reader
from supervisor.api import Client, connect
from tests.support.project import in_background
from tests.support.sandbox import until

APP = """
@actor
async def good(ctx: Context) -> None: ...

@actor
async def bad(ctx: Context) -> None:
    raise ValueError

@tool
def pause() -> None:
    note("paused")
    hold("gate")

@actor
async def slow(ctx: Context) -> None:
    await ctx.call(pause)
"""
TAB = """
eval "$(perdure completion bash)"
compopt() { :; }
COMP_LINE=$1 COMP_POINT=${#1}
_python_argcomplete perdure
echo "${COMPREPLY[@]}"
"""


def test_runs_are_filtered_and_completed(sandbox):
    app = sandbox.app(APP)
    with connect(store=sandbox.store) as client:
        client.run(f"{app}:good", id="good-1")
        client.start(f"{app}:good", id="good-2")
        client.start(f"{app}:bad", id="bad-1")
        client.cancel("bad-1")

        def ids(**choice):
            return [run["id"] for run in client.list(**choice)]

        assert ids(status=["completed", "cancelled"]) == ["good-1", "bad-1"]
        assert ids(actor="good", since=3600) == ["good-1", "good-2"]
        assert ids(actor="good", limit=1) == ["good-2"]
        assert ids(older_than=3600) == ids(since=0) == []
        with pytest.raises(UsageError, match=r"no status 'parkd'.*parked"):
            ids(status="parkd")
    listed = sandbox.finish(
        sandbox.python("-m", "supervisor", "list", "--status", "queued,failed")
    ).stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["ID", "good-2"]

    def tab(line):
        env = sandbox.env | {"PERDURE_STORE": sandbox.store}
        env |= {"PATH": f"{Path(sys.executable).parent}:{sandbox.env['PATH']}"}
        words = ["bash", "-c", TAB, "-", line]
        return subprocess.check_output(words, env=env, text=True).split()

    assert tab("perdure re") == ["resume", "research", "retry", "resolve", "reload"]
    assert tab("perdure show go") == ["good-1", "good-2"]
    assert tab("perdure list --status pa") == ["parked"]


def test_an_orphan_is_listed_counted_and_shown_as_queued(sandbox):
    class AllDead(Liveness):
        def attempt_is_alive(self, store, run):
            return False

    def seen_by(reader):
        queued = [run["id"] for run in reader.runs(where=Filter(("queued",)))]
        running = [run["id"] for run in reader.runs(where=Filter(("running",)))]
        counts = {status: count for status, count in reader.counts(None).items() if count}
        return reader.show("slow")["status"], queued, running, counts

    address = Address(sandbox.store)
    with connect(store=sandbox.store) as client:
        call = in_background(client.run, f"{sandbox.app(APP)}:slow", id="slow")
        until(sandbox.ledger)
        alive, dead = seen_by(Reader(address, "")), seen_by(Reader(address, "", liveness=AllDead()))
        sandbox.open("gate")
        call.result(timeout=60)
    assert alive == ("running", [], ["slow"], {"running": 1})
    assert dead == ("queued", ["slow"], [], {"queued": 1})


def test_list_and_prune_count_ages_on_the_readers_clock(sandbox):
    class Tomorrow(Client):
        def _make_reader(self, address, user):
            return Reader(address, user, clock=lambda: time.time() + 86_400)

    with Tomorrow(sandbox.store) as client:
        client.start(f"{sandbox.app(APP)}:good", id="good")
        client.cancel("good")
        assert client.list(since=3600) == []
        assert [run["id"] for run in client.prune(older_than=3600)["removed"]] == ["good"]
