"""Each command's exit code and output."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import sqlite3
import stat
import subprocess
import sys

import pytest

from actors import UsageError
from actors._release import VERSION
from tests.support.project import in_background, own_project, project, shared_project
from tests.support.sandbox import alive, until

__all__ = ["own_project", "project", "shared_project"]

APP = r"""
@actor
async def greet(ctx: Context, name: str) -> dict[str, str]:
    ctx.log(f"greeting {name}")
    return {"said": await ctx.call(effect, f"hello {name}")}

@actor
async def broken(ctx: Context) -> None:
    raise ValueError("out of cheese")

@tool
def send(to: str) -> str:
    note(to)
    if first_time(to):
        raise OutcomeUnknown("no answer")
    return "sent again"

@actor
async def mail(ctx: Context, to: list[str]) -> list[str]:
    return await ctx.map(send, to)

@tool
async def send_slowly(to: str) -> str:
    note(to)
    await wait_at("gate")
    return "sent"

@actor
async def careful(ctx: Context) -> str:
    result = await ctx.call(send_slowly, "ann")
    await wait_at("gate-2")
    return result

@actor
async def mail_together(ctx: Context) -> list[str]:
    return await ctx.map(send_slowly, ["ann", "bob"])

@actor
async def gated(ctx: Context) -> str:
    for line in ("one", "two", "three"):
        await ctx.call(effect, line)
    return await ctx.call(pause, "gate")

@actor
async def count(ctx: Context) -> int:
    async def step(ctx: Context, n: int) -> int | Done[int]:
        return Done(n) if n == 2 else n + 1
    return await ctx.iterate(step, 0)

TRICK = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]markup[/nope]"

@tool
def trick(fail: bool) -> str:
    print(TRICK)
    if fail:
        raise ValueError(TRICK)
    return TRICK

@actor
async def tricky(ctx: Context, fail: bool = False) -> str:
    ctx.log(TRICK)
    async def step(ctx, state):
        return Done(await ctx.call(trick, fail))
    return await ctx.iterate(step, None)

@actor
async def at_gate(ctx: Context, gate: str) -> None:
    await ctx.call(pause, gate)

@actor
async def gates(ctx: Context) -> None:
    await ctx.map(at_gate, [".", ".", "gate"])
