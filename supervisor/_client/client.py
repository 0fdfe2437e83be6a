"""The blocking client."""

from __future__ import annotations

import builtins
import contextlib
import itertools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from actors._api import targets
from actors._api.submission import RunOptions
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.stores import address
from supervisor._client import backup, check, fork, prune, retry
from supervisor._client.commands import MISSING, Commands, Operation
from supervisor._client.session import OnNotice, Session
from supervisor._client.streaming import Following, Reading
from supervisor._control import protocol as p
from supervisor._control import stop_reload
from supervisor._control.connect import Connector
from supervisor._views import repeats, shapes
from supervisor._views.filters import RunFilter, filter_of
from supervisor._views.reader import Reader
from supervisor._views.results import (
    AppEntry,
    BackupReport,
    CheckpointEntry,
    CheckReport,
    ForkReport,
    LogEntry,
    ProcessEntry,
    PruneReport,
    RetryReport,
    RunReport,
    RunSummary,
    StreamItem,
    VerifyReport,
)

if TYPE_CHECKING:
    from actors._api.actor import Actor

R = TypeVar("R")
StoreName = str | os.PathLike[str] | None
Input = Mapping[str, Any] | None

_CENTURY_S = 100 * 365 * 86_400  # A longer timeout would overflow the wait on a future.


