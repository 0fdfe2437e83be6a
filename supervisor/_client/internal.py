"""The client that Perdure's own programs use: the CLI, the dashboard and ``api.run``.

It adds what they need beyond the public methods, so that they touch no private part of ``Client``.
None of it is public, and it may change with them.
"""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from actors._api.submission import RunOptions
from supervisor._client.client import Client, Input, StoreName
from supervisor._client.progress import ProgressDisplay
from supervisor._control import protocol as p

if TYPE_CHECKING:
    from argparse import Namespace

    from supervisor._client.commands import Operation, Target
    from supervisor._client.session import OnNotice
    from supervisor._client.streaming import Reading
    from supervisor._views.reader import Reader
    from supervisor._views.results import ForkReport, RetryReport, StreamItem

R = TypeVar("R")


class InternalClient(Client):
    """For one thread at a time. ``timeout_s`` bounds each call that has no timeout of its own."""

    def __init__(
        self,
        store: StoreName = None,
        user: str | None = None,
        *,
        execute: bool = True,
        timeout_s: float | None = None,
    ) -> None:
        super().__init__(store, user, execute=execute)
        self.awaited_id: str | None = None  # The run that it last began to wait for.
        self._timeout_s = timeout_s
        self._display: ProgressDisplay | None = None

    @classmethod
    def of(cls, arguments: Namespace) -> InternalClient:
        """For a command."""
        return cls(arguments.store, arguments.user, execute=not arguments.no_execute)

    @property
    def reader(self) -> Reader:
        return self._reader

    @property
    def in_memory(self) -> bool:
        """Whether the store ends with this client."""
        return self._folder is not None

    @property
    def reached_daemon(self) -> bool:
        """Whether the supervisor that last answered is a daemon, and so runs what is recorded."""
        return bool(self._session and self._session.daemon)

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[ProgressDisplay]:
        """In this block, a call that waits for a run shows the run's progress on stderr."""
        with ProgressDisplay() as display:
            self._display = display
            try:
                yield display
            finally:
                self._display = None

    def run_announced(
        self,
        actor: Target,
        input: Input,
        id: str | None,
        on_start: Callable[[str], None],
        **options: Unpack[RunOptions],
    ) -> Any:
        """``run``, but ``on_start`` is given the id once it is durable, before any tool runs."""
        return self._drive(self._commands.run(actor, input, id, on_start, **options))

    def start_held(
        self, actor: Target, input: Input, id: str | None, **options: Unpack[RunOptions]
    ) -> str:
        """``start``, but not even a daemon begins the run before this client waits or closes."""
        return self._drive(self._commands.start(actor, input, id, hold=True, **options))

    def answer_approval(
        self,
        id: str,
        approved: bool,
        reason: str | None,
        step: str | None,
        seq: int,
        by: str | None = None,
    ) -> None:
        """``approve`` or ``deny``, but only of the request ``seq``, which the person has seen."""
        self._drive(
            self._commands.answer(id, approved=approved, reason=reason, step=step, seq=seq, by=by)
        )

    def unpark(self, id: str, budget: Mapping[str, float]) -> None:
        """``resume``, without the wait."""
        self._drive(self._commands.unpark(id, None, **budget))

    def fork_quietly(
        self, id: str, at: int, new_id: str | None, target: Target | None
    ) -> ForkReport:
        """``fork``, without the warning about shared children."""
        return self._fork(id, at, new_id, target)

    def retry_quietly(self, id: str) -> RetryReport:
        """``retry``, which reports its repeats and does not warn of them."""
        return self._retry(id)

    def reading(self, id: str, after: str | None, also: Iterable[str]) -> Reading:
        return self._reading(id, after, also)

    def batches(self, reading: Reading) -> Iterator[tuple[builtins.list[StreamItem], bool]]:
        """``stream`` by the batch, each with whether it was recorded before the reading began."""
        is_past = True
        for items in self._batches(reading):
            yield items, is_past
            is_past = reading.is_catching_up

    def wait_in_background(self, id: str) -> Future[p.Answer]:
        """The future is done when the run finishes or parks, or when this client closes."""
        environment = dict(os.environb) if self._execute else None
        return self._ask(p.Wait(self._reader.user, id, environment))

    def _exchange(
        self, question: p.Question, on_notice: OnNotice | None, timeout_s: float | None
    ) -> p.Answer:
        if isinstance(question, p.Wait):
            self.awaited_id = question.id
        return super()._exchange(question, on_notice or self._display, timeout_s)

    def _drive(
        self,
        operation: Operation[R],
        on_notice: OnNotice | None = None,
        timeout_s: float | None = None,
    ) -> R:
        limit_s = self._timeout_s if timeout_s is None else timeout_s
        return super()._drive(operation, on_notice, limit_s)
