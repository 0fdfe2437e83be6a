import math

from actors._journal.core.events import App, Code, Run
from actors._journal.core.served import QueueLimits
from supervisor._runs.queues import Queues


def run(attempt=0):
    code = Code(App("", (), ""), "a")
    return Run(user="", id="r", actor="a", code=code, seed="", nonce="", queue="q", attempt=attempt)


def limited(**limits):
    queues = Queues()
    queues.limits = {"q": QueueLimits(**limits)}
    return queues


def test_a_place_is_taken_before_the_claim_and_freed_on_leaving():
    queues = limited(concurrency=2)
    queues.enter(run())
    queues.enter(run(attempt=1))
    assert (queues.room("q", True, 0), queues.room("other", True, 0)) == (0, math.inf)
    queues.leave(run())
    assert queues.room("q", False, 0) == 1


def test_a_rate_counts_first_starts_for_one_period_and_never_holds_up_a_restart():
    queues = limited(rate=2, period_s=10)
    for at, each in ((100, run()), (101, run(attempt=1)), (104, run())):
        queues.enter(each)
        queues.claimed(each, at)
    assert (queues.room("q", True, 109), queues.next_at()) == (0, 110)
    assert queues.room("q", False, 109) == math.inf
    assert (queues.room("q", True, 110), queues.next_at()) == (1, 114)


def test_a_start_that_is_never_claimed_gives_its_share_of_the_rate_back():
    queues = limited(rate=1)
    queues.enter(run())
    assert queues.room("q", True, 0) == 0
    queues.claimed(run(), None)
    assert queues.room("q", True, 0) == 1


def test_starts_of_an_earlier_supervisor_count_unless_the_clock_was_set_far_back():
    queues = limited(rate=2, period_s=10)
    queues.remember("q", [105, 100])
    assert queues.room("q", True, 106) == 0
    assert queues.room("q", True, 50) == 2
