"""Several clients share a store, and a careless script gets one clear error."""

import json
import threading

import pytest

from actors import UsageError
from tests.cases.rig import in_background
from tests.lab import until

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


def test_c2_ten_clients_that_start_one_id_and_a_supervisor_at_once_share_one_run(lab):
    target = f"{lab.app(SLOW)}:lottery"
    together = threading.Barrier(10)

    def start():
        with lab.client() as client:
            together.wait()
            return client.run(target, id="once")

    calls = [in_background(start) for _ in range(10)]
    until(lab.ledger)
    late = lab.start("run", target, "--id", "once", "--json")
    assert len(lab.pids("actor")) == 1
    lab.open("gate")

    results = {call.result(timeout=120) for call in calls}
    assert results == {json.loads(lab.finish(late).stdout)}
    assert lab.ledger() == ["drawn"]
    assert lab.show("once")["attempt"] == 1


def test_c2_ten_starts_of_one_id_on_a_live_supervisor_share_one_run(lab):
    target = f"{lab.app(SLOW)}:lottery"
    lab.open("gate")
    with lab.client() as client:
        other = client.run(target, id="other")
        calls = [in_background(client.run, target, id="once") for _ in range(10)]
        results = {call.result(timeout=120) for call in calls}

    assert len(results - {other}) == len(results) == 1
    assert lab.ledger() == ["drawn", "drawn"]


def test_c16_a_script_without_the_main_guard_gets_one_error_and_no_fork_loop(lab):
    script = lab.app("""
        from supervisor.api import run

        @actor
        async def hello(ctx: Context) -> str:
            return "hello"

        note("imported")
        print(run(hello, id="unguarded"))
    """)
    done = lab.finish(lab.python(script), code=1)

    assert done.stdout == ""
    assert done.stderr.count('if __name__ == "__main__"') == 1
    assert lab.ledger() == ["imported", "imported"]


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
def test_c16_an_app_that_fails_to_import_gets_one_error_and_leaves_no_run(lab, source, cause):
    app = lab.app(f"note('imported')\n{source}\n")
    with lab.client() as client:
        with pytest.raises(UsageError, match=cause) as raised:
            client.run(f"{app}:main", id="broken")
        assert client.list() == []

    assert "app.py" in str(raised.value)
    assert len(lab.ledger()) <= 10


def test_c17_scripts_keep_their_own_environment_and_outlive_each_other(lab):
    script = lab.app("""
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
    first = lab.python(script, env={"WHO": "first", "FIRST_SECRET": "mine", "API_KEY": unread})
    until(lab.ledger)
    second = lab.python(script, env={"WHO": "second"})
    until(lambda: lab.ledger() == ["first", "second"])

    lab.open("first")
    assert lab.finish(first).stdout == "first first mine\n"
    lab.open("second")
    assert lab.finish(second).stdout == "second second None\n"
    assert lab.show("second")["attempt"] == 1

    until(lambda: not lab.processes())
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    assert [path for path in files if unread.encode() in path.read_bytes()] == []