class Client:
    """Starts, steers and inspects the runs in one store. ``connect`` makes one, and says what its
    arguments are.

    Threads may share a client. Close it, or use it in a ``with`` block.

    A method that changes a run talks to the store's supervisor: the daemon, if ``perdure serve`` is
    up, and otherwise a process that the client starts. With no daemon, a run moves only while some
    client waits for it. ``show``, ``list``, ``log``, ``follow``, ``checkpoints``, ``ps``,
    ``verify``, ``check`` and ``backup`` only read, and start no supervisor.

    Reports are plain dicts, with the keys that the command of the same name prints for ``--json``.
    Any method raises ``UsageError`` for a bad argument or an unknown id, and ``StoreError`` if the
    store or its supervisor cannot be reached.
    """

    def __init__(
        self,
        store: StoreName = None,
        user: str | None = None,
        *,
        execute: bool = True,
        token: str | None = None,
    ) -> None:
        if token is not None:
            raise UsageError("a token is for a daemon's http:// or https:// address")
        self._execute = execute
        user = check_name("a user", user) if user else ""
        # A "memory" store is a real one, in a folder that is deleted on closing.
        place = address.parse(store)
        self._folder = None if place else os.path.realpath(tempfile.mkdtemp(prefix="perdure-"))
        self._address = place or address.Address(f"{self._folder}/journal.db")
        self._reader = self._make_reader(self._address, user)
        self._commands = Commands(self._reader, execute=execute)
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, and delete the store if it is "memory". Closing again does nothing.

        With no daemon, the runs that only this client waited for first finish their steps in flight
        and stop. They can be resumed. Calls that are still waiting raise ``UsageError``.
        """
        with self._lock:
            self._closed = True
        if self._session:
            self._session.close()
        self._address.close_borrowed()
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
        """Start a run of ``actor``, wait for it, and return its result.

        ``actor`` is a function marked with ``@actor``, the name under which a daemon serves one, or
        a string such as "app.py:name" or "package.module:name". ``input`` maps the actor's
        parameters to their values.

        ``id`` names the run, and is made up if not given. If the run exists, this attaches to it,
        resumes it or returns its stored result, so the call is safe to repeat after a crash. The
        same id with another actor or input is a ``UsageError``.

        The options are ``queue``, the name of one of the daemon's queues; ``max_memory``, in bytes
        or such as "512MB"; and ``deadline``, in seconds or a timedelta from the run's first start.
        A run that passes either limit fails. Of the runs that wait to start, those of a higher
        ``priority`` go first, and each ``group`` takes its turn. ``delay`` puts off the start.

        Raises ``RunFailed`` if the actor raised, ``RunCancelled`` if the run was cancelled, and
        ``RunParked`` if it needs a person before it can go on.
        """
        return self._drive(self._commands.run(actor, input, id, **options))

    def start(
        self,
        actor: Actor[Any] | str,
        input: Input = None,
        *,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> str:
        """Record a run durably, and return its id without waiting.

        The arguments are those of ``run``. A daemon begins the run as soon as it has room. With no
        daemon, it begins when a client waits for it, as with ``wait``.
        """
        return self._drive(self._commands.start(actor, input, id, **options))

    def wait(self, id: str, *, timeout: float | None = None) -> Any:
        """Wait for the run ``id``, and return its result as plain data, not in its declared type.

        Raises ``RunFailed``, ``RunCancelled`` or ``RunParked`` as ``run`` does. After ``timeout``
        seconds it raises ``TimeoutError``, which does not cancel the run.
        """
        return self._drive(self._commands.wait(id), timeout_s=timeout)

    def resume(
        self,
        id: str,
        *,
        target: Actor[Any] | str | None = None,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        max_wall_clock: float | timedelta | None = None,
        wait: bool = True,
    ) -> Any:
        """Let a parked or interrupted run go on, and then wait for it as ``wait`` does.

        ``target`` says where the actor's code is now, if it has moved; it takes what ``run`` takes
        for ``actor``. ``max_tokens``, ``max_cost_usd`` and ``max_wall_clock`` (seconds or a
        timedelta) replace those limits of the run's budget. Each is a total, and includes what has
        been spent. With ``wait=False`` it returns None once the request is durable.
        """
        budget = {"max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
        return self._drive(
            self._commands.resume(id, target, wait, **budget, max_wall_clock=max_wall_clock)
        )

    def approve(
        self,
        id: str,
        *,
        step: str | None = None,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Allow a call of the run ``id`` that awaits approval. This does not wait for the run.

        If several calls do, ``step`` picks one of those that ``show`` lists under "approvals".
        ``by`` is recorded as who answered. ``arguments`` corrects some of the call's arguments, by
        name. Raises ``UsageError`` if they do not fit, or if the request has timed out or been
        answered.
        """
        self._drive(self._commands.answer(id, approved=True, step=step, by=by, arguments=arguments))

    def deny(
        self, id: str, *, reason: str | None = None, step: str | None = None, by: str | None = None
    ) -> None:
        """Refuse a call of the run ``id`` that awaits approval, so that it is never made.

        ``reason`` is what the actor or its model is told. The rest is as in ``approve``.
        """
        self._drive(self._commands.answer(id, approved=False, reason=reason, step=step, by=by))

    def send(
        self,
        id: str,
        message: object,
        *,
        key: str | None = None,
        start: Actor[Any] | str | None = None,
        input: Input = None,
    ) -> None:
        """Put ``message`` durably in the mailbox of the run ``id``, for ``ctx.receive``.

        Sending again with the same ``key`` does nothing, which makes a retry safe. If there is no
        such run, the actor ``start`` is started with ``input`` in the same transaction. Raises
        ``DeliveryError``, which is then also a ``UsageError``, if the run is unknown, finished or full.
        """
        self._drive(self._commands.send(id, message, key, start, input))

    def interrupt(self, id: str) -> None:
        """Stop the reply that the run ``id`` is writing. A chat stays open.

        Between two model calls it stops the next, unless that answers a later message.
        """
        self._drive(self._commands.interrupt(id))

    def cancel(self, id: str) -> None:
        """Cancel the run ``id`` and its descendants. Cancelling again does nothing.

        It returns once the request is durable. A running run first lets the calls that it began
        settle. Raises ``UsageError`` if the run has already completed or failed.
        """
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
        """Say what became of a call in doubt: one that may or may not have taken effect.

        Give exactly one of three answers. ``done`` is the call's result, if it took effect.
        ``retry=True`` makes the call again. ``fail`` is the message of a ``ToolError`` to raise in
        the actor. This does not wait for the run.

        ``show`` lists such calls under "in_doubt". If there are several, ``step`` picks one. With
        the ``seq`` that ``show`` gave, an answer that comes too late is refused, and is never taken
        for a later try. Raises ``UsageError`` if no such call is in doubt.

        ``fail`` also ends a step at which an agent is blocked, with an ``AgentError``.
        """
        self._drive(self._commands.resolve(id, done, retry, fail, step, seq))

    def fork(
        self,
        id: str,
        *,
        at: int,
        new_id: str | None = None,
        target: Actor[Any] | str | None = None,
    ) -> ForkReport:
        """Record a new run with the history of the run ``id``, up to and including the event
        ``at``.

        ``at`` is a "seq" from ``log`` or ``checkpoints``. ``new_id`` names the fork, and ``target``
        gives it other code. The fork then begins as a run from ``start`` does.

        Returns the fork's "id"; "repeats", the at-most-once calls and messages that it may make
        again; and "shared_children", the children whose messages will go to the source and not to
        the fork. If there are any such children, it also gives a ``UserWarning``.
        """
        return fork.warned(self._fork(id, at, new_id, target))

    def _fork(
        self, id: str, at: int, new_id: str | None, target: Actor[Any] | str | None
    ) -> ForkReport:
        return self._drive(fork.fork(self._commands, self._reader, id, at, new_id, target))

    def retry(self, id: str) -> str:
        """Record the successor of the finished run ``id``, and return its id without waiting.

        The successor keeps all that succeeded, in children too, and tries what failed again, against
        the same budget. A run has one successor, so calling this again gives the same id. It begins as
        a run from ``start`` does.

        It gives a ``UserWarning`` if at-most-once calls may be made again. Raises ``UsageError`` if
        the run has not finished, or has completed with no failed item of a ``ctx.map``.
        """
        return retry.warned(self._retry(id))

    def _retry(self, id: str) -> RetryReport:
        repeated = repeats.effects_of_retry(self._reader, id)
        return self._drive(retry.retry(self._reader.user, id, repeated))

    def check(
        self, *, target: Actor[Any] | str | None = None, apps: Iterable[str] = ()
    ) -> CheckReport:
        """Replay every unfinished run against the code on disk, to see whether it would go on.

        No tool runs, and nothing is written. A client with no ``user`` checks the runs of every
        user. With a ``target``, only the runs of that actor are checked, against that code.
        With ``apps``, so are only the runs that a daemon with those would serve.

        Returns "ok", the number of "runs", and "problems". Each problem has the run's "id", "user",
        "actor" and "target", a "step", a "detail", and a "reason": "diverged", "failed" or
        "blocked".
        """
        return check.check(self._reader, target, apps)

    def backup(self, file: str | os.PathLike[str]) -> BackupReport:
        """Copy the whole store to the new SQLite file ``file``. The store may be in use.

        Returns the "file", and how many "bytes", "runs" and "events" it holds. Raises
        ``UsageError`` if the file exists, and ``StoreError`` if it cannot be written.
        """
        return backup.backup(self._reader, file)

    def prune(
        self,
        *,
        older_than: float | timedelta,
        status: str | Iterable[str] | None = None,
        dry_run: bool = False,
        all_users: bool = False,
    ) -> PruneReport:
        """Delete the finished runs that ended more than ``older_than`` (seconds or a timedelta)
        ago.

        ``status`` limits this to one or more of "completed", "failed" and "cancelled".
        ``all_users`` extends it to every user's runs. With ``dry_run``, nothing is deleted. A run
        that another still needs is kept.

        Returns "dry_run", the runs "removed", their number of "events", and the runs "kept". Each
        run has an "id", a "user" and a "status", and one that was kept says "why".
        """
        return self._drive(prune.prune(self._reader, older_than, status, dry_run, all_users))

    def stop(self) -> bool:
        """Have the store's daemon finish its steps in flight, and wait until it has exited.

        Its runs can be resumed. Returns whether there was a daemon.
        """
        return stop_reload.stop(self._address)

    def reload(self) -> None:
        """Have the store's daemon take up new code and configuration.

        Raises ``UsageError`` if there is no daemon, or if it refuses the configuration.
        """
        stop_reload.reload(self._address)

    def show(self, id: str) -> RunReport:
        """Say where the run ``id`` is, and why.

        The result has the keys of a row of ``list``, and more. "why" explains the status in a
        sentence, and "next" gives the commands that go on. "in_doubt" and "approvals" list the
        calls that need a person. Others are "input", "traceback", "budget", "progress", "children",
        "crashes" and "output", which is what the run printed.
        """
        return self._reader.show(id)

    def list(
        self, *, limit: int | None = None, all_users: bool = False, **choice: Unpack[RunFilter]
    ) -> builtins.list[RunSummary]:
        """The runs, or the newest ``limit`` of them, oldest first.

        ``all_users`` includes every user's runs. The filters are ``status``, one or several;
        ``actor``, a name; ``parent``, the id of the run whose children they are; and ``since`` and
        ``older_than``, in seconds or a timedelta, which keep the runs that were created within, or
        before, that time.

        Each row has "id", "user", "actor", "status", "reason", "attempt", "pid", "host", "result",
        "error", "usage", "parent", "queue", "created" and "updated". The status is "queued",
        "running", "waiting", "parked", "completed", "failed" or "cancelled".
        """
        where = filter_of(self._reader.clock(), **choice)
        newest = self._reader.runs(all_users=all_users, limit=limit, where=where)
        return [*itertools.islice(newest, limit)][::-1]

    def log(self, id: str) -> builtins.list[LogEntry]:
        """The events that the run ``id`` has recorded so far, oldest first.

        Each has its number "seq", and "time", "kind", "step", "name", "value" and "info".
        """
        return [shapes.event(event) for event in self._reader.events(id)]

    def follow(self, id: str) -> Iterator[LogEntry]:
        """Iterate over the events of the run ``id``, past and future, until it finishes or parks.

        They are as in ``log``. This only watches: with no daemon, it does not make the run move.
        """
        tail = self._tail(id)
        pause_s: float | None = 0
        while pause_s is not None:
            self._pause(pause_s)
            events, pause_s = tail.advance()
            yield from events

    def _tail(self, id: str) -> Following:
        return Following(self._reader, id)

    def _pause(self, seconds: float) -> None:
        self._reader.sleep(seconds)

    def _reading(self, id: str, after: str | None, also: Iterable[str]) -> Reading:
        return Reading(self._reader, id, after, also, execute=self._execute)

    def stream(
        self, id: str, after: str | None = None, *, also: Iterable[str] = ()
    ) -> Generator[StreamItem]:
        """Iterate over what the run ``id`` says and does, past and future, until it ends.

        Each item has a "cursor", a "kind", a "value" and a "step". To go on later from where you
        were, give the last cursor as ``after``. The kinds are "text", "reset", "reply",
        "tool_started", "tool_finished", "approval", "emit" and "status". ``also`` adds "message",
        for what the run is sent, and "log", for its ``ctx.log``.

        If no daemon is up, the run moves for as long as its stream is read, as with ``wait``.
        """
        reading = self._reading(id, after, also)
        return (item for items in self._batches(reading) for item in items)

    def _batches(self, reading: Reading) -> Iterator[builtins.list[StreamItem]]:
        with self._kept_moving(reading):
            while reading.is_catching_up:
                yield reading.catch_up()
            while not reading.is_over:
                yield self._drive(reading.wait_for_more())

    @contextlib.contextmanager
    def _kept_moving(self, reading: Reading) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if reading.keep_moving:
                stack.callback(self._ask(reading.keep_moving).cancel)
            yield

    def checkpoints(self, id: str) -> builtins.list[CheckpointEntry]:
        """The checkpoints of the run ``id``: one for each pass of ``ctx.iterate``, and each agent
        turn.

        Each has a "seq", which ``fork`` takes, and "time", "step", "iteration", "done", "state" and
        "usage".
        """
        return [
            shapes.checkpoint(shapes.event(each))
            for each in self._reader.events(id, kind="checkpoint")
        ]

    def apps(self) -> builtins.list[AppEntry]:
        """The actors that daemons have served by name.

        Each has a "name", the JSON Schema of its "input", and the "hosts" that serve it now, each
        with its "host" and the "version" of its code.
        """
        return self._reader.apps()

    def ps(self) -> builtins.list[ProcessEntry]:
        """The store's processes on this host, or an empty list if no supervisor is up.

        Each has a "pid", the id of its "run" or None, and a "role": "supervisor", "journal",
        "spawner", "actor", "idle", "child" or "http".
        """
        return self._reader.ps()

    def verify(self) -> VerifyReport:
        """Check the database's files, and the log of every user's every run.

        Returns "ok", the numbers of "runs" and "events" that were read, and "problems", a list of
        sentences. Damage is reported there, and not raised.
        """
        return self._reader.verify()

    # A subclass that replaces the next two methods needs no supervisor process, lock or socket.
    # Only `stop` and `reload` go round them, since they concern a daemon and must start none.

    def _make_reader(self, address: address.Address, user: str) -> Reader:
        return Reader(address, user)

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
        """Send one message without waiting. The first one starts a supervisor, if none is up."""
        if targets.loading:
            raise UsageError(
                "a run was started while the app was being imported; "
                'put that call under if __name__ == "__main__":'
            )
        with self._lock:
            if self._closed:
                raise UsageError("this client is closed")
            if self._session is None:
                self._session = Session(Connector(self._address, temporary=bool(self._folder)))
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
