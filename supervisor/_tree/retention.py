"""Prunes the store from time to time, as a daemon's ``retention`` says."""

from __future__ import annotations

import time

import trio
from msgspec.structs import replace

from actors._journal.core.commands import Prune
from actors._journal.core.rules import Refused
from actors._journal.process.client import JournalClient
from supervisor._control.log import log

_SOONEST_S, _LATEST_S = 1.0, 3600.0
_BREATH_S = 0.01  # Between batches, so that runs have the journal to themselves.


class Retention:
    def __init__(self, journal: JournalClient, nursery: trio.Nursery) -> None:
        self._journal = journal
        self._nursery = nursery
        self._life = trio.CancelScope()

    def apply(self, ages_s: dict[str, float]) -> None:
        """How long to keep the runs of each status. Those of any other are kept for ever."""
        self._life.cancel()
        self._life = trio.CancelScope()
        if ages_s:
            self._nursery.start_soon(self._run, ages_s, self._life)

    async def _run(self, ages_s: dict[str, float], life: trio.CancelScope) -> None:
        with life:
            while True:
                await trio.lowlevel.checkpoint()
                for age_s in sorted(set(ages_s.values())):
                    statuses = [status for status in ages_s if ages_s[status] == age_s]
                    await self._prune(Prune(None, time.time() - age_s, statuses))
                await trio.sleep(min(max(min(ages_s.values()) / 10, _SOONEST_S), _LATEST_S))

    async def _prune(self, command: Prune) -> None:
        runs = events = 0
        try:
            while True:
                batch = (await self._journal.ask(command)).batch
                removed = [verdict.events for verdict in batch.verdicts if not verdict.why]
                runs, events = runs + len(removed), events + sum(removed)
                if not batch.after:
                    break
                command = replace(command, after=batch.after)
                await trio.sleep(_BREATH_S)
        except Refused as refusal:
            log("prune_refused", cause=str(refusal))
        finally:
            if runs:
                log("pruned", runs=runs, events=events)
