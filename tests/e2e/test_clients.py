"""Several clients share a store, and a careless script gets one clear error."""

import json
import threading

import pytest

from actors import UsageError
from supervisor import api
from tests.support.project import in_background
from tests.support.sandbox import until

SLOW = """
import uuid

@tool
def draw() -> str:
    note("drawn")
    hold("gate")
    return uuid.uuid4().hex

@actor
async def lottery(ctx: Context) -> str:
    return await ctx.call(draw)
"""


def test_ten_clients_that_start_one_id_and_a_supervisor_at_once_share_one_run(sandbox):
    target = f"{sandbox.app(SLOW)}:lottery"
    together = threading.Barrier(10)

    def start():
        with sandbox.client() as client:
            together.wait()
            return client.run(target, id="once")

    calls = [in_background(start) for _ in range(10)]
    until(sandbox.ledger)
    late = sandbox.start("run", target, "--id", "once", "--json")
    assert len(sandbox.pids("actor")) == 1
    sandbox.open("gate")

    results = {call.result(timeout=120) for call in calls}
    assert results == {json.loads(sandbox.finish(late).stdout)}
    assert sandbox.ledger() == ["drawn"]
    assert sandbox.show("once")["attempt"] == 1


def test_ten_starts_of_one_id_on_a_live_supervisor_share_one_run(sandbox):
    target = f"{sandbox.app(SLOW)}:lottery"
    sandbox.open("gate")
    with sandbox.client() as client:
        other = client.run(target, id="other")
        calls = [in_background(client.run, target, id="once") for _ in range(10)]
        results = {call.result(timeout=120) for call in calls}

    assert len(results - {other}) == len(results) == 1
    assert sandbox.ledger() == ["drawn", "drawn"]


def test_a_script_without_the_main_guard_gets_one_error_and_no_fork_loop(sandbox):
    script = sandbox.app("""
        from supervisor.api import run

        @actor
        async def hello(ctx: Context) -> str:
            return "hello"

        note("imported")
        print(run(hello, id="unguarded"))
    """)
    done = sandbox.finish(sandbox.python(script), code=1)

    assert done.stdout == ""
    assert done.stderr.count('if __name__ == "__main__"') == 1
    assert sandbox.ledger() == ["imported", "imported"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("def broken(:", "SyntaxError"),
        ("sys.exit(7)", "SystemExit"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
    ],
    ids=["missing_module", "syntax", "exits", "dies"],
)
def test_an_app_that_fails_to_import_gets_one_error_and_leaves_no_run(sandbox, source, cause):
    app = sandbox.app(f"note('imported')\n{source}\n")
    with sandbox.client() as client:
        with pytest.raises(UsageError, match=cause) as raised:
            client.run(f"{app}:main", id="broken")
        assert client.list() == []

    assert "app.py" in str(raised.value)
    assert len(sandbox.ledger()) <= 10


def test_scripts_keep_their_own_environment_and_outlive_each_other(sandbox):
    script = sandbox.app("""
        from supervisor.api import run

        AT_IMPORT = os.environ["WHO"]

        @tool
        def look() -> list[str | None]:
            note(os.environ["WHO"])
            hold(os.environ["WHO"])
            return [AT_IMPORT, os.environ["WHO"], os.environ.get("FIRST_SECRET")]

        @actor
        async def whoami(ctx: Context) -> str:
            seen = await ctx.call(look)
            return f"{seen[0]} {seen[1]} {seen[2]}"

        if __name__ == "__main__":
            print(run(whoami, id=AT_IMPORT))
    """)
    unread = "never-read-by-any-tool"
    first = sandbox.python(script, env={"WHO": "first", "FIRST_SECRET": "mine", "API_KEY": unread})
    until(sandbox.ledger)
    second = sandbox.python(script, env={"WHO": "second"})
    until(lambda: sandbox.ledger() == ["first", "second"])

    sandbox.open("first")
    assert sandbox.finish(first).stdout == "first first mine\n"
    sandbox.open("second")
    assert sandbox.finish(second).stdout == "second second None\n"
    assert sandbox.show("second")["attempt"] == 1

    until(lambda: not sandbox.processes())
    files = [path for path in sandbox.folder.rglob("*") if path.is_file()]
    assert [path for path in files if unread.encode() in path.read_bytes()] == []


def test_api_run_gives_the_run_its_id_user_and_options(sandbox):
    target = f"{sandbox.app(SLOW)}:lottery"
    sandbox.open("gate")
    drawn = api.run(target, id="once", store=sandbox.store, user="ann", queue="draws")
    shown = sandbox.show("once", user="ann")
    assert (shown["result"], shown["queue"]) == (drawn, "draws")
