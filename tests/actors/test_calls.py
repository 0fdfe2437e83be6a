"""What stays fixed from one try of a call to the next, and what never overlaps."""

import pytest

from actors import RunFailed, tool
from tests.support.project import project, shared_project

__all__ = ["project", "shared_project"]

APP = r"""
import asyncio, subprocess, threading
from actors._common import limits

limits.TOOL_THREADS = 2

def ledger():
    return (HERE / "ledger").read_text().splitlines() if (HERE / "ledger").exists() else []

@tool(reconcile=lambda to: Done("found") if str(to) in ledger() else None)
async def mail(to: list[str]) -> str:
    note(to)
    await wait_at("gate-changed")
    die_once()
    return "sent"

@actor
async def sharing(ctx: Context) -> list:
    people = ["ada"]
    async def change(ctx):
        people.append("bob")
        (HERE / "gate-changed").touch()
    return await ctx.gather(lambda ctx: ctx.call(mail, people), change)

def linger():
    note(f"try in {os.getpid()}")
    time.sleep(600)

def look(how):
    note(f"hook in {os.getpid()}")
    return Done("found")

@tool(asyncio=True, reconcile=look, retries=1)
async def charge(how: str) -> str:
    if how == "thread":
        threading.Thread(target=linger, daemon=True).start()
    else:
        note(f"try in {os.getpid()}")
    if how == "task":
        charge.task = asyncio.create_task(asyncio.sleep(600))
    if how == "process":
        subprocess.run("sleep 600 &", shell=True)
    if how == "nothing":
        await asyncio.to_thread(int)
    while not ledger():
        await asyncio.sleep(0.01)
    raise ConnectionError

@actor
async def charging(ctx: Context, how: str) -> str:
    return await ctx.call(charge, how)

@tool(timeout=600)
def occupy(n: int) -> int:
    note("in")
    hold("gate")
    return n

@actor
async def crowding(ctx: Context) -> list:
    return await ctx.map(occupy, range(3))

class Shop:
    def __init__(self, unit):
        self.unit = unit

    def was_billed(self, count):
        return Done(-self.unit)

    @tool(reconcile=was_billed)
    def bill(self, count: int) -> int:
        die_once()

    @tool
    async def price(this, count: int) -> int:
        return this.unit * count

    @tool
    @classmethod
    def sign(cls, text: str) -> str:
        return f"{cls.__name__} {text}"

@actor
async def shopping(ctx: Context) -> list:
    cheap, dear = Shop(3), Shop(5)
    return [
        await ctx.call(cheap.price, 2),
        await ctx.call(dear.price.options(idempotent=True), count=2),
        await ctx.call(Shop.sign, "open"),
        await ctx.call(dear.bill, 1),
    ]

@actor
async def forgetful(ctx: Context) -> None:
    ctx.call(effect, "pay")  # forgotten
    await ctx.call(effect, "ship")

@tool
def refuse() -> None:
    raise ValueError

@actor
async def planning(ctx: Context) -> str:
    try:
        for step in [ctx.call(refuse), ctx.call(effect, "never")]:
            await step
    except ToolError:
        pass
    return await ctx.call(effect, "went on")
"""

KEYED = """
import asyncio

@tool
def hold_up() -> None:
    hold(f"gate-{__name__}")
    raise OutcomeUnknown("this parks the run, and cuts the charge off")

@tool(idempotent=True, asyncio=ASYNCIO)
DEF charge() -> None:
    note(idempotency_key())
    (HERE / f"gate-{__name__}").touch()
    while not (HERE / "gate").exists():
        PAUSE

async def buy(ctx):
    # NEW
    await ctx.call(charge)

@actor
async def main(ctx: Context) -> None:
    await ctx.gather(buy, lambda ctx: ctx.call(hold_up))
"""
KINDS = {
    "sync": ("def", "False", "time.sleep(0.01)"),
    "trio": ("async def", "False", "await trio.sleep(0.01)"),
    "asyncio": ("async def", "True", "await asyncio.sleep(0.01)"),
}


def test_a_sibling_cannot_change_the_arguments_that_a_hook_is_asked_about(project):
    assert project.run("sharing") == ["found", None]
    assert project.ledger() == ["['ada']"]


def test_a_call_that_was_cut_off_keeps_its_key_through_a_patch(project):
    sources, runs = {}, {}
    for kind, (define, on_asyncio, pause) in KINDS.items():
        source = KEYED.replace("DEF", define).replace("ASYNCIO", on_asyncio)
        sources[kind] = source.replace("PAUSE", pause)
        project.app(sources[kind], f"keyed_{kind}.py")
        runs[kind] = project.begin("main", f"keyed_{kind}.py")
    for run in runs.values():
        run.parked()
    keys = project.ledger()
    project.open("gate")
    patch = 'if await ctx.patched("screen"): await ctx.call(effect, "screen")'
    for kind, run in runs.items():
        project.app(sources[kind].replace("# NEW", patch), f"keyed_{kind}.py")
        project.api.resolve(run.id, done=None)
        run.resume().result()
    assert len(keys) == len(KINDS)
    assert sorted(project.ledger()) == sorted(keys * 2)


@pytest.mark.parametrize("how", ["thread", "task", "process", "nothing"])
def test_a_hook_is_asked_in_a_new_process_if_the_try_left_work_running(project, how):
    run = project.begin("charging", how=how)
    assert run.result() == "found"
    tried, asked = (line.split()[-1] for line in project.ledger())
    assert (tried == asked) == (how == "nothing")
    assert run.show()["crashes"] == []


def test_a_call_that_waits_for_a_thread_has_not_begun(project):
    run = project.begin("crowding")
    project.noted("in", 2)
    assert len(run.events("step_started")) == 2
    project.open("gate")
    assert run.result() == [0, 1, 2]


def test_a_tool_on_a_method_binds_and_so_does_its_hook(project):
    assert project.run("shopping") == [6, 10, "Shop open", -5]


def test_a_tool_that_is_only_kept_in_a_class_does_not_bind():
    @tool
    def double(self):
        return 2 * self

    class Kit:
        kept = double

        @tool
        def triple(n: int):
            return 3 * n

    assert (Kit().kept(2), Kit().triple(2)) == (4, 6)


def test_a_forgotten_await_fails_the_run_at_its_line_before_the_next_step(project):
    with pytest.raises(RunFailed, match=r"ctx\.call.*never awaited") as raised:
        project.run("forgetful")
    assert f"line {project.place('# forgotten')}" in str(raised.value)
    assert project.ledger() == []


def test_a_step_that_an_exception_discards_is_only_warned_of(project):
    run = project.begin("planning")
    assert run.result() == "went on"
    assert "never awaited" in run.events("log")[0]["info"]["text"]
