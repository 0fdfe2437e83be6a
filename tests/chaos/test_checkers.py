"""Each checker is shown a history that breaks its promise, and no other checker objects."""

import ast
from pathlib import Path

import pytest
from msgspec.structs import replace

import chaos._common.history
from chaos._checkers import faults, promises, streams, tree
from chaos._common.history import (
    Coverage,
    Expected,
    Kill,
    LoggedEvent,
    ModelRequest,
    Note,
    Resolution,
    TrialHistory,
    TrialRun,
    load,
    save,
)
from chaos._report.summary import render, summarize


def began(key, pid, guarantee="at_most_once", idempotency_key=None):
    return Note("began", "r", key, pid, "", guarantee, idempotency_key or f"key-{key}")


def effect(key, pid, value, guarantee="at_most_once"):
    return Note("effect", "r", key, pid, value, guarantee)


def seen(key, pid, value):
    return Note("seen", "r", key, pid, value)


def log(*kinds, result=7):
    """It starts with the results that the actor saw."""
    rows = [("step_completed", x) for x in "bc"]
    rows += [(x, result if x == "run_completed" else None) for x in kinds]
    return [LoggedEvent(i, *row) for i, row in enumerate(rows, 1)]


def with_stream(*said):
    """The log has one reply, "Hi"."""
    *steps, last = log("step_completed", "run_completed")
    steps[-1] = replace(steps[-1], name="ctx.model_call", value="Hi")
    items = [
        {"cursor": str(place), "kind": kind, "value": value, "step": "1"}
        for place, (kind, value) in enumerate([*said, ("status", {"status": "completed"})])
    ]
    return with_run(log=[*steps, last], stream=items)


def renumbered(*seqs):
    return [replace(x, seq=seq) for x, seq in zip(log("run_completed"), seqs, strict=True)]


def died_at(time):
    *steps, began, ended, last = log("attempt_started", "attempt_ended", "run_completed")
    began = replace(began, time=time - 1, info={"process": {"pid": 2}})
    ended = replace(ended, time=time, info={"died": True, "cause": "killed by SIGKILL"})
    return with_run(log=[*steps, began, ended, last])


# Process 1 dies after an idempotent effect, and process 2 after one that is at most once.
WITNESS = [
    began("get", 1, "idempotent"),
    effect("get", 1, "a", "idempotent"),
    began("get", 2, "idempotent"),
    effect("get", 2, "b", "idempotent"),
    seen("get", 2, "b"),
    began("pay", 2),
    effect("pay", 2, "c"),
    seen("get", 3, "b"),
    seen("pay", 3, "c"),
]
RUN = TrialRun(
    "r",
    Expected([7, 8], ["get", "pay"]),
    result=7,
    error=None,
    resolutions=[Resolution("pay", "at_most_once", happened=True)],
    log=log("run_started", "step_completed", "run_completed"),
    counted_tokens=40,
)
# Each turn is requested twice, because a kill cut off the first reply.
REQUESTS = [ModelRequest("r", 0, 200, 10)] * 2 + [
    ModelRequest("r", 1, 200, 10, results={"get": "b"})
] * 2
KILLS = [Kill(0, "actor", 1, "r"), Kill(1, "supervisor", 9)]
GOOD = TrialHistory(1, 2, KILLS, [RUN], WITNESS, REQUESTS)


def with_run(**changes):
    return replace(GOOD, runs=[replace(RUN, **changes)])


def with_notes(*notes):
    return replace(GOOD, witness=[*WITNESS, *notes])


def with_request(*args, run="r", **options):
    return replace(GOOD, requests=[*REQUESTS, ModelRequest(run, *args, **options)])


def twice(guarantee):
    return with_notes(effect("x", 3, "d", guarantee), effect("x", 4, "e", guarantee))


def note(kind, key, value="", peer="", run="r"):
    return Note(kind, run, str(key), 3, str(value), peer=peer)


def mail(sent, received):
    """A letter is its sender and its number, such as "a0". A timeout is "-"."""
    notes = [note("sent", x[1], peer="r", run=x[0]) for x in sent.split()]
    for slot, x in enumerate(received.split()):
        notes.append(note("received", slot, x[1:], peer=x[0].strip("-")))
    return notes


def spawned(child):
    return note("spawned", "kid", peer=child)


def born(child):
    return note("born", "kid", peer="r", run=child)


