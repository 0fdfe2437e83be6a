"""The real scheduler and journal rules, on a mock clock, with processes that only pretend."""

import contextlib
import itertools
import math

import pytest
import trio
import trio.testing

from actors._common import limits
from actors._common.process_id import ProcessId
from actors._journal.core import commands as c
from actors._journal.core.events import Event, Origin
from actors._journal.handlers.batch import apply_batch
from actors._journal.process.client import JournalClient
from actors._journal.stores.address import Address
from actors._protocol import messages as m
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Services
from supervisor._runs.waiters import Waiter
from tests.support.journal import CODE

pids = itertools.count(1)


class Process:
    outdated, version = False, ""

    def __init__(self, host):
        self.id, self.host = ProcessId(next(pids), 0, ""), host
        self.told, self.exited = [], trio.Event()
        self.post, self.kill, self.wait_exit = self.told.append, self.exited.set, self.exited.wait

    async def serve(self, start, hear, on_line):
        self.run = start.run
        self.host.live[start.run.id] = self
        self.host.starts.append((start.run.id, trio.current_time()))

    async def exit_cause(self):
        return "killed"


class Host(JournalClient):
    """The scheduler's journal and its launcher."""

    def __init__(self, store):
        super().__init__()
        self.store, self.live, self.starts = store, {}, []

    def send(self, command, on_reply, op=0, resent=False):
        request = c.Request(next(pids), command)
        replies, changes = apply_batch(self.store, [request], trio.current_time, write=True)
        for change in changes:
            self.scheduler.on_change(change)
        on_reply(replies[0])

    async def launch(self, run, environment, held):
        return Process(self)

    async def sweep(self, run, *, urgent):
        self.live.pop(run.id, None)

    def hurry_sweeps(self):
        pass

    async def submit(self, *ids, **options):
        for id in ids:
            origin = Origin(user="", id=id, actor="main", code=CODE, seed="", nonce=id, **options)
            await self.ask(c.Submit(origin, b"\x80", 0))
        await settle()

    async def end(self, id, last=None):
        """The process records `last`, by default the run's completion, and exits."""
        run = (process := self.live[id]).run
        await self.ask(last or c.Append(run.number, run.attempt, Event("run_completed")))
        process.kill()
        await settle()

    async def get(self, id):
        return (await self.ask(c.Get("", id))).run


async def settle():
    await trio.sleep(0.01)


@pytest.fixture
async def host(tmp_path, nursery):
    (address := Address(f"{tmp_path}/journal.db")).prepare()
    with contextlib.closing(address.open(write=True)) as store:
        host = Host(store)
        services = Services("", host, host, clock=trio.current_time, clock_check_s=math.inf)
        async with trio.open_nursery() as inner:
            host.scheduler = Scheduler(services, inner, max_actors=2)
            host.scheduler.environment = {}
            inner.start_soon(host.scheduler.run)
            yield host
            inner.cancel_scope.cancel()


async def test_runs_start_in_order_as_slots_free_up_and_a_full_host_says_that_it_is_crowded(
    host, autojump_clock
):
    await host.submit("a", "b", "c")
    assert set(host.live) == {"a", "b"} and host.scheduler._crowded
    await host.end("a")
    assert set(host.live) == {"b", "c"}
    await host.end("b")
    assert host.live["c"].told[-1] == m.Crowd(False)


async def test_a_full_queue_holds_up_only_its_own_runs(host, autojump_clock):
    await host.scheduler.configure(2, {"q": c.QueueLimits(concurrency=1)})
    await host.submit("q1", "q2", queue="q")
    await host.submit("free")
    assert set(host.live) == {"q1", "free"}
    await host.end("q1")
    assert set(host.live) == {"q2", "free"}


async def test_a_rate_spaces_first_starts(host, autojump_clock):
    await host.scheduler.configure(9, {"q": c.QueueLimits(rate=1, period_s=60)})
    await host.submit("a", "b", "c", queue="q")
    await trio.sleep(600)
    assert [round(at) for _, at in host.starts] == [0, 60, 120]


async def test_a_suspended_run_starts_again_at_its_time_and_not_before(host, autojump_clock):
    await host.submit("a")
    run = host.live["a"].run
    await host.end("a", c.Suspend(run.number, run.attempt, 86_400 * 30, []))
    await trio.sleep(86_400 * 31)
    assert [round(at) for _, at in host.starts] == [0, 86_400 * 30]


async def test_a_run_that_keeps_dying_restarts_ever_more_slowly_and_then_parks(
    host, autojump_clock
):
    await host.submit("a")
    for death in range(1, limits.DEATHS + 1):
        while len(host.starts) < death:
            await settle()
        host.live["a"].kill()
    await trio.sleep(600)
    pauses = [b - a for (_, a), (_, b) in itertools.pairwise(host.starts)]
    assert len(host.starts) == limits.DEATHS and pauses[-1] > 10 * pauses[0]
    assert (await host.get("a")).reason == "crash_loop"


async def test_a_cancelled_actor_that_does_not_answer_is_killed(host, autojump_clock):
    await host.submit("a")
    process = host.live["a"]
    await host.ask(c.Cancel("", "a"))
    await trio.sleep(limits.UNRESPONSIVE_S - 1)
    assert m.Stop("cancel") in process.told and not process.exited.is_set()
    await trio.sleep(2)
    assert (await host.get("a")).status == "cancelled"


async def test_a_deadline_fails_a_run_whether_or_not_it_has_a_process(host, autojump_clock):
    await host.submit("live", "asleep", deadline_s=100)
    run = host.live["asleep"].run
    await host.end("asleep", c.Suspend(run.number, run.attempt, None, []))
    for wait_s, status in ((99, {"running", "waiting"}), (2, {"failed"})):
        await trio.sleep(wait_s)
        assert {(await host.get(id)).status for id in ("live", "asleep")} == status


async def test_with_no_daemon_a_run_moves_only_while_a_client_waits_for_it(host, autojump_clock):
    host.scheduler.environment = None
    await host.submit("wanted", "other")
    assert not host.live
    with trio.move_on_after(5):
        await host.scheduler.wait("", "wanted", Waiter({}, None))
    assert set(host.live) == {"wanted"} and host.live["wanted"].told[-1] == m.Stop("drain")
    await host.scheduler.wait_unwanted()
    assert (await host.get("wanted")).status == "queued"


async def test_a_cancel_whose_notification_was_lost_is_found_on_catching_up(host, autojump_clock):
    await host.submit("a")
    apply_batch(host.store, [c.Request(1, c.Cancel("", "a"))], trio.current_time, write=True)
    assert m.Stop("cancel") not in host.live["a"].told
    await host.scheduler.catch_up()
    assert m.Stop("cancel") in host.live["a"].told
