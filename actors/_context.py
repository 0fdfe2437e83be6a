"""``Context``: an actor's only way to time, chance and the outside world."""

from __future__ import annotations

import datetime as dt
import functools
import inspect
import random
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from actors import _values as values
from actors._api.actor import Actor
from actors._api.submission import RunOptions
from actors._api.tool import Done, Options, Tool, current_key
from actors._common import codec, limits
from actors._common.errors import UsageError
from actors._common.handles import Child, Exit, Request, current_context
from actors._common.lazy import lazy_module
from actors._common.text import check_name
from actors._common.units import to_seconds

if TYPE_CHECKING:
    from actors._billing.amounts import Price, Usage
    from actors._engine import batch, loops, messages, model_call, named_step, tool_call
    from actors._engine.line import Line, LineBody
else:  # A script that only submits runs imports this too, and trio is half of its start-up.
    batch = lazy_module("actors._engine.batch")
    loops = lazy_module("actors._engine.loops")
    messages = lazy_module("actors._engine.messages")
    model_call = lazy_module("actors._engine.model_call")
    named_step = lazy_module("actors._engine.named_step")
    tool_call = lazy_module("actors._engine.tool_call")

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")
Span = float | dt.timedelta


class Context:
    """An actor's way to tools, time, chance and other runs. Do not make one yourself.

    Each awaited method is a *step*: its outcome is recorded, and after a crash the same call returns
    that outcome and does nothing. So the actor must take the same steps, with the same arguments,
    each time it runs. Every branch of ``gather`` or ``race``, and every iteration of ``iterate``, is
    given a context of its own and must use that one. In an actor with ``asyncio=True``, any task may
    use any context.
    """

    def __init__(self, line: Line) -> None:
        self._home = line
        self._iteration: Context | None = None  # While a loop runs in this context.
        current_context.set(self)

    @property
    def _line(self) -> Line:
        return self._home.current()

    @property
    def id(self) -> str:
        """The id of this run. While a fork replays the steps that it copied, it is the source's."""
        return self._line.id

    @overload
    async def call(
        self, tool: Tool[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def call(self, tool: Tool[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a tool as one step, as in ``await ctx.call(fetch, url)``, and return its result.

        The tool gets a copy of the arguments. If it raises, this raises ``ToolError``.
        """
        line = self._line
        return await tool_call.ToolCall(line.as_tool(tool), args, kwargs).run(line, line.next_key())

    async def step(
        self,
        key: str,
        fn: Callable[..., Any],
        *,
        args: Mapping[str, Any] | None = None,
        returns: Any = Any,
        **options: Unpack[Options],
    ) -> Any:
        """Call ``fn(**args)`` as a step that is known by ``key``, and return its result.

        ``fn`` is any function, closure or bound method, and ``returns`` the type of its result. It
        takes the options of ``@tool``, so it runs at most once by default, and ``name`` is what
        people see. Only ``args`` is recorded, compared in a replay, and shown to an approver.
        """
        named_step.check_function("step", fn)
        line, key = self._line, check_name("a step's key", key)
        name = options.pop("name", None) or key
        return await named_step.take(
            line, key, named_step.closure(fn, name, returns, options), args
        )

    async def model_call(
        self,
        key: str,
        fn: Callable[[int], Any],
        *,
        model: str,
        max_input_tokens: int,
        max_tokens: int,
        usage: Callable[[Any], Usage],
        returns: Any = Any,
        provider: str | None = None,
        price: Price | None = None,
        queue: str | None = None,
    ) -> Any:
        """Call a model as a step that is known by ``key``, within the run's budget.

        It reserves the most that the call can cost, calls ``fn`` with the output tokens that it may
        ask for, and bills what ``usage(result)`` returns. A call that a crash cuts off counts at its
        reserve, and is made again. ``provider`` is an id of genai-prices, and ``price`` replaces that
        list's. With a ``queue``, the call takes a place there. If ``fn`` raises, this raises
        ``ToolError``.
        """
        named_step.check_function("model_call", fn)
        call = model_call.ModelCall(
            fn, model, max_input_tokens, max_tokens, usage, returns, provider, price, queue
        )
        return await call.run(self._line, check_name("a step's key", key))

    def scope(self, name: str) -> AbstractContextManager[None]:
        """``with ctx.scope(name):`` starts the keys of steps with ``name``, in new tasks too."""
        return self._line.scope(check_name("a scope's name", name))

    @overload
    async def map(
        self, tool: Tool[..., Awaitable[R]], items: Iterable[Any], limit: int | None = None
    ) -> list[R]: ...

    @overload
    async def map(
        self,
        tool: Tool[..., R] | Actor[R],
        items: Iterable[Any],
        limit: int | None = None,
        **options: Unpack[RunOptions],
    ) -> list[R]: ...

    @overload
    async def map(
        self,
        tool: Tool[..., Any] | Actor[Any] | str,
        items: Iterable[Any],
        limit: int | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]: ...

    async def map(
        self,
        tool: Tool[..., Any] | Actor[Any] | str,
        items: Iterable[Any],
        limit: int | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        """Call a tool once for each item, ``limit`` (by default 64) at a time.

        ``tool`` may also be an actor, an agent or a served name. Each item is then the input of a
        child run, or its first argument if it is no dict, and the options are those of ``spawn``.

        The results keep the items' order. If some fail, all the others still finish, and the error
        of the first is raised. With ``return_exceptions``, each error stands in its item's place.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise UsageError(f"ctx.map's limit must be a whole number from 1, not {limit!r}")
        line, limit = self._line, limit or limits.MAP_WIDTH
        if isinstance(tool, Actor | str):
            results = await batch.map_children(line, tool, list(items), limit, options)
        elif options:
            raise UsageError(
                f"{', '.join(options)} is for a map over an actor; a tool has tool.options(queue=)"
            )
        else:
            tool = line.as_tool(tool)
            calls = [tool_call.ToolCall(tool, (item,), {}) for item in items]
            results = await tool_call.map_calls(line, line.next_key(), calls, limit)
        # No exception can be stored, so none is a result.
        for error in () if return_exceptions else (x for x in results if isinstance(x, Exception)):
            raise error
        return results

    async def gather(self, *branches: Callable[[Context], Awaitable[T]]) -> list[T]:
        """Run each ``async def (ctx)`` in parallel, and return their results in order.

        A branch is often ``lambda ctx: ctx.call(fetch, url)``. If some raise, the others still
        finish, and the error of the first is raised.
        """
        bodies = _bodies("gather", branches)
        return await self._line.gather(self._line.next_key(), bodies)

    async def race(self, *branches: Callable[[Context], Awaitable[T]]) -> T:
        """Run each ``async def (ctx)`` in parallel. The first to return or raise decides.

        An at-most-once call that a loser has started still finishes. Then the losers' ``finally``
        blocks run, and may take steps.
        """
        bodies = _bodies("race", branches)
        if not bodies:
            raise UsageError("ctx.race needs at least one branch")
        result: T = await self._line.race(self._line.next_key(), bodies)
        return result

    async def iterate(self, fn: Callable[[Context, S], Awaitable[S | Done[R]]], state: S) -> R:
        """Repeat ``state = await fn(ctx, state)`` until it returns ``Done(result)``.

        Each return is a checkpoint, and a resumed run starts from the last, so a loop may go on for
        ever. Only the state carries over, and ``fn``'s annotations give its type.
        """
        _check_branches("iterate", [fn])
        line, key = self._line, self._line.next_key()

        def once(index: int, state: Any) -> Awaitable[Any]:
            def body(inner: Line) -> Awaitable[Any]:
                self._iteration = Context(inner)
                return fn(self._iteration, state)

            return line.iteration(key, index, body)

        try:
            with line.looping(key):
                result: R = await loops.iterate(line, key, fn, state, once)
        finally:
            self._iteration = None
            current_context.set(self)
        return result

    async def sleep(self, seconds: Span) -> None:
        """Wait for some seconds or a ``timedelta``.

        The deadline is recorded, so a restart does not extend it. A long wait holds no process.
        """
        span_s, line = to_seconds("ctx.sleep", seconds), self._line
        await line.step(line.next_key(), "ctx.sleep").take(lambda step: step.sleep(span_s))

    async def send(self, id: str, message: object) -> None:
        """Put a message in another run's mailbox, exactly once.

        It raises ``DeliveryError`` if that run is unknown, finished or full.
        """
        await messages.send(self._line, check_name("a run's id", id), message)

    @overload
    async def receive(self, type: type[T], timeout: Span | None = None) -> T: ...
    @overload
    async def receive(self, type: Any = Any, timeout: Span | None = None) -> Any: ...
    async def receive(self, type: Any = Any, timeout: Span | None = None) -> Any:
        """Take the oldest unread message as a ``type``, waiting for one if need be.

        One that came through ``ctx.ask`` arrives inside a ``Request``. After ``timeout`` this raises
        ``TimeoutError``. It cannot be used inside ``race``.
        """
        if self._line.racing:
            raise UsageError(
                "ctx.receive cannot be used inside ctx.race, where a loser would swallow its "
                "message; give it a timeout instead, or use ctx.gather"
            )
        if isinstance(type, int | Span):
            raise UsageError("ctx.receive takes a type first; write ctx.receive(timeout=...)")
        return await messages.receive(self._line, type, _optional("ctx.receive", timeout))

    async def ask(self, id: str, message: object, timeout: Span | None = None) -> Any:
        """Send a message, and return what its receiver gives to ``ctx.reply``.

        It raises ``TimeoutError`` after ``timeout``, and ``DeliveryError`` if the receiver ends first.
        """
        timeout_s = _optional("ctx.ask", timeout)
        return await messages.ask(self._line, check_name("a run's id", id), message, timeout_s)

    async def reply(self, request: Request[Any], value: object) -> None:
        """Answer a request that ``receive`` gave. If the asker no longer waits, nothing happens."""
        if isinstance(request, dict) and list(request) == ["message", "sender", "step"]:
            request = Request(**request)  # It has been through an untyped loop state.
        if not isinstance(request, Request):
            raise UsageError(f"ctx.reply needs the Request that ctx.receive gave, not {request!r}")
        await messages.reply(self._line, request, value)

    async def spawn(
        self,
        actor: Actor[R] | str,
        input: Mapping[str, Any] | None = None,
        id: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Child[R]:
        """Start a child run in its own process, and return at once; ``await child.result()`` waits.

        ``actor`` may be the name under which a daemon serves one. ``input`` holds its arguments by
        name. The id is ``PARENT/STEP`` by default. The options are those of ``Client.run``. The child
        counts against this run's budget, and is cancelled with it.
        """
        return await messages.spawn(self._line, actor, input, id, options)

    async def monitor(self, id: str) -> Exit:
        """Wait until any run has ended, and return how. Its failure raises nothing here."""
        return await messages.monitor(self._line, check_name("a run's id", id))

    async def _result_of(self, id: str, declared: Any, number: int) -> Any:
        return await messages.result(self._line, id, number, declared)

    async def now(self) -> dt.datetime:
        """The time in UTC when the run first came here. Use it in place of ``datetime.now``."""
        line = self._line
        event = await line.step(line.next_key(), "ctx.now").record_value(
            lambda: codec.encode(dt.datetime.fromtimestamp(line.now(), dt.UTC))
        )
        moment: dt.datetime = codec.decode(event.value or b"")
        return moment

    @property
    def random(self) -> random.Random:
        """A generator that gives the same numbers in every replay. It is not for secrets."""
        self._line.check_owner()
        return self._line.random

    def uuid(self) -> uuid.UUID:
        """A new UUID, the same in every replay. Use it in place of ``uuid4``."""
        self._line.check_owner()
        return self._line.uuid()

    async def patched(self, name: str) -> bool:
        """False when replaying history from before the change ``name``, and otherwise true.

        Put new steps under ``if await ctx.patched("name"):`` and runs that are under way go on.
        """
        self._line.check_owner()
        return self._line.patched(check_name("a patch name", name))

    def log(self, text: object) -> None:
        """Add a line to the run's log, once however often the run is replayed. It is not awaited."""
        self._marking("log", "what a tool prints is captured").log(str(text))

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, once however often it is replayed. It is not awaited."""
        self._marking("emit", "a tool has current_run().emit").emit(_dump("ctx.emit", value))

    def publish(self, name: str, value: object) -> None:
        """Set an entry of "published" in what ``show`` gives for this run. It is not awaited."""
        line = self._marking("publish", "a tool can return the value, or use current_run().emit")
        line.publish(check_name("a published name", name), _dump("ctx.publish", value))

    def _marking(self, verb: str, in_tools: str) -> Line:
        if self._iteration:  # Marks are counted from the checkpoint, where a resume starts.
            return self._iteration._marking(verb, in_tools)
        if current_key.get(None):
            raise UsageError(f"ctx.{verb} belongs in the actor; {in_tools}")
        return self._line


def _dump(verb: str, value: object) -> bytes:
    try:
        return values.dump(value)
    except UsageError as error:
        raise UsageError(f"{verb}: {error}") from None


def _bodies(verb: str, branches: Iterable[Callable[[Context], Any]]) -> list[LineBody]:
    async def body(function: Callable[[Context], Any], line: Line) -> Any:
        return await function(Context(line))

    _check_branches(verb, branches)
    return [functools.partial(body, function) for function in branches]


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
