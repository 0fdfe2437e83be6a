"""Faults at chosen moments, in place of random ones.

A scenario is a function that sets its traps on a `Setup`, and returns a job and a fault phase.
"""

import contextlib
import random
import threading
from pathlib import Path

from actors._common import limits
from chaos._common import witness
from chaos._common.history import Expected
from chaos._common.plan import TrialJob
from chaos._common.processes import wait_until
from chaos._trial.trial import TrialSettings, run_trial
from chaos._workloads.probe import after, keys
from tests.support.crash_points import open_crashpoints
from tests.support.sandbox import until

N = 7


def _job(name, result, steps):
    target = f"{Path(__file__).with_name('workloads.py')}:{name}"
    return TrialJob(name, name, N, target=target, expected=Expected([result], keys(steps, "step")))


ERRAND = _job("errand", after(3, N), 3)
MEMO = _job("memo", N, 0)
BUILDER = _job("builder", after(1, N), 1)
AGENT = TrialJob("agent", "agent", N)
DESK = TrialJob("desk", "desk", N)


class Setup:
    """Traps are set before the first process starts, so none can be passed unseen."""

    def __init__(self, points, stack, has_bug):
        self.has_bug = has_bug
        self.points = points
        self.faults = ("kill",)
        self._stack = stack

    def trap(self, point, **details):
        return self._stack.enter_context(self.points.trap(point, **details))


def run_scenario(scenario, bug, folder):
    """The history of one trial, with `bug` planted unless it is None."""
    with open_crashpoints() as points, contextlib.ExitStack() as stack:
        setup = Setup(points, stack, bug is not None)
        job, fault_phase = scenario(setup)
        env = points.env | (bug.env() if bug else {})
        settings = TrialSettings(
            seed=0, runs=1, kills=1, fault_phase=fault_phase, jobs=[job], env=env,
            faults=setup.faults,
        )  # fmt: skip
        return run_trial(settings, folder, lambda *_: None)


def _kill(trial, *roles):
    until(lambda: all(trial.roster(role) for role in roles))
    assert trial.kill([row for role in roles for row in trial.roster(role)]) == len(roles)


def _has_note(trial, kind):
    return any(note.kind == kind for note in witness.read_notes(str(trial.witness)))


def _kill_at(trial, trap, role):
    trap.wait()
    _kill(trial, role)


def kill_after_each_tool(setup):
    """Kill the actor three times: as each tool has taken effect, before its result is recorded."""
    traps = [setup.trap("actor.after_tool", name=name) for name in ("fetch", "send", "charge")]

    def fault_phase(trial):
        for trap in traps:
            _kill_at(trial, trap, "actor")

    return ERRAND, fault_phase


def kill_between_two_steps(setup):
    trap = setup.trap("actor.before_intent", name="send")
    return ERRAND, lambda trial: _kill_at(trial, trap, "actor")


def kill_the_journal_after_a_message(setup):
    trap = setup.trap("journal.after_commit", kind="message")
    return MEMO, lambda trial: _kill_at(trial, trap, "journal")


def kill_after_a_model_call(setup):
    trap = setup.trap("actor.after_tool")
    return AGENT, lambda trial: _kill_at(trial, trap, "actor")


def kill_both_before_a_commit(setup):
    """Kill the actor and the journal while the commit of a result is held back.

    A faulty journal has replied by then, so the actor goes on and notes that it has seen the
    result. A sound one leaves the actor waiting, and nothing marks that, so the wait has a limit.
    """
    trap = setup.trap("journal.before_commit", kind="step_completed", name="fetch")

    def fault_phase(trial):
        trap.wait()
        wait_until(lambda: _has_note(trial, "seen"), 60 if setup.has_bug else 0.5)
        _kill(trial, "actor", "journal")

    return ERRAND, fault_phase


def kill_while_a_subprocess_works(setup):
    def fault_phase(trial):
        until(lambda: _has_note(trial, "began"))
        _kill(trial, "actor")

    return BUILDER, fault_phase


class _LosesEveryPage(random.Random):
    def random(self):
        return 0.99


def cut_power_after_an_effect(setup):
    setup.faults = ("power",)
    trap = setup.trap("actor.after_tool", name="send")

    def fault_phase(trial):
        trap.wait()
        trial.cut_power(_LosesEveryPage())

    return ERRAND, fault_phase


def delay_a_dead_actors_write(setup):
    """The disk has room for all but the result of attempt 1, until attempt 2 has its own."""
    first, second = (setup.trap("actor.after_tool", name="fetch") for _ in range(2))
    jammed, room = threading.Event(), threading.Event()
    spring = setup.points.spring

    def fault_phase(trial):
        def ration_disk(report):
            if report["point"] == "journal.before_commit":
                late = not room.is_set() and any(x["name"] == "fetch" for x in report["events"])
                trial.machine.set_disk("full" if late else "well")
                if late:
                    jammed.set()
            return spring(report)

        first.wait()
        setup.points.spring = ration_disk
        first.released.set()
        until(jammed.is_set)
        _kill(trial, "actor")
        second.wait()
        room.set()
        second.released.set()

    return ERRAND, fault_phase


def crash_loop_an_asker(setup):
    """Each of its attempts dies before it begins, while its parent waits only for mail."""
    child = f"{DESK.id}/1"
    traps = [setup.trap("supervisor.after_claim", run=child) for _ in range(limits.DEATHS)]

    def fault_phase(trial):
        for trap in traps:
            trap.wait()
            pid = trial.client.show(child)["pid"]  # The roster would ask the supervisor, held now.
            assert trial.kill([{"role": "actor", "pid": pid, "run": child}])
            trap.released.set()

    return DESK, fault_phase
