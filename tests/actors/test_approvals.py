"""`Approval`, corrected arguments, `interrupt`, and a send that starts its run."""

import asyncio
import dataclasses
from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator

from actors import Approval, DeliveryError, RunParked, ToolError, UsageError, actor, tool
from actors.agent import Agent, Usage
from chaos import Simulation
from chaos.mock import tool_use

HOUR = timedelta(hours=1)


@pytest.fixture(params=[False, True], ids=["live", "replayed"])
def sim(request):
    with Simulation(replay_every_step=request.param) as simulation:
        yield simulation


@tool
def refund(order: str, cents: int) -> str:
    return f"{order}: {cents}"


def support(approval):
    @actor
    async def support(ctx, cents: int = 900) -> str:
        try:
            return await ctx.call(refund.options(approval=approval), "A-17", cents)
        except ToolError as error:
            return str(error)

    return support


def parked(sim, target, input=None):
    with pytest.raises(RunParked, match="needs approval"):
        sim.run(target, input, id="r")
    return sim.show("r")["approvals"][0]


def events(sim, kind):
    return [event for event in sim.log("r") if event["kind"] == kind]


def test_only_the_calls_that_when_picks_are_asked_about(sim):
    asked = []
    large = support(Approval(when=lambda order, cents: asked.append(cents) or cents > 500))
    assert sim.run(large, {"cents": 100}) == "A-17: 100"
    assert parked(sim, large)["arguments"] == {"order": "A-17", "cents": 900}
    sim.approve("r", by="ada")
    assert (sim.wait("r"), asked) == ("A-17: 900", [100, 900])
    assert events(sim, "approval_answered")[0]["info"]["by"] == "ada"


def test_a_when_that_raises_asks(sim):
    parked(sim, support(Approval(when=lambda order, cents: 1 / 0)))
    assert "ZeroDivisionError" in events(sim, "log")[0]["info"]["text"]


@pytest.mark.parametrize(
    ("on_timeout", "result"),
    [("deny", "Denied: nobody approved this call in time"), ("approve", "A-17: 900")],
)
def test_a_timeout_decides_at_its_deadline_and_a_late_answer_is_told(sim, on_timeout, result):
    began = sim.now
    request = parked(sim, support(Approval(timeout=HOUR, on_timeout=on_timeout)))
    assert request["deadline"].startswith((began + HOUR).isoformat()[:19])
    sim.advance(HOUR - timedelta(seconds=1))
    assert sim.show("r")["status"] == "parked"
    sim.advance(2)
    assert sim.show("r")["result"] == result
    with pytest.raises(UsageError, match="timed out"):
        sim.deny("r")
    assert sim.verify()["problems"] == []


def test_a_second_answer_is_told_who_gave_the_first(sim):
    parked(sim, support(Approval()))
    sim.deny("r", by="ada")
    with pytest.raises(UsageError, match="already denied by ada"):
        sim.approve("r")


@pytest.mark.parametrize("on_asyncio", [False, True])
def test_the_other_branches_go_on_and_wake_the_parked_run(sim, on_asyncio):
    @actor(asyncio=on_asyncio)
    async def both(ctx):
        async def other(ctx):
            await ctx.sleep(HOUR)
            return await ctx.call(refund, await ctx.receive(str), 1)

        asks = refund.options(approval=Approval())
        return await ctx.gather(lambda ctx: ctx.call(asks, "asked", 2), other)

    parked(sim, both)
    sim.advance(2 * HOUR)
    sim.send("r", "free")
    sim.advance(HOUR)
    assert [event["value"] for event in events(sim, "step_completed")][-1] == "free: 1"
    assert sim.show("r")["reason"] == "approval"
    sim.approve("r")
    assert sim.wait("r") == ["asked: 2", "free: 1"]


def test_a_request_can_be_answered_while_another_task_runs(sim):
    @actor(asyncio=True)
    async def busy(ctx):
        working = asyncio.create_task(asyncio.sleep(1000))
        done = await ctx.call(refund.options(approval=Approval()), "A-17", 1)
        return [done, working.done()]

    sim.start(busy, id="r")
    sim.advance(10)
    assert sim.show("r")["status"] == "running"
    sim.approve("r")
    assert sim.wait("r") == ["A-17: 1", False]


