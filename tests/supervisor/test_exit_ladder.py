import math

import pytest

from actors._common import limits
from actors._journal.core.events import App, Code, Event, Run
from actors._protocol.messages import Deadline
from supervisor._runs.exit_ladder import CANCEL, DRAIN, ExitLadder

RUN = Run(user="", id="r", actor="a", code=Code(App("", (), ""), "a"), seed="", nonce="", attempt=3)


def timeout(step):
    return Event("step_timed_out", step)


def cause(ladder, still_running=True):
    release = ladder.release(RUN, still_running=still_running)
    return release and release.cause


def test_a_process_that_was_asked_nothing_is_never_killed_and_its_exit_is_a_death():
    ladder = ExitLadder()
    assert (ladder.kill_at(), cause(ladder)) == (math.inf, None)
    assert cause(ladder, still_running=False) == "stopped"


def test_a_drain_has_its_time_once_and_a_reprieve_lifts_it():
    ladder = ExitLadder()
    assert ladder.ask_to_stop(DRAIN, 100, 30) and not ladder.ask_to_stop(DRAIN, 110, 30)
    ladder.heard_stopping(111)
    assert ladder.kill_at() == 130
    ladder.reprieve()
    assert (ladder.kill_at(), cause(ladder)) == (math.inf, "drained")
    assert ladder.ask_to_stop(DRAIN, 200, 30) and ladder.kill_at() == 230


def test_a_cancelled_actor_is_killed_soon_unless_it_answers():
    ladder = ExitLadder()
    ladder.ask_to_stop(DRAIN, 0, 30)
    assert ladder.ask_to_stop(CANCEL, 1, 30) and not ladder.ask_to_stop(DRAIN, 2, 30)
    ladder.reprieve()
    assert ladder.kill_at() == 1 + limits.UNRESPONSIVE_S
    ladder.heard_stopping(3)
    assert ladder.kill_at() == 3 + limits.SETTLE_S


def test_a_kill_at_a_timeout_names_the_overdue_tries_and_no_other():
    ladder, late, nearly, young = ExitLadder(), timeout("1"), timeout("2"), timeout("3")
    for event, after_s in ((late, 5.0), (nearly, 5 + limits.TIMEOUT_GRACE_S / 2), (young, 9.0)):
        ladder.heard_deadline(Deadline(event, after_s), 10)
    assert ladder.kill_at() == 15 and ladder.killing(15)
    assert ladder.release(RUN, still_running=True).timeouts == [late, nearly]


@pytest.mark.parametrize("last_word", [Deadline(timeout("1"), None), Deadline(timeout("1"), 5.0)])
def test_a_try_that_ended_just_before_the_kill_neither_timed_out_nor_died(last_word):
    ladder = ExitLadder()
    ladder.heard_deadline(Deadline(timeout("1"), 5.0), 0)
    ladder.killing(5)
    ladder.heard_deadline(last_word, 5)
    assert cause(ladder) == "stopped"


def test_the_gravest_reason_is_the_one_recorded():
    ladder = ExitLadder()
    ladder.ask_to_stop(DRAIN, 0, 30)
    ladder.heard_deadline(Deadline(timeout("1"), 1.0), 0)
    ladder.killing(1)
    assert cause(ladder) == "killed at a tool's timeout"
    ladder.breach = Event("run_failed")
    assert ladder.kill_at() == -math.inf
    assert ladder.release(RUN, still_running=True).event is ladder.breach
    ladder.fenced = True
    assert ladder.release(RUN, still_running=True).lapsed
