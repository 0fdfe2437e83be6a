"""The programming model, as the code of an actor sees it."""

import time

import pytest

from actors import RunFailed, UsageError, tool
from tests.support.project import project, shared_project
from tests.support.sandbox import alive, until

__all__ = ["project", "shared_project"]

APP = r'''
import asyncio, dataclasses, datetime, decimal, enum, uuid
import pydantic

def tries(line):
    """Note a line, and count how often it has been noted."""
    note(line)
    return (HERE / "ledger").read_text().splitlines().count(line)

async def caught(call):
    try:
        return await call
    except ToolError as error:
        return f"{error.type_name}: {error.message}"

@tool(idempotent=True, retries=2)
def flaky(failures: int) -> int:
    if (n := tries(idempotency_key())) <= failures:
        raise ConnectionError(f"try {n}")
    return n

@actor
async def retrying(ctx: Context, failures: int) -> int | str:
    return await caught(ctx.call(flaky, failures))

@actor
async def overriding(ctx: Context) -> list:
    return [await caught(ctx.call(each, 1)) for each in (flaky.options(retries=0), flaky)]

@tool(idempotent=True)
async def keyed() -> str:
    note(idempotency_key())
    die_once()
    return idempotency_key()

@actor
async def keys(ctx: Context) -> list[str]:
    return [await ctx.call(keyed), await ctx.call(keyed)]

@tool
def explode() -> None:
    note("explode")
    raise KeyError("boom")  # the fuse

@actor
async def catching(ctx: Context) -> str:
    try:
        await ctx.call(explode)
    except ToolError as error:
        die_once()
        return f"{error.type_name}|{error.message}|{error.traceback}"

def look_up(fault: str, verdict: str):
    note("reconcile")
    if verdict == "raises":
        raise ConnectionError("the bank is down")
    return Done("found") if verdict == "done" else None

@tool(reconcile=look_up, retries=1)
def pay(fault: str, verdict: str) -> str:
    if tries("pay") == 1:
        if fault == "killed":
            die_once()
        raise (OutcomeUnknown if fault == "unknown" else ConnectionError)("no reply")
    return "paid"

@actor
async def paying(ctx: Context, fault: str, verdict: str) -> str:
    return await ctx.call(pay, fault, verdict=verdict)

@tool
def unsure() -> int:
    if (n := tries("unsure")) == 1:
        raise OutcomeUnknown("the line went dead")
    return n

@actor
async def doubting(ctx: Context) -> int | str:
    return await caught(ctx.call(unsure))

@tool(timeout=0.2)
async def trio_forever() -> None:
    note("try")
    await trio.sleep_forever()

@tool(timeout=0.2, asyncio=True)
async def asyncio_forever() -> None:
    note("try")
    await asyncio.sleep(600)

@tool(timeout=0.2)
def sync_forever() -> None:
    note("try")
    time.sleep(600)

@actor
async def overdue(ctx: Context, kind: str, options: dict) -> str:
    return await caught(ctx.call(globals()[f"{kind}_forever"].options(**options)))

@tool(asyncio=True)
async def on_asyncio(n: int) -> tuple[list[int], str]:
    async def square(k):
        await asyncio.sleep(0)
        return k * k
    return await asyncio.gather(*map(square, range(n))), idempotency_key()

@actor
async def bridging(ctx: Context) -> list:
    return await ctx.map(on_asyncio, [2, 3])

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass
class Parcel:
    data: bytes
    sent: datetime.datetime
    size: tuple[int, int]
    marks: dict[int, Colour]

class Invoice(pydantic.BaseModel):
    id: uuid.UUID
    total: decimal.Decimal
    due: datetime.date

MOMENT = datetime.datetime(2026, 1, 2, 3, 4, 5, 678)
TYPED = {
    "bytes": (bytes, b"\x00\xff"),
    "naive_time": (datetime.datetime, MOMENT),
    "set": (set[int], {1, 2}),
    "dataclass": (
        Parcel, Parcel(b"\xff", MOMENT.replace(tzinfo=datetime.UTC), (1, 2), {7: Colour.RED})
    ),
    "pydantic": (list[Invoice], [Invoice(id=uuid.UUID(int=1), total="1.10", due=MOMENT.date())]),
}

@actor
async def round_trip(ctx: Context, name: str) -> None:
    kind, value = TYPED[name]

    @tool
    def produce() -> kind:
        return value

    seen = await ctx.call(produce)
    note(f"equal={seen == value} copy={seen is not value} type={type(seen) is type(value)}")
    die_once()

@tool
def largest(numbers: list[int]) -> int:
    numbers.sort()
    return numbers[-1]

@actor
async def lending(ctx: Context) -> str:
    numbers = [3, 1, 2]
    await ctx.call(largest, numbers)
    seen = await ctx.call(effect, str(numbers))
    die_once()
    return seen

@actor
async def binding(ctx: Context, invoice: Invoice, copies: int = 2) -> str:
    return f"{invoice.total * copies} by {invoice.due:%d %m} for {ctx.id}"

@tool(idempotent=True)
async def crowded(n: int) -> int:
    note("in")
    await wait_at(f"gate-{n}")
    note("out")
    return n * 10

@actor
async def mapping(ctx: Context) -> list:
    return [await ctx.map(crowded, range(4), limit=2), await ctx.map(crowded, [])]

@tool
async def fail_in_reverse(n: int) -> None:
    await wait_at(f"once-{n + 1}" if n < 2 else "app.py")
    note(n)
    first_time(n)
    if n:
        raise ValueError(f"item {n}")

@actor
async def failing_map(ctx: Context) -> str:
    return await caught(ctx.map(fail_in_reverse, range(3)))

@actor
async def failing_gather(ctx: Context) -> str:
    branches = [lambda ctx, n=n: ctx.call(fail_in_reverse, n) for n in range(3)]
    return await caught(ctx.gather(*branches))

@actor
async def deadline(ctx: Context) -> str:
    async def answer(ctx):
        return await ctx.call(pause, "gate")
    async def give_up(ctx):
        await ctx.sleep(0.1)
        return "gave up"
    winner = await ctx.race(answer, give_up)
    (HERE / "gate").touch()  # From now on the other branch would win.
    die_once()
    return winner

@dataclasses.dataclass
class Tally:
    n: int
    last: tuple[int, bytes]

@actor
async def counting(ctx: Context) -> str:
    async def step(ctx: Context, tally: Tally) -> Tally | Done[Tally]:
        note(repr(tally))
        if tally.n == 2:
            die_once()
            return Done(tally)
        return Tally(tally.n + 1, (tally.n, b"x"))
    result = await ctx.iterate(step, Tally(0, (0, b"")))
    die_once("after")
    return repr(result)

@actor
async def chancy(ctx: Context) -> float:
    async def draw(ctx):
        return f"{ctx.random.random()} {ctx.uuid()}"
    now = await ctx.now()
    note(" ".join([await draw(ctx), *await ctx.gather(draw, draw), now.isoformat()]))
    ctx.log("drawn")
    await ctx.call(effect, "between")
    die_once()
    ctx.log("drawn")
    return now.timestamp()

@actor
async def sleeper(ctx: Context, seconds: float) -> float:
    before = await ctx.now()
    try:
        note(os.getpid())
        await ctx.sleep(seconds)
    finally:
        note("finally")
    return (await ctx.now() - before).total_seconds()

@actor
async def two_tasks(ctx: Context) -> None:
    async def call():
        await ctx.call(pause, "gate")  # in two_tasks
    async with trio.open_nursery() as nursery:
        nursery.start_soon(call)
        nursery.start_soon(call)

@actor
async def own_scope(ctx: Context) -> None:
    with trio.move_on_after(0.05):
        await ctx.call(pause, "gate")  # in own_scope

@actor
async def outer_context(ctx: Context) -> None:
    async def branch(_):
        await ctx.call(effect, "x")  # in outer_context
    await ctx.gather(branch)

@actor
async def not_a_tool(ctx: Context) -> None:
    await ctx.call(tries, "x")  # in not_a_tool

@actor
async def wrong_arguments(ctx: Context) -> None:
    await ctx.call(effect, lime="x")  # in wrong_arguments

@actor
async def odd_argument(ctx: Context) -> None:
    await ctx.call(effect, object())  # in odd_argument

@actor
async def called_branch(ctx: Context) -> None:
    await ctx.gather(ctx.call(effect, "x"))  # in called_branch

@actor
async def bad_sleep(ctx: Context) -> None:
    await ctx.sleep(float("nan"))  # in bad_sleep

@actor
async def plain_bug(ctx: Context) -> None:
    1 / 0  # in plain_bug
'''


