"""The contract of a store."""

import contextlib
import tracemalloc

import pytest

from actors._journal.core import commands as c
from actors._journal.core.details import Checkpoint
from actors._journal.core.events import Event
from actors._journal.process import migrate
from actors._journal.stores.address import parse
from actors._journal.stores.errors import Unavailable
from supervisor.api import connect
from tests.support.journal import Journal, info


def test_events_come_back_as_they_went_in_and_only_for_their_run(store):
    journal = Journal(store)
    first, second = (
        journal.claim(journal.submit("a").number),
        journal.claim(journal.submit("b").number),
    )
    event = Event("step_completed", "1", "näme'; --", -(1 << 63), b"\0\xff", info(text="\0"))
    journal.do(c.Append(first.number, 1, event))
    assert store.event(first.number, 3) == event
    assert (event.seq, event.time) == (3, journal.now)
    assert [e.seq for e in store.events_before(first.number, 0, 10)] == [3, 2, 1]
    assert [e.seq for e in store.events_before(first.number, 3, 1)] == [2]
    assert [e.seq for e in store.events_after(first.number, 0, 10, "step_completed")] == [3]
    assert store.last_seq(second.number) == 2


def test_a_transaction_that_raises_leaves_nothing(store):
    number = Journal(store).submit("a").number
    with pytest.raises(KeyError), store.transaction(write=True):
        store.append(number, Event("log", seq=2), 0)
        raise KeyError
    assert store.last_seq(number) == 1


def test_ids_are_scoped_by_user_and_runs_are_paged_newest_first(store):
    journal = Journal(store)
    runs = [journal.submit(id, user) for user, id in [("", "a"), ("ann", "a"), ("", "b")]]
    assert store.find("ann", "a") == runs[1]
    assert store.find("ann", "b") is None
    assert store.runs("") == [runs[2], runs[0]]
    assert store.runs(None, before=runs[2].number, limit=1) == [runs[1]]


def test_a_run_is_due_only_after_its_time_and_the_release_of_its_process(store):
    journal = Journal(store)
    run = journal.claim(journal.submit("a").number)
    journal.do(c.Append(run.number, 1, Event("run_suspended", info=info(wake_at=1010.0))))
    journal.now = 1020
    assert journal.do(c.Due(5)).runs == []
    assert [held.id for held in store.held()] == ["a"]
    journal.do(c.Release(run.number, 1, "stopped"))
    assert [due.id for due in journal.do(c.Due(5)).runs] == ["a"]
    assert journal.do(c.Due(5, among=[run.number + 1])).runs == []
    journal.now = 1005
    assert (journal.do(c.Due(5)).runs, journal.do(c.Due(5)).next_at) == ([], 1010)


def test_a_reader_sees_what_was_committed_and_cannot_write(store, address):
    run = Journal(store).submit("a")
    with contextlib.closing(address.open(write=False)) as reader:
        assert reader.run(run.number) == run
        assert reader.integrity() == []
        with pytest.raises(Unavailable), reader.transaction(write=False):
            reader.set_output(run.number, b"x")


def test_replay_reads_nothing_between_a_loops_first_and_last_checkpoints(store):
    journal = Journal(store)
    run = journal.claim(journal.submit("a").number)
    for turn in range(50):
        journal.do(c.Append(run.number, 1, Event("step_completed", f"1.i{turn}.1")))
        journal.do(c.Append(run.number, 1, Checkpoint(turn, False, turn and 4).event("1")))
    newest = journal.do(c.Read(run.number))
    oldest = journal.do(c.Read(run.number, newest.before))
    assert [event.seq for event in newest.events + oldest.events] == [102, 3, 2, 1]
    assert oldest.before == 0


def test_queued_runs_keep_their_order_and_stay_due_when_the_clock_goes_back(store):
    journal = Journal(store)
    for id in "ab":
        journal.submit(id)
        journal.now += 1
    journal.now = 0
    assert [run.id for run in journal.do(c.Due(5)).runs] == ["a", "b"]


def test_large_events_are_read_as_they_are_taken_and_none_is_missed(store):
    number, sizes = Journal(store).submit("a").number, [0, 1 << 20, 3, 700_000] * 10 + [1] * 2100
    with store.transaction(write=True):
        for seq, size in enumerate(sizes, 2):
            store.append(number, Event("message" if size else "log", value=bytes(size), seq=seq), 0)
    every = list(range(1, len(sizes) + 2))
    assert [len(e.value) for e in store.events_after(number, 1, 1 << 32)] == sizes
    assert [e.seq for e in store.events_before(number, 0, 1 << 32)] == every[::-1]
    assert [e.seq for e in store.events_after(number, 2, 9)] == every[2:11]
    assert [e.seq for e in store.events_after(number, 0, 100, "log")] == every[1:41:4]

    tracemalloc.start()
    try:
        for events in (store.events_after(number, 0, 600), store.events_before(number, 42, 600)):
            assert sum(1 for _ in events) > 40
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(sizes) / 2


def test_a_pruned_runs_number_is_never_used_again_even_in_a_copy(store, address, tmp_path):
    journal = Journal(store)
    pruned = journal.submit("a").number
    journal.do(c.Cancel("", "a"))
    journal.do(c.Prune(None, 1e12, ["cancelled"]))
    assert store.runs(None) == []
    store.close()
    with connect(store=address.name) as client:
        client.backup(tmp_path / "backup.db")
    backup, moved = parse(tmp_path / "backup.db"), parse(tmp_path / "moved.db")
    migrate.migrate(backup, moved)
    for place in (address, backup, moved):
        with contextlib.closing(place.open(write=True)) as reopened:
            assert Journal(reopened).submit("a").number > pruned
