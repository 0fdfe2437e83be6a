"""Branches in parallel: ``gather`` and ``race``."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from actors._common.failure import describe
from actors._engine.attempt_state import AttemptState
from actors._engine.branches import Body, Branch
from actors._engine.step import Step, interrupted
from actors._journal.core import details
from actors._journal.core.events import Event


async def gather(state: AttemptState, parent: Branch, bodies: Sequence[Body]) -> list[Any]:
    """Run each body in a branch of its own. When all have ended, raise the first error, if any."""
    children = state.branches.start_children(parent, bodies, lambda index: False, race=False)
    await _uninterrupted(state, parent, state.branches.join)
    return [child.unwrap() for child in children]


async def _uninterrupted(
    state: AttemptState, parent: Branch, wait: Callable[[Branch], Awaitable[None]]
) -> None:
    try:
        await wait(parent)
    except trio.Cancelled:
        await interrupted(state, parent)


class Race:
    """One ``ctx.race``.

    The first branch to end wins, and the others are stopped. The outcome is recorded once their
    calls have settled, and nobody learns of it sooner. Then the losers unwind.
    """

    def __init__(
        self, state: AttemptState, parent: Branch, key: str, bodies: Sequence[Body]
    ) -> None:
        self._state, self._parent, self._key, self._bodies = state, parent, key, bodies
        recorded = state.history.recorded.get(key)
        is_race = recorded and recorded.name == "ctx.race"
        won = details.RaceWon.of(recorded) if recorded and is_race else details.RaceWon(None, True)
        self._winner = won.winner
        # Under store format 1 the losers unwound before the outcome, and could take no steps.
        self._cleanup = won.cleanup
        self._replayed = state.history.is_decided(key)
        self._decided = False
        self._losers: set[str] = set()
        self._unsettled: list[Branch] = []

    async def run(self) -> Any:
        """The winner's result, or its error."""
        state, parent = self._state, self._parent
        contenders = [functools.partial(self._contend, index) for index in range(len(self._bodies))]
        children = state.branches.start_children(parent, contenders, self._on_end, race=True)
        for index, child in enumerate(children):
            child.loses_in_log = self._winner not in (None, index)
        try:
            await _uninterrupted(state, parent, state.branches.wait_children)
            if not self._cleanup:
                for child in children:
                    child.may_clean_up = False
                await state.branches.join(parent)
            await Step(state, parent, self._key, "ctx.race", len(children)).take(self._conclude)
        finally:  # Also when an outer race is lost before this one has an outcome.
            state.history.forget(self._losers)
            await _uninterrupted(state, parent, state.branches.join)
        for index, child in enumerate(children):
            if index != self._winner and isinstance(child.error, Exception) and child.unwinding:
                text = f"a branch that lost a race raised {describe(child.error)} as it unwound"
                state.log(f"{self._key}.{index}#unwound", f"warning: {text}")
        return children[self._winner or 0].unwrap()

    async def _contend(self, index: int, branch: Branch) -> Any:
        try:
            return await self._bodies[index](branch)
        finally:
            first = self._winner is None and not (self._replayed or self._is_lost(branch))
            if first and self._state.history.has_intent_under(self._key):
                # The code was edited, and now wins before a loser is back at the call that it has
                # to settle.
                self._winner = index
                await self._state.branches.wait_replayed(branch)

    def _is_lost(self, branch: Branch) -> bool:
        return branch.stopped or branch.unwinding

    def _on_end(self, index: int) -> bool:
        """Whether this end decides the race."""
        children = self._parent.children
        if self._decided or self._winner not in (None, index) or self._is_lost(children[index]):
            return False
        self._winner, self._decided = index, True
        self._losers = {f"{self._key}.{other}" for other in range(len(children)) if other != index}
        self._unsettled = self._state.branches.stop(children)
        for branch in self._unsettled:
            self._state.waits.discard(branch.step)
        self._state.history.lose(self._losers, keep_unfinished=self._replayed)
        return True

    def _has_settled(self) -> bool:
        while self._unsettled and self._unsettled[-1].at_rest:
            self._unsettled.pop()
        # A loser's question, if sent again to a new journal, could be answered after this record.
        asking = (step.startswith(f"{self._key}.") for step in self._state.waits.polling)
        return not self._unsettled and not any(asking)

    async def _conclude(self, step: Step) -> Event:
        await self._state.branches.wait_replayed(self._parent)
        await self._state.branches.wait_until(self._parent, self._has_settled)
        return step.event(details.RaceWon(self._winner, cleanup=True))