def test_a_tool_called_directly_is_a_plain_function():
    @tool(idempotent=True, retries=3)
    def double(n: int) -> int:
        return 2 * n

    assert double(4) == 8


def test_retries_are_refused_for_a_tool_that_may_not_be_repeated():
    with pytest.raises(UsageError, match=r"idempotent.*reconcile"):
        tool(retries=1)(lambda: None)
    with pytest.raises(UsageError, match=r"idempotent.*reconcile"):
        tool(lambda: None).options(retries=1)


@pytest.mark.parametrize(("failures", "result"), [(2, 3), (3, "ConnectionError: try 3")])
def test_retries_are_bounded_and_share_one_idempotency_key(project, failures, result):
    run = project.begin("retrying", failures=failures)
    assert run.result() == result
    assert project.ledger() == project.ledger()[:1] * 3
    assert run.names("step_retrying") == ["flaky", "flaky"]


def test_options_apply_to_one_call(project):
    assert project.run("overriding") == ["ConnectionError: try 1", 2]


def test_an_idempotency_key_survives_a_kill_and_belongs_to_one_call(project):
    first, second = project.run("keys")
    assert project.ledger() == [first, first, second]
    assert len({first, second, *project.run("keys")}) == 4


def test_an_exception_is_recorded_and_replayed_as_a_tool_error(project):
    type_name, message, traceback = project.run("catching").split("|")
    assert (type_name, message) == ("KeyError", "'boom'")
    assert f'app.py", line {project.place("the fuse")}' in traceback
    assert project.ledger() == ["explode"]


