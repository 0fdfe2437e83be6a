"""The oracle accepts a right execution, and each of its checks rejects a wrong one."""

import pytest

from chaos._programs import oracle, retry_oracle
from chaos._programs.ledger import CUT, Fact
from chaos._programs.nodes import Node

CALLED = ["began n1", "try n1", "effect n1 7", "ended n1 = 7"]


def log(*kinds):
    return [
        {"seq": seq, "kind": kind, "step": "1", "info": {}}
        for seq, kind in enumerate((*kinds, "run_completed"), 1)
    ]


def run(**changes):
    done = oracle.FinishedRun("main", "", "main", "completed", [], None, 10**6, log())
    return done._replace(**changes)


def failed_checks(node, lines, runs=None):
    facts = [Fact(*line.split(" ", 2)) for line in [*lines, "ended n0 = []"]]
    findings = oracle.judge(Node("block", 0, (node,)), facts, runs or [run()])
    return {check for check, _ in findings}


def call(**options):
    return Node("call", 1, **options)


def race_around_try():
    attempt = Node("try", 3, (Node("block", 4), Node("block", 5)))
    return Node("race", 1, (Node("block", 2, (attempt,)),))


WRONG = {
    "contiguous_log": (call(), CALLED, [run(log=log("log")[1:])]),
    "one_outcome_a_step": (call(), CALLED, [run(log=log("step_completed", "step_failed"))]),
    "recorded_step_never_reruns": (call(guarantee="idempotent"), [*CALLED, "try n1"]),
    "faithful_replay": (call(), ["began n1 other", *CALLED]),
    "no_repeated_effect": (call(), ["try n1", "effect n1 7", *CALLED]),
    "stable_idempotency_keys": (call(guarantee="keyed"), ["key n1 a", "key n1 b", *CALLED]),
    "faithful_arguments": (call(shares=True), ["try n1 changed", *CALLED]),
    "approved_first": (call(approval=True), CALLED),
    "no_needless_question": (call(guarantee="reconciled"), ["doubted n1 3 sum", *CALLED]),
    "budget_holds": (Node("agent", 1, variant="budget"), ["billed n1.0 5001"]),
    "delivered_exactly_once": (Node("receive", 1), ["sent  0", "ended n1 = Letter(number=1)"]),
    "no_needless_divergence": (call(), ["loaded  1", "diverged main step 1", *CALLED]),
    "right_result": (call(), [*CALLED[:-1], "ended n1 = 8"]),
    "losers_clean_up": (race_around_try(), [f"ended n{n} {CUT}" for n in (4, 5, 3)]),
    "no_early_timer": (Node("sleep", 1, seconds=60), ["began n1", "ended n1 = None"]),
    "one_child_a_spawn": (call(), CALLED, [run(), run(id="twin")]),
    "logged_once": (Node("log", 1), ["ended n1 = None"]),
    "cancel_wins": (call(), [*CALLED, "cancelled main"]),
    "queue_limit_holds": (Node("map", 1, queued=True), ["try n1.0", "try n1.1", "effect n1.0 7"]),
}


def test_a_right_execution_has_no_finding():
    assert failed_checks(call(), CALLED) == set()


@pytest.mark.parametrize("check", WRONG)
def test_a_wrong_execution_fails_just_its_check(check):
    assert failed_checks(*WRONG[check]) == {check}


@pytest.mark.parametrize("after_crash", [False, True])
def test_an_approval_is_late_only_if_the_rivals_timer_is_known_to_have_begun(after_crash):
    asks = Node("block", 2, (Node("call", 3, approval=True),))
    race = Node("race", 1, (asks, Node("block", 4, (Node("sleep", 5, seconds=1),))))
    facts = [
        Fact("began", "n1"),
        Fact("asked", "n3", "2 sum"),
        *[Fact("crashed", "n3")] * after_crash,
    ]
    facts += [Fact("approved", "n3", "2", time=60), Fact("try", "n3", "sum", 60)]
    facts += [Fact("ended", "n1", "= 'n2'")]
    findings = oracle.judge(Node("block", 0, (race,)), facts, [run()])
    assert any("its time had run out" in message for _, message in findings) != after_crash


def test_each_check_has_a_wrong_execution():
    made_by_the_case = {"every_run_ends", "no_error", "faithful_stream", "retry_keeps_work"}
    made_by_the_case |= {"faithful_chat", "alerted_once"}  # Each has a planted bug.
    assert WRONG.keys() == oracle.CHECKS.keys() - made_by_the_case


@pytest.mark.parametrize(
    ("before", "after", "warned", "failed"),
    [
        (CALLED, ["ended n1 = 7"], (), set()),
        (CALLED, ["ended n1 = 8"], (), {"right_result"}),
        (CALLED, ["try n1"], ["n1"], {"retry_keeps_work"}),
        (CALLED[:-1], ["effect n1 8"], (), {"no_repeated_effect"}),
        (CALLED[:-1], ["effect n1 8"], ["n1"], set()),
    ],
)
def test_a_retry_is_judged(before, after, warned, failed):
    facts = [Fact(*line.split(" ", 2)) for line in [*before, "retried ", *after]]
    findings = retry_oracle.judge(Node("block", 0, (call(),)), facts, warned)
    assert {check for check, _ in findings} == failed
