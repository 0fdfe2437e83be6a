"""Choosing among runs, by filter and by completion."""

import subprocess
import sys
from pathlib import Path

import pytest

from actors import UsageError
from supervisor.api import connect

APP = """
@actor
async def good(ctx: Context) -> None: ...

@actor
async def bad(ctx: Context) -> None:
    raise ValueError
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

    assert tab("perdure re") == ["resume", "research", "resolve", "reload"]
    assert tab("perdure show go") == ["good-1", "good-2"]
    assert tab("perdure list --status pa") == ["parked"]