@pytest.mark.parametrize("fault", ["killed", "unknown", "error"])
@pytest.mark.parametrize(("verdict", "result", "again"), [("done", "found", 0), ("no", "paid", 1)])
def test_reconcile_decides_whether_a_tool_runs_again(project, fault, verdict, result, again):
    assert project.run("paying", fault=fault, verdict=verdict) == result
    assert project.ledger() == ["pay", "reconcile"] + ["pay"] * again


def test_a_reconcile_hook_that_raises_parks_the_run(project):
    shown = project.begin("paying", fault="killed", verdict="raises").parked()
    assert shown["reason"] == "in_doubt"
    assert "the bank is down" in shown["detail"]
    assert project.ledger() == ["pay", "reconcile"]


@pytest.mark.parametrize(
    ("answer", "result", "tries"),
    [({"done": 7}, "7", 1), ({"retry": True}, "2", 2), ({"fail": "refused"}, "refused", 1)],
)
def test_an_unknown_outcome_waits_for_a_person(project, answer, result, tries):
    run = project.begin("doubting")
    assert "the line went dead" in run.parked()["detail"]
    assert run.resume().parked()["reason"] == "in_doubt"

    project.api.resolve(run.id, **answer)
    assert str(run.resume().result()).endswith(result)
    assert len(project.ledger()) == tries


@pytest.mark.parametrize("kind", ["trio", "asyncio", "sync"])
def test_a_timeout_is_an_error_if_the_tool_is_idempotent_and_otherwise_a_doubt(project, kind):
    repeatable = project.begin("overdue", kind=kind, options={"idempotent": True, "retries": 1})
    at_most_once = project.begin("overdue", kind=kind, options={})

    assert repeatable.result().startswith("TimeoutError: ")
    assert at_most_once.parked()["reason"] == "in_doubt"
    assert project.ledger() == ["try"] * 3


def test_asyncio_tools_get_a_loop_and_a_key(project):
    (two, first_key), (three, second_key) = project.run("bridging")
    assert (two, three) == ([0, 1], [0, 1, 4])
    assert first_key != second_key


