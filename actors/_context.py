"""``Context``: an actor's only way to time, chance and the outside world."""

from __future__ import annotations

import datetime as dt
import functools
import inspect
import math
import random
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from actors import _values as values
from actors._api import targets
from actors._api.actor import Actor
from actors._api.submission import RunOptions
from actors._api.tool import Done, Tool, current_key
from actors._common import codec, limits
from actors._common.errors import UsageError
from actors._common.handles import Child, Exit, Request, current_context
from actors._common.hash import sha256
from actors._common.lazy import lazy_module
from actors._common.text import check_name
from actors._journal.core.commands import Answer, Expect, Send, Spawn
from actors._journal.core.events import Event

if TYPE_CHECKING:
    from actors._engine import parts as runtime
    from actors._engine.branches import Body, Branch
    from actors._engine.engine import Engine
else:  # A script that only submits runs imports this too, and trio is half of its start-up.
    runtime = lazy_module("actors._engine.parts")

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")
Span = float | dt.timedelta


class Context:
    """Given to an actor, and afresh to each branch and each iteration. Do not make one yourself."""

    def __init__(self, engine: Engine, branch: Branch, prefix: str = "") -> None:
        self._engine = engine
        self._branch = branch
        self._prefix = prefix
        self._position = 0
        self._iteration: Context | None = None
        self._uuids = 0
        self._random: random.Random | None = None
        self._logs = (0, 0)
        self._lent = False  # An iteration has the branch, or this was an iteration that is over.
        current_context.set(self)

    @property
    def id(self) -> str:
        """The id of this run. While a fork replays the steps that it copied, it is the source's."""
        return self._engine.id

    @overload
    async def call(
        self, tool: Tool[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def call(self, tool: Tool[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a tool as one durable step."""
        return await runtime.Call(self._engine, tool, args, kwargs).run(self._branch, self._next())

    @overload
    async def map(
        self, tool: Tool[..., Awaitable[R]], items: Iterable[Any], limit: int | None = None
    ) -> list[R]: ...
    @overload
    async def map(
        self, tool: Tool[..., R], items: Iterable[Any], limit: int | None = None
    ) -> list[R]: ...
    async def map(
        self, tool: Tool[..., Any], items: Iterable[Any], limit: int | None = None
    ) -> list[Any]:
        """One step for each item, ``limit`` at a time. The results keep the items' order."""
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise UsageError(f"ctx.map's limit must be a whole number from 1, not {limit!r}")
        calls = [runtime.Call(self._engine, tool, (item,), {}) for item in items]
        width = limit or limits.MAP_WIDTH
        return await runtime.parallel.map_calls(
            self._engine, self._branch, self._next(), calls, width
        )

    async def gather(self, *branches: Callable[[Context], Awaitable[T]]) -> list[T]:
        """Run each ``async def (ctx)`` in parallel, and return all their results."""
        _check_branches("gather", branches)
        bodies = self._bodies(self._next(), branches)
        return await runtime.parallel.gather(self._engine, self._branch, bodies)

    async def race(self, *branches: Callable[[Context], Awaitable[T]]) -> T:
        """Run each ``async def (ctx)`` in parallel. The first to return or raise decides."""
        _check_branches("race", branches)
        if not branches:
            raise UsageError("ctx.race needs at least one branch")
        key = self._next()
        result: T = await runtime.parallel.Race(
            self._engine, self._branch, key, self._bodies(key, branches)
        ).run()
        return result

    async def iterate(self, fn: Callable[[Context, S], Awaitable[S | Done[R]]], state: S) -> R:
        """Repeat ``state = await fn(ctx, state)`` until it returns ``Done(result)``."""
        _check_branches("iterate", [fn])
        key = self._next()

        async def once(index: int, state: Any) -> Any:
            inner = self._iteration = Context(self._engine, self._branch, f"{key}.i{index}.")
            try:
                return await fn(inner, state)
            finally:
                inner._lent = True

        self._lent = True
        try:
            result: R = await runtime.loops.iterate(
                self._engine, self._branch, key, fn, state, once
            )
        finally:
            self._lent, self._iteration = False, None
            current_context.set(self)
        return result

    async def sleep(self, seconds: Span) -> None:
        """Wait until a recorded deadline. A long wait holds no process."""
        engine, span_s, key = self._engine, to_seconds("ctx.sleep", seconds), self._next()

        async def perform(events: list[Event]) -> None:
            await engine.turns.wait_open(self._branch, only_waits=True)
            deadline = engine.deadline(key, "ctx.sleep", events, span_s)
            fire = functools.partial(engine.conclude, Event("step_completed", key, "ctx.sleep"))
            engine.waits.add(key, runtime.Wait(deadline, fire))

        await engine.step(self._branch, key, "ctx.sleep", 0, perform)

    async def send(self, id: str, message: object) -> None:
        """Put a message in another run's mailbox, exactly once."""
        await self._send("ctx.send", id, message, ask=False)

    @overload
    async def receive(self, type: type[T], timeout: Span | None = None) -> T: ...
    @overload
    async def receive(self, type: Any = Any, timeout: Span | None = None) -> Any: ...
    async def receive(self, type: Any = Any, timeout: Span | None = None) -> Any:
        """The oldest unread message, as a ``Request`` if it was asked. Raises ``TimeoutError``."""
        if self._branch.racing:
            raise UsageError(
                "ctx.receive cannot be used inside ctx.race, where a loser would swallow its "
                "message; give it a timeout instead, or use ctx.gather"
            )
        if isinstance(type, int | Span):
            raise UsageError("ctx.receive takes a type first; write ctx.receive(timeout=...)")
        event = await self._expect("ctx.receive", "message", "", _optional("ctx.receive", timeout))
        return await runtime.messages.message_of(self._engine, self._branch, event, type)

    async def ask(self, id: str, message: object, timeout: Span | None = None) -> Any:
        """Send a message, and wait for its receiver's ``ctx.reply``."""
        timeout_s = _optional("ctx.ask", timeout)
        sent = await self._send("ctx.ask", id, message, ask=True)
        event = await self._expect("ctx.ask", "reply", sent.details()["to"], timeout_s)
        return values.load(event.value or b"", Any)

    async def reply(self, request: Request[Any], value: object) -> None:
        """Answer a request. If the asker no longer waits, the answer is dropped."""
        if isinstance(request, dict) and list(request) == ["message", "sender", "step"]:
            request = Request(**request)  # It has been through an untyped loop state.
        if not isinstance(request, Request):
            raise UsageError(f"ctx.reply needs the Request that ctx.receive gave, not {request!r}")
        data, _ = values.settle(value, Any)
        step = runtime.messages.step_of(
            self._engine, self._next(), "ctx.reply", request.sender, value
        )
        command = Answer(step, request.sender, request.step, data)
        await runtime.messages.act(self._engine, self._branch, step, command)

    async def spawn(
        self,
        actor: Actor[R],
        input: Mapping[str, Any] | None = None,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Child[R]:
        """Start a child run, in its own process."""
        key = self._next()
        child = runtime.messages.child_of(self._engine, key, actor, input, id, options)
        step = runtime.messages.step_of(
            self._engine, key, "ctx.spawn", child.origin.actor, child.digest, id
        )
        event = await runtime.messages.act(self._engine, self._branch, step, Spawn(step, child))
        started = event.details()
        return Child(started["child"], targets.spelling(actor), started.get("number", 0))

    async def monitor(self, id: str) -> Exit:
        """Wait until a run has ended, in whatever way."""
        event = await self._expect("ctx.monitor", "end", check_name("a run's id", id), None)
        result, details = event.value and values.load(event.value, Any), event.details()
        return Exit(id, details["status"], result, details.get("error"))

    async def _result_of(self, id: str, declared: Any, number: int) -> Any:
        event = await self._expect("child.result", "end", id, None, number)
        return await runtime.messages.result_of(self._engine, self._branch, event, id, declared)

    async def _send(self, name: str, id: str, message: object, *, ask: bool) -> Event:
        check_name("a run's id", id)
        data = values.dump(message)
        step = runtime.messages.step_of(self._engine, self._next(), name, id, message)
        reply_to = f"{self._prefix}{self._position + 1}" if ask else ""
        return await runtime.messages.act(
            self._engine, self._branch, step, Send(step, id, data, reply_to)
        )

    async def _expect(
        self, name: str, what: Any, id: str, timeout_s: float | None, number: int = 0
    ) -> Event:
        step = runtime.messages.step_of(self._engine, self._next(), name, id)
        return await runtime.messages.expect(
            self._engine, self._branch, Expect(step, what, id, number), timeout_s
        )

    async def now(self) -> dt.datetime:
        """The time in UTC when the run first came here."""
        engine, key = self._engine, self._next()

        async def perform(_: list[Event]) -> None:
            await engine.turns.wait_open(self._branch)
            moment = codec.encode(dt.datetime.fromtimestamp(time.time(), dt.UTC))
            engine.conclude(Event("step_completed", key, "ctx.now", value=moment))

        event = await engine.step(self._branch, key, "ctx.now", 0, perform)
        moment: dt.datetime = codec.decode(event.value or b"")
        return moment

    @property
    def random(self) -> random.Random:
        """A generator that gives the same numbers in every replay. It is not for secrets."""
        self._check_owner()
        if self._random is None:
            self._random = random.Random(self._entropy("random"))
        return self._random

    def uuid(self) -> uuid.UUID:
        """A new UUID, the same in every replay."""
        self._check_owner()
        self._uuids += 1
        return uuid.UUID(bytes=self._entropy(f"uuid{self._uuids}")[:16], version=4)

    async def patched(self, name: str) -> bool:
        """False when replaying history from before the change ``name``, and otherwise true."""
        self._check_owner()
        history = self._engine.history
        mark = f"{self._prefix}{self._position}#patched:{check_name('a patch name', name)}"
        history.unused_patches.pop(mark, None)
        if mark not in history.marks:
            if history.goes_beyond(f"{self._prefix}{self._position + 1}"):
                return False
            history.marks.add(mark)
            self._engine.note(Event("patched", mark, name))
        return True

    def log(self, text: object) -> None:
        """Add a line to the run's log, once however often the run is replayed."""
        if self._iteration:  # Lines are counted from the checkpoint, where a resume starts.
            self._iteration.log(text)
            return
        position, count = self._logs
        self._logs = (self._position, count + 1 if position == self._position else 1)
        mark = f"{self._prefix}{self._position}#log{self._logs[1]}"
        if current_key.get(None):
            raise UsageError("ctx.log belongs in the actor; what a tool prints is captured")
        self._engine.log(mark, str(text))

    def _next(self) -> str:
        """The key of the step that begins now."""
        self._check_owner()
        key = f"{self._prefix}{self._position + 1}"
        if self._branch.racing:
            self._engine.check_may_step(self._branch, key)
        # A step that is already recorded cannot be interrupted halfway.
        if (
            key not in self._engine.history.recorded
            and runtime.current_effective_deadline() != math.inf
        ):
            raise UsageError(runtime.OWN_SCOPE)
        self._position += 1
        return key

    def _check_owner(self) -> None:
        if current_key.get(None):
            raise UsageError("a tool cannot use ctx; take that step in the actor")
        try:
            owner = runtime.current_task() is self._branch.task
        except RuntimeError:  # This is another thread.
            owner = False
        if not owner:
            raise UsageError(
                "one context is used from two tasks; run parallel work with ctx.gather or "
                "ctx.race, and in each branch use the context that the branch was given"
            )
        if self._lent:
            raise UsageError("in ctx.iterate, use the context that each iteration is given")

    def _bodies(self, key: str, branches: Iterable[Callable[[Context], Any]]) -> list[Body]:
        async def body(function: Callable[[Context], Any], prefix: str, branch: Branch) -> Any:
            return await function(Context(self._engine, branch, prefix))

        return [functools.partial(body, fn, f"{key}.{i}.") for i, fn in enumerate(branches)]

    def _entropy(self, purpose: str) -> bytes:
        return sha256(f"{self._engine.run.seed}/{self._prefix}/{purpose}".encode())


def _check_branches(verb: str, branches: Iterable[object]) -> None:
    wrong = [branch for branch in branches if not callable(branch) or isinstance(branch, Tool)]
    for branch in wrong:
        if inspect.iscoroutine(branch):
            branch.close()
    if wrong:
        raise UsageError(
            f"ctx.{verb} takes functions of a context, such as "
            f"'lambda ctx: ctx.call(fetch, url)', and found {wrong[0]!r}"
        )


def _optional(what: str, span: Span | None) -> float | None:
    return None if span is None else to_seconds(f"the timeout of {what}", span)


def to_seconds(what: str, span: Span) -> float:
    if isinstance(span, dt.timedelta):
        span = span.total_seconds()
    if not isinstance(span, int | float) or not 0 <= span < math.inf:
        raise UsageError(f"{what} takes a finite number of seconds from 0, not {span!r}")
    return min(span, sys.maxsize)  # A larger int may not fit a float, and is no more "for ever".
