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

import pytest

from actors import UsageError
from tests.cases.rig import in_background, own_rig, rig, shared_rig
from tests.lab import alive, until

__all__ = ["own_rig", "rig", "shared_rig"]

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
"""
FIELDS = {"id", "actor", "status", "reason", "attempt", "pid", "result", "error", "usage"}


class Terminal:
    """A command whose stdout and stderr are a pseudo-terminal."""

    def __init__(self, lab, *args):
        ours, theirs = pty.openpty()
        env = {"TERM": "xterm", "COLUMNS": "200"}
        self._process = lab.start(*args, stdout=theirs, stderr=theirs, env=env)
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


def test_run_prints_the_result_on_stdout_and_the_rest_on_stderr(rig):
    (rig.folder / "input.json").write_text('{"name": "Ann"}')
    done = rig.cli("run", "app.py:greet", "--input", "@input.json", "--idfile", "id", "--json")
    assert json.loads(done.stdout) == {"said": "hello Ann"}
    assert "greeting Ann" in done.stderr
    assert "\x1b" not in done.stderr

    id = (rig.folder / "id").read_text().strip()
    again = rig.cli("run", "app:greet", "--id", id, "--input", '{"name": "Ann"}')
    assert "hello Ann" in again.stdout
    assert rig.ledger() == ["hello Ann"]


def test_an_id_used_with_other_input_is_an_error_that_shows_both(rig):
    run = rig.begin("greet", name="Ann")
    run.result()

    done = rig.cli("run", "app.py:greet", "--id", run.id, "--input", '{"name": "Bob"}', code=2)
    assert "Ann" in done.stderr
    assert "Bob" in done.stderr
    with pytest.raises(UsageError, match=r"(?s)greet.*count"):
        rig.api.run(f"{rig.folder}/app.py:count", id=run.id)


def test_a_failed_run_exits_1_and_stays_failed(rig):
    done = rig.cli("run", "app.py:broken", "--id", "failed", code=1)
    assert done.stdout == ""
    assert "out of cheese" in done.stderr
    assert f'app.py", line {rig.place("out of cheese")}' in done.stderr

    assert "out of cheese" in rig.cli("resume", "failed", code=1).stderr
    shown = rig.show("failed")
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
def test_bad_usage_exits_2_and_names_the_cause(rig, command, cause):
    rig.run("count")  # Keeps one supervisor up for all of these.
    done = rig.cli(*shlex.split(command), code=2)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_a_parked_run_exits_3_and_prints_a_command_that_works(rig):
    arguments = ("--id", "it's parked", "--input", '{"to": ["ann"]}', "--user", "a b")
    done = rig.cli("run", "app.py:mail", *arguments, code=3)
    assert done.stdout == ""
    assert "send" in done.stderr

    (advice,) = re.findall(r"perdure (resolve .*--retry.*)", done.stderr)
    rig.cli(*shlex.split(advice))
    assert rig.json("resume", "it's parked", "--user", "a b") == ["sent again"]


def test_resolve_answers_the_step_that_it_names(rig):
    run = rig.begin("mail_together")
    until(lambda: len(rig.ledger()) == 2)
    run.kill()
    ann, bob = sorted(run.parked()["in_doubt"], key=lambda step: str(step["arguments"]))

    assert "--step" in rig.cli("resolve", run.id, "--done", '"sent"', code=2).stderr
    rig.cli("resolve", run.id, "--step", bob["step"], "--done", '"to bob"')
    assert run.show()["in_doubt"] == [ann]
    rig.cli("resolve", run.id, "--fail", "bounced")
    assert "bounced" in rig.cli("resume", run.id, code=1).stderr
    assert len(rig.ledger()) == 2
    with pytest.raises(UsageError):
        rig.api.resolve(run.id, retry=True)


def test_an_answer_of_the_wrong_type_can_be_corrected(rig):
    run = rig.begin("mail", to=["ann"])
    run.parked()
    rig.api.resolve(run.id, done=7)
    assert "str" in run.resume().parked()["detail"]

    rig.api.resolve(run.id, done="sent")
    assert run.resume().result() == ["sent"]


def test_cancel_ends_a_waiting_command_with_4(rig):
    waiting = rig.start("run", "app.py:gated", "--id", "cancelled")
    rig.noted("at gate")
    rig.cli("cancel", "cancelled")

    assert "cancelled" in rig.finish(waiting, code=4).stderr
    assert rig.show("cancelled")["status"] == "cancelled"


def test_an_interrupt_exits_130_and_lets_a_started_effect_finish(rig):
    command = rig.start("run", "app.py:careful", "--id", "interrupted")
    rig.noted("ann")
    command.send_signal(signal.SIGINT)
    advice = command.stderr.readline()
    rig.open("gate")
    rig.finish(command, code=130)
    assert rig.show("interrupted")["status"] == "queued"

    rig.open("gate-2")
    assert rig.api.resume("interrupted") == "sent"
    assert rig.ledger() == ["ann"]
    assert "perdure resume interrupted" in advice


def test_a_terminal_shows_how_many_steps_were_replayed_and_what_runs_now(rig):
    terminal = Terminal(rig, "run", "app.py:gated")
    until(lambda: "3 steps done | pause" in terminal.text())
    assert "replayed" not in terminal.text()

    rig.kill("actor")
    until(lambda: "replayed 3 steps" in terminal.text())
    rig.open("gate")
    assert terminal.finish().endswith("gate\r\n")


def test_show_list_log_and_checkpoints_print_their_documented_json(rig):
    run = rig.begin("count")
    run.result()

    shown = rig.json("show", run.id)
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
    (listed,) = (item for item in rig.json("list") if item["id"] == run.id)
    assert listed.keys() >= FIELDS
    assert listed.items() <= shown.items()

    log = rig.log(run.id)
    assert log == run.events()
    assert all(event["time"] for event in log)
    assert (log[0]["kind"], log[-1]["kind"]) == ("run_started", "run_completed")

    points = [(p["iteration"], p["state"], p["done"]) for p in rig.json("checkpoints", run.id)]
    assert points == [(1, 1, False), (2, 2, False), (3, 2, True)]


def test_ps_shows_the_tree_and_log_follows_a_run_to_its_end(rig):
    run = rig.begin("gated")
    rig.noted("at gate")
    follower = rig.start("log", run.id, "--follow", "--json")

    rows = rig.json("ps")
    assert {row["role"] for row in rows} == {"supervisor", "journal", "spawner", "actor"}
    assert [(row["run"], row["pid"]) for row in rows if row["run"]] == [(run.id, run.show()["pid"])]
    assert all(alive(row["pid"]) for row in rows)
    assert run.show()["status"] == "running"

    rig.open("gate")
    followed = [json.loads(line) for line in rig.finish(follower).stdout.splitlines()]
    assert followed == run.events()
    assert followed[-1]["kind"] == "run_completed"


def test_a_run_whose_supervisor_died_is_queued_and_the_same_command_resumes_it(own_rig):
    command = ("run", "app.py:gated", "--id", "orphan")
    own_rig.start(*command)
    own_rig.noted("at gate")
    own_rig.kill_tree()

    shown = own_rig.show("orphan")
    assert (shown["status"], shown["pid"]) == ("queued", None)
    assert own_rig.json("ps") == []

    own_rig.open("gate")
    assert own_rig.cli(*command).stdout == "gate\n"
    assert own_rig.ledger() == ["one", "two", "three", "at gate", "at gate"]


def test_verify_passes_a_sound_store_and_names_the_run_in_a_damaged_one(rig, tmp_path):
    run = rig.begin("count")
    run.result()
    rig.cli("verify")

    copy = tmp_path / "copy.db"
    with (
        contextlib.closing(sqlite3.connect(f"file:{rig.store}?mode=ro", uri=True)) as original,
        contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as damaged,
    ):
        original.backup(damaged)
        damaged.execute("DELETE FROM events WHERE kind = 'checkpoint'")
    assert run.id in json.dumps(rig.json("verify", "--store", copy, code=1))


def test_each_user_has_ids_of_their_own(rig):
    target = f"{rig.folder}/app.py:greet"
    with rig.client(user="ann") as ann, rig.client(user="bob") as bob:
        assert ann.run(target, {"name": "Ann"}, id="mine") == {"said": "hello Ann"}
        assert bob.list() == []
        with pytest.raises(UsageError):
            bob.cancel("mine")
        assert bob.run(target, {"name": "Bob"}, id="mine") == {"said": "hello Bob"}

    assert rig.show("mine") is None
    listed = rig.json("list", "--user", "ann")
    assert [(item["id"], item["result"]) for item in listed] == [("mine", {"said": "hello Ann"})]


def test_text_from_a_run_is_inert_on_a_terminal(rig):
    screens = [
        Terminal(rig, "run", "app.py:tricky", "--id", "tricky").finish(),
        Terminal(rig, "run", "app.py:tricky", "--input", '{"fail": true}').finish(code=1),
        *(Terminal(rig, verb, "tricky").finish() for verb in ("show", "log", "checkpoints")),
    ]
    for screen in screens:
        assert "[bold]markup[/nope]" in screen
        assert not re.search("\x1b]0|\x07|\x1b\\[2J|\x9b", screen)


def test_the_default_store_is_private_whatever_the_umask(own_rig):
    main = "import os, supervisor._cli.main as m; del os.environ['PERDURE_STORE']; m.main()"
    waiting = own_rig.python("-c", main, "run", "app.py:gated", umask=0)
    own_rig.noted("at gate")
    folder = own_rig.folder / ".perdure"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    own_rig.open("gate")
    own_rig.finish(waiting)

    assert modes["journal.db"] == modes["journal.db-wal"] == modes["control.sock"] == 0o600
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


def test_the_memory_store_leaves_nothing_behind(own_rig):
    env = {"TMPDIR": str(own_rig.folder)}
    assert own_rig.json("run", "app.py:count", "--store", "memory", env=env) == 2
    assert [path.name for path in own_rig.folder.iterdir()] == ["app.py"]


def test_a_sqlite_url_names_the_same_store_as_its_path(rig):
    rig.run("count")
    assert rig.json("list", "--store", f"sqlite://{rig.store}") == rig.api.list() != []
