"""Faults that are aimed, not drawn. A scene sets its traps, and returns a job and a fault phase."""

import contextlib
import random
import threading
from pathlib import Path

from chaos._common import witness
from chaos._common.history import Expected
from chaos._common.plan import Job
from chaos._trial.trial import Settings, run_trial
from chaos._workloads.probe import after, keys
from tests.support.crash_points import open_crashpoints
from tests.support.sandbox import until

N = 7


def _job(name, result, steps):
    target = f"{Path(__file__).with_name('workloads.py')}:{name}"
    return Job(name, name, N, target=target, expected=Expected([result], keys(steps, "step")))


ERRAND = _job("errand", after(3, N), 3)
MEMO = _job("memo", N, 0)
BUILDER = _job("builder", after(1, N), 1)
AGENT = Job("agent", "agent", N)


class AgentProject:
    """Traps are set before the first process starts, so none can be passed unseen."""

    def __init__(self, points, stack):
        self.points = points
        self.faults = ("kill",)
        self._stack = stack

    def trap(self, point, **details):
        return self._stack.enter_context(self.points.trap(point, **details))


def play(scene, bug, folder):
    """The history of one trial, with `bug` planted unless it is None."""
    with open_crashpoints() as points, contextlib.ExitStack() as stack:
        stage = AgentProject(points, stack)
        job, fault_phase = scene(stage)
        env = points.env | (bug.env() if bug else {})
        settings = Settings(
            seed=0, runs=1, kills=1, fault_phase=fault_phase, jobs=[job], env=env,
            faults=stage.faults,
        )  # fmt: skip
        return run_trial(settings, folder, lambda *_: None)


def _kill(trial, *roles):
    until(lambda: all(trial.roster(role) for role in roles))
    assert trial.kill([row for role in roles for row in trial.roster(role)]) == len(roles)


def _wait_note(trial, kind):
    until(lambda: any(note.kind == kind for note in witness.read(str(trial.witness))))


def kill_at(job, point, **details):
    """Kill the process that first reaches the point."""

    def scene(stage):
        trap = stage.trap(point, **details)

        def fault_phase(trial):
            trap.wait()
            _kill(trial, point.partition(".")[0])

        return job, fault_phase

    return scene


def kill_both_before_a_commit(stage):
    """It waits for the actor to be told of the result, which only a faulty journal does."""
    trap = stage.trap("journal.before_commit", kind="step_completed", name="fetch")

    def fault_phase(trial):
        trap.wait()
        _wait_note(trial, "seen")
        _kill(trial, "actor", "journal")

    return ERRAND, fault_phase


def kill_while_a_subprocess_works(stage):
    def fault_phase(trial):
        _wait_note(trial, "began")
        _kill(trial, "actor")

    return BUILDER, fault_phase


class _LosesEveryPage(random.Random):
    def random(self):
        return 0.99


def cut_power_after_an_effect(stage):
    stage.faults = ("power",)
    trap = stage.trap("actor.after_tool", name="send")

    def fault_phase(trial):
        trap.wait()
        trial.cut_power(_LosesEveryPage())

    return ERRAND, fault_phase


def delay_a_dead_actors_write(stage):
    """The disk has room for all but the result of attempt 1, until attempt 2 has its own."""
    first, second = (stage.trap("actor.after_tool", name="fetch") for _ in range(2))
    jammed, room = threading.Event(), threading.Event()
    spring = stage.points.spring

    def fault_phase(trial):
        def ration_disk(report):
            if report["point"] == "journal.before_commit":
                late = not room.is_set() and any(x["name"] == "fetch" for x in report["events"])
                trial.machine.set_disk("full" if late else "well")
                if late:
                    jammed.set()
            return spring(report)

        first.wait()
        stage.points.spring = ration_disk
        first.released.set()
        until(jammed.is_set)
        _kill(trial, "actor")
        second.wait()
        room.set()
        second.released.set()

    return ERRAND, fault_phase
