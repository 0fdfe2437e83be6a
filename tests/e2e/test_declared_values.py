"""Declared values through real runs: each attempt sees what the first one saw."""

APP = r"""
from dataclasses import dataclass, field
from uuid import UUID, uuid4
import pydantic, socket

@dataclass
class Paid:
    note: str

@dataclass
class Declined:
    note: str

class Order(pydantic.BaseModel):
    cents: int
    id: UUID = pydantic.Field(default_factory=uuid4)

    @pydantic.field_validator("cents")
    @classmethod
    def with_fee(cls, cents):
        return cents + 1

@tool
def login() -> pydantic.SecretStr:
    return pydantic.SecretStr("hunter" + "2")

@tool
def quote() -> Order:
    return {"cents": 30}

@actor
async def bank(ctx: Context, to: str) -> Paid | Declined:
    await ctx.send(to, Declined("sent"))
    await ctx.send(to, {"cents": 20})
    return Declined("returned")

@actor
async def shop(ctx: Context, order: Order) -> str:
    child = await ctx.spawn(bank, {"to": ctx.id})
    seen = [order, await ctx.receive(Paid | Declined), await ctx.receive(Order)]
    seen += [await ctx.call(quote), await child.result()]

    async def count(ctx: Context, state: Order) -> Order | Done[Order]:
        if first_time("state"):
            note(state.id)
            os.kill(os.getpid(), signal.SIGKILL)
        return Done(state)

    seen += [await ctx.iterate(count, {"cents": 40}), (await ctx.call(login)).get_secret_value()]
    note(seen)
    die_once()
    return "done"

@tool
def connect() -> socket.socket:
    note("ran")

@actor
async def hopeless(ctx: Context) -> str:
    try:
        await ctx.call(connect)
    except ToolError as error:
        return error.message

@dataclass
class Refund:
    cents: int
    by: UUID = field(default_factory=uuid4)

@tool(reconcile=lambda cents: Done({"cents": cents}))
def pay(cents: int) -> Refund:
    os.kill(os.getpid(), signal.SIGKILL)

@actor
async def refund(ctx: Context) -> None:
    note(await ctx.call(pay, 5))
    die_once()
"""


def test_inputs_messages_results_and_state_are_one_value_in_every_attempt(project):
    run = project.begin("shop", order={"cents": 10})
    assert run.result() == "done"

    state, live, replayed = project.ledger()
    assert live == replayed
    for part in ("cents=11,", "Declined(note='sent')", "cents=21,", "cents=31,", "'hunter2'",
                 "Declined(note='returned')", f"cents=41, id=UUID('{state}')"):  # fmt: skip
        assert part in live
    assert "hunter2" not in str(run.events())


def test_a_tool_whose_result_could_never_be_recorded_is_not_run(project):
    assert "socket cannot be stored" in project.run("hopeless")
    assert project.ledger() == []


def test_what_a_reconcile_hook_finds_is_validated_once(project):
    project.run("refund")
    live, replayed = project.ledger()
    assert live == replayed
    assert live.startswith("Refund(cents=5")
