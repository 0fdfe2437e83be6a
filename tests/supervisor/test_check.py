"""`perdure check` against real runs and edited code."""

from pathlib import Path

import pytest

from actors import RunParked
from chaos.mock import MockAnthropic, tool_use
from supervisor._client import dry_spawner
from tests.support.project import in_background
from tests.support.sandbox import until

APP = """
note("import")

def look(to: str):
    note("reconcile")
    raise OSError("no telling")

@tool(reconcile=look)
def mail(to: str) -> str:
    note(f"mail {to}")
    if to == "lost":
        raise OutcomeUnknown
    return to

@actor
async def letters(ctx: Context, to: str) -> str:
    await ctx.call(mail, "ann")
    await ctx.gather(lambda ctx: ctx.call(mail, to), lambda ctx: ctx.now())
    return await ctx.receive()

@actor
async def loop(ctx: Context) -> int:
    async def turn(ctx: Context, count: int) -> int:
        return count + (await ctx.receive() if count == 2 else 1)

    return await ctx.iterate(turn, 0)
"""

AGENT = """
from actors.agent import Agent, Budget, Price

@tool
def add(a: int) -> int:
    note("add")
    return a + 1

sums = Agent(model="m", tools=[add], price=Price(10, 50), budget=Budget(max_tokens=90_000))
"""


def test_check_names_each_first_difference_and_does_nothing(sandbox, monkeypatch):
    app = sandbox.app(APP)
    daemon = sandbox.start("serve")
    until(lambda: sandbox.pids("journal"))
    with sandbox.client() as client, sandbox.client(user="eve") as eve:
        client.start(f"{app}:letters", {"to": "bob"}, id="waits")
        eve.start(f"{app}:loop", id="loops")
        with pytest.raises(RunParked):
            client.run(f"{app}:letters", {"to": "lost"}, id="doubts")
        until(lambda: len(eve.checkpoints("loops")) == 2)
        until(lambda: [e["kind"] for e in client.log("waits")].count("step_completed") == 3)
        assert client.check() == {"ok": True, "runs": 3, "problems": []}
        client.stop()
    sandbox.finish(daemon)
    with sandbox.client() as client:
        client.start(f"{app}:letters", {"to": "cy"}, id="new")
    until(lambda: not sandbox.processes())
    stored, ledger = Path(sandbox.store).read_bytes(), sandbox.ledger()

    def found(source, name="app.py", target=None):
        sandbox.app(source, name)
        with sandbox.client() as client:
            problems = client.check(target=target)["problems"]
        return {each["id"]: (each["reason"], each["step"]) for each in problems}

    edited = APP.replace("mail, to)", "mail, to.upper())").replace("count: int", "count: list")
    sandbox.app(edited)
    said = sandbox.cli("check", code=1).stdout
    assert "run 'waits' (diverged): mail (step 2.0.1) was recorded with other arguments" in said
    assert "run 'doubts' (diverged): mail (step 2.0.1)" in said
    assert "run 'loops' of user 'eve' (diverged): checkpoint 2 of step 1 no longer fits" in said
    assert "3 of 4 unfinished runs would not go on" in said
    assert sandbox.ledger() == [*ledger, "import"]
    assert found(APP, "next.py", f"{sandbox.folder}/next.py:letters") == {}
    broken = APP.replace('await ctx.call(mail, "ann")', "1 / 0")
    assert found(broken.replace("return await ctx.iterate(turn, 0)", "os._exit(3)")) == {
        "waits": ("diverged", "1"), "doubts": ("diverged", "1"),
        "new": ("failed", None), "loops": ("blocked", None),
    }  # fmt: skip
    sandbox.app("import no_such_module")
    with sandbox.client() as client:
        report = client.check()
    assert ["no_such_module" in each["detail"] for each in report["problems"]] == [True] * 4

    monkeypatch.setattr(dry_spawner, "REPLAY_S", 0.3)
    sandbox.app(APP.replace("return await ctx.iterate(turn, 0)", "hold('never')"))
    with sandbox.client(user="eve") as eve:
        assert "did not end within 0.3 s" in eve.check()["problems"][0]["detail"]
    assert set(sandbox.ledger()[len(ledger) :]) == {"import"}
    assert Path(sandbox.store).read_bytes() == stored
    assert (
        not Path(f"{sandbox.store}-wal").exists() or not Path(f"{sandbox.store}-wal").stat().st_size
    )


def test_forked_agent_checks_without_a_call_and_pays_only_for_new_turns(sandbox, monkeypatch):
    app = sandbox.app(AGENT)
    with MockAnthropic([tool_use("add", a=1), "two", "three"]) as mock, sandbox.client() as client:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        client.run(f"{app}:sums", {"prompt": "count"}, id="a")
        added = next(
            e for e in client.log("a") if (e["kind"], e["name"]) == ("step_completed", "add")
        )
        assert client.fork("a", at=added["seq"], new_id="b")["repeats"] == []
        assert client.show("b")["usage"]["tokens"] == 0
        assert client.show("b")["budget"]["max_tokens"] == 90_000
        client.run(f"{app}:sums", {"prompt": "on", "after": "a"}, id="c")
        client.fork("c", at=client.checkpoints("c")[0]["seq"], new_id="d")

        assert client.check() == {"ok": True, "runs": 2, "problems": []}
        assert len(mock.requests) == 3

        result = client.wait("b")
        assert (result["output"], result["usage"]["tokens"]) == ("two", mock.requests[3].tokens)
        assert mock.requests[3].messages == mock.requests[1].messages
        assert client.wait("d")["output"] == "three"
        assert (len(mock.requests), sandbox.ledger()) == (4, ["add"])
        assert client.verify()["problems"] == []


def test_a_run_that_diverges_counts_though_it_completes_during_the_check(sandbox):
    source = """
    @tool
    def greet(name: str) -> None: ...

    @actor
    async def main(ctx: Context) -> None:
        await ctx.call(greet, "{}")
        await ctx.receive()
    """
    old = sandbox.app(source.format("Ada"))
    new = sandbox.app(source.format("Bo") + '\n    note("importing"); hold("gate")', "new.py")
    with sandbox.client() as client:
        result = in_background(client.run, f"{old}:main", id="r")
        until(lambda: sandbox.show("r") and "step_completed" in str(client.log("r")))
        report = in_background(client.check, target=f"{new}:main")
        until(sandbox.ledger)
        client.send("r", "end")
        result.result(timeout=60)
        sandbox.open("gate")
        assert [each["reason"] for each in report.result(timeout=60)["problems"]] == ["diverged"]
