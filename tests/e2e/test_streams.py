"""Streams and chats, with real processes and real kills."""

import asyncio
import json
import signal
import threading

import pytest

from chaos._checkers import streams
from chaos.mock import MockAnthropic, Reply, tool_use
from supervisor.api import connect_async
from tests.support.agent_project import Terminal
from tests.support.project import in_background
from tests.support.sandbox import until

APP = """
from actors.agent import Agent

@tool(approval=Approval())
def refund(cents: int) -> str:
    current_run().emit("paying")
    return f"refunded {cents}"

helpdesk = Agent(model="claude-opus-4-7", tools=[refund], chat=True)
"""


def last_said(request):
    return request.messages[-1]["content"][0].get("text")


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_readers_miss_nothing_through_kills_in_mid_answer(engine, request, monkeypatch):
    database = engine == "postgres" and request.getfixturevalue("database")
    sandbox, go = request.getfixturevalue("sandbox"), threading.Event()
    sandbox.store = database or sandbox.store
    target = f"{sandbox.app(APP)}:helpdesk"

    def script(asked):
        if last_said(asked) == "refund":
            return tool_use("refund", cents=5)
        return Reply(f"This is try {asked.attempt}, and it is long enough to be cut.", pause=go)

    def serve():
        daemon = sandbox.start("serve", env=mock.env | {"PERDURE_HOST": "worker"})
        assert any('"ready"' in line for line in daemon.stderr)
        return daemon

    async def read():
        async with connect_async(store=sandbox.store) as client:
            async for item in client.stream("c"):
                seen.append(item)

    def await_text(words):
        until(lambda: any(x["kind"] == "text" and words in x["value"] for x in seen))

    def kill(role):
        with monkeypatch.context() as worker:
            worker.setenv("PERDURE_HOST", "worker")
            sandbox.kill(role)

    seen = []
    monkeypatch.setenv("PERDURE_HOST", "web")  # On PostgreSQL, that is another host.
    with MockAnthropic(script) as mock, sandbox.client() as client:
        serve()
        sandbox.cli("send", "c", '"hi"', "--start", target, env={"PERDURE_HOST": "worker"})
        reader, command = in_background(lambda: asyncio.run(read())), sandbox.start("stream", "c")
        printed = [command.stdout.readline()]
        await_text("try 1")
        kill("journal")
        kill("actor")
        await_text("try 2")
        kill("supervisor")
        daemon = serve()
        await_text("try 3")
        go.set()
        client.send("c", "refund")
        until(lambda: any(item["kind"] == "approval" for item in seen))
        client.approve("c", by="ada", arguments={"cents": 4})
        until(lambda: [item["kind"] for item in seen].count("reply") == 2)
        client.cancel("c")
        reader.result(timeout=60)
        printed += command.stdout
        sandbox.finish(command)
        for items in (seen, [*map(json.loads, printed)], [*client.stream("c")]):
            assert list(streams.problems(items, client.log("c"))) == []
        assert [x["value"]["result"] for x in seen if x["kind"] == "tool_finished"] == [
            "refunded 4"
        ]
        assert [item["kind"] for item in seen].count("reset") >= 2
        assert client.verify()["ok"]
    daemon.terminate()
    sandbox.finish(daemon)


def test_chat_at_a_terminal_streams_stops_asks_and_comes_back(sandbox):
    def script(asked):
        said = last_said(asked)
        if said == "ramble":
            return Reply("On and on and on it goes.", pause=threading.Event())
        return tool_use("refund", cents=5) if said == "refund" else f"re: {said}\x1b[2J"

    command = ("chat", f"{sandbox.app(APP)}:helpdesk", "--id", "c")
    with MockAnthropic(script) as mock:
        sandbox.env |= mock.env
        (lines := sandbox.folder / "lines").write_bytes("\ufeffZo\u00eb\r\n\r\ntwo".encode())
        with sandbox.client() as client, lines.open() as stdin:
            piped = sandbox.cli(*command, stdin=stdin)
            assert piped.stdout == "re: Zo\u00eb\\x1b[2J\nre: two\\x1b[2J\n"
            terminal = Terminal(sandbox, *command)
            terminal.type("ramble")
            until(lambda: "On and on" in terminal.text())
            terminal._process.send_signal(signal.SIGINT)
            until(lambda: client.show("c")["usage"]["cut_off_calls"])
            terminal.type("refund")
            until(lambda: "approve?" in terminal.text())
            terminal.type("y")
            until(lambda: "re: None" in terminal.text())
            terminal.type("\x04")
            screen = terminal.finish()
    assert screen.count("re: two") == screen.count("re: None") == 1
    assert "> Zo\u00eb" in screen and "\x1b[2J" not in screen


def test_a_piped_chat_says_that_it_stopped_at_the_approval_of_a_child(sandbox):
    app = sandbox.app("""
        @tool(approval=True)
        def refund(): ...

        @actor
        async def clerk(ctx):
            await ctx.sleep(2.5)  # By then its parent has given up its process.
            await ctx.call(refund)

        @actor
        async def desk(ctx):
            await ctx.receive()
            await (await ctx.spawn(clerk)).result()
    """)
    (lines := sandbox.folder / "lines").write_text("one\ntwo\n")
    with lines.open() as stdin:
        said = sandbox.cli("chat", f"{app}:desk", "--id", "c", stdin=stdin, code=3).stderr
    assert "was not sent" in said and "perdure approve c/2" in said
