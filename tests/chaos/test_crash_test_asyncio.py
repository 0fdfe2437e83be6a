"""`crash_test` on asyncio bodies: named steps, cancellations, and keys that a model makes up."""

import pytest

from actors import UsageError
from actors._common import codec
from actors._journal.core.details import Cancelled, TimersFired
from actors._journal.core.events import Event
from chaos import crash_test
from chaos._crash_test.judge import judge
from chaos._crash_test.record import ROOT, RunRecord, Unfinished
from supervisor.api import connect

APP = """
import asyncio, uuid
from pathlib import Path
from actors import actor
from actors.agent import Price, Usage

def note(text):
    with Path(__file__).with_name("calls").open("a") as file:
        print(text, file=file)

def model(max_tokens):
    note("model")
    return {"id": uuid.uuid4().hex}

@actor(asyncio=True)
async def shop(ctx):
    reply = await ctx.model_call(
        "model", model, model="m", max_input_tokens=9, max_tokens=9, price=Price(1, 1),
        usage=lambda _: Usage(input_tokens=5, output_tokens=2),
    )

    async def hang():
        await asyncio.Event().wait()

    slow = asyncio.create_task(ctx.step("slow", hang, idempotent=True))
    paid = await ctx.step(f"pay-{reply['id']}", lambda: note(reply["id"]) or "paid", name="pay")
    slow.cancel()
    await asyncio.wait([slow])
    return paid

@actor
async def parent(ctx):
    return await (await ctx.spawn(shop, {})).result()
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    return f"{tmp_path}/shop.py:shop"


def test_a_sweep_reaches_steps_whose_keys_differ_in_every_run(shop, tmp_path):
    report = crash_test(shop, sweep=True)
    assert (report.verdict, report.missed) == ("pass", ()), str(report)
    found = [(x.kind, x.name) for x in report.findings if x.name != "slow"]
    assert sorted(found) == [("in_doubt", "pay"), ("paid_twice", "ctx.model_call")], str(report)
    payments = [x for x in (tmp_path / "calls").read_text().split() if x != "model"]
    assert len(payments) == len(set(payments)) == report.runs


def test_from_run_refuses_a_run_with_such_a_child_before_any_model_is_called(shop, tmp_path):
    parent = shop.replace(":shop", ":parent")
    with connect(store=tmp_path / "store.db") as client:
        client.run(parent, id="first")
    (tmp_path / "calls").unlink()
    with pytest.raises(UsageError, match=r"cannot lend its replies.*chaos\.mock"):
        crash_test(parent, from_run="first", store=tmp_path / "store.db")
    assert not (tmp_path / "calls").exists()


def step(key, value=None, name="pay", digest=0):
    return Event("step_completed", key, name, digest, codec.encode(value))


def findings(*logs):
    ended = [{ROOT: [*log, Event("run_completed")]} for log in logs]
    return [(x.kind, x.step) for x in judge([RunRecord("run", logs=each) for each in ended])]


@pytest.mark.parametrize("key", ["0.{}.1".format, "2.{}.1".format], ids=["asyncio", "trio"])
def test_parallel_calls_of_one_tool_are_matched_by_their_arguments(key):
    usual = [step(key("m"), "ab", "m"), step(key("a"), 1, digest=1), step(key("b"), 2, digest=2)]
    other = [step(key("m"), "cd", "m"), step(key("d"), 2, digest=2), step(key("c"), 1, digest=1)]
    assert findings(usual, other) == []


def test_a_new_key_that_no_result_explains_is_the_fault_of_the_code():
    assert findings([step("0.a.1")], [step("0.b.1")]) == [("nondeterminism", "0.b.1")]


def test_what_follows_a_timer_or_a_cancellation_at_another_moment_is_not_comparable():
    usual, then = [step("0.a.1")], step("0.b.1")
    assert findings(usual, [*usual, TimersFired([(0, 7)]).event(), then]) == [("varies", "")]
    assert findings(usual, [Cancelled.now().event("0.a.1", "pay"), then]) == [("varies", "0.a.1")]


def test_a_diverged_run_names_its_step():
    stop = Unfinished("diverged", ROOT, "step 0.+f~2.0.shop/pay:a.1, which was pay, is gone")
    record = RunRecord("run", logs={ROOT: [step("0.+f~2.0.shop/pay:a.1")]}, stop=stop)
    assert [(x.step, x.name) for x in judge([record])] == [("0.+f~2.0.shop/pay:a.1", "pay")]
