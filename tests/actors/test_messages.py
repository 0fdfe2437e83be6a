"""Mailboxes, as the code of an actor and a person at the command line see them."""

import pytest

from actors import PerdureError, RunFailed
from tests.support.project import project, shared_project
from tests.support.sandbox import until

__all__ = ["project", "shared_project"]

APP = """
from dataclasses import dataclass
from datetime import date

@dataclass
class Order:
    item: bytes
    due: date

@actor
async def collect(ctx: Context, count: int) -> list:
    return [await ctx.receive() for _ in range(count)]

@actor
async def post(ctx: Context, to: str) -> str:
    try:
        await ctx.send(to, Order(b"\\xff", date(2030, 1, 2)))
    except DeliveryError as error:
        await ctx.call(effect, "refused")
        await ctx.call(pause, "gate")
        return str(error)
    return "sent"

@actor
async def typed(ctx: Context) -> str:
    return repr(await ctx.receive(Order))

@actor
async def impatient(ctx: Context) -> list:
    try:
        first = await ctx.receive(timeout=0.05)
    except TimeoutError:
        first = "late"
    await ctx.call(pause, "gate")
    return [first, await ctx.receive(timeout=0)]

@actor
async def racing(ctx: Context) -> None:
    async def listen(ctx):
        return await ctx.receive()
    async def nap(ctx):
        await ctx.sleep(600)
    await ctx.race(listen, nap)

@actor
async def doubler(ctx: Context, count: int) -> list:
    requests = [await ctx.receive() for _ in range(count)]
    await ctx.call(pause, "gate")
    for request in reversed(requests):
        await ctx.reply(request, request.message * 2)
    return [type(request).__name__ for request in requests]

@actor
async def deaf(ctx: Context) -> None:
    await ctx.receive()

@actor
async def asker(ctx: Context, to: str, timeout: float | None = None, stay: bool = False) -> list:
    def asking(number):
        async def branch(ctx):
            try:
                return await ctx.ask(to, number, timeout=timeout)
            except (DeliveryError, TimeoutError) as error:
                return type(error).__name__
        return branch
    async def keep_process(ctx):
        if stay:
            await ctx.call(pause, "gate-asker")
    *replies, _ = await ctx.gather(asking(1), asking(2), keep_process)
    return [*replies, await ctx.receive()]

@actor
async def tally(ctx: Context) -> list[int]:
    async def step(ctx, seen: list[int]):
        number = await ctx.receive(int)
        note(f"turn {len(seen)}")
        return [*seen, number] if number else Done(seen)
    return await ctx.iterate(step, [])
"""


def begun(project, actor, **input):
    run = project.begin(actor, **input)
    until(lambda: project.show(run.id))
    return run


def test_a_message_is_received_as_the_type_asked_for_and_logged_once(project):
    receiver = begun(project, "typed")
    assert project.run("post", to=receiver.id) == "sent"
    assert receiver.result() == r"Order(item=b'\xff', due=datetime.date(2030, 1, 2))"
    assert len(receiver.events("message")) == 1


def test_a_message_of_the_wrong_type_is_an_error_that_says_what_was_expected(project):
    receiver = begun(project, "typed")
    project.api.send(receiver.id, "a string")
    with pytest.raises(RunFailed, match="Order"):
        receiver.result()


def test_a_timeout_is_replayed_and_leaves_a_late_message_for_the_next_receive(project):
    run = project.begin("impatient")
    project.noted("at gate")
    project.api.send(run.id, "hello")
    assert run.show()["unread"] == 1
    run.kill()
    project.open("gate")
    assert run.result() == ["late", "hello"]
    assert run.show()["unread"] == 0


def test_receive_inside_a_race_is_an_error_that_points_to_its_timeout(project):
    with pytest.raises(RunFailed, match=r"race(?s:.*)timeout"):
        project.run("racing")


def test_each_ask_gets_its_own_reply_across_kills_and_leaves_the_mailbox_alone(project):
    server = begun(project, "doubler", count=2)
    asker = project.begin("asker", to=server.id, stay=True)
    project.noted("at gate")
    project.api.send(asker.id, "mail")
    asker.kill()
    server.kill()
    project.open("gate-asker")
    project.open("gate")
    assert asker.result() == [2, 4, "mail"]
    assert server.result() == ["Request", "Request"]
    assert len(server.events("message")) == 2


def test_an_ask_fails_when_its_recipient_ends_without_replying(project):
    asker = begun(project, "asker", to=begun(project, "deaf").id)
    project.api.send(asker.id, "mail")
    assert asker.result() == ["DeliveryError", "DeliveryError", "mail"]


def test_a_reply_that_comes_after_the_timeout_is_not_taken_for_mail(project):
    server = begun(project, "doubler", count=2)
    asker = project.begin("asker", to=server.id, timeout=0.05)
    project.noted("at gate")
    until(lambda: asker.show()["status"] == "waiting")
    project.open("gate")
    server.result()
    project.api.send(asker.id, "mail")
    assert asker.result() == ["TimeoutError", "TimeoutError", "mail"]


def test_a_send_to_an_unknown_run_stays_refused_in_replay_once_that_run_exists(project):
    run = project.begin("post", to="not-yet")
    project.noted("at gate")
    project.api.start(f"{project.folder}/app.py:collect", {"count": 1}, id="not-yet")
    run.kill()
    project.open("gate")
    assert "not-yet" in run.result()
    assert (project.show("not-yet")["unread"], project.ledger().count("refused")) == (0, 1)


def test_a_finished_or_unknown_recipient_is_an_error_that_names_it(project):
    finished = project.begin("collect", count=0)
    finished.result()
    project.open("gate")
    assert finished.id in project.run("post", to=finished.id)
    with pytest.raises(PerdureError, match=finished.id):
        project.api.send(finished.id, 1)
    assert "nobody" in project.cli("send", "nobody", "1", code=2).stderr
    assert finished.events("message") == []


def test_a_keyed_send_is_delivered_once_however_often_it_is_retried(project):
    run = begun(project, "collect", count=4)
    project.cli("send", run.id, '{"n": 1}', "--key", "first")
    project.api.send(run.id, {"n": 1}, key="first")
    project.api.send(run.id, "again")
    project.api.send(run.id, "again")
    project.api.send(run.id, "last", key="second")
    assert run.result() == [{"n": 1}, "again", "again", "last"]
    project.api.send(run.id, "last", key="second")  # The first try ended the run: still no error.
    assert len(run.events("message")) == 4


def test_a_suspended_actor_wakes_at_its_last_checkpoint(project):
    run = begun(project, "tally")
    for number in range(1, 21):
        project.api.send(run.id, number)
    project.noted("turn 19")
    until(lambda: run.show()["status"] == "waiting" and not project.pids("actor"))
    attempt = run.show()["attempt"]
    project.api.send(run.id, 21)
    project.api.send(run.id, 0)
    assert run.result() == list(range(1, 22))
    assert run.show()["attempt"] == attempt + 1
    assert project.ledger() == [f"turn {turn}" for turn in range(22)]