BROKEN = {
    "delivered_exactly_once": {
        "twice": with_notes(*mail("a0 a1", "a0 a1 a1")),
        "again later": with_notes(*mail("a0 a1", "a0 a1 a0")),
        "lost": with_notes(*mail("a0 a1 a2", "a0 a2")),
        "eaten by a timeout": with_notes(*mail("a0 b0", "a0 -")),
        "never sent": with_notes(*mail("a0", "a0 b0")),
        "meant for another": with_notes(*mail("", "a0"), note("sent", 0, peer="s", run="a")),
    },
    "delivered_in_order": {
        "swapped": with_notes(*mail("a0 a1", "a1 a0")),
        "among others": with_notes(*mail("a0 a1 a2 b0", "a0 a2 b0 - a1")),
    },
    "faithful_mailbox": {
        "senders swapped": with_notes(*mail("a0 b0", "a0 b0"), *mail("", "b0 a0")),
        "a timeout undone": with_notes(*mail("a0", "- a0"), *mail("", "a0")),
    },
    "one_child_a_spawn": {
        "two ran": with_notes(spawned("c"), born("c"), born("d")),
        "another on replay": with_notes(spawned("c"), born("c"), spawned("d")),
        "not the one given": with_notes(spawned("c"), born("d")),
        "never ran": with_notes(spawned("c")),
        "never given": with_notes(born("c")),
        "skipped": with_run(expected=Expected([7], [], children={"kid": Expected([1], [])})),
    },
    "acknowledged_is_kept": {"lost": with_notes(effect("x", 3, "d"), seen("x", 3, "d"))},
    "no_surviving_descendant": {"alive": with_notes(note("outlived", "descendant"))},
    "no_collateral_death": {"long after the last kill": died_at(60)},
    "doubt_matches_a_fault": {
        "no kill": replace(GOOD, kills=[Kill(0, "journal", 8), Kill(0, "actor", 1, "s")]),
        "a kill before the step": replace(
            with_run(resolutions=[Resolution("x", "at_most_once", False, time=61)]),
            witness=[*WITNESS, replace(began("x", 3), time=60)],
        ),
        "after its result": with_run(resolutions=[Resolution("pay", "at_most_once", True, time=1)]),
    },
    "code_change_parks": {
        "went on": with_run(expected=Expected([7], [], diverges_at="get")),
        "named no step": replace(
            with_run(expected=Expected([7], [], diverges_at="get")),
            witness=[*WITNESS, note("diverged", 0, "it parked", peer="r", run="client")],
        ),
    },
    "one_outcome_a_step": {
        "a stale write": with_run(log=[replace(x, step="1") for x in log("run_completed")])
    },
    "no_stray_runs": {"never started": replace(GOOD, stored_ids=["r", "r/1"])},
    "no_early_timer": {
        "early": with_notes(note("armed", "t", 10.0), note("fired", "t", 9.9)),
        "never set": with_notes(note("fired", "t", 9.9)),
    },
    "contiguous_log": {
        "gap": with_run(log=renumbered(1, 2, 4)),
        "repeat": with_run(log=renumbered(1, 2, 2)),
        "late start": with_run(log=renumbered(2, 3, 4)),
    },
    "one_completion": {
        "none": with_run(log=log("run_started")),
        "two": with_run(log=log("run_started", "run_completed", "run_completed")),
        "failed": with_run(log=log("run_started", "run_failed")),
        "not last": with_run(log=log("run_started", "run_completed", "step_completed")),
    },
    "right_result": {
        "wrong": with_run(result=9, log=log("run_completed", result=9)),
        "not the one stored": with_run(result=8),
        "wrong output": with_run(
            expected=Expected([7], [], field="output"),
            result={"output": 9},
            log=log("run_completed", result={"output": 9}),
        ),
        "client error": with_run(error="RunParked: diverged"),
    },
    "no_repeated_effect": {"plain": twice("at_most_once"), "reconciled": twice("reconciled")},
    "no_lost_effect": {"skipped": with_run(expected=Expected([7], ["get", "pay", "ship"]))},
    "recorded_step_never_reruns": {"idempotent": with_notes(began("get", 4, "idempotent"))},
    "faithful_replay": {
        "an earlier try": replace(
            with_run(log=[LoggedEvent(1, "step_completed", "a"), *renumbered(2, 3, 4)]),
            witness=[*WITNESS, seen("get", 4, "a")],
        ),
        "another winner": with_notes(seen("winner", 3, "1"), seen("winner", 4, "2")),
        "another step's value": with_notes(effect("x", 3, "d"), seen("x", 3, "c")),
    },
    "stable_idempotency_keys": {
        "changed": with_notes(began("x", 3, idempotency_key="1"), began("x", 4)),
        "shared": with_notes(began("x", 3, idempotency_key="key-pay")),
    },
    "one_live_process": {"survivor": with_notes(began("x", 2))},
    "no_needless_doubt": {
        kind: with_run(resolutions=[Resolution("x", kind, happened=False)])
        for kind in ("idempotent", "reconciled")
    },
    "valid_requests": {
        "refused": with_request(2, 400, error="a tool_use has no tool_result"),
        "of no known run": with_request(0, 400, run=""),
    },
    "recorded_turn_never_repeats": {
        "after a later turn": with_request(0, 200),
        "after its tool": with_request(1, 200, acted_on=True),
    },
    "faithful_conversation": {
        "an earlier try": with_request(2, 200, results={"get": "a"}),
        "another step's value": with_request(2, 200, results={"pay": "b"}),
        "a tool that never ran": with_request(2, 200, results={"ship": "c"}),
    },
    "no_uncounted_tokens": {"a cut-off call": with_request(1, 200, billed_tokens=1)},
    "faithful_stream": {
        "text that is not the reply": with_stream(("text", "Hi"), ("text", "Hi"), ("reply", "Hi")),
        "text that is never reset": with_stream(("text", "Hi"), ("reply", "Hi"), ("text", "Ho")),
        "a gap": with_stream(),
        "a repeat": with_stream(*[("text", "Hi"), ("reply", "Hi")] * 2),
    },
    "sound_store": {"corrupt": replace(GOOD, store_problems=["row 3 missing from index"])},
    "no_leftovers": {"orphan": replace(GOOD, leftovers=["41 (python)"])},
}


