"""Submitting without waiting, and the limits on what runs: slots, queues, memory and time."""

from datetime import datetime, timedelta

import pytest

from actors import RunFailed
from tests.cases.rig import kill, open_rig, own_rig, rig
from tests.cases.test_daemon import most_at_once, serving, start
from tests.lab import alive, until

__all__ = ["own_rig", "rig"]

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
def shared_rig(tmp_path_factory):
    with open_rig(tmp_path_factory.mktemp("rig"), APP) as rig:
        (rig.folder / "perdure.toml").write_text(CONFIG)
        with serving(rig, "--config", "perdure.toml", "--max-actors", "4"):
            yield rig


def submit(rig, actor="job", input=None, **options):
    return rig.api.start(f"{rig.folder}/app.py:{actor}", input, id=rig.new_id(), **options)


def first_start(rig, id):
    times = (event["time"] for event in rig.api.log(id) if event["kind"] == "attempt_started")
    return datetime.fromisoformat(next(times))


def test_without_a_daemon_start_only_records_and_wait_runs_it(own_rig):
    started = own_rig.cli("start", "app.py:job", "--id", "later")
    assert (started.stdout, "daemon" in started.stderr) == ("later\n", True)
    start(own_rig, "job", "unwanted")
    assert own_rig.json("wait", "later") == "later"
    assert own_rig.ledger() == ["later"]
    assert own_rig.show("unwanted")["status"] == "queued"


def test_a_daemon_runs_what_is_started_and_a_wait_that_times_out_leaves_it_running(rig):
    options = ["--queue", "pair", "--max-memory", "1GB", "--deadline", "1h"]
    id = rig.cli("start", "app.py:job", "--input", '{"gate": "gate"}', *options).stdout.strip()
    rig.noted("at gate")
    with pytest.raises(TimeoutError):
        rig.api.wait(id, timeout=0.05)
    rig.open("gate")
    rig.noted(id)
    assert rig.api.wait(id) == id
    assert (rig.show(id)["queue"], rig.show(id)["attempt"]) == ("pair", 1)


def test_runs_beyond_max_actors_queue(rig):
    ids = [submit(rig, input={"gate": "gate"}) for _ in range(7)]
    rig.noted("at gate", 4)
    assert [rig.show(id)["status"] for id in ids] == ["running"] * 4 + ["queued"] * 3
    rig.open("gate")
    assert [rig.api.wait(id) for id in ids] == ids
    assert most_at_once(rig, ids) == 4


def test_a_full_queue_holds_back_its_own_runs_and_no_others(rig):
    ids = [submit(rig, input={"gate": "gate"}, queue="pair") for _ in range(5)]
    rig.noted("at gate", 2)
    rig.api.wait(submit(rig))
    assert [rig.show(id)["status"] for id in ids] == ["running"] * 2 + ["queued"] * 3
    kill(rig.show(ids[0])["pid"])
    rig.open("gate")
    assert [rig.api.wait(id) for id in ids] == ids
    assert most_at_once(rig, ids) == 2


def test_no_period_sees_more_starts_than_the_rate(rig):
    ids = [submit(rig, queue="paced") for _ in range(6)]
    assert [rig.api.wait(id) for id in ids] == ids
    times = sorted(first_start(rig, id) for id in ids)
    assert min(b - a for a, b in zip(times, times[2:], strict=False)) >= timedelta(seconds=0.5)


def test_a_restart_of_the_daemon_does_not_reset_a_rate(own_rig):
    rig = own_rig
    (rig.folder / "perdure.toml").write_text(CONFIG)
    with serving(rig, "--config", "perdure.toml") as daemon:
        done = submit(rig, queue="scarce")
        rig.api.wait(done)
        cut = submit(rig, input={"gate": "gate"}, queue="scarce")
        held = submit(rig, queue="scarce")
        rig.noted("at gate")
        kill(daemon.pid)
    rig.open("gate")
    with serving(rig, "--config", "perdure.toml"):
        rig.noted(cut)  # A restart is not a first start, so the rate lets it through.
        rig.api.wait(submit(rig))
        assert (rig.show(held)["status"], rig.show(held)["attempt"]) == ("queued", 0)


def test_a_run_over_its_memory_limit_fails_once_and_spares_its_neighbour(rig):
    neighbour = submit(rig, input={"gate": "gate"}, max_memory="100MB")
    id = submit(rig, "hog", {"megabytes": 150}, max_memory="100MB")
    with pytest.raises(RunFailed, match="memory"):
        rig.api.wait(id, timeout=60)
    rig.open("gate")
    assert rig.api.wait(neighbour) == neighbour
    assert [rig.show(each)["attempt"] for each in (id, neighbour)] == [1, 1]
    until(lambda: not rig.pids("actor"))


def test_a_deadline_ends_a_tool_that_holds_the_gil_and_a_run_that_only_waits(rig):
    busy = submit(rig, "hog", deadline=4)
    idle = submit(rig, "listener", deadline=timedelta(seconds=4))
    for id in (busy, idle):
        with pytest.raises(RunFailed, match="deadline"):
            rig.api.wait(id, timeout=60)
        ended = datetime.fromisoformat(rig.api.log(id)[-1]["time"])
        assert ended - first_start(rig, id) >= timedelta(seconds=4)
    (pid,) = rig.ledger()
    until(lambda: not alive(int(pid)))


def test_a_deadline_needs_no_free_slot(rig):
    id = submit(rig, "listener", deadline=1)
    others = [submit(rig, input={"gate": "gate"}) for _ in range(4)]
    rig.noted("at gate", 4)
    with pytest.raises(RunFailed, match="deadline"):
        rig.api.wait(id, timeout=60)
    rig.open("gate")
    assert [rig.api.wait(other) for other in others] == others


def test_a_child_takes_a_queue_and_a_deadline_of_its_own(rig):
    id = submit(rig, "boss")
    assert "deadline" in rig.api.wait(id, timeout=60)
    assert rig.show(f"{id}/1")["queue"] == "pair"