@pytest.mark.parametrize("name", ["bytes", "naive_time", "set", "dataclass", "pydantic"])
def test_a_value_comes_back_from_the_journal_as_its_declared_type(project, name):
    project.run("round_trip", name=name)
    assert project.ledger() == ["equal=True copy=True type=True"] * 2


def test_a_tool_cannot_change_the_actors_values(project):
    assert project.run("lending") == "[3, 1, 2]"


def test_input_binds_to_typed_parameters(project):
    run = project.begin("binding", invoice={"id": "0" * 32, "total": "1.10", "due": "2026-03-04"})
    assert run.result() == f"2.20 by 04 03 for {run.id}"


def test_map_keeps_to_its_limit_and_returns_results_in_order(project):
    run = project.begin("mapping")
    for started, gate in [(2, 1), (3, 2), (4, 3)]:
        project.noted("in", started)
        project.open(f"gate-{gate}")
    project.noted("out", 3)
    project.open("gate-0")

    assert run.result() == [[0, 10, 20, 30], []]
    assert project.ledger() == ["in", "in", "out", "in", "out", "in", "out", "out"]


@pytest.mark.parametrize("actor", ["failing_map", "failing_gather"])
def test_every_branch_settles_and_the_error_of_lowest_index_is_raised(project, actor):
    assert project.run(actor) == "ValueError: item 1"
    assert project.ledger() == ["2", "1", "0"]


def test_a_race_abandons_an_idempotent_loser_for_good(project):
    assert project.run("deadline") == "gave up"
    assert project.ledger().count("at gate") <= 1


def test_iterate_resumes_from_its_last_checkpoint_with_typed_state(project):
    run = project.begin("counting")
    states = [
        "Tally(n=0, last=(0, b''))",
        "Tally(n=1, last=(0, b'x'))",
        "Tally(n=2, last=(1, b'x'))",
    ]

    assert run.result() == states[2]
    assert project.ledger() == [*states, states[2]]
    points = project.api.checkpoints(run.id)
    assert [(point["state"]["n"], point["done"]) for point in points] == [
        (1, False),
        (2, False),
        (2, True),
    ]


def test_time_chance_and_log_lines_replay_and_differ_between_branches_and_runs(project):
    before = time.time()
    run = project.begin("chancy")
    assert before - 1 <= run.result() <= time.time()
    live, _, replayed = project.ledger()
    assert live == replayed
    assert [event["info"]["text"] for event in run.events("log")] == ["drawn", "drawn"]

    project.run("chancy")
    assert len({*live.split(), *project.ledger()[3].split()}) == 14


def test_a_short_sleep_keeps_its_process(project):
    run = project.begin("sleeper", seconds=0.1)
    assert run.result() >= 0.1
    assert run.show()["attempt"] == 1


def test_a_long_sleep_gives_up_its_process_without_running_finally_blocks(project):
    run = project.begin("sleeper", seconds=4)
    assert run.result() >= 4

    first, second, last = project.ledger()
    assert first != second
    assert last == "finally"
    assert len(run.events("run_suspended")) == len(run.events("timer_started")) == 1


def test_a_sleeping_run_has_no_process_and_can_be_cancelled(project):
    run = project.begin("sleeper", seconds=3600)
    pid = int(until(project.ledger)[0])
    until(lambda: run.show()["status"] == "waiting" and not alive(pid))
    assert run.show()["pid"] is None

    project.api.cancel(run.id)
    assert run.end() == "cancelled"


@pytest.mark.parametrize(
    ("actor", "advice"),
    [
        ("two_tasks", "gather"),
        ("own_scope", "race"),
        ("outer_context", "context"),
        ("not_a_tool", "@tool"),
        ("wrong_arguments", "line"),
        ("odd_argument", "object"),
        ("called_branch", "lambda ctx"),
        ("bad_sleep", "nan"),
        ("plain_bug", "ZeroDivisionError"),
    ],
)
def test_a_mistake_gets_a_short_error_that_points_at_the_users_line(project, actor, advice):
    with pytest.raises(RunFailed) as raised:
        project.run(actor)

    text = str(raised.value)
    assert f'app.py", line {project.place(f"# in {actor}")}' in text
    assert advice in text.splitlines()[0]
    assert len(text.splitlines()) <= 15
    assert "x" not in project.ledger()
