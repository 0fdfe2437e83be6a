"""Replay against a log in memory, which can be cut at any event as a crash would."""

import collections
import hashlib
import random

import pytest
import trio
import trio.testing
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from actors import Context, Done, ToolError, idempotency_key, tool
from actors._common import codec
from actors._engine.abandon import Tasks
from actors._engine.engine import Engine
from actors._engine.history import History
from actors._engine.host import Host
from actors._journal.core.events import Run
from actors._journal.core.replies import Stored
from tests.support.journal import CODE

RUN = Run(user="", id="run", actor="main", code=CODE, seed="seed", nonce="nonce", attempt=1)


class World(Host):
    """Stands in for the journal and the supervisor, and keeps the tools' effects."""

    def __init__(self, log, seed):
        self.log = list(log)
        self.chance = random.Random(seed)
        self.pending = collections.deque()
        self.floor = 0
        self.ran = []

    def send(self, command, on_reply):
        self.pending.append((command.event, on_reply))

    def wait_briefly(self):
        """The answer never comes that soon."""

    def wait_for(self, answered, at_most_s):
        if self.chance.random() < 0.8:  # Otherwise the journal is being replaced.
            self.flush()

    def tell(self, message):
        raise AssertionError(f"nobody watches, and no tool has a timeout: {message}")

    async def commit(self):
        while True:
            await trio.sleep(self.chance.random())
            self.flush()

    def flush(self):
        while self.pending:
            event, on_reply = self.pending.popleft()
            self.log.append(replace(event, seq=len(self.log) + 1))
            on_reply(Stored(0, len(self.log)))

    def play(self, program):
        async def body(line):
            return codec.encode(await self.actor(Context(line), program))

        async def main():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.commit)
                tasks = Tasks(nursery)
                engine = Engine(RUN, History(reversed(self.log)), self, self, tasks)
                last = await engine.play(body)
                engine.close()
                tasks.abandon()
                nursery.cancel_scope.cancel()
            return last

        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    async def actor(self, ctx, program):
        seen = []

        async def nothing_happened(_):
            return None

        @tool(idempotent=True)
        async def step(argument):
            self.ran.append(idempotency_key())
            await trio.sleep(self.chance.random() * 3)
            if self.chance.random() < 0.1:
                raise ValueError(self.chance.random())
            return self.chance.random()

        once = step.options(idempotent=False, reconcile=nothing_happened)

        async def walk(ctx, nodes):
            for kind, *parts in nodes:
                branches = [lambda ctx, part=part: walk(ctx, part) for part in parts]
                try:
                    if kind in ("step", "once"):  # The argument exposes any change of order.
                        seen.append(await ctx.call(step if kind == "step" else once, seen[-2:]))
                    elif kind == "map":
                        seen.append(await ctx.map(step, [len(seen)] * 3, limit=2))
                    elif kind == "iterate":
                        seen.append(await ctx.iterate(count, []))
                    elif kind == "finally":
                        await guarded(ctx, *parts)
                    else:
                        seen.append(await getattr(ctx, kind)(*branches))
                except ToolError as error:
                    seen.append(str(error))
            return len(seen)

        async def guarded(ctx, body, *cleanups):
            mark = len(seen)
            try:
                await walk(ctx, body)
            finally:
                seen.append(f"left {mark}")
                for cleanup in cleanups:
                    await walk(ctx, cleanup)

        async def count(ctx, state):
            state = [*state, str(ctx.uuid()), await ctx.call(step, state)]
            return Done(state) if len(state) > 4 else state

        await walk(ctx, program)
        return seen


leaves = st.sampled_from([("step",), ("once",), ("map",), ("iterate",)])
nodes = st.recursive(
    leaves,
    lambda inner: st.builds(
        lambda kind, parts: (kind, *parts),
        st.sampled_from(["gather", "race", "race", "finally"]),
        st.lists(st.lists(inner, max_size=3), min_size=1, max_size=3),
    ),
    max_leaves=12,
)
programs = st.lists(nodes, min_size=1, max_size=4)


def key_of(step):
    return hashlib.sha256(f"nonce/{step}".encode()).hexdigest()[:32]


@settings(max_examples=80)
@given(programs, st.integers(), st.floats(0, 1))
def test_a_run_cut_anywhere_finishes_repeats_no_recorded_step_and_replays_alike(program, seed, cut):
    first = World([], seed)
    whole = first.play(program)
    assert whole.kind == "run_completed", whole
    again = World(first.log, seed + 1)
    assert again.play(program) == whole
    assert (again.ran, again.log) == ([], first.log)

    kept = first.log[: int(cut * len(first.log))]
    resumed = World(kept, seed + 2)
    ending = resumed.play(program)
    assert ending.kind == "run_completed", ending
    finished = {key_of(e.step) for e in kept if e.kind in ("step_completed", "step_failed")}
    assert not finished & set(resumed.ran)
    assert World(resumed.log, seed + 3).play(program) == ending


@settings(max_examples=50)
@given(programs, programs, st.integers())
def test_other_code_on_a_log_runs_no_tool_before_it_parks_and_never_hangs(before, after, seed):
    first = World([], seed)
    first.play(before)
    assume(first.log)
    edited = World(first.log, seed)
    ending = edited.play(after)
    if ending.kind == "run_parked":
        assert ending.details()["reason"] == "diverged"
        assert "step " in ending.details()["detail"]
        assert (edited.ran, edited.log) == ([], first.log)
    else:
        assert ending.kind == "run_completed"


def test_a_step_with_other_arguments_parks_and_names_the_step():
    first = World([], 1)
    first.play([("step",), ("step",)])
    log = [
        replace(e, value=codec.encode(-1.0)) if (e.kind, e.step) == ("step_completed", "1") else e
        for e in first.log
    ]  # The second step takes the first one's result as its argument.
    edited = World(log, 1)
    parked = edited.play([("step",), ("step",)]).details()
    assert parked["detail"].startswith("step (step 2) was recorded with other arguments")
    assert edited.ran == []


@pytest.mark.parametrize(
    "edit", [[], [("step",)], [("step",), ("map",)], [("gather", [("step",)])]]
)
def test_code_that_leaves_recorded_steps_out_parks(edit):
    first = World([], 1)
    assert len(codec.decode(first.play([("step",), ("step",)]).value)) == 2
    assert World(first.log, 1).play(edit).details()["reason"] == "diverged"
