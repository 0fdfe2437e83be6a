"""Real bugs, planted in the running system, are caught by the ordinary checkers."""

import pytest

from chaos._checkers import promises
from tests.chaos.planted import bugs, scenarios
from tests.chaos.planted.scenarios import run_scenario

# Each bug, the scenario that shows it, and the check that must then fail.
PLANTED = {
    "reply before commit": (
        bugs.REPLY_BEFORE_COMMIT,
        scenarios.kill_both_before_a_commit,
        "recorded_step_never_reruns",
    ),
    "synchronous=OFF": (bugs.NO_FSYNC, scenarios.cut_power_after_an_effect, "acknowledged_is_kept"),
    "no attempt check": (
        bugs.NO_ATTEMPT_CHECK,
        scenarios.delay_a_dead_actors_write,
        "one_outcome_a_step",
    ),
    "no intent record": (bugs.NO_INTENT, scenarios.kill_after_each_tool, "no_repeated_effect"),
    "no orphan sweep": (
        bugs.NO_ORPHAN_SWEEP,
        scenarios.kill_while_a_subprocess_works,
        "one_live_process",
    ),
    "a message delivered twice": (
        bugs.RESENT_MESSAGE_IS_NEW,
        scenarios.kill_the_journal_after_a_message,
        "delivered_exactly_once",
    ),
    "a recorded step run again": (
        bugs.REPLAY_SKIPS_RESULTS,
        scenarios.kill_between_two_steps,
        "recorded_step_never_reruns",
    ),
    "reconcile ignored": (
        bugs.RECONCILE_IGNORED,
        scenarios.kill_after_each_tool,
        "no_needless_doubt",
    ),
    "an unstable idempotency key": (
        bugs.KEY_CHANGES_WITH_ATTEMPT,
        scenarios.kill_after_each_tool,
        "stable_idempotency_keys",
    ),
    "a cut-off model call not counted": (
        bugs.CUT_OFF_CALL_IS_FREE,
        scenarios.kill_after_a_model_call,
        "no_uncounted_tokens",
    ),
}
SCENARIOS = {scenario.__name__: scenario for _, scenario, _ in PLANTED.values()}


@pytest.mark.parametrize("name", PLANTED)
def test_the_source_that_a_bug_replaces_occurs_exactly_once(name):
    """If this fails after a refactoring, give the bug in planted/bugs.py the new text."""
    bug = PLANTED[name][0]
    source = bug.source()
    assert source.count(bug.right) == 1
    compile(source.replace(bug.right, bug.wrong), bug.module, "exec")


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_is_caught(name, tmp_path):
    bug, scenario, check = PLANTED[name]
    history = run_scenario(scenario, bug, tmp_path)
    violations = promises.check(history)
    assert check in {violation.check for violation in violations}, violations
    assert promises.verdict(history, violations) == "fail"


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_same_faults_pass_without_a_bug(name, tmp_path):
    history = run_scenario(SCENARIOS[name], None, tmp_path)
    assert promises.check(history) == []
    assert promises.verdict(history, []) == "pass"


def test_the_driver_resumes_a_parked_child_that_no_client_is_told_of(tmp_path):
    history = run_scenario(scenarios.crash_loop_an_asker, None, tmp_path)
    assert promises.check(history) == []
    assert history.runs[0].crash_loops == 1
