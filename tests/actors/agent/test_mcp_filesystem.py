"""A research script with the real filesystem server from npm, killed three times."""

import contextlib
import os
import shutil
from pathlib import Path

import psutil
import pytest

from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.support.sandbox import alive, until

MODULES = Path(__file__).parents[3] / ".ci" / "node" / "node_modules"
PACKAGE = "@modelcontextprotocol/server-filesystem"
ID = "harnesses-2026"

SCRIPT = '''
from datetime import timedelta

from actors.agent import Agent, Budget, MCPServer
from supervisor.api import run

@tool(idempotent=True)
def web_search(query: str) -> list[str]:
    """Search for pages."""
    note(f"search {query}")
    return ["one", "two"]

@tool(idempotent=True)
def fetch(url: str) -> str:
    """Read a page."""
    note(f"fetch {url}")
    if url == "two":
        hold("gate")
    return f"fact {url}"

researcher = Agent(
    "You are a research assistant.",
    model="claude-opus-4-7",
    tools=[web_search, fetch],
    mcp=[MCPServer.stdio("fs", "npx", ["-y", "@modelcontextprotocol/server-filesystem", "./notes"])],
    budget=Budget(max_tokens=500_000, max_cost_usd=20.0, max_wall_clock=timedelta(hours=2)),
)

if __name__ == "__main__":
    result = run(researcher, {"prompt": "..."}, id="harnesses-2026", store="journal.db")
    print(result.output, result.usage)
'''


@pytest.fixture
def notes(sandbox):
    """The server's folder, in a project where npx finds the server without asking a registry."""
    if not (shutil.which("npx") and (MODULES / PACKAGE).exists()):
        why = f"needs Node, and: npm install --prefix .ci/node --no-save {PACKAGE}"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)
    (sandbox.folder / "node_modules").symlink_to(MODULES)
    (sandbox.folder / "package.json").write_text("{}")
    (sandbox.folder / ".npmrc").write_text("offline=true\nupdate-notifier=false\ncache=.npm\n")
    (sandbox.folder / "notes").mkdir()
    return (sandbox.folder / "notes").resolve()


@pytest.fixture
def servers():
    """Server processes seen so far. They lack the sandbox's mark, so they are cleaned up here."""
    seen = []
    yield seen
    for process in seen:
        with contextlib.suppress(psutil.Error):
            process.kill()


def model(notes):
    """Takes notes on what its tools return. Making an edit twice would write its line twice."""
    path = str(notes / "notes.md")

    def answer(request):
        assert not any(result["is_error"] for result in request.results), request.results
        last = request.results[-1]["text"] if request.results else ""
        edit = tool_use(
            "fs__edit_file", path=path, edits=[{"oldText": "END", "newText": f"{last}\nEND"}]
        )
        return [
            tool_use("web_search", query="harnesses"),
            [tool_use("fs__write_file", path=path, content="END\n"), tool_use("fetch", url="one")],
            Reply(edit, faults=[Fault.hang()]),
            tool_use("fetch", url="two"),
            edit,
            tool_use("fs__read_text_file", path=str(notes / "slow")),
            edit,
            "The notes are written.",
        ][request.turn]

    return answer


def open_once_read(pipe):
    """The write end of a named pipe, or None until something is reading it."""
    with contextlib.suppress(OSError):
        return open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")


def test_the_research_script_survives_kills_in_a_model_call_a_tool_and_an_mcp_call(
    sandbox, notes, servers
):
    def mark(moment):
        """Leave a line that a second write_file would wipe out."""
        path = notes / "notes.md"
        path.write_text(path.read_text().replace("END", f"({moment})\nEND"))
        found = psutil.Process(sandbox.show(ID)["pid"]).children(recursive=True)
        assert found
        servers.extend(found)

    os.mkfifo(notes / "slow")
    script = sandbox.app(SCRIPT, "research.py")
    with MockAnthropic(model(notes)) as mock:
        first = sandbox.python(script, env=mock.env)

        def wait(condition):
            value = until(lambda: condition() or first.poll() is not None)
            assert first.poll() is None, first.communicate()
            return value

        wait(lambda: any(request.stalled for request in mock.requests))
        mark("killed in a model call")
        sandbox.kill("actor")

        wait(lambda: "fetch two" in sandbox.ledger())
        mark("killed in a tool")
        sandbox.kill("actor")
        sandbox.open("gate")

        with wait(lambda: open_once_read(notes / "slow")):
            mark("killed in an MCP call")
            sandbox.kill_tree()  # It misses the server, which stays busy until the next run sweeps.
            (notes / "slow").unlink()
            (notes / "slow").write_text("fact three")
            printed = sandbox.finish(sandbox.python(script, env=mock.env)).stdout
            assert not [process for process in servers if alive(process.pid)]

    assert "The notes are written." in printed
    assert (notes / "notes.md").read_text().splitlines() == [
        "(killed in a model call)",
        "fact one",
        "(killed in a tool)",
        "fact two",
        "(killed in an MCP call)",
        "fact three",
        "END",
    ]
    assert sandbox.ledger() == ["search harnesses", "fetch one", "fetch two", "fetch two"]
    assert [request.turn for request in mock.requests] == [0, 1, 2, 2, 3, 4, 5, 6, 7]
    assert sandbox.show(ID)["usage"]["cut_off_calls"] == 1
