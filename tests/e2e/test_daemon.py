"""A daemon under load, short of descriptors or slots, and killed."""

import contextlib
import fcntl
import itertools
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.project import kill
from tests.support.sandbox import until

APP = """
import fcntl

@actor
async def same(ctx: Context, number: int) -> int:
    return number

@actor
async def crowd(ctx: Context, number: int) -> int:
    if number % 10 == 0:
        die_once(number)
    note("arrived")
    with open(HERE / "turnstile") as turnstile:
        fcntl.flock(turnstile, fcntl.LOCK_SH)  # Unlike a gate, this takes no polling.
    return number

@actor
async def summon(ctx: Context) -> None:
    for number in range(500):
        await ctx.spawn(crowd, {"number": number}, id=f"job-{number}")

@actor
async def veteran(ctx: Context) -> int:
    total = sum(await ctx.map(steady, range(100)))
    await ctx.call(effect, "ready")
    return total + await ctx.receive(int)

@tool(idempotent=True)
async def steady(number: int) -> int:
    note("step")
    return number

@actor
async def tree(ctx: Context, depth: int) -> int:
    children = [await ctx.spawn(tree, {"depth": depth - 1}) for _ in range(2 * bool(depth))]
    return 1 + sum([await child.result() for child in children])
"""


@contextlib.contextmanager
def serving(project, *args, **options):
    """A daemon for the length of the block, unless the test kills it."""
    with open(project.folder / "daemon.log", "a") as log:
        daemon = project.start("serve", *args, stdout=log, stderr=log, **options)
    try:
        until(lambda: daemon.poll() is not None or daemon.pid in project.pids("supervisor"))
        assert daemon.poll() is None, (project.folder / "daemon.log").read_text()
        yield daemon
    finally:
        daemon.terminate()
        daemon.wait(120)


def start(project, actor, id, **input):
    return project.api.start(f"{project.folder}/app.py:{actor}", input, id=id)


def until_all(project, ids, status):
    """Unlike `wait`, this does not ask the supervisor for anything."""
    for id in ids:
        until(lambda id=id: project.api.show(id)["status"] == status)


def test_every_acknowledged_id_exists_once_whatever_is_killed(own_project):
    project, ids, acknowledged = own_project, [f"job-{n}" for n in range(100)], []

    def submit(number):
        acknowledged.append(start(project, "same", ids[number], number=number))
        if victim := {25: "journal", 60: "supervisor"}.get(number):
            known = set(acknowledged)
            project.kill(victim)
            assert known <= {run["id"] for run in project.api.list()}

    with serving(project) as daemon, ThreadPoolExecutor(8) as pool:
        list(pool.map(submit, range(100)))
        assert daemon.wait(60) == -signal.SIGKILL
    with serving(project):
        assert [start(project, "same", id, number=n) for n, id in enumerate(ids)] == ids
        until_all(project, ids, "completed")
    assert {run["id"]: run["result"] for run in project.api.list()} == {
        id: n for n, id in enumerate(ids)
    }
    for id in ids:
        kinds = [event["kind"] for event in project.api.log(id)]
        assert kinds.count("run_started") == kinds.count("run_completed") == 1


def test_runs_beyond_the_descriptor_limit_queue_and_nothing_leaks(own_project):
    project = own_project

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    def held():
        family = [supervisor, *supervisor.children(recursive=True)]
        with contextlib.suppress(psutil.Error):  # As for a zombie.
            return {process.pid: process.num_fds() for process in family}

    with serving(project, "--max-actors", "1000", preexec_fn=limit) as daemon:
        supervisor = psutil.Process(daemon.pid)
        project.api.wait(start(project, "same", "first", number=0))
        until(lambda: not project.pids("actor"))
        baseline = until(held)
        with open(project.folder / "turnstile", "w") as turnstile:
            fcntl.flock(turnstile, fcntl.LOCK_EX)
            project.api.wait(start(project, "summon", "summon"), timeout=120)
            project.noted("arrived", 20)
            assert "queued" in [run["status"] for run in project.api.list()]
            for pid in project.pids("actor")[:10]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        assert [project.api.wait(f"job-{n}", timeout=120) for n in range(500)] == list(range(500))
        until(lambda: (now := held()) and all(n <= baseline.get(p, -1) for p, n in now.items()))
        assert daemon.poll() is None


def test_a_restart_recovers_long_histories_at_its_pace_and_kills_none(own_project):
    project, ids = own_project, [f"old-{number}" for number in range(50)]
    with serving(project, "--max-actors", "4") as daemon:
        for id in ids:
            start(project, "veteran", id)
        until_all(project, ids, "waiting")
        kill(daemon.pid)
    attempts = [project.show(id)["attempt"] for id in ids]
    for id in ids:
        project.api.send(id, 50)

    with serving(project, "--max-actors", "4"):
        until_all(project, ids, "completed")
    assert [(run["result"], run["attempt"]) for run in map(project.show, ids)] == [
        (5000, attempt + 1) for attempt in attempts
    ]
    assert (project.ledger().count("step"), project.ledger().count("ready")) == (5000, 50)
    assert most_at_once(project, ids) <= 4


def most_at_once(project, ids):
    """The greatest overlap of the runs' last attempts."""
    edges = []
    for log in map(project.api.log, ids):
        began = [event for event in log if event["kind"] == "attempt_started"][-1]
        edges += [(began["time"], 1), (log[-1]["time"], -1)]
    return max(itertools.accumulate(change for _, change in sorted(edges)))


def test_parents_that_wait_for_children_do_not_deadlock_on_one_slot(own_project):
    project = own_project
    with serving(project, "--max-actors", "1"):
        roots = [start(project, "tree", id, depth=2) for id in ("oak", "elm")]
        assert [project.api.wait(id, timeout=120) for id in roots] == [7, 7]
    assert most_at_once(project, [run["id"] for run in project.api.list()]) == 1
