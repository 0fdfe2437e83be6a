"""An agent with the protocol's reference server from npm, over stdio and HTTP, with kills."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.support.sandbox import until

PACKAGE = "@modelcontextprotocol/server-everything"
PROGRAM = Path(__file__).parents[3] / ".ci/node/node_modules" / PACKAGE / "dist/index.js"

# The server would listen on every interface, so it is made to take a loopback socket of ours.
ON_OUR_SOCKET = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (_, ready) {
    return listen.call(this, { fd: Number(process.env.LISTENER) }, ready);
};
"""

SCRIPT = """
from actors.agent import Agent, MCPServer
from supervisor.api import run

env = {{"TEST_SANDBOX": os.environ["TEST_SANDBOX"]}}
servers = [MCPServer.stdio("pipe", "node", [{program!r}], env=env), MCPServer.http("web", {url!r})]
agent = Agent(model="claude-opus-4-7", mcp=servers)

if __name__ == "__main__":
    print(run(agent, {{"prompt": "go"}}, id="r", store="journal.db").output)
"""


class WebServer:
    def __init__(self, sandbox, listener):
        self.sandbox, self.listener = sandbox, listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        (sandbox.folder / "listen.cjs").write_text(ON_OUR_SOCKET)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            ["node", "--require", self.sandbox.folder / "listen.cjs", PROGRAM, "streamableHttp"],
            env={"PATH": os.environ["PATH"], "LISTENER": str(self.listener.fileno())},
            pass_fds=[self.listener.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        said = self.process.stderr.readline()
        sockets = psutil.Process(self.process.pid).net_connections()
        if b"listening" not in said or {each.laddr.ip for each in sockets} != {"127.0.0.1"}:
            self.kill()
            pytest.fail(f"the server did not start on loopback alone: {said} {sockets}")

    def kill(self):
        with self.process:
            self.process.kill()


@pytest.fixture
def web(sandbox):
    if not (shutil.which("node") and PROGRAM.exists()):
        why = f"needs Node and {PACKAGE}, which .ci/run installs"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        server = WebServer(sandbox, listener)
        stack.callback(server.kill)
        yield server


def both(tool, **arguments):
    return [tool_use(f"{server}__{tool}", **arguments) for server in ("pipe", "web")]


def test_a_run_outlives_a_restart_of_the_server_and_its_own_kill(sandbox, web):
    def answer(request):
        if request.turn == 1:
            web.kill()
            web.start()
        return [
            both("get-sum", a=2, b=3),
            both("toggle-subscriber-updates"),  # At most once, and a repeat would say "Stopped".
            Reply([*both("get-tiny-image"), *both("get-sum", a="two")], faults=[Fault.hang()]),
            "All done.",
        ][request.turn]

    script = sandbox.app(SCRIPT.format(program=str(PROGRAM), url=web.url), "everything.py")
    with MockAnthropic(answer) as mock:
        program = sandbox.python(script, env=mock.env)
        until(lambda: any(each.stalled for each in mock.requests) or program.poll() is not None)
        assert program.poll() is None, program.communicate()
        sandbox.kill("actor")
        assert "All done." in sandbox.finish(program).stdout

    assert [request.turn for request in mock.requests] == [0, 1, 2, 2, 3]
    first, sums, _, toggles, last = mock.requests
    offered = {tool["name"]: tool["description"] for tool in first.body["tools"]}
    assert not [name for name in offered if "simulate-research-query" in name]  # It needs a task.
    instructions = (PROGRAM.parent / "docs/instructions.md").read_text().strip()
    assert [name for name in offered if instructions in offered[name]] == [
        "pipe__echo",
        "web__echo",
    ]
    assert [result["text"] for result in sums.results] == ["The sum of 2 and 3 is 5."] * 2
    assert [result["text"].split()[0] for result in toggles.results] == ["Started"] * 2
    assert [result["is_error"] for result in last.results] == [False, False, True, True]
    assert str(last.body["messages"][-1]).count("image/png") == 2
