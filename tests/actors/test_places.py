"""Queues that limit tries and model calls, and the order in which waiting runs start."""

import itertools

import pytest
import trio

from actors import Context, UsageError, actor, tool
from actors.agent import Agent
from chaos import Simulation
from chaos.mock import Fault
from supervisor.tree import Queue


class Api:
    """Notes when each call began and ended."""

    def __init__(self, takes_s=5.0, **options):
        self.began, self.live, self.most = [], 0, 0

        @tool(queue="api", **options)
        async def call(name: str) -> str:
            self.began.append((trio.current_time(), name))
            self.live += 1
            self.most = max(self.most, self.live)
            try:
                await trio.sleep(takes_s)
            finally:
                self.live -= 1
            return name

        @actor
        async def caller(ctx: Context, names: list[str]) -> list[str]:
            return await ctx.map(call, names)

        self.caller = caller

    def start(self, sim, runs, calls=1, **options):
        inputs = [{"names": [f"{run}.{n}" for n in range(calls)]} for run in range(runs)]
        return [sim.start(self.caller, input, **options) for input in inputs]


def test_concurrency_counts_the_calls_of_every_run_and_the_wait_is_outside_the_timeout():
    api = Api(timeout=6)
    with Simulation(queues={"api": Queue(concurrency=3)}) as sim:
        results = [sim.wait(id) for id in api.start(sim, 5, calls=4)]
    assert results == [[f"{run}.{n}" for n in range(4)] for run in range(5)]
    assert api.most == 3 and len(api.began) == 20
    assert api.began[-1][0] - api.began[0][0] == pytest.approx(30, abs=1)  # No place stood idle.


def test_a_rate_holds_in_every_window_and_a_long_wait_holds_no_process():
    api = Api(takes_s=0)
    with Simulation(queues={"api": Queue(rate=2, period=60)}) as sim:
        ids = api.start(sim, 7)
        sim.advance(10)
        last = sim.show(ids[-1])
        assert last["status"] == "waiting" and "a place in the queue 'api'" in last["why"]
        for id in ids:
            sim.wait(id)
    times = [at for at, _ in api.began]
    assert all(60 <= later - at < 61 for at, later in zip(times, times[2:], strict=False))
    assert [int(name[0]) // 2 for _, name in api.began] == [0, 0, 1, 1, 2, 2, 3]  # In turn.


def test_runs_and_their_calls_in_one_queue_do_not_starve_each_other():
    api = Api()
    with Simulation(queues={"api": Queue(concurrency=1)}) as sim:
        assert [sim.wait(id) for id in api.start(sim, 3, queue="api")] == [
            ["0.0"],
            ["1.0"],
            ["2.0"],
        ]
    assert api.most == 1


def test_a_run_that_is_cancelled_in_line_gives_up_its_turn():
    api = Api(takes_s=10)
    with Simulation(queues={"api": Queue(concurrency=1)}) as sim:
        _, second, third = api.start(sim, 3)
        sim.advance(5)
        sim.cancel(second)
        sim.wait(third)
    assert [(round(at - api.began[0][0]), name) for at, name in api.began] == [
        (0, "0.0"),
        (10, "2.0"),
    ]


def test_retry_after_pauses_the_whole_queue():
    asked = []

    def script(request):
        asked.append(trio.current_time())
        return Fault.error(429, retry_after=40) if len(asked) == 1 else "ok"

    agent = Agent(model="claude-opus-4-7", queue="model", name="asker")
    with Simulation(model=script, queues={"model": Queue(concurrency=5)}) as sim:
        first = sim.start(agent, {"prompt": "a"})
        sim.advance(1)
        assert sim.run(agent, {"prompt": "b"}).output == sim.wait(first)["output"] == "ok"
    assert len(asked) == 3 and min(asked[1:]) >= asked[0] + 40


def test_a_queue_that_no_daemon_has_limits_nothing_and_show_says_so():
    api = Api()
    with Simulation(queues={"apy": Queue(concurrency=1)}) as sim:
        ids = api.start(sim, 2, queue="runs")
        shown = sim.show(ids[0])
        assert shown["unknown_queues"] == ["api", "runs"] and "queue named 'api'" in shown["why"]
    assert api.most == 2


class Jobs:
    def __init__(self):
        self.began = []

        @tool
        async def work(name: str) -> None:
            self.began.append((trio.current_time(), name))
            await trio.sleep(10)

        @actor
        async def job(ctx: Context, name: str) -> None:
            await ctx.call(work, name)

        self.job = job

    def order(self, sim, *jobs, **common):
        ids = [sim.start(self.job, {"name": name}, **options, **common) for name, options in jobs]
        for id in ids:
            sim.wait(id)
        return [name for _, name in self.began]


@pytest.mark.parametrize("queue", ["q", None])
def test_a_higher_priority_starts_first(queue):
    jobs = [(str(n), {"priority": n}) for n in (1, -5, 0, 70, 9)]
    limits = {"queues": {"q": Queue(concurrency=1)}} if queue else {"max_actors": 1}
    with Simulation(**limits) as sim:
        assert Jobs().order(sim, *jobs, queue=queue) == ["1", "70", "9", "0", "-5"]


def test_groups_take_turns_however_long_one_backlog_is():
    jobs = [(name, {"group": name} if name != "-" else {}) for name in "aaaaaabbc-"]
    with Simulation(queues={"q": Queue(concurrency=1)}) as sim:
        assert "".join(Jobs().order(sim, *jobs, queue="q")) == "abc-abaaaa"


def test_per_group_limits_each_group_apart():
    jobs = Jobs()
    with Simulation(queues={"q": Queue(per_group=2)}) as sim:
        jobs.order(sim, *[(name, {"group": name}) for name in "aaaaab"], queue="q")
    waves = itertools.groupby(jobs.began, lambda each: round(each[0] - jobs.began[0][0]))
    assert ["".join(name for _, name in wave) for _, wave in waves] == ["aab", "aa", "a"]


@pytest.mark.parametrize("rank", [{}, {"priority": 3}])
def test_a_delay_puts_off_the_start_and_not_the_deadline(rank):
    jobs = Jobs()
    with Simulation() as sim:
        now = sim.now.timestamp()
        sim.start(jobs.job, {"name": "x"}, id="x", delay=3600, deadline=60, **rank)
        assert "delayed start" in sim.show("x")["why"]
        sim.wait("x")
    assert jobs.began[0][0] - now == pytest.approx(3600, abs=1)


@pytest.mark.parametrize("options", [{"priority": 1.5}, {"delay": -1}, {"group": ""}])
def test_a_bad_option_is_named(options):
    with Simulation() as sim, pytest.raises(UsageError, match=next(iter(options))):
        sim.start(Jobs().job, {"name": "x"}, **options)


@pytest.mark.parametrize("backlog", [{"group": "a"}, {}])
def test_neither_urgent_runs_nor_those_of_no_group_spoil_the_turns(backlog):
    jobs = [("a", backlog)] * 6 + [("b", {"group": "b"})] * 2
    jobs += [("!", {"priority": 9, "delay": 5 + 20 * n}) for n in range(3)]
    with Simulation(queues={"q": Queue(concurrency=1)}) as sim:
        assert "".join(Jobs().order(sim, *jobs, queue="q")) == "a!b!a!baaaa"
