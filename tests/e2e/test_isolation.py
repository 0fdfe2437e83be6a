"""A run has one live process, slow is not dead, and one run's trouble is its own."""

import pytest

from tests.support.sandbox import alive

APP = """
import ctypes, resource, subprocess
import psutil

def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

@tool(idempotent=True)
def leave_a_child(how: str) -> bool:
    if not first_time("child"):
        return running(int((HERE / "child").read_text()))
    script = "trap '' TERM HUP; sleep 600 >/dev/null & echo $!" + ("" if how == "orphan" else "; wait")
    shell = subprocess.Popen(
        ["/bin/sh", "-c", script],
        stdout=subprocess.PIPE,
        start_new_session=how != "untagged",
        env={"PATH": os.defpath} if how == "untagged" else None,
    )
    (HERE / "child").write_bytes(shell.stdout.readline())
    note("child")
    hold("gate")

@actor
async def parent(ctx: Context, how: str) -> bool:
    return await ctx.call(leave_a_child, how)

@tool
async def idle(seconds: int) -> None:
    await trio.sleep(seconds)

@tool
def block(seconds: int) -> None:
    time.sleep(seconds)

def hog(seconds: int) -> None:
    ctypes.PyDLL(None).sleep(seconds)  # A call through PyDLL keeps the GIL.

@actor
async def slow(ctx: Context, how: str) -> None:
    await ctx.call({"idle": idle, "block": block, "hog": tool(hog)}[how], 15)

@tool(idempotent=True)
def segfault() -> None:
    note("segfault")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not (HERE / "gate-mended").exists():
        ctypes.string_at(0)

@actor
async def crasher(ctx: Context) -> str:
    await ctx.call(segfault)
    return "mended"

@actor
async def plodder(ctx: Context) -> None:
    for n in range(20):
        await ctx.call(effect, f"step {n}")
        die_once(n)

@tool(timeout=0.5)
def stuck() -> None:
    note(f"stuck {os.getpid()}")
    hog(600)

@actor
async def overdue(ctx: Context, idempotent: bool) -> str:
    try:
        await ctx.call(stuck.options(idempotent=idempotent))
    except ToolError as error:
        return error.type_name

@actor
async def neighbour(ctx: Context) -> str:
    return await ctx.call(pause, "gate")
"""


@pytest.mark.parametrize("victim", ["actor", "supervisor"])
@pytest.mark.parametrize("how", ["own_session", "orphan", "untagged"])
def test_a_stubborn_descendant_is_dead_before_the_next_attempt(project, how, victim):
    run = project.begin("parent", how=how)
    project.noted("child")
    assert alive(int((project.folder / "child").read_text()))
    project.kill(victim)

    assert run.result() is False


def test_a_long_quiet_tool_is_not_restarted(project):
    runs = [project.begin("slow", how=how) for how in ("idle", "block", "hog")]
    for run in runs:
        run.result()
        assert run.show()["attempt"] == 1


def test_deaths_park_a_run_only_when_it_makes_no_progress(project):
    crasher, plodder = project.begin("crasher"), project.begin("plodder")

    plodder.result()
    assert plodder.show()["attempt"] == 21
    assert [x for x in project.ledger() if x != "segfault"] == [f"step {n}" for n in range(20)]

    shown = crasher.parked()
    assert shown["reason"] == "crash_loop"
    assert "SIGSEGV" in shown["detail"]
    assert project.ledger().count("segfault") == 10

    project.open("gate-mended")
    assert crasher.resume().result() == "mended"


def test_a_timeout_kills_a_tool_that_holds_the_gil_and_spares_its_neighbour(project):
    neighbour = project.begin("neighbour")
    project.noted("at gate")
    repeatable, at_most_once = (project.begin("overdue", idempotent=x) for x in (True, False))

    assert repeatable.result() == "TimeoutError"
    assert at_most_once.parked()["reason"] == "in_doubt"
    pids = [int(line.split()[1]) for line in project.ledger() if line.startswith("stuck")]
    assert [alive(pid) for pid in pids] == [False, False]

    project.open("gate")
    assert neighbour.result() == "gate"
    assert neighbour.show()["attempt"] == 1
