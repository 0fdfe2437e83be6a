"""The part of a trial that runs under a daemon with a supervision tree."""

import contextlib
import json
import os
import threading
import time

import pytest
from msgspec.structs import replace

from chaos import _flags
from chaos._checkers import promises, tree
from chaos._common.history import Expected, LoggedEvent, TrialHistory, TrialRun, load, save
from chaos._common.plan import DaemonKill
from chaos._report.summary import render, summarize
from chaos._trial.daemon import DaemonTrial
from tests.chaos.planted import bugs


def test_a_tree_survives_a_kill_of_each_of_its_processes(sandbox):
    flags = ["--seed", 1, "--runs", 1, "--kills", 1, "--workloads", "sleeper", "--daemon-kills", 8]
    report = json.loads(sandbox.finish(sandbox.python("-m", "chaos", *flags, "--json")).stdout)

    assert (report["verdict"], report["violations"]) == ("pass", [])
    kills = report["daemon"]["kills"]
    assert kills.keys() == {"actor", "child", "journal", "spawner", "supervisor"}
    assert kills["supervisor"] >= 2
    assert report["daemon"]["ticks"] >= 3
    assert set(promises.DAEMON_CHECKS) < {x["check"] for x in report["checks"]}


def test_bugs_planted_in_the_tree_are_each_caught_by_their_check(tmp_path):
    env = os.environ | bugs.planting(*(x for each in bugs.IN_THE_TREE.values() for x in each))
    calm = threading.Event()

    def kills():
        yield from map(DaemonKill, ["server", "supervisor", "follower"])
        trial.patience_s = 1  # The follower will never be back.

    with contextlib.closing(DaemonTrial(tmp_path / "daemon", env, time.monotonic())) as trial:
        history = TrialHistory(0, 0, [], [], [], daemon=trial.run(kills(), 3, calm))

    save(history, tmp_path / "history.json")
    summary = summarize(load(tmp_path / "history.json"))
    assert summary["verdict"] == "fail"
    assert {x["check"] for x in summary["violations"]} >= bugs.IN_THE_TREE.keys()
    assert "follower did no work after the kill of the actor" in render(summary)


def run(id, began=0.0, ended=None):
    log = [LoggedEvent(1, "run_started", time=began)]
    log += [LoggedEvent(2, "run_completed", time=ended)] * (ended is not None)
    return TrialRun(id, Expected([None], []), log=log)


def history_of(*runs):
    return TrialHistory(0, 0, [], list(runs), [])


def test_a_gap_in_the_ticks_is_found():
    ticks = [run(f"tick@2027-03-01T06:30:0{second}Z") for second in (1, 2, 4)]
    assert list(tree.no_lost_tick(history_of(*ticks))) == [
        "the ticks between 06:30:02 and 06:30:04 never ran"
    ]


@pytest.mark.parametrize(("ended", "overlaps"), [(1.0, 0), (3.0, 1), (None, 1)])
def test_a_childs_next_run_may_begin_only_when_the_last_has_ended(ended, overlaps):
    history = history_of(run("steady", 0.0, ended), run("steady~2", 2.0))
    assert len(list(tree.one_run_a_child(history))) == overlaps


def test_only_a_run_that_began_in_the_calm_may_be_unfinished():
    daemon = replace(history_of(run("steady", 1.0), run("steady~2", 3.0)), calm_at=2.0)
    violations = promises.check(replace(history_of(), daemon=daemon))
    assert [x.run for x in violations if x.check == "one_completion"] == ["steady"]


@pytest.mark.parametrize(
    ("flags", "kills"),
    [("", 8), ("--duration 1m", 8), ("--daemon-kills 0", 0), ("--faults kill", 0), ("--sweep", 0)],
)
def test_a_trial_has_a_daemon_unless_it_is_narrowed(monkeypatch, flags, kills):
    monkeypatch.setattr("sys.argv", ["chaos", *flags.split()])
    assert _flags.settings(_flags.parse(), 1).daemon_kills == kills
