"""Running an actor's body on asyncio, with the same order of events in every attempt.

**One thread.** The engine stays on trio, and the body's loop is its guest: it runs in slices, each
until no callback is ready (``guest.py``). So the two never run at once, and need no locks.

**One outcome at a time.** When a task takes a step, the step's work runs in a branch of the engine
(``steps.py``, ``errands.py``). Branches get their outcomes in journal order, and each runs a slice
in its turn. All that one outcome wakes has therefore run before the next is handed over.

**Timers** are the only other thing that should move the body. The root branch fires them between
outcomes, and the log says where (``timers.py``). Threads and sockets that the body uses outside a
step keep their own time. Keys do not depend on it (``lines.py``), nor does the step in which a task is
cancelled (``open_steps.py``), but shared variables can. A replay hears from them only when the log
can move it no further, so that a task which was cancelled while it awaited one does not get past it.
"""

from __future__ import annotations

import asyncio
from typing import Any

import outcome

from actors._asyncio.lines import Lines
from actors._asyncio.runner import Runner
from actors._asyncio.tasks import keep_coroutines_in_order
from actors._common.failure import describe
from actors._engine.line import Line, LineBody


async def run(root: Line, body: LineBody) -> Any:
    """In the root branch: run ``body`` as the main task of a new loop, and return its result."""
    keep_coroutines_in_order()
    state = root._state
    branches, runner = state.branches, Runner(state)
    lines = Lines(runner)
    main = lines.start(lines.main, outcome.acapture(_main, lines, body))
    branches.root.body = main.get_coro()
    branches.interposes = lambda: main.done() or runner.timers.any_due()
    branches.holds_back = runner.open_steps.hold_back
    runner.loop.is_replaying = lambda: not branches.live
    state.nursery.start_soon(
        runner.loop.serve, lambda: branches.observe(lambda: branches.live or branches.quiet)
    )
    runner.loop.run_slice()
    while not main.done():
        await branches.wait_children(branches.root)
        runner.timers.fire_due()
    return main.result().unwrap()


async def _main(lines: Lines, body: LineBody) -> Any:
    """As ``asyncio.run`` does, it cancels the tasks that the body leaves behind."""
    runner = lines.runner
    result = await outcome.acapture(body, lines.main)
    if isinstance(result, outcome.Error):
        failure = describe(result.error)
        runner.stuck_how = (f"raised {failure}", failure.traceback)
    await asyncio.sleep(0)  # A task that was made last gets to its step, and is reported.
    others = [task for task in runner.body_tasks if task is not lines.main.task]
    await lines.end("", others, returned=isinstance(result, outcome.Value))
    return result.unwrap()
