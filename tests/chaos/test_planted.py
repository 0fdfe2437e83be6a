"""Real bugs, planted in the running system, are caught by the ordinary checkers."""

import pytest

from chaos._checkers import promises
from tests.chaos.planted import bugs, scenes
from tests.chaos.planted.scenes import AGENT, ERRAND, MEMO, kill_at, play

PLANTED = {
    "reply before commit": (
        bugs.REPLY_BEFORE_COMMIT,
        scenes.kill_both_before_a_commit,
        "recorded_step_never_reruns",
    ),
    "synchronous=OFF": (bugs.NO_FSYNC, scenes.cut_power_after_an_effect, "acknowledged_is_kept"),
    "no epoch check": (bugs.NO_EPOCH_CHECK, scenes.delay_a_dead_actors_write, "one_outcome_a_step"),
    "no intent record": (
        bugs.NO_INTENT,
        kill_at(ERRAND, "actor.after_tool", name="send"),
        "no_repeated_effect",
    ),
    "no orphan sweep": (
        bugs.NO_ORPHAN_SWEEP,
        scenes.kill_while_a_subprocess_works,
        "one_live_process",
    ),
    "a message delivered twice": (
        bugs.RESENT_MESSAGE_IS_NEW,
        kill_at(MEMO, "journal.after_commit", kind="message"),
        "delivered_exactly_once",
    ),
    "a recorded step run again": (
        bugs.REPLAY_SKIPS_RESULTS,
        kill_at(ERRAND, "actor.before_intent", name="send"),
        "recorded_step_never_reruns",
    ),
    "reconcile ignored": (
        bugs.RECONCILE_IGNORED,
        kill_at(ERRAND, "actor.after_tool", name="charge"),
        "no_needless_doubt",
    ),
    "an unstable idempotency key": (
        bugs.KEY_CHANGES_WITH_ATTEMPT,
        kill_at(ERRAND, "actor.after_tool", name="fetch"),
        "stable_idempotency_keys",
    ),
    "a cut-off model call not counted": (
        bugs.CUT_OFF_CALL_IS_FREE,
        kill_at(AGENT, "actor.after_tool"),
        "no_uncounted_tokens",
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_is_caught(name, tmp_path):
    bug, scene, check = PLANTED[name]
    history = play(scene, bug, tmp_path)
    violations = promises.check(history)
    assert check in {violation.check for violation in violations}, violations
    assert promises.verdict(history, violations) == "fail"


@pytest.mark.parametrize("name", ["synchronous=OFF", "no epoch check", "no orphan sweep"])
def test_the_same_faults_pass_without_the_bug(name, tmp_path):
    history = play(PLANTED[name][1], None, tmp_path)
    assert promises.check(history) == []
    assert promises.verdict(history, []) == "pass"
