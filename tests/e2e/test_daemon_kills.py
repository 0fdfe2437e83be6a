"""Kills around a spawn and a send. Neither needs `serve`: any supervisor takes the same path."""

import os
import signal

import pytest

from tests.support.crash_points import open_crashpoints
from tests.support.project import in_background, kill, open_project
from tests.support.sandbox import until

APP = """
import trio.testing

@tool(idempotent=True)
def echo(value: str) -> str:
    return value

@actor
async def child(ctx: Context) -> str:
    await ctx.call(pause, "gate")
    return await ctx.call(effect, "born")

@actor
async def parent(ctx: Context) -> str:
    return await (await ctx.spawn(child)).result()

@actor
async def racer(ctx: Context) -> str:
    slow = await ctx.spawn(child)
    await ctx.call(pause, "gate-race")
    async def wait(ctx):
        return await slow.result()
    async def quick(ctx):
        return "quick"
    async def race(ctx):
        return await ctx.race(wait, quick)
    async def witness(ctx):
        await trio.testing.wait_all_tasks_blocked()
        note("raced")
    winner, _ = await ctx.gather(race, witness)
    return await ctx.call(echo, winner)

@actor
async def sender(ctx: Context, to: str) -> None:
    for word in ("one", "two", "three"):
        await ctx.send(to, word)

@actor
async def receiver(ctx: Context) -> list[str]:
    words = []
    while (word := await ctx.receive(str)) != "end":
        words.append(await ctx.call(echo, word))
    return words

@actor
async def sleepless(ctx: Context) -> list[str]:
    words = []
    while words[-1:] != ["end"]:
        try:
            words.append(await ctx.receive(str, timeout=0.5))
        except TimeoutError:
            pass  # Never idle for long enough to give up the process that a test wants to kill.
    return words[:-1]

@actor
async def hasty(ctx: Context) -> list:
    seen = []
    while seen[-1:] != ["end"]:
        try:
            seen.append(await ctx.receive(str, timeout=0.002))
        except TimeoutError:
            seen.append(None)
    note(seen)
    die_once()
    return seen
"""
WORDS = ["one", "two", "three"]
COMMITS = ["journal.before_commit", "journal.after_commit"]


@pytest.fixture(scope="module")
def points():
    with open_crashpoints() as points:
        yield points


@pytest.fixture(scope="module")
def shared_project(points, tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), APP, points.env) as project:
        yield project


def start(project, actor, id, **input):
    """Wait for a run in the background, under an id that a trap can know beforehand."""
    return in_background(project.api.run, f"{project.folder}/app.py:{actor}", input, id=id)


def kill_actors(project, ids):
    for pid in [project.show(id)["pid"] for id in ids]:
        kill(pid)


def listening(project, actor="receiver"):
    run = project.begin(actor)
    until(lambda: (project.show(run.id) or {}).get("attempt"))
    return run


@pytest.mark.parametrize("victim", ["actor", "journal", "supervisor"])
@pytest.mark.parametrize("point", COMMITS)
def test_a_kill_at_the_spawn_leaves_one_child(project, points, point, victim):
    id = project.new_id()
    project.open("gate")
    with points.trap(point, kind="run_started", run=f"{id}/1") as trap:
        result = start(project, "parent", id)
        trap.wait()
        project.kill(victim)
    assert result.result(120) == "born"
    assert project.ledger() == ["at gate", "born"]
    assert [run["id"] for run in project.api.list() if run["id"].startswith(f"{id}/")] == [
        f"{id}/1"
    ]


@pytest.mark.parametrize("victims", [["{}"], ["{}/1"], ["{}", "{}/1"]], ids=str)
def test_a_kill_of_parent_child_or_both_leaves_one_ledger_line(project, points, victims):
    with points.trap("actor.after_record", name="ctx.spawn") as trap:
        run = project.begin("parent")
        trap.wait()
        project.noted("at gate")
        kill_actors(project, [victim.format(run.id) for victim in victims])
    project.open("gate")
    assert run.result() == "born"
    assert project.ledger().count("born") == 1
    assert project.show(f"{run.id}/1")["attempt"] == 1 + ("{}/1" in victims)


@pytest.mark.parametrize("point", COMMITS)
def test_a_suspended_parent_wakes_though_the_journal_dies_as_its_child_ends(project, points, point):
    run = project.begin("parent")
    project.noted("at gate")
    until(lambda: run.show()["status"] == "waiting")
    with points.trap(point, kind="run_completed", run=f"{run.id}/1") as trap:
        project.open("gate")
        kill(trap.wait()["pid"])
    assert run.result() == "born"


def test_a_wait_that_lost_a_race_stays_lost_when_it_is_sent_to_a_new_journal(project, points):
    run = project.begin("racer")
    project.noted("at gate")
    (journal,), actor = project.pids("journal"), run.show()["pid"]
    with points.trap("actor.after_record", name="pause") as trap:
        project.open("gate-race")
        trap.wait()
        os.kill(journal, signal.SIGSTOP)  # So that it takes the wait and the race's end together.
    project.noted("raced")
    with points.trap("journal.after_commit", name="ctx.race") as trap:
        os.kill(journal, signal.SIGCONT)
        trap.wait()
        os.kill(actor, signal.SIGSTOP)
        kill(journal)
    project.open("gate")
    project.api.wait(f"{run.id}/1")
    os.kill(actor, signal.SIGCONT)
    assert project.api.wait(run.id, timeout=30) == "quick"


@pytest.mark.parametrize("victim", ["sender", "receiver", "journal", "supervisor"])
@pytest.mark.parametrize("point", COMMITS)
def test_a_kill_at_a_send_delivers_once_and_in_order(project, points, point, victim):
    id, receiver = project.new_id(), listening(project, "sleepless")
    with points.trap(point, run=id, step="2") as trap:
        sent = start(project, "sender", id, to=receiver.id)
        trap.wait()
        if victim in ("journal", "supervisor"):
            project.kill(victim)
        else:
            kill_actors(project, [id if victim == "sender" else receiver.id])
    sent.result(120)
    project.api.send(receiver.id, "end")
    assert receiver.result() == WORDS
    assert len(receiver.events("message")) == 4


@pytest.mark.parametrize("victim", ["actor", "journal"])
@pytest.mark.parametrize("point", COMMITS)
def test_a_kill_as_a_message_is_taken_neither_loses_nor_repeats_it(project, points, point, victim):
    receiver = listening(project)
    with points.trap(point, run=receiver.id, step="1", kind="step_completed") as trap:
        sent = in_background(lambda: [project.api.send(receiver.id, x) for x in (*WORDS, "end")])
        trap.wait()
        project.kill(victim)
    sent.result(120)
    assert receiver.result() == WORDS


def test_messages_that_race_timeouts_arrive_once_and_replay_takes_the_same_branches(project):
    run = listening(project, "hasty")
    words = [*map(str, range(12)), "end"]
    for word in words:
        count = run.show()["events"]
        until(lambda count=count: run.show()["events"] > count + 1)  # Let a receive time out.
        project.api.send(run.id, word)
    seen = run.result()
    assert [word for word in seen if word] == words and None in seen
    assert project.ledger() == [str(seen)] * 2


@pytest.mark.parametrize("point", COMMITS)
def test_a_message_that_races_a_suspension_wakes_the_run(project, points, point):
    with points.trap(point, kind="run_suspended") as trap:
        run = listening(project)
        journal = trap.wait()["pid"]
        sent = in_background(project.api.send, run.id, "end")
        kill(journal)  # Its successor gets the suspension and the message in either order.
    sent.result(120)
    assert run.result() == []
    assert len(run.events("message")) == 1