def test_a_history_with_crashes_and_allowed_repeats_passes():
    summary = summarize(GOOD)
    assert (summary["verdict"], summary["violations"]) == ("pass", [])
    assert summary["kills"] == {"actor": 1, "journal": 0, "spawner": 0, "supervisor": 1}
    assert (summary["idempotent_repeats"], summary["resolved_done"]) == (1, 1)
    assert (summary["model_turns"], summary["model_repeats"]) == (2, 2)


@pytest.mark.parametrize(
    ("check", "case"), [(check, case) for check, cases in BROKEN.items() for case in cases]
)
def test_a_broken_promise_is_caught_by_its_own_checker(check, case):
    summary = summarize(BROKEN[check][case])
    assert summary["verdict"] == "fail"
    assert {violation["check"] for violation in summary["violations"]} == {check}
    assert check in render(summary)


def test_replayed_sends_receives_spawns_and_timers_count_once():
    attempt = [*mail("a0 a1 b0", "a0 - b0 - - - - - - - a1"), spawned("c"), born("c")]
    timer = [note("armed", "t", 9.0), note("armed", "t", 11.0), note("fired", "t", 10.0)]
    history = replace(with_notes(*attempt, *attempt, *timer), stored_ids=["r", "c"])
    summary = summarize(history)
    assert summary["violations"] == []
    assert (summary["messages"], summary["receive_timeouts"], summary["timers"]) == (3, 8, 1)


def test_a_stream_that_was_reset_passes():
    said = [("text", "Ho"), ("reset", None), ("text", "H"), ("text", "i"), ("reply", "Hi")]
    assert promises.check(with_stream(*said)) == []


def test_no_checker_lacks_a_history_that_breaks_it():
    assert promises.PROMISES.keys() == BROKEN.keys()
    assert promises.check(died_at(1)) == []


def test_one_runs_notes_are_not_held_against_another():
    other = [replace(note, run="s") for note in WITNESS]
    both = replace(GOOD, runs=[RUN, replace(RUN, id="s")], witness=WITNESS + other)
    assert promises.check(both) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"kills": [], "kills_wanted": 0, "runs": [replace(RUN, resolutions=[])]},
        {"kills_wanted": 3},
        {"runs": []},
        {"sweep": Coverage(5, ["chain: actor.before_tool"], [])},
    ],
)
def test_a_clean_history_that_was_not_put_to_the_test_is_unknown(changes):
    assert summarize(replace(GOOD, **changes))["verdict"] == "unknown"


def test_a_violation_fails_though_no_kill_landed():
    assert summarize(replace(with_run(log=[]), kills=[]))["verdict"] == "fail"


def test_a_saved_history_reads_back_the_same(tmp_path):
    history = with_run(expected=Expected([7], [], children={"kid": Expected([1], [])}))
    save(history, tmp_path / "history.json")
    assert load(tmp_path / "history.json") == history


@pytest.mark.parametrize("module", [promises, faults, streams, tree, chaos._common.history])
def test_the_checkers_share_no_code_with_what_they_judge(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    imported = [x.module for x in nodes if isinstance(x, ast.ImportFrom)]
    imported += [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    ours = {name for name in imported if name.startswith(("actors", "supervisor", "chaos"))}
    assert ours <= {"chaos._common.history", "chaos._checkers", "chaos._checkers.faults"}
