"""The plan, the witness, and whom the harness may kill."""

import os
import signal
import sqlite3
import subprocess
from itertools import islice

import httpx
import pytest
from msgspec.structs import replace

from chaos._common import plan, witness
from chaos._common.history import Note
from chaos._common.processes import OwnedProcess, open_tree
from chaos._trial.live import Trial
from chaos._trial.logs import store_problems
from chaos._workloads import model
from tests.support.sandbox import alive, until


@pytest.fixture
def sleeper():
    started = []

    def start():
        started.append(subprocess.Popen(["sleep", "600"]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def drawn(seed):
    return list(islice(plan.jobs(seed, "abc"), 30)), list(islice(plan.faults(seed), 30))


def test_a_seed_fixes_the_plan():
    assert drawn(1) == drawn(1)
    assert all(one != other for one, other in zip(drawn(1), drawn(2), strict=True))


def test_the_shortest_plans_cover_every_workload_and_role():
    for seed in range(20):
        jobs, faults = drawn(seed)
        assert {job.workload for job in jobs[:3]} == set("abc")
        assert {fault.roles for fault in faults[:4]} == {(role,) for role in plan.ROLES}
        assert {fault.kind for fault in faults[:10]} == set(plan.FAULTS)
        assert len({job.id for job in jobs}) == len(jobs)


def test_a_write_cut_short_spoils_no_other_note(tmp_path):
    path = tmp_path / "witness"
    path.write_bytes(b'\n{"kind":"effect","run":"r-1","key":"cut","pi')
    notes = [Note("effect", run, "whole", 1, "receipt") for run in ("r-10", "r-1")]
    for note in notes:
        witness.write_note(str(path), note)
    assert [replace(x, time=0.0) for x in witness.read_notes(str(path))] == notes
    assert witness.effect(str(path), "r-1", "whole").run == "r-1"
    assert witness.effect(str(path), "r-1", "cut") is None


def test_the_model_replaces_the_machines_settings_and_puts_them_back(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "theirs")
    before = dict(os.environ)
    with model.Model().mock as mock, model.pointed_at(mock):
        assert "ANTHROPIC_AUTH_TOKEN" not in os.environ
        assert (mock.env | mock.bedrock_env | mock.vertex_env).items() <= os.environ.items()
    assert os.environ == before


def test_the_model_notes_a_request_that_is_refused_or_follows_its_own_tool(tmp_path):
    path, scripted = tmp_path / "witness", model.Model()
    path.touch()
    prompt = {"role": "user", "content": model.prompt(str(path), "r", 1)}

    def ask(*messages):
        body = {"model": "claude-opus-4-7", "max_tokens": 1000, "messages": messages}
        headers = {"x-api-key": scripted.mock.api_key}
        httpx.post(f"{scripted.mock.url}/v1/messages", json=body, headers=headers, trust_env=False)

    with scripted.mock:
        ask(prompt)
        witness.write_note(str(path), Note("began", "r", model.keys(0)[0], 1))
        ask(prompt)
        ask()
    seen = [(x.run, x.status, x.acted_on, x.billed_tokens > 0) for x in scripted.requests()]
    assert seen == [("r", 200, False, True), ("r", 200, True, True), ("", 400, False, False)]


def test_a_damaged_store_is_reported(tmp_path):
    store = tmp_path / "journal.db"
    db = sqlite3.connect(store)
    db.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")
    db.close()
    assert store_problems(store) == []
    store.write_bytes(store.read_bytes()[:4096] + b"\xff" * 4096)
    assert store_problems(store)


def test_a_member_is_killed_only_if_its_start_time_matches(sleeper):
    with open_tree() as tree:
        child = sleeper()
        member = until(lambda: tree.member(child.pid))
        assert not tree.kill(OwnedProcess(member.pid, member.started - 1))
        assert child.poll() is None
        assert tree.kill(member)
        assert not tree.kill(member), "a zombie must not count as a kill that landed"
        assert child.wait() == -signal.SIGKILL


def test_a_trial_spares_a_stranger_that_the_roster_names(sleeper):
    stranger = sleeper()
    with open_tree() as tree:
        ours = sleeper()
        until(lambda: tree.member(ours.pid))
        trial = Trial(None, None, None, tree, None, None, None, started=0)
        trial.kill({"role": "actor", "pid": x.pid, "run": "r"} for x in (stranger, ours))
    assert [kill.pid for kill in trial.kills] == [ours.pid]
    assert stranger.poll() is None


def test_an_orphan_in_another_session_does_not_outlive_the_tree():
    with open_tree() as tree:
        script = "sleep 600 >/dev/null & echo $!"
        orphan = int(subprocess.check_output(["sh", "-c", script], start_new_session=True))
        until(lambda: [member.pid for member in tree.members()] == [orphan])
    assert not alive(orphan)
