"""Where a call stands after each series of events."""

import pytest

from actors._common import limits
from actors._engine.call_state import CallState
from actors._journal.core import details
from actors._journal.core.events import Event

STARTED = Event("step_started", value=b"first")
RELEASED = Event("step_released")
RAISED = details.Retrying("ValueError", "no").event()
TIMED_OUT = details.TimedOut("TimeoutError", "late", cut_short=True).event()
ASKED = Event("approval_requested", value=b"asked")
APPROVED = details.ApprovalAnswered(True, "").event()


@pytest.mark.parametrize(
    ("events", "unknown"),
    [
        ([], False),
        ([STARTED], True),
        ([STARTED, RAISED], True),
        ([STARTED, TIMED_OUT], True),
        ([STARTED, TIMED_OUT, RELEASED], False),
        ([STARTED, RELEASED, STARTED], True),
        ([STARTED, details.Resolved("retry").event()], False),
    ],
)
def test_an_intent_is_in_doubt_until_a_hook_or_a_person_clears_it(events, unknown):
    assert CallState(events).unknown is unknown


def test_a_persons_answer_stands_until_it_is_found_not_to_fit():
    done = details.Resolved("done").event(value=b"\x01")
    assert CallState([STARTED, done]).answer is done
    assert CallState([STARTED, done, details.InDoubt("it does not fit").event()]).answer is None


def test_failed_tries_are_counted_and_a_persons_retry_starts_the_count_again():
    assert not CallState([RAISED, RAISED]).exhausted(retries=2, idempotent=True)
    state = CallState([RAISED] * 3)
    assert state.exhausted(retries=2, idempotent=True)
    assert str(state.failure) == "ValueError: no"
    state.note(details.Resolved("retry").event())
    assert not state.exhausted(retries=0, idempotent=True)


def test_a_try_that_was_cut_short_and_had_no_effect_is_owed_a_bounded_number_more():
    once = [STARTED, TIMED_OUT, RELEASED]
    assert not CallState(once * limits.UNKNOWN_RERUNS).exhausted(retries=0, idempotent=False)
    assert CallState(once * (limits.UNKNOWN_RERUNS + 1)).exhausted(retries=0, idempotent=False)
    assert CallState([TIMED_OUT]).exhausted(retries=0, idempotent=True)


def test_an_approval_covers_one_try():
    assert CallState([ASKED, APPROVED]).verdict is APPROVED
    assert CallState([ASKED, APPROVED, STARTED]).verdict is None
    assert CallState([ASKED, APPROVED, RAISED]).verdict is None


def test_a_denial_carries_its_reason():
    denied = details.ApprovalAnswered(False, "too much").event()
    assert CallState([ASKED, denied]).denial == "a person denied this call: too much"
    assert CallState([ASKED, APPROVED]).denial is None


def test_every_try_has_the_arguments_that_were_recorded_first():
    assert CallState([ASKED, APPROVED, STARTED]).arguments == b"asked"


def test_the_pause_between_tries_doubles_up_to_a_limit():
    assert [CallState([RAISED] * n).backoff_s() for n in (1, 2, 3, 99)] == [0.05, 0.1, 0.2, 10]
