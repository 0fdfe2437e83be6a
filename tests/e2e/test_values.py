"""Awkward values and noisy tools harm neither replay nor the journal."""

import json
import os
import signal

import pytest

from tests.support.sandbox import alive, until

APP = r"""
import array, fcntl, functools, stat, termios, threading

def cycle():
    items = []
    items.append(items)
    return items

VALUES = {
    "tuple": lambda: (1, ("a", 2.5)),
    "int_keys": lambda: {1: "a", "1": "b"},
    "nan": lambda: [float("nan"), float("-inf"), -0.0],
    "bytes": lambda: b"\x00\xff",
    "nul": lambda: "a\x00b",
    "surrogate": lambda: "a\ud800b",
    "huge_int": lambda: -(10**40),
    "object": object,
    "cycle": cycle,
    "deep": lambda: functools.reduce(lambda inner, _: [inner], range(300), []),
}

@tool
def produce(name: str):
    note("ran")
    return VALUES[name]()

@tool
def complain(name: str):
    note("ran")
    raise ValueError(VALUES[name]())

@actor
async def observer(ctx: Context, name: str, raises: bool = False) -> None:
    try:
        note(ascii(await ctx.call(complain if raises else produce, name)))
    except ToolError as error:
        note(f"error {error.message!a}")
    die_once()

@tool(idempotent=True, retries=2)
def blob(size: int) -> str:
    note(size)
    return "x" * size

@actor
async def measure(ctx: Context, size: int) -> int | str:
    try:
        text = await ctx.call(blob, size)
    except ToolError as error:
        return error.message
    die_once()
    return text.count("x")

def unread_bytes():
    most = 0
    for fd in range(3, 256):
        try:
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                count = array.array("i", [0])
                fcntl.ioctl(fd, termios.TIOCOUTQ, count)
                most = max(most, count[0])
        except OSError:
            pass
    return most

def die_in_mid_frame():
    while unread_bytes() < 50_000:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)

@tool(idempotent=True)
def cut_short() -> str:
    if not first_time("cut"):
        return "whole"
    note("ready")
    hold("gate")
    threading.Thread(target=die_in_mid_frame).start()
    return "x" * 10_000_000

@actor
async def cut(ctx: Context) -> str:
    return await ctx.call(cut_short)

@tool
def shout() -> str:
    print("*** banner ***")
    os.write(1, b"\xff\xfe\x00\x00\x00\x05bad bytes\n")
    sys.stderr.write("e" * 1_000_000)
    print("\nlast words", file=sys.stderr)
    return sys.stdin.read() + "quiet"

@actor
async def noisy(ctx: Context) -> list[str]:
    return [await ctx.call(shout), await ctx.call(effect, "after")]
"""


def seen_live_and_replayed(project, **input):
    project.api.start(f"{project.folder}/app.py:noisy")  # Brings the journal up, and runs nothing.
    journal = project.pids("journal")
    run = project.begin("observer", **input)
    run.result()

    ran, live, replayed = project.ledger()
    assert (ran, live) == ("ran", replayed)
    assert project.pids("journal") == journal != []
    json.dumps(run.events(), allow_nan=False)
    return live


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("tuple", "[1, ['a', 2.5]]"),
        ("int_keys", "{1: 'a', '1': 'b'}"),
        ("nan", "[nan, -inf, -0.0]"),
        ("bytes", r"b'\x00\xff'"),
        ("nul", r"'a\x00b'"),
        ("surrogate", r"'a\ud800b'"),
        ("huge_int", str(-(10**40))),
    ],
)
def test_live_and_replayed_runs_see_the_same_value(project, name, seen):
    assert seen_live_and_replayed(project, name=name) == seen


@pytest.mark.parametrize(
    ("name", "cause"), [("object", "object"), ("cycle", "200"), ("deep", "200")]
)
def test_live_and_replayed_runs_see_the_same_refusal(project, name, cause):
    seen = seen_live_and_replayed(project, name=name)
    assert seen.startswith("error ")
    assert cause in seen


@pytest.mark.parametrize("name", ["surrogate", "nul"])
def test_an_error_with_awkward_text_is_recorded(project, name):
    assert seen_live_and_replayed(project, name=name, raises=True).startswith("error 'a")


def test_ten_megabytes_are_stored_and_replayed(project):
    assert project.run("measure", size=10_000_000) == 10_000_000
    assert project.ledger() == ["10000000"]


def test_a_value_past_the_limit_is_refused_without_a_retry(project):
    run = project.begin("measure", size=65 * 2**20)
    assert "64 MiB" in run.result()
    assert len(project.ledger()) == run.show()["attempt"] == 1


def test_half_a_frame_is_dropped(project):
    run = project.begin("cut")
    project.noted("ready")
    (journal,), (actor,) = project.pids("journal"), project.pids("actor")
    os.kill(journal, signal.SIGSTOP)  # Nothing reads now, so the frame sticks in the pipe.
    try:
        project.open("gate")
        until(lambda: not alive(actor))
    finally:
        os.kill(journal, signal.SIGCONT)

    assert run.result() == "whole"
    assert [event["value"] for event in run.events("step_completed")] == ["whole"]
    assert project.pids("journal") == [journal]


def test_what_a_tool_prints_reaches_neither_the_protocol_nor_stdout(project):
    done = project.cli("run", "app.py:noisy", "--id", "noisy", "--json")

    assert json.loads(done.stdout) == ["quiet", "after"]
    shown = project.show("noisy")
    assert shown["attempt"] == 1
    assert "last words" in shown["output"]
