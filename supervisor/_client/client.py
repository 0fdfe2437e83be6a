"""The blocking client."""

from __future__ import annotations

import builtins
import itertools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from actors._api import targets
from actors._api.submission import RunOptions
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.stores import address
from supervisor._client import backup, check, fork, prune
from supervisor._client.commands import MISSING, Commands, Operation
from supervisor._client.session import OnNotice, Session
from supervisor._control import protocol as p
from supervisor._control import stop_reload
from supervisor._control.connect import Dialer
from supervisor._views import shapes
from supervisor._views.filters import RunFilter, filter_of
from supervisor._views.reader import Reader
from supervisor._views.results import (
    BackupReport,
    CheckpointEntry,
    CheckReport,
    ForkReport,
    LogEntry,
    ProcessEntry,
    PruneReport,
    RunReport,
    RunSummary,
    VerifyReport,
)

if TYPE_CHECKING:
    from actors._api.actor import Actor

R = TypeVar("R")
StoreName = str | os.PathLike[str] | None
Input = Mapping[str, Any] | None

_CENTURY_S = 100 * 365 * 86_400  # A lock refuses a timeout that is much longer.


class Client:
    """A handle on one store. Threads may share it. Close it, or use it in a ``with`` block."""

    def __init__(self, store: StoreName = None, user: str | None = None) -> None:
        user = check_name("a user", user) if user else ""
        place = address.parse(store)
        self._folder = None if place else os.path.realpath(tempfile.mkdtemp(prefix="perdure-"))
        self._address = place or address.Address(f"{self._folder}/journal.db")
        self._reader = self._make_reader(self._address, user)
        self._commands = Commands(self._address, user, self._new_id)
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Without a daemon, runs that only this client waited for drain, and stay resumable."""
        with self._lock:
            self._closed = True
        if self._session:
            self._session.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @overload
    def run(
        self,
        actor: Actor[R],
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> R: ...
    @overload
    def run(
        self,
        actor: str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any: ...
    def run(
        self,
        actor: Actor[Any] | str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Start the run, attach to it, resume it or fetch its stored result, whichever applies."""
        return self._drive(self._commands.run(actor, input, id, **options))

    def start(
        self,
        actor: Actor[Any] | str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> str:
        """Record a run and return its id. Without a daemon it runs once someone waits for it."""
        return self._drive(self._commands.start(actor, input, id, **options))

    def wait(self, id: str, *, timeout: float | None = None) -> Any:
        """The run's result. After ``timeout`` seconds this raises ``TimeoutError``."""
        return self._drive(self._commands.wait(id), timeout_s=timeout)

    def resume(
        self,
        id: str,
        *,
        target: Actor[Any] | str | None = None,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        max_wall_clock: float | timedelta | None = None,
    ) -> Any:
        """Let a parked or interrupted run go on, under new caps if given, and wait for its result."""
        budget = {"max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
        return self._drive(
            self._commands.resume(id, target, **budget, max_wall_clock=max_wall_clock)
        )

    def approve(self, id: str, *, step: str | None = None) -> None:
        self._drive(self._commands.approve(id, True, None, step))

    def deny(self, id: str, *, reason: str | None = None, step: str | None = None) -> None:
        self._drive(self._commands.approve(id, False, reason, step))

    def send(self, id: str, message: object, *, key: str | None = None) -> None:
        """Put a message in a run's mailbox. Sending again with the same ``key`` does nothing."""
        self._drive(self._commands.send(id, message, key))

    def cancel(self, id: str) -> None:
        self._drive(self._commands.cancel(id))

    def resolve(
        self,
        id: str,
        *,
        done: Any = MISSING,
        retry: bool = False,
        fail: str | None = None,
        step: str | None = None,
        seq: int | None = None,
    ) -> None:
        """Say what became of a call that is in doubt. With the ``seq`` that ``show`` gave for it,
        the answer is refused if it comes too late, and is never taken for a later try."""
        self._drive(self._commands.resolve(id, done, retry, fail, step, seq))

    def fork(
        self,
        id: str,
        *,
        at: int,
        new_id: str | None = None,
        target: Actor[Any] | str | None = None,
    ) -> ForkReport:
        """Record a new run whose history is that of ``id`` up to the event ``at``."""
        return fork.warned(self._fork(id, at, new_id, target))

    def _fork(
        self, id: str, at: int, new_id: str | None, target: Actor[Any] | str | None
    ) -> ForkReport:
        return self._drive(fork.fork(self._commands, self._reader, id, at, new_id, target))

    def check(self, *, target: Actor[Any] | str | None = None) -> CheckReport:
        """Replay every unfinished run against the code on disk. No tool runs."""
        return check.check(self._reader, target)

    def backup(self, file: str | os.PathLike[str]) -> BackupReport:
        return backup.backup(self._reader, file)

    def prune(
        self,
        *,
        older_than: float | timedelta,
        status: str | Iterable[str] | None = None,
        dry_run: bool = False,
        all_users: bool = False,
    ) -> PruneReport:
        """Delete the runs that ended that long ago, and that no other run needs."""
        return self._drive(prune.prune(self._reader, older_than, status, dry_run, all_users))

    def stop(self) -> bool:
        """Drain the daemon and wait until it has exited. Returns whether there was one."""
        return stop_reload.stop(self._address)

    def reload(self) -> None:
        """Have the daemon take up new code and configuration. It refuses a bad configuration."""
        stop_reload.reload(self._address)

    def show(self, id: str) -> RunReport:
        return self._reader.show(id)

    def list(
        self, *, limit: int | None = None, all_users: bool = False, **choice: Unpack[RunFilter]
    ) -> builtins.list[RunSummary]:
        """The runs, or the newest ``limit`` of them, oldest first."""
        where = filter_of(self._reader.clock(), **choice)
        newest = self._reader.runs(all_users=all_users, limit=limit, where=where)
        return [*itertools.islice(newest, limit)][::-1]

    def log(self, id: str) -> builtins.list[LogEntry]:
        return [shapes.event(event) for event in self._reader.events(id)]

    def follow(self, id: str) -> Iterator[LogEntry]:
        """The run's events, past and future, until it finishes or parks."""
        return (shapes.event(event) for event in self._reader.events(id, follow=True))

    def checkpoints(self, id: str) -> builtins.list[CheckpointEntry]:
        return [shapes.checkpoint(event) for event in self._reader.events(id, kind="checkpoint")]

    def ps(self) -> builtins.list[ProcessEntry]:
        return self._reader.ps()

    def verify(self) -> VerifyReport:
        return self._reader.verify()

    # A subclass that replaces the next three methods needs no supervisor process, lock or socket.
    # Only `stop` and `reload` go round them, since they concern a daemon and must start none.

    def _make_reader(self, address: address.Address, user: str) -> Reader:
        return Reader(address, user)

    def _new_id(self, prefix: str, digits: int) -> str:
        """The id of a run, or of a fork, that was given none."""
        return f"{prefix}-{os.urandom(digits // 2).hex()}"

    def _exchange(
        self, question: p.Question, on_notice: OnNotice | None, timeout_s: float | None
    ) -> p.Answer:
        """Send one message to the supervisor, and return its answer or raise ``TimeoutError``."""
        future = self._ask(question, on_notice)
        try:
            return future.result(timeout_s)
        finally:
            future.cancel()

    def _ask(self, question: p.Question, on_notice: OnNotice | None = None) -> Future[p.Answer]:
        if targets.loading:
            raise UsageError(
                "a run was started while the app was being imported; "
                'put that call under if __name__ == "__main__":'
            )
        with self._lock:
            if self._closed:
                raise UsageError("this client is closed")
            if self._session is None:
                self._session = Session(Dialer(self._address, temporary=bool(self._folder)))
        if on_notice and isinstance(question, p.Wait):
            question = replace(question, watch=True)
        return self._session.ask(question, on_notice)

    def _drive(
        self,
        operation: Operation[R],
        on_notice: OnNotice | None = None,
        timeout_s: float | None = None,
    ) -> R:
        """Carry out an operation. The timeout is for the whole of it."""
        left_s = None if timeout_s is None else max(min(timeout_s, _CENTURY_S), 0)
        answer: Any = None
        while True:
            try:
                question = operation.send(answer)
            except StopIteration as end:
                result: R = end.value
                return result
            began = time.monotonic()
            try:
                answer = self._exchange(question, on_notice, left_s)
            except TimeoutError:
                raise TimeoutError(f"the run has not finished after {timeout_s:g} s") from None
            if left_s is not None:
                left_s = max(left_s - (time.monotonic() - began), 0)
