"""Forks of real runs. An agent's is in test_check.py, which has already paid for the SDK."""

import json

import pytest

from actors import RunFailed, RunParked, UsageError
from actors._journal.core.commands import Fork, Request
from actors._journal.handlers import dispatch
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores import address
from tests.support.sandbox import until

APP = """
@tool
def mail(to: str) -> str:
    note(f"mail {to} {idempotency_key()}")
    if to == "bob" and not (HERE / "mended").exists():
        raise OSError("the mail server is down")
    return to

@tool(approval=True)
def pay() -> str:
    return "paid"

@actor
async def letters(ctx: Context) -> list:
    token = ctx.uuid().hex
    await ctx.call(mail, f"{ctx.id}:{token}")
    await ctx.map(mail, ["bob", "cy"], limit=1)
    return [ctx.id, token]

@actor
async def payer(ctx: Context) -> str:
    return await ctx.call(pay)

@actor
async def helper(ctx: Context) -> str:
    return await ctx.call(mail, ctx.id)

@actor
async def adder(ctx: Context) -> list:
    me = ctx.id

    async def turn(ctx: Context, state: list):
        child, total = state
        number = await ctx.receive(int)
        if number == 0:
            return Done([await child.result(), total])
        await ctx.call(mail, f"{me}+{number}")
        return [child or await ctx.spawn(helper), total + number]

    return await ctx.iterate(turn, [None, 0])

@actor
async def oracle(ctx: Context) -> None:
    for answer in ("first", "second"):
        await ctx.reply(await ctx.receive(), answer)

@actor
async def asker(ctx: Context) -> str:
    return await ctx.ask("oracle", "well?")
"""


def seq_of(client, id, kind, nth=0):
    return [event["seq"] for event in client.log(id) if event["kind"] == kind][nth]


def test_failed_run_is_tried_again_without_its_prefix_and_outlives_its_source(sandbox):
    app = sandbox.app(APP)
    with sandbox.client() as client:
        with pytest.raises(RunFailed):
            client.run(f"{app}:letters", id="a")
        end = seq_of(client, "a", "run_failed")
        sandbox.open("mended")
        forked = sandbox.cli("fork", "a", "--at", end, "--id", "b")
        assert forked.stdout == "b\n"
        assert 'mail (step 2.0) with {"to": "bob"}' in forked.stderr
        assert "step 1" not in forked.stderr
        assert "perdure resume b" in forked.stderr
        id, token = client.wait("b")
        first, failed, _, again, _ = (line.split() for line in sandbox.ledger())
        assert (id, first[1], again[1]) == ("b", f"a:{token}", "bob")
        assert again[2] != failed[2]

        # A fork of a fork still replays the first id, and an open intent is taken afresh.
        made = client.fork("b", at=seq_of(client, "b", "step_started", 2))
        assert made["repeats"] == [{"step": "2.1", "name": "mail", "arguments": {"to": "cy"}}]
        assert client.wait(made["id"]) == [made["id"], token]
        assert len(sandbox.ledger()) == 6

        assert client.fork("a", at=end, new_id="b")["id"] == "b"
        for wrong, complaint in [
            ({"at": 1, "new_id": "b"}, "already exists"),
            ({"at": end + 1}, f"goes from 1 to {end}"),
            ({"at": "3"}, "must be the seq"),
            ({"at": 1, "target": f"{app}:payer"}, "belongs to the actor 'letters'"),
        ]:
            with pytest.raises(UsageError, match=complaint):
                client.fork("a", **wrong)
        assert len(client.list()) == 3
    until(lambda: not sandbox.processes())

    store = address.parse(sandbox.store).open(write=True)
    command = Fork("", "a", end, "c", "nonce")
    with store.transaction(write=True):
        run = dispatch.apply(Transaction(store, 1.0), Request(1, command)).run
        store.execute("DELETE FROM events WHERE pos < ?", (2 << 32,))
        store.execute("DELETE FROM runs WHERE id = 'a'")
        assert dispatch.apply(Transaction(store, 2.0), Request(1, command, True)).run == run
    store.close()
    assert json.loads(sandbox.cli("resume", "c", "--json").stdout) == ["c", token]
    with sandbox.client() as client:
        assert client.verify()["problems"] == []


def test_fork_takes_along_its_loop_state_mail_and_children_and_asks_again(sandbox):
    app = sandbox.app(APP)
    with sandbox.client() as client:
        client.start(f"{app}:adder", id="a")
        for number in (1, 2, 3, 4, 0):
            client.send("a", number)
        assert client.wait("a") == ["a/1.i0.3", 10]
        early = client.fork("a", at=seq_of(client, "a", "message", 1), new_id="early")
        assert [call["run"] for call in early["repeats"] if "run" in call] == ["a/1.i0.3"]
        client.send("early", 0)
        assert client.wait("early") == ["early/1.i0.3", 3]

        before = len(sandbox.ledger())
        client.fork("a", at=client.checkpoints("a")[2]["seq"], new_id="b")
        assert client.show("b")["unread"] == 2
        assert client.log("b")[0]["info"]["needs"] == ["a/1.i0.3"]
        assert client.wait("b") == ["a/1.i0.3", 10]
        assert [each["iteration"] for each in client.checkpoints("b")] == [3, 4, 5]
        # Here the copied checkpoint is superseded, and `me` must still be what it was.
        client.fork("b", at=client.checkpoints("b")[-1]["seq"] - 1, new_id="c")
        assert client.wait("c") == ["a/1.i0.3", 10]
        assert [line.split()[1] for line in sandbox.ledger()[before:]] == ["a+4"]

        client.start(f"{app}:oracle", id="oracle")
        assert client.run(f"{app}:asker", id="q") == "first"
        assert client.fork("q", at=seq_of(client, "q", "reply"), new_id="q1")["repeats"] == []
        made = client.fork("q", at=seq_of(client, "q", "step_completed"), new_id="q2")
        assert made["repeats"] == [{"step": "1", "name": "ctx.ask", "arguments": {"to": "oracle"}}]
        assert (client.wait("q1"), client.wait("q2")) == ("first", "second")

        with pytest.raises(RunParked):
            client.run(f"{app}:payer", id="p")
        client.approve("p")
        client.fork("p", at=client.show("p")["events"], new_id="p1")
        with pytest.raises(RunParked, match="needs approval"):
            client.wait("p1")
        assert client.verify()["problems"] == []
