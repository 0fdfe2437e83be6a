import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from actors._common.process_id import ProcessId
from actors._journal.core import commands as c
from actors._journal.core import verify
from actors._journal.core.events import TERMINAL, Event
from actors._journal.core.replies import seq_of
from actors._journal.core.rules import Refused
from tests.support.journal import CODE, Journal, info

KINDS = ["step_started", "step_completed", "run_suspended", "run_parked", "run_completed", "log"]
MOVES = ["claim"] * 3 + ["die", "die", "release", "cancel", "resume", "resolve", "stale", *KINDS]
ids = itertools.count()


def command_for(move, run, turn):
    details = info(wake_at=0.0, reason="in_doubt", detail="")
    return {
        "claim": c.Claim(run.number, CODE, ProcessId(turn, 1, "boot")),
        "die": c.Release(run.number, run.attempt, "killed", died=True),
        "release": c.Release(run.number, run.attempt, "drained"),
        "cancel": c.Cancel("", run.id),
        "resume": c.Resume("", run.id),
        "resolve": c.Resolve("", run.id, next(iter(run.unsettled), None), "retry"),
        "stale": c.Append(run.number, run.attempt - 1, Event("step_completed", "stale")),
    }.get(move) or c.Append(run.number, run.attempt, Event(move, str(turn), info=details))


def test_any_commands_each_sent_twice_leave_a_valid_log(store, address):
    @settings(max_examples=30 if address.url else 150)  # A round trip is much slower than a call.
    @given(moves=st.lists(st.sampled_from(MOVES), min_size=5, max_size=25))
    def check(moves):
        play_twice(store, moves)

    check()


def play_twice(store, moves):
    journal = Journal(store)
    run = journal.submit(f"run{next(ids)}")
    for turn, move in enumerate(moves):
        journal.now += 5
        before, op = store.run(run.number), next(journal.ops)
        command = command_for(move, before, turn)
        try:
            first = journal.do(command, op)
        except Refused as refusal:
            with pytest.raises(Refused) as again:
                journal.do(command, op, resent=True)
            assert again.value.code == refusal.code
        else:
            once = journal.events(run.number)
            assert seq_of(journal.do(command, op, resent=True)) == seq_of(first)
            assert journal.events(run.number) == once
        if store.run(run.number).attempt != before.attempt:
            assert before.process is None
    events = journal.events(run.number)
    kinds = [event.kind for event in events]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert not TERMINAL & set(kinds[:-1])
    assert "stale" not in [event.step for event in events]
    if "cancel_requested" in kinds:
        assert not {"step_started", "run_completed"} & set(kinds[kinds.index("cancel_requested") :])
    assert list(verify.check(store.run(run.number), events)) == []


@pytest.mark.parametrize(("progress_at", "status"), [(None, "parked"), (5, "queued")])
def test_ten_deaths_park_a_run_unless_it_progressed_between_them(store, progress_at, status):
    journal = Journal(store)
    number = journal.submit("a").number
    for attempt in range(1, 11):
        journal.now += 5
        journal.claim(number)
        if attempt == progress_at:
            journal.do(c.Append(number, attempt, Event("step_completed", "1")))
        journal.do(c.Release(number, attempt, "killed", died=True))
    assert store.run(number).status == status


def test_verification_finds_a_gap_a_repeat_a_late_event_and_a_wrong_row(store):
    journal = Journal(store)
    number = journal.claim(journal.submit("a").number).number
    for event in (Event("step_completed", "1"), Event("step_failed", "1"), Event("run_completed")):
        journal.do(c.Append(number, 1, event))
    run, events = store.run(number), journal.events(number)
    assert list(verify.check(run, events)) == ["step 1 has two outcomes"]
    assert "event 3 is missing" in verify.check(run, events[:2] + events[3:])
    assert "already completed" in list(verify.check(run, [*events, Event("log", seq=6)]))[-1]
    assert "its state does not match its log" in verify.check(replace(run, attempt=9), events)
