"""Many hosts under fire, and what the checkers excuse for them."""

import json
import shlex
import sys

import pytest

from chaos._checkers import promises
from chaos._common.history import (
    Disturbance,
    Expected,
    LoggedEvent,
    Note,
    Resolution,
    TrialHistory,
    TrialRun,
)
from tests.support.sandbox import until

RESTART = """
import pathlib, sys
from chaos._common.postgres import PostgresServer, programs
server = PostgresServer(pathlib.Path(sys.argv[1]), programs())
server.crash()
server.start()
"""


def test_three_hosts_survive_faults_and_leave_the_server_as_it_was(postgres, database, sandbox):
    import psycopg

    def contents():
        with psycopg.connect(database) as connection:
            query = "SELECT datname FROM pg_database UNION SELECT nspname FROM pg_namespace"
            return set(connection.execute(query))

    before = contents()
    restart = shlex.join([sys.executable, "-c", RESTART, str(postgres._folder)])
    flags = ["--hosts", 3, "--fault-count", 7, "--runs", 3, "--workloads", "chain"]
    process = sandbox.python(
        "-m", "chaos", *flags, "--store", database, "--restart", restart, "--json"
    )
    until(lambda: contents() != before)
    assert postgres.password not in str(
        [x.cmdline() for x in sandbox.processes() if x.pid == process.pid]
    )
    done = sandbox.finish(process)
    report = json.loads(done.stdout)
    assert (report["verdict"], report["violations"]) == ("pass", [])
    assert sum(report["kills"].values()) + sum(report["faults"].values()) == 7
    assert {"host_freeze", "partition", "database_restart"} <= report["faults"].keys()
    assert postgres.password not in done.stdout + done.stderr
    assert contents() == before
    assert not sandbox.processes()


def taken_over(kind, host, late_at, abandoned):
    """Process 1 loses its lease in a reconciled call, and has the effect after 2 has begun."""
    rows = [
        (0, "attempt_started", None, {"process": {"pid": 1, "store": "/state/a"}}),
        (0.5, "step_started", "1", None),
        *[(4, "step_abandoned", "1", None)] * abandoned,
        (4, "attempt_ended", None, {"died": False, "cause": "its host's lease expired"}),
        (4, "attempt_started", None, {"process": {"pid": 2, "store": "/state/b"}}),
        (21, "run_completed", None, None),
    ]
    log = [LoggedEvent(i, x[1], None, x[0], x[2], info=x[3]) for i, x in enumerate(rows, 1)]
    doubt = Resolution("pay", "reconciled", True, "1", 20)
    run = TrialRun("r", Expected([None], ["pay"]), error=None, resolutions=[doubt], log=log)
    witness = [
        Note("began", "r", "pay", 1, "", "reconciled", "key", time=0.6),
        Note("outlived", "r", "descendant", 2, time=4.2),
        Note("effect", "r", "pay", 1, "x", "reconciled", time=late_at),
    ]
    faults = [Disturbance(1, 5, kind, host=host)]
    return TrialHistory(1, 0, [], [run], witness, faults=faults, lease_s=3)


P5 = {"one_live_process", "no_surviving_descendant"}
UNEXPLAINED = {*P5, "no_collateral_death", "doubt_matches_a_fault"}


@pytest.mark.parametrize(
    ("kind", "host", "late_at", "abandoned", "broken"),
    [
        ("host_freeze", "a", 5.1, True, set()),
        ("host_freeze", "a", 15, True, {"one_live_process"}),
        ("host_freeze", "a", 5.1, False, {"no_needless_doubt"}),
        ("partition", "a", 5.1, True, P5),
        ("host_freeze", "b", 5.1, True, UNEXPLAINED),
        ("host_pause", "a", 5.1, True, UNEXPLAINED),
        ("reset", "a", 5.1, True, UNEXPLAINED),
    ],
)
def test_only_a_frozen_host_is_excused_a_late_effect(kind, host, late_at, abandoned, broken):
    history = taken_over(kind, host, late_at, abandoned)
    assert {violation.check for violation in promises.check(history)} == broken


def test_a_silent_actor_must_not_outlive_a_partition():
    history = taken_over("partition", "a", 0.7, True)
    history.witness = [note for note in history.witness if note.pid == 1]
    assert promises.check(history) == []
    history.faults = [Disturbance(1, 5, "partition", host="a", alive=(1,))]
    assert [violation.check for violation in promises.check(history)] == ["one_live_process"]
