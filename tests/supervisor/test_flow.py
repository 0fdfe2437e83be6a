"""Submitting without waiting, and the limits on what runs: slots, queues, memory and time."""

from datetime import datetime, timedelta

import pytest

from actors import RunFailed
from tests.e2e.test_daemon import most_at_once, serving, start
from tests.support.project import kill, open_project, own_project, project
from tests.support.sandbox import alive, until

__all__ = ["own_project", "project"]

APP = """
import ctypes

@actor
async def job(ctx: Context, gate: str | None = None) -> str:
    if gate:
        await ctx.call(pause, gate)
    return await ctx.call(effect, ctx.id)

@tool(idempotent=True)
def seize(megabytes: int) -> None:
    hoard = b"x" * (megabytes << 20)
    note(os.getpid())
    ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL.

@actor
async def hog(ctx: Context, megabytes: int = 0) -> None:
    await ctx.call(seize, megabytes)

@actor
async def listener(ctx: Context) -> str:
    return await ctx.receive()

@actor
async def boss(ctx: Context) -> str:
    child = await ctx.spawn(listener, queue="pair", deadline=0.2)
    try:
        return await child.result()
    except RunFailed as error:
        return str(error)
"""
CONFIG = """
[queues.pair]
concurrency = 2

[queues.scarce]
rate = 2
period = "1h"

[queues.paced]
rate = 2
period = "0.5s"
"""


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), APP) as project:
        (project.folder / "perdure.toml").write_text(CONFIG)
        with serving(project, "--config", "perdure.toml", "--max-actors", "4"):
            yield project


def submit(project, actor="job", input=None, **options):
    return project.api.start(
        f"{project.folder}/app.py:{actor}", input, id=project.new_id(), **options
    )


def first_start(project, id):
    times = (event["time"] for event in project.api.log(id) if event["kind"] == "attempt_started")
    return datetime.fromisoformat(next(times))


def test_without_a_daemon_start_only_records_and_wait_runs_it(own_project):
    started = own_project.cli("start", "app.py:job", "--id", "later")
    assert (started.stdout, "daemon" in started.stderr) == ("later\n", True)
    start(own_project, "job", "unwanted")
    assert own_project.json("wait", "later") == "later"
    assert own_project.ledger() == ["later"]
    assert own_project.show("unwanted")["status"] == "queued"


def test_a_daemon_runs_what_is_started_and_a_wait_that_times_out_leaves_it_running(project):
    options = ["--queue", "pair", "--max-memory", "1GB", "--deadline", "1h"]
    id = project.cli("start", "app.py:job", "--input", '{"gate": "gate"}', *options).stdout.strip()
    project.noted("at gate")
    with pytest.raises(TimeoutError):
        project.api.wait(id, timeout=0.05)
    project.open("gate")
    project.noted(id)
    assert project.api.wait(id) == id
    assert (project.show(id)["queue"], project.show(id)["attempt"]) == ("pair", 1)


def test_runs_beyond_max_actors_queue(project):
    ids = [submit(project, input={"gate": "gate"}) for _ in range(7)]
    project.noted("at gate", 4)
    assert [project.show(id)["status"] for id in ids] == ["running"] * 4 + ["queued"] * 3
    project.open("gate")
    assert [project.api.wait(id) for id in ids] == ids
    assert most_at_once(project, ids) == 4


def test_a_full_queue_holds_back_its_own_runs_and_no_others(project):
    ids = [submit(project, input={"gate": "gate"}, queue="pair") for _ in range(5)]
    project.noted("at gate", 2)
    project.api.wait(submit(project))
    assert [project.show(id)["status"] for id in ids] == ["running"] * 2 + ["queued"] * 3
    kill(project.show(ids[0])["pid"])
    project.open("gate")
    assert [project.api.wait(id) for id in ids] == ids
    assert most_at_once(project, ids) == 2


def test_no_period_sees_more_starts_than_the_rate(project):
    ids = [submit(project, queue="paced") for _ in range(6)]
    assert [project.api.wait(id) for id in ids] == ids
    times = sorted(first_start(project, id) for id in ids)
    assert min(b - a for a, b in zip(times, times[2:], strict=False)) >= timedelta(seconds=0.5)


def test_a_restart_of_the_daemon_does_not_reset_a_rate(own_project):
    project = own_project
    (project.folder / "perdure.toml").write_text(CONFIG)
    with serving(project, "--config", "perdure.toml") as daemon:
        done = submit(project, queue="scarce")
        project.api.wait(done)
        cut = submit(project, input={"gate": "gate"}, queue="scarce")
        held = submit(project, queue="scarce")
        project.noted("at gate")
        kill(daemon.pid)
    project.open("gate")
    with serving(project, "--config", "perdure.toml"):
        project.noted(cut)  # A restart is not a first start, so the rate lets it through.
        project.api.wait(submit(project))
        assert (project.show(held)["status"], project.show(held)["attempt"]) == ("queued", 0)


def test_a_run_over_its_memory_limit_fails_once_and_spares_its_neighbour(project):
    neighbour = submit(project, input={"gate": "gate"}, max_memory="100MB")
    id = submit(project, "hog", {"megabytes": 150}, max_memory="100MB")
    with pytest.raises(RunFailed, match="memory"):
        project.api.wait(id, timeout=60)
    project.open("gate")
    assert project.api.wait(neighbour) == neighbour
    assert [project.show(each)["attempt"] for each in (id, neighbour)] == [1, 1]
    until(lambda: not project.pids("actor"))


def test_a_deadline_ends_a_tool_that_holds_the_gil_and_a_run_that_only_waits(project):
    busy = submit(project, "hog", deadline=4)
    idle = submit(project, "listener", deadline=timedelta(seconds=4))
    for id in (busy, idle):
        with pytest.raises(RunFailed, match="deadline"):
            project.api.wait(id, timeout=60)
        ended = datetime.fromisoformat(project.api.log(id)[-1]["time"])
        assert ended - first_start(project, id) >= timedelta(seconds=4)
    (pid,) = project.ledger()
    until(lambda: not alive(int(pid)))


def test_a_deadline_needs_no_free_slot(project):
    id = submit(project, "listener", deadline=1)
    others = [submit(project, input={"gate": "gate"}) for _ in range(4)]
    project.noted("at gate", 4)
    with pytest.raises(RunFailed, match="deadline"):
        project.api.wait(id, timeout=60)
    project.open("gate")
    assert [project.api.wait(other) for other in others] == others


def test_a_child_takes_a_queue_and_a_deadline_of_its_own(project):
    id = submit(project, "boss")
    assert "deadline" in project.api.wait(id, timeout=60)
    assert project.show(f"{id}/1")["queue"] == "pair"
