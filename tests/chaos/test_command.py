"""`python -m chaos` against the real system."""

import json
import signal
from pathlib import Path

import pytest

from chaos import _flags
from chaos._workloads import model
from chaos._workloads.catalog import WORKLOADS
from tests.support.sandbox import until

# A resolver that lies: it says "retry" though the effect happened. To be sure that it is asked,
# the first job is one whose tool reports an unknown outcome after its first effect.
FAULTY = """
import sys
from actors import OutcomeUnknown
from chaos import _cli
from chaos._common import witness
from chaos._workloads import catalog, tools
from chaos._common.history import Expected

@tool
def send(call: tools.Call) -> str:
    first = witness.effect(call.witness, call.run, call.key) is None
    receipt = tools.send(call)
    if first:
        raise OutcomeUnknown("the line went dead")
    return receipt

@actor
async def once(ctx: Context, witness: str, n: int) -> int:
    return await catalog.Probe(witness, ctx.id).step(ctx, send, "mail", n)

if __name__ == "__main__":
    catalog.WORKLOADS.clear()
    catalog.WORKLOADS["once"] = lambda n: Expected([2 * n + 1], ["mail"])
    catalog.target = lambda job, witness: f"{__file__}:once"
    witness.effect = lambda *_: None
    sys.exit(_cli.main())
"""

SWEPT = """
@actor
async def once(ctx: Context, witness: str, n: int) -> int:
    return await catalog.Probe(witness, ctx.id).step(ctx, tools.send, "mail", n)

if __name__ == "__main__":
    catalog.WORKLOADS["once"] = lambda n: Expected([2 * n + 1], ["mail"])
    catalog.target = lambda job, witness: f"{__file__}:once"
    sys.exit(_cli.main())
"""


@pytest.fixture
def scratch(sandbox):
    """The temporary folder of what the sandbox starts."""
    path = sandbox.folder / "tmp"
    path.mkdir()
    sandbox.env["TMPDIR"] = str(path)
    return path


def test_every_workload_survives_faults_of_every_role(sandbox, scratch):
    # Power loss has tests of its own, and here would cost another import of the SDK.
    flags = ["--seed", 1, "--kills", 14, "--faults", "kill,multi,tree,pause,disk,clock", "--json"]
    theirs = {"ANTHROPIC_API_KEY": "not-the-mocks", "ANTHROPIC_BASE_URL": "not a URL"}
    report = json.loads(sandbox.finish(sandbox.python("-m", "chaos", *flags, env=theirs)).stdout)
    assert (report["verdict"], report["violations"]) == ("pass", [])
    assert sum(report["kills"].values()) >= 14
    assert {"pause", "clock_jump"} < report["faults"].keys()
    assert {role for role, count in report["kills"].items() if count} == {
        "actor",
        "journal",
        "spawner",
        "supervisor",
    }
    assert report["completed"] == report["runs"] >= len(WORKLOADS)
    assert report["model_turns"] > model.TURNS
    assert min(report["children"], report["messages"], report["receive_timeouts"]) > 0
    assert not list(scratch.iterdir())


def test_a_repeated_effect_fails_the_command_and_keeps_the_evidence(sandbox, scratch):
    flags = ["--seed", 5, "--runs", 1, "--kills", 0, "--workloads", "once"]
    done = sandbox.finish(sandbox.python(sandbox.app(FAULTY), *flags, "--json"), code=1)
    report = json.loads(done.stdout)
    assert report["verdict"] == "fail"
    assert "python -m chaos --seed 5 --runs 1 --kills 0" in done.stderr
    assert "no_repeated_effect" in [x["check"] for x in report["violations"]]
    page = sandbox.folder / "report.html"
    flags = ["--check", Path(report["kept"], "history.json"), "--report", page, "--json"]
    again = json.loads(sandbox.finish(sandbox.python("-m", "chaos", *flags), code=1).stdout)
    assert again == {**report, "kept": None}
    assert "effect mail happened 2 times" in page.read_text()


def test_an_interrupted_trial_leaves_nothing_behind(sandbox, scratch):
    process = sandbox.python("-m", "chaos", "--seed", 1, "--runs", 100_000, "--kills", 0)
    until(lambda: any(path.stat().st_size for path in scratch.glob("*/witness.jsonl")))
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in sandbox.finish(process, code=130).stderr
    assert not sandbox.processes()
    assert not list(scratch.iterdir())


def test_a_sweep_kills_at_every_point_of_every_step(sandbox):
    source = FAULTY.partition("@tool")[0] + SWEPT
    flags = ["--sweep", "--workloads", "once", "--json"]
    report = json.loads(sandbox.finish(sandbox.python(sandbox.app(source), *flags)).stdout)
    assert (report["verdict"], report["sweep"]["missed"]) == ("pass", [])
    # Four points in the actor, two around the claim, and two around each of five commits.
    assert report["sweep"]["planned"] == 4 + 2 + 2 * 5
    assert report["kills"]["actor"] == 4
    assert min(report["resolved_done"], report["resolved_retry"]) >= 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--runs 0", "--runs: expected a whole number from 1, not '0'"),
        ("--duration soon", "expected a time such as 90, 30s, 15m, 2h or 7d, and found 'soon'"),
        ("--duration 0h0m", "expected a time longer than 0"),
        ("--faults kill,flood", "'flood' is not one of kill, multi"),
        ("--sweep --kills 5", "--kills does not go with --sweep"),
        ("--input {}", "--input needs a TARGET"),
    ],
)
def test_bad_flags_are_refused_by_name(flags, cause, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["chaos", *flags.split()])
    with pytest.raises(SystemExit, match="2"):
        _flags.parse()
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5 m", 90), ("2h", 7200), ("1h30m", 5400), ("250ms", 0.25), ("2w", 1_209_600)],
)
def test_a_duration_is_read_and_the_printed_command_repeats_it(monkeypatch, text, seconds):
    def settings(*arguments):
        monkeypatch.setattr("sys.argv", ["chaos", *arguments])
        return _flags.settings(_flags.parse(), 1)

    first = settings("--duration", text)
    assert first.duration_s == seconds
    assert settings(*first.command.split()[3:]) == first
