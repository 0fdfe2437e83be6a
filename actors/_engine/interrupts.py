"""Cutting off the model calls of a reply that a person has stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from actors._engine.recorder import Recorder
from actors._journal.core.commands import Get
from actors._journal.core.events import Run
from actors._journal.core.replies import Found, Refusal


class Interrupts:
    """A call that has yet to begin needs nothing of this: the journal refuses its reserve."""

    def __init__(self, run: Run, recorder: Recorder, nursery: trio.Nursery) -> None:
        self._run, self._recorder, self._nursery = run, recorder, nursery
        self._scopes: dict[trio.CancelScope, bool] = {}  # Whether a cancel cuts each off too.
        self.is_cancelled = False

    @contextlib.contextmanager
    def scope(self, by_cancel: bool) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            self._scopes[scope] = by_cancel
            try:
                if self.is_cancelled and by_cancel:
                    scope.cancel()
                yield scope
            finally:
                del self._scopes[scope]

    def look(self) -> None:
        """There may have been an interrupt. Only the journal knows whether it still stands."""
        self._recorder.send(Get(self._run.user, self._run.id), self._found)

    def _found(self, reply: Found | Refusal) -> None:
        if isinstance(reply, Found) and reply.run.interrupt:
            # A call whose reserve was answered just before this has not entered its scope yet.
            self._nursery.start_soon(self._cut_soon)

    async def _cut_soon(self) -> None:
        await trio.lowlevel.checkpoint()
        for scope in self._scopes:
            scope.cancel()

    def cancel(self) -> None:
        """The run is being cancelled."""
        self.is_cancelled = True
        for scope, by_cancel in self._scopes.items():
            if by_cancel:
                scope.cancel()
