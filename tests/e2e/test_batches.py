"""Batches, places and alerts in real processes, on both stores."""

import http.server
import json
import re
import threading
from pathlib import Path

import pytest

from actors import RunFailed, RunParked
from tests.support.daemon import serve
from tests.support.project import HELPERS
from tests.support.sandbox import until

EXAMPLES = Path(__file__).parents[2] / "examples"

APP = """
@tool(idempotent=True, queue="one")
def guarded(name: str) -> str:
    note(f"in {name}")
    hold(f"gate-{name}")
    return name

@tool(idempotent=True, queue="typo")
def read(number: int) -> int:
    note(f"read {number}")
    if number % 4 == 1 and not (HERE / "mended").exists():
        raise OSError("torn")
    return number

@actor
async def holder(ctx: Context, name: str) -> str:
    return await ctx.call(guarded, name)

@actor
async def item(ctx: Context, number: int) -> int:
    await ctx.call(pause, "gate" if number == 6 else ".")
    return await ctx.call(read, number)

@actor
async def batch(ctx: Context) -> list[int]:
    return await ctx.map(item, range(10), limit=1, priority=2, group="g")

@actor
async def refund(ctx: Context) -> None:
    await ctx.call(effect.options(approval=True), "refund")
    raise ValueError("no such order")

@actor
async def clumsy(ctx: Context, run: dict) -> None:
    await ctx.call(effect, f"{run['id']} {run['user']}")
    await (await ctx.spawn(refund)).result()
"""


@pytest.fixture(params=["sqlite", "postgres"])
def box(request):
    url = request.getfixturevalue("database") if request.param == "postgres" else None
    sandbox = request.getfixturevalue("sandbox")
    sandbox.store = url or sandbox.store
    sandbox.app(HELPERS + APP)
    configure(sandbox, "[queues.one]\nconcurrency = 1")
    return sandbox


def configure(sandbox, text):
    (sandbox.folder / "perdure.toml").write_text(f'apps = ["app.py"]\n{text}')


def test_the_example_is_killed_halfway_and_one_retry_finishes_it(sandbox):
    out = sandbox.finish(sandbox.python(EXAMPLES / "batch" / "demo.py", 20)).stdout
    assert "killing the daemon" in out and "invoices: 16 invoices for 138 cents" in out
    assert re.findall(r"(\d+)\.txt: .*AgentError", out) == ["0007", "0011", "0015", "0019"]
    assert "invoices-retry: 20 invoices for 190 cents" in out and "took 4 model calls" in out


def test_a_batch_goes_on_after_a_kill_and_a_retry_reads_only_what_failed(box):
    daemon = serve(box)
    with box.client(execute=False) as client:
        client.start("batch", id="b")
        until(lambda: "at gate" in box.ledger())
        assert client.show("b")["progress"] == {"done": 4, "failed": 2, "total": 10}
        assert [each["queue"] for each in daemon.events("queue_unknown")] == ["typo"]
        box.kill_tree()
        box.open("gate")
        with serve(box):
            with pytest.raises(RunFailed, match="torn"):
                client.wait("b")
            assert len(client.list(parent="b", status="failed")) == 3
            box.open("mended")
            assert client.wait(client.retry("b")) == [*range(10)]
        assert client.verify()["problems"] == []
    reads = [int(line[5:]) for line in box.ledger() if line.startswith("read")]
    assert reads == [*range(10), 1, 5, 9]


def test_a_place_is_freed_when_its_holder_dies_and_the_wait_holds_no_process(box):
    with serve(box), box.client(execute=False) as client:
        client.start("holder", {"name": "a"}, id="a")
        until(lambda: "in a" in box.ledger())
        client.start("holder", {"name": "b"}, id="b")
        until(lambda: client.show("b")["status"] == "waiting")
        until(lambda: len(box.pids("actor")) == 1)
        box.kill("actor")
        until(lambda: "in b" in box.ledger())
        until(lambda: "a place in the queue 'one'" in client.show("a")["why"])
        assert box.ledger() == ["in a", "in b"]
        box.open("gate-a"), box.open("gate-b")
        assert [client.wait(id) for id in "ab"] == ["a", "b"]


def test_the_webhook_is_told_once_of_each_park_and_failure(box):
    posts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["text"])
            self.send_response(204)
            self.end_headers()

    target = json.dumps(f"{EXAMPLES}/alerts.py:alert")
    configure(box, f"on_parked = {target}\non_failed = {target}")
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook,
        box.client(execute=False) as client,
    ):
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        env = {"ALERT_URL": f"http://127.0.0.1:{hook.server_port}", "no_proxy": "127.0.0.1"}
        with serve(box, env=env):
            with pytest.raises(RunParked):
                client.run("refund", id="r")
            until(lambda: posts)
        with serve(box, env=env):
            client.approve("r")
            until(lambda: len(client.list(actor="alert", status="completed")) == 2)
        hook.shutdown()
        assert len(client.list()) == 3
    assert posts == ["refund r: approval", "refund r: ValueError: no such order"]


def test_what_goes_wrong_in_a_handler_starts_no_other(sandbox):
    sandbox.app(HELPERS + APP)
    configure(sandbox, 'on_parked = "holder"')
    assert "on_parked takes one argument, run" in sandbox.cli("serve", code=2).stderr
    configure(sandbox, 'on_parked = "clumsy"\non_failed = "clumsy"')
    with serve(sandbox), sandbox.client(user="ada") as ada, sandbox.client() as client:
        ada.start("refund", id="r")
        (child,) = until(lambda: client.list(status="parked"))
        client.approve(child["id"])
        until(lambda: len(client.list(status="failed")) == 2)
        assert len(client.list()) == 2 and sandbox.ledger() == ["r ada", "refund"]