@pytest.mark.parametrize("approval", [True, Approval()])
def test_corrected_arguments_are_checked_recorded_and_run(sim, approval):
    parked(sim, support(approval))
    for wrong, cause in [({"cents": "lots"}, "cents of refund"), ({"cent": 1}, "mean 'cents'")]:
        with pytest.raises(UsageError, match=cause):
            sim.approve("r", arguments=wrong)
    sim.approve("r", arguments={"cents": 50})
    assert sim.wait("r") == "A-17: 50"
    assert events(sim, "step_started")[0]["value"] == {"order": "A-17", "cents": 50}


class Payee(BaseModel):
    iban: str

    @field_validator("iban")
    @classmethod
    def is_german(cls, iban):
        if not iban.startswith("DE"):
            raise ValueError("not a German account")
        return iban


def test_corrections_that_only_a_validator_refuses_are_asked_about_again(sim):
    def pay(payee: Payee) -> str:
        return payee.iban

    @actor
    async def payer(ctx):
        return await ctx.step("pay", pay, args={"payee": Payee(iban="DE1")}, approval=True)

    parked(sim, payer)
    sim.approve("r", arguments={"payee": {"iban": "FR2"}})
    again = parked(sim, payer)
    assert ("German" in again["problem"], again["arguments"]) == (True, {"payee": {"iban": "DE1"}})
    sim.approve("r", arguments={"payee": {"iban": "DE3"}})
    assert sim.wait("r") == "DE3"


def test_a_model_is_told_of_a_correction():
    agent = Agent(model="claude-opus-4-7", tools=[refund.options(approval=True)], name="clerk")

    def script(request):
        call = tool_use("refund", order="A-17", cents=900)
        return request.results[0]["text"] if request.turn else call

    with Simulation(model=script) as sim:
        parked(sim, agent, {"prompt": "Refund it."})
        sim.approve("r", arguments={"cents": 50})
        assert sim.wait("r")["output"].splitlines() == [
            'A person corrected this call, which ran with {"order": "A-17", "cents": 50}',
            "A-17: 50",
        ]


@pytest.mark.parametrize(
    "options", [{"when": 5}, {"timeout": 0}, {"timeout": "1h"}, {"on_timeout": "allow"}]
)
def test_a_bad_approval_is_refused_when_it_is_made(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        dataclasses.replace(Approval(), **options)


@actor(asyncio=True)
async def chat(ctx, turns: int = 2) -> list[str]:
    said = []
    for _ in range(turns):
        message = await ctx.receive(str)
        try:
            reply = await ctx.model_call(
                "reply", lambda _, text=message: asyncio.sleep(60, text.upper()), model="mine",
                max_input_tokens=10, max_tokens=90, usage=lambda _: Usage(output_tokens=1),
            )  # fmt: skip
        except ToolError as error:
            reply = error.type_name
        said.append(reply)
    return said


def test_a_send_starts_its_run_once_and_a_finished_run_takes_no_message(sim):
    for text in "ab":
        sim.send("r", text, start=chat, input={"turns": 2})
    with pytest.raises(UsageError, match="another actor"):
        sim.send("r", "c", start=support(True))
    assert sim.wait("r") == ["A", "B"]
    with pytest.raises(DeliveryError, match="takes no more messages"):
        sim.send("r", "c", start=chat)


def test_an_interrupt_stops_one_reply_at_once_and_counts_it(sim):
    for text in "ab":
        sim.send("r", text, start=chat)
    sim.advance(5)
    sim.interrupt("r")
    sim.advance(0.5)
    assert sim.show("r")["usage"]["cut_off_tokens"] == 100
    assert sim.wait("r") == ["Interrupted", "B"]


def test_an_interrupt_stops_no_reply_to_a_later_message(sim):
    sim.start(chat, {"turns": 1}, id="r")
    sim.advance(5)
    sim.interrupt("r")
    sim.send("r", "a")
    assert sim.wait("r") == ["A"]


def test_an_interrupt_before_the_call_begins_costs_nothing(sim):
    sim.send("r", "a", start=chat, input={"turns": 1})
    sim.interrupt("r")
    assert (sim.wait("r"), sim.show("r")["usage"]["calls"]) == (["Interrupted"], 0)


def test_a_cancel_cuts_a_model_call_off(sim):
    sim.send("r", "a", start=chat)
    sim.advance(5)
    sim.cancel("r")
    sim.advance(0.5)
    assert sim.show("r")["status"] == "cancelled"
