"""Kill each kind of process at each moment in the life of a step."""

import pytest

from tests.support.crash_points import open_crashpoints
from tests.support.project import kill, open_project

APP = """
@actor
async def order(ctx: Context) -> list[str]:
    return [await ctx.call(effect, line) for line in ("reserve", "charge", "ship")]
"""
ALL = ["reserve", "charge", "ship"]

# The point, the event that the journal holds there, and whether the effect has happened.
WINDOWS = {
    "before_intent": ("actor.before_intent", None, False),
    "intent_uncommitted": ("journal.before_commit", "step_started", False),
    "intent_unacknowledged": ("journal.after_commit", "step_started", False),
    "before_effect": ("actor.before_tool", None, False),
    "after_effect": ("actor.after_tool", None, True),
    "result_uncommitted": ("journal.before_commit", "step_completed", True),
    "result_unacknowledged": ("journal.after_commit", "step_completed", True),
    "after_record": ("actor.after_record", None, True),
}


@pytest.fixture(scope="module")
def points():
    with open_crashpoints() as points:
        yield points


@pytest.fixture(scope="module")
def shared_project(points, tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), APP, points.env) as project:
        yield project


def allowed_ends(victim, window):
    """An actor outlives the journal and resends. Otherwise a lone intent must park the run."""
    if victim == "journal" or window in {"before_intent", "result_unacknowledged", "after_record"}:
        return {"completed"}
    if window.endswith("_uncommitted"):
        return {"completed", "parked"}  # The commit races with the death.
    return {"parked"}


@pytest.mark.parametrize("victim", ["actor", "journal", "supervisor"])
@pytest.mark.parametrize("window", WINDOWS)
def test_no_kill_repeats_an_effect_and_only_doubt_parks(project, points, window, victim):
    point, kind, happened = WINDOWS[window]
    with points.trap(point, step="2", **({"kind": kind} if kind else {})) as trap:
        run = project.begin("order")
        trap.wait()
        assert project.ledger() == ALL[: 1 + happened]
        project.kill(victim)

    end = run.end()
    assert end in allowed_ends(victim, window)
    if end == "parked":
        shown = run.parked()
        assert shown["reason"] == "in_doubt"
        assert [(step["step"], step["name"]) for step in shown["in_doubt"]] == [("2", "effect")]
        assert project.ledger() == ALL[: 1 + happened]
        project.api.resolve(run.id, **({"done": "charge"} if happened else {"retry": True}))
        run.resume()

    assert run.result() == ALL
    assert project.ledger() == ALL
    assert len(run.events("run_completed")) == 1
    for kind in ("step_completed", "step_started"):
        steps = [event["step"] for event in run.events(kind)]
        retried = kind == "step_started" and end == "parked" and not happened
        assert len(steps) - len(set(steps)) == retried
    if victim == "journal":
        assert run.show()["attempt"] == 1


@pytest.mark.parametrize(
    ("victim", "point", "details"),
    [
        ("journal", "journal.before_commit", {"kind": "run_started"}),
        ("journal", "journal.after_commit", {"kind": "run_started"}),
        ("supervisor", "journal.after_commit", {"kind": "run_started"}),
        ("supervisor", "supervisor.before_claim", {}),
        ("journal", "journal.after_commit", {"kind": "attempt_started"}),
        ("supervisor", "supervisor.after_claim", {}),
        ("actor", "journal.after_commit", {"kind": "run_completed"}),
        ("journal", "journal.after_commit", {"kind": "run_completed"}),
        ("supervisor", "journal.after_commit", {"kind": "run_completed"}),
    ],
)
def test_a_run_starts_once_and_completes_once(project, points, victim, point, details):
    with points.trap(point, **details) as trap:
        run = project.begin("order")
        held = trap.wait()["pid"]
        kill(held if point.startswith(victim) else project.pids(victim)[0])

    assert run.result() == ALL
    assert project.ledger() == ALL
    assert len(run.events("run_started")) == len(run.events("run_completed")) == 1
