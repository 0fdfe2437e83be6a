"""Submits a schedule's runs.

A run's id holds the time of its tick, so a tick that is submitted twice starts once. A mark in the
store holds the last tick that was submitted, from which a restarted daemon finds those it missed.
"""

from __future__ import annotations

import math
import time

import trio
from msgspec.structs import replace

from actors._journal.core.commands import Mark
from actors._journal.core.rules import Refused
from supervisor._config import ticks
from supervisor._config.settings import ScheduleSpec
from supervisor._control.log import log
from supervisor._tree.member import Surroundings

_CLOCK_CHECK_S = 5.0  # The wall clock can be set, and it runs on while the machine sleeps.


class Cron:
    def __init__(self, name: str, spec: ScheduleSpec, surroundings: Surroundings) -> None:
        self.spec = spec
        self.life = trio.CancelScope()
        self._name = name
        self._surroundings = surroundings
        self._journal = surroundings.services.journal
        self._mark = f"cron:{spec.job.user}:{name}"
        self._times = f"{spec.timezone} {spec.cron}"

    async def run(self) -> None:
        spec, up_since = self.spec, time.time()
        with self.life:
            done = await self._recall(int(up_since))
            while True:
                now = time.time()
                for tick in ticks.due(spec.cron, spec.timezone, done, up_since, now, spec.catch_up):
                    if tick > await self._recall(done):  # Another host may be further on.
                        await self._submit(tick)
                        await self._remember(tick)
                done = max(done, int(now))
                next_at = ticks.following(spec.cron, spec.timezone, done) or math.inf
                while (left_s := next_at - time.time()) > 0:
                    await trio.sleep(min(left_s, _CLOCK_CHECK_S))

    async def _recall(self, now: int) -> int:
        """The last tick submitted. For a schedule that is new or has new times, it is ``now``."""
        done, _, times = (await self._journal.ask(Mark(self._mark))).text.partition(" ")
        if times == self._times:
            return int(done)
        await self._remember(now)
        return now

    async def _remember(self, done: int) -> None:
        await self._journal.ask(Mark(self._mark, f"{done} {self._times}"))

    async def _submit(self, tick: int) -> None:
        spec, id = self.spec, ticks.run_id(self._name, tick)
        try:
            submit = self._surroundings.submission(spec.job, id, spec.queue, spec.deadline_s)
            await self._journal.ask(replace(submit, resume=False))
        except Refused as refusal:
            log("tick_refused", schedule=self._name, run=id, cause=str(refusal))
        else:
            log("tick", schedule=self._name, run=id)