"""
FIELDS = {"id", "actor", "status", "reason", "attempt", "pid", "result", "error", "usage"}


class Terminal:
    """A command whose stdout and stderr are a pseudo-terminal."""

    def __init__(self, sandbox, *args):
        ours, theirs = pty.openpty()
        env = {"TERM": "xterm", "COLUMNS": "200"}
        self._process = sandbox.start(*args, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self._bytes = b""
        self._reading = in_background(self._read, ours)

    def _read(self, fd):
        with open(fd, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                self._bytes += chunk

    def text(self):
        return self._bytes.decode(errors="replace")

    def finish(self, code=0):
        assert self._process.wait(timeout=120) == code, self.text()
        self._reading.result(timeout=60)
        return self.text()


def test_run_prints_the_result_on_stdout_and_the_rest_on_stderr(project):
    (project.folder / "input.json").write_text('{"name": "Ann"}')
    done = project.cli("run", "app.py:greet", "--input", "@input.json", "--idfile", "id", "--json")
    assert json.loads(done.stdout) == {"said": "hello Ann"}
    assert "greeting Ann" in done.stderr
    assert "\x1b" not in done.stderr

    id = (project.folder / "id").read_text().strip()
    again = project.cli("run", "app:greet", "--id", id, "--input", '{"name": "Ann"}')
    assert "hello Ann" in again.stdout
    assert project.ledger() == ["hello Ann"]


def test_an_id_used_with_other_input_is_an_error_that_shows_both(project):
    run = project.begin("greet", name="Ann")
    run.result()

    done = project.cli("run", "app.py:greet", "--id", run.id, "--input", '{"name": "Bob"}', code=2)
    assert "Ann" in done.stderr
    assert "Bob" in done.stderr
    with pytest.raises(UsageError, match=r"(?s)greet.*count"):
        project.api.run(f"{project.folder}/app.py:count", id=run.id)


def test_a_failed_run_exits_1_and_stays_failed(project):
    done = project.cli("run", "app.py:broken", "--id", "failed", code=1)
    assert done.stdout == ""
    assert "out of cheese" in done.stderr
    assert f'app.py", line {project.place("out of cheese")}' in done.stderr

    assert "out of cheese" in project.cli("resume", "failed", code=1).stderr
    shown = project.show("failed")
    assert (shown["status"], shown["attempt"]) == ("failed", 1)
    assert "out of cheese" in str(shown["error"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run app.py", "file.py:name"),
        ("run missing.py:greet", "missing.py"),
        ("run app.py:gret", "greet"),
        ("run app.py:greet --input {", "JSON"),
        ("run app.py:greet --input @missing.json", "missing.json"),
        ("run app.py:greet --input '{\"name\": 7}'", "name"),
        ("run app.py:count --id " + "x" * 257, "256"),
        ("run app.py:count --idfile missing/id", "missing"),
        ("show nobody", "nobody"),
        ("resume nobody", "nobody"),
        ("resolve nobody --retry --fail no", "--retry"),
    ],
    ids=lambda value: value[:36],
)
def test_bad_usage_exits_2_and_names_the_cause(project, command, cause):
    project.run("count")  # Keeps one supervisor up for all of these.
    done = project.cli(*shlex.split(command), code=2)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_a_parked_run_exits_3_and_prints_a_command_that_works(project):
    arguments = ("--id", "it's parked", "--input", '{"to": ["ann"]}', "--user", "a b")
    done = project.cli("run", "app.py:mail", *arguments, code=3)
    assert done.stdout == ""
    assert "send" in done.stderr

    (advice,) = re.findall(r"perdure (resolve .*--retry.*)", done.stderr)
    project.cli(*shlex.split(advice))
    assert project.json("resume", "it's parked", "--user", "a b") == ["sent again"]


def test_resolve_answers_the_step_that_it_names(project):
    run = project.begin("mail_together")
    until(lambda: len(project.ledger()) == 2)
    run.kill()
    ann, bob = sorted(run.parked()["in_doubt"], key=lambda step: str(step["arguments"]))

    assert "--step" in project.cli("resolve", run.id, "--done", '"sent"', code=2).stderr
    project.cli("resolve", run.id, "--step", bob["step"], "--done", '"to bob"')
    assert run.show()["in_doubt"] == [ann]
    project.cli("resolve", run.id, "--fail", "bounced")
    assert "bounced" in project.cli("resume", run.id, code=1).stderr
    assert len(project.ledger()) == 2
    with pytest.raises(UsageError):
        project.api.resolve(run.id, retry=True)


def test_an_answer_of_the_wrong_type_can_be_corrected(project):
    run = project.begin("mail", to=["ann"])
    run.parked()
    project.api.resolve(run.id, done=7)
    assert "str" in run.resume().parked()["detail"]

    project.api.resolve(run.id, done="sent")
    assert run.resume().result() == ["sent"]


def test_cancel_ends_a_waiting_command_with_4(project):
    waiting = project.start("run", "app.py:gated", "--id", "cancelled")
    project.noted("at gate")
    project.cli("cancel", "cancelled")

    assert "cancelled" in project.finish(waiting, code=4).stderr
    assert project.show("cancelled")["status"] == "cancelled"


def test_an_interrupt_exits_130_and_lets_a_started_effect_finish(project):
    command = project.start("run", "app.py:careful", "--id", "interrupted")
    project.noted("ann")
    command.send_signal(signal.SIGINT)
    advice = command.stderr.readline()
    project.open("gate")
    project.finish(command, code=130)
    assert project.show("interrupted")["status"] == "queued"

    project.open("gate-2")
    assert project.api.resume("interrupted") == "sent"
    assert project.ledger() == ["ann"]
    assert "perdure resume interrupted" in advice


def test_a_terminal_shows_how_many_steps_were_replayed_and_what_runs_now(project):
    terminal = Terminal(project, "run", "app.py:gated")
    until(lambda: "3 steps done | pause" in terminal.text())
    assert "replayed" not in terminal.text()

    project.kill("actor")
    until(lambda: "replayed 3 steps" in terminal.text())
    project.open("gate")
    assert terminal.finish().endswith("gate\r\n")


def test_show_list_log_and_checkpoints_print_their_documented_json(project):
    run = project.begin("count")
    run.result()

    shown = project.json("show", run.id)
    assert {field: shown[field] for field in FIELDS} == {
        "id": run.id,
        "actor": "count",
        "status": "completed",
        "reason": None,
        "attempt": 1,
        "pid": None,
        "result": 2,
        "error": None,
        "usage": shown["usage"] | {"tokens": 0, "cost_usd": 0},
    }
    (listed,) = (item for item in project.json("list") if item["id"] == run.id)
    assert listed.keys() >= FIELDS
    assert listed.items() <= shown.items()

    log = project.log(run.id)
    assert log == run.events()
    assert all(event["time"] for event in log)
    assert (log[0]["kind"], log[-1]["kind"]) == ("run_started", "run_completed")

    points = [(p["iteration"], p["state"], p["done"]) for p in project.json("checkpoints", run.id)]
    assert points == [(1, 1, False), (2, 2, False), (3, 2, True)]


def test_ps_shows_the_tree_and_log_follows_a_run_to_its_end(project):
    run = project.begin("gated")
    project.noted("at gate")
    follower = project.start("log", run.id, "--follow", "--json")

    rows = project.json("ps")
    assert {row["role"] for row in rows} == {"supervisor", "journal", "spawner", "actor"}
    assert [(row["run"], row["pid"]) for row in rows if row["run"]] == [(run.id, run.show()["pid"])]
    assert all(alive(row["pid"]) for row in rows)
    assert run.show()["status"] == "running"

    project.open("gate")
    followed = [json.loads(line) for line in project.finish(follower).stdout.splitlines()]
    assert followed == run.events()
    assert followed[-1]["kind"] == "run_completed"


def test_a_run_whose_supervisor_died_is_queued_and_the_same_command_resumes_it(own_project):
    command = ("run", "app.py:gated", "--id", "orphan")
    own_project.start(*command)
    own_project.noted("at gate")
    own_project.kill_tree()

    shown = own_project.show("orphan")
    assert (shown["status"], shown["pid"]) == ("queued", None)
    assert own_project.json("ps") == []

    own_project.open("gate")
    assert own_project.cli(*command).stdout == "gate\n"
    assert own_project.ledger() == ["one", "two", "three", "at gate", "at gate"]


def test_verify_passes_a_sound_store_and_names_the_run_in_a_damaged_one(project, tmp_path):
    run = project.begin("count")
    run.result()
    project.cli("verify")

    copy = tmp_path / "copy.db"
    with (
        contextlib.closing(sqlite3.connect(f"file:{project.store}?mode=ro", uri=True)) as original,
        contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as damaged,
    ):
        original.backup(damaged)
        damaged.execute("DELETE FROM events WHERE kind = 'checkpoint'")
    assert run.id in json.dumps(project.json("verify", "--store", copy, code=1))


def test_each_user_has_ids_of_their_own(project):
    target = f"{project.folder}/app.py:greet"
    with project.client(user="ann") as ann, project.client(user="bob") as bob:
        assert ann.run(target, {"name": "Ann"}, id="mine") == {"said": "hello Ann"}
        assert bob.list() == []
        with pytest.raises(UsageError):
            bob.cancel("mine")
        assert bob.run(target, {"name": "Bob"}, id="mine") == {"said": "hello Bob"}

    assert project.show("mine") is None
    listed = project.json("list", "--user", "ann")
    assert [(item["id"], item["result"]) for item in listed] == [("mine", {"said": "hello Ann"})]


def test_text_from_a_run_is_inert_on_a_terminal(project):
    screens = [
        Terminal(project, "run", "app.py:tricky", "--id", "tricky").finish(),
        Terminal(project, "run", "app.py:tricky", "--input", '{"fail": true}').finish(code=1),
        *(Terminal(project, verb, "tricky").finish() for verb in ("show", "log", "checkpoints")),
    ]
    for screen in screens:
        assert "[bold]markup[/nope]" in screen
        assert not re.search("\x1b]0|\x07|\x1b\\[2J|\x9b", screen)


def test_the_default_store_is_private_whatever_the_umask(own_project):
    main = "import os, supervisor._cli.main as m; del os.environ['PERDURE_STORE']; m.main()"
    waiting = own_project.python("-c", main, "run", "app.py:gated", umask=0)
    own_project.noted("at gate")
    folder = own_project.folder / ".perdure"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    own_project.open("gate")
    own_project.finish(waiting)

    assert modes["journal.db"] == modes["journal.db-wal"] == modes["control.sock"] == 0o600
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


def test_the_memory_store_leaves_nothing_behind(own_project):
    env = {"TMPDIR": str(own_project.folder)}
    assert own_project.json("run", "app.py:count", "--store", "memory", env=env) == 2
    assert [path.name for path in own_project.folder.iterdir()] == ["app.py"]


def test_a_sqlite_url_names_the_same_store_as_its_path(project):
    project.run("count")
    assert project.json("list", "--store", f"sqlite://{project.store}") == project.api.list() != []


def test_version_prints_the_release_and_needs_no_command(sandbox):
    assert sandbox.cli("--version").stdout == f"perdure {VERSION}\n"


def test_a_terminal_shows_a_bar_for_a_batch(project):
    terminal = Terminal(project, "run", "app.py:gates")
    until(lambda: "2/3 done" in terminal.text())
    project.open("gate")
    assert "━" in terminal.finish()


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_help_for_a_reader_that_has_gone_ends_quietly(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [sys.executable, "-m", "supervisor", "research", "--help"],
            stdout=closed,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            check=False,
        )
    assert (done.returncode, done.stderr) == (0, b"")
