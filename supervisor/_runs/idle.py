"""The processes of ``@actor(reuse=N)`` between two attempts.

A process decides for itself that it may stay (``actors._spawner.reuse``). This decides which
attempt gets it, and when it has waited long enough.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import trio

from actors._common import limits, linux
from actors._common.process_id import ProcessId
from actors._journal.core.events import Run
from actors._protocol import messages as m
from actors._wire.channel import Closed
from supervisor._control.exits import wait_exit
from supervisor._control.protocol import Environment
from supervisor._runs.exit_ladder import DRAIN
from supervisor._runs.spawners import ForkedChild
from supervisor._runs.sweeper import Sweeper

_RECALL_S = 1.0
_WIND_UP_S = 2 * limits.EXIT_S + 3  # By then, the process has given up on its own exit hooks.


@dataclass(eq=False)
class ActorProcess:
    """A forked process, for as long as it lives. Closing ``resources`` kills it."""

    child: ForkedChild
    id: ProcessId
    version: str
    resources: contextlib.ExitStack
    last: Run | None = None  # The last whose attempt it ended and outlived.

    def suits(self, run: Run) -> bool:
        last = self.last
        return last is not None and (last.user, last.code) == (run.user, run.code)


class IdleProcesses:
    def __init__(self, nursery: trio.Nursery, sweeper: Sweeper) -> None:
        self._nursery, self._sweeper = nursery, sweeper
        self._idle: dict[ActorProcess, float] = {}  # Each with the end of its wait, oldest first.
        self._leaving: dict[ActorProcess, trio.Event] = {}
        self._nap = trio.CancelScope()

    def pids(self) -> list[int]:
        return [each.id.pid for each in self._idle if linux.is_alive(each.id)]

    def put(self, process: ActorProcess) -> None:
        self._idle[process] = trio.current_time() + limits.IDLE_PROCESS_S
        if len(self._idle) > limits.IDLE_PROCESSES:
            self._retire(next(iter(self._idle)))
        self._nap.deadline = min(self._nap.deadline, self._idle[process])

    async def take(self, run: Run, environment: Environment) -> ActorProcess | None:
        """The one that worked last, so that those which are not needed run out of time."""
        if not self._idle or run.max_memory:  # Its limit must not count what others have left.
            return None
        key = (run.code.app, frozenset(environment.items()))
        while True:
            fit = (x for x in reversed(self._idle) if x.suits(run) and x.child.spawner.key == key)
            if (process := next(fit, None)) is None or await self._recall(process):
                return process

    async def _recall(self, process: ActorProcess) -> bool:
        del self._idle[process]
        control, answer = process.child.control, None
        try:
            with trio.move_on_after(_RECALL_S), contextlib.suppress(Closed):
                if not process.child.spawner.retired:
                    control.post(m.Recall())
                    answer = await control.receive()
        finally:
            if not (is_ready := isinstance(answer, m.Forked)):
                self._retire(process)
        return is_ready

    async def expire(self) -> None:
        """Runs until cancelled."""
        while True:
            with trio.move_on_at(min(self._idle.values(), default=math.inf)) as self._nap:
                await trio.sleep_forever()
            for process in [each for each, end in self._idle.items() if end <= trio.current_time()]:
                self._retire(process)

    def retire_all(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    async def close(self) -> None:
        """Returns when each has run its exit hooks, and is gone."""
        self.retire_all()
        for gone in list(self._leaving.values()):
            await gone.wait()

    def _retire(self, process: ActorProcess) -> None:
        self._idle.pop(process, None)
        self._leaving[process] = trio.Event()
        self._nursery.start_soon(self._see_off, process)

    async def _see_off(self, process: ActorProcess) -> None:
        with process.resources, trio.move_on_after(_WIND_UP_S):
            process.child.control.post(DRAIN)
            await wait_exit(process.id.pid, process.id.started)
        if process.last:  # Its exit hooks may have started something.
            await self._sweeper.sweep(process.last, urgent=True)
        self._leaving.pop(process).set()
