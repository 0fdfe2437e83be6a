"""A tool call as a step. A replay skips the tool, and redoes what it did to the graph."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from langchain_core.callbacks import Callbacks
from langchain_core.messages import ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from actors._api.tool import Options
from actors._common.errors import OutcomeUnknown, ToolError, UsageError
from actors._common.text import check_name
from actors._engine import named_step
from actors.frameworks._shared_state import unchanged
from actors.frameworks.langchain import _errors, _memory, _outcome, _streams, _watch
from actors.frameworks.langchain._errors import NotDurable
from actors.frameworks.langchain._outcome import Outcome

if TYPE_CHECKING:
    from actors._context import Context

Handler = Callable[[ToolCallRequest], Awaitable[Any]]

# For each attempt, how often the tool of each of LangGraph's tasks has interrupted.
_interrupts: WeakKeyDictionary[object, Counter[str]] = WeakKeyDictionary()


class ToolStep:
    def __init__(self, ctx: Context, request: ToolCallRequest, handler: Handler) -> None:
        self._ctx, self._request, self._handler = ctx, request, handler
        self._call, self._name = request.tool_call, request.tool_call["name"]
        self._history = request.state["messages"]
        self._ran = False
        self._callbacks, self._feeders = _streams.split(request.runtime.config.get("callbacks"))

    async def take(self, key: str, options: Options) -> Any:
        if self._feeders is None:
            return await self._take(key, options)
        return await _streams.around_tool(
            self._feeders, self._call, lambda: self._take(key, options)
        )

    async def _take(self, key: str, options: Options) -> Any:
        try:
            step = named_step.closure(self._run, self._name, Any, options, self._schema)
            key = check_name("a step's key", key)
            value = await named_step.take(self._ctx._line, key, step, self._call["args"])
        except UsageError as error:
            raise NotDurable(str(error)) from None
        except ToolError as error:
            if raised := _errors.from_journal(error):
                raise raised from error
            if error.type_name == "UsageError":
                raise NotDurable(error.message) from None
            if error.type_name not in ("Denied", "Resolved"):
                raise
            return ToolMessage(
                error.message, name=self._name, tool_call_id=self._call["id"], status="error"
            )
        return await self._deliver(_outcome.load(value, self._call, self._history))

    def _schema(self) -> dict[str, Any]:
        tool = self._request.tool
        return dict(convert_to_openai_function(tool).get("parameters", {})) if tool else {}

    # Inside the step.

    async def _run(self, /, **args: Any) -> Any:
        runtime: Any = self._request.runtime
        outcome, before = Outcome(), _contents(runtime.store)
        try:
            with (
                unchanged(runtime.context, "runtime.context", self._name),
                unchanged(runtime.state, "runtime.state", self._name),
            ):
                error = await self._invoke(args, outcome)
        except (UsageError, NotDurable) as refusal:  # It is returned, so that nothing retries it.
            outcome, error = Outcome(refusal=str(refusal)), None
        after = _contents(runtime.store)
        outcome.stored = [
            [*place, after.get(place)]
            for place in before | after
            if before.get(place) != after.get(place)
        ]
        if isinstance(error, OutcomeUnknown):
            raise error
        if error and not outcome.stored:
            raise _errors.for_journal(error)
        if error:  # A failed step could not hold the writes.
            outcome.error = _errors.dump(error)
        self._ran = True
        try:
            return _outcome.dump(outcome, self._call, self._history)
        except UsageError as why:
            refusal_text = f"{self._name} ran, but its result cannot be recorded: {why}"
            return _outcome.dump(Outcome(refusal=refusal_text), self._call, ())

    async def _invoke(self, args: dict[str, Any], outcome: Outcome) -> Exception | None:
        token = _watch.running_tool.set(self._name)
        try:
            with _tapped(self._request.runtime, outcome.streamed, self._callbacks) as runtime:
                call: Any = {**self._call, "args": args}
                request = dataclasses.replace(self._request, tool_call=call, runtime=runtime)
                outcome.result = await self._handler(request)
        except GraphInterrupt as stop:
            asked = stop.args[0][0]
            outcome.interrupt = {"value": asked.value, "response_schema": asked.response_schema}
        except ParentCommand as stop:
            outcome.result, outcome.raised_command = stop.args[0], True
        except Exception as error:
            return error
        finally:
            _watch.running_tool.reset(token)
        return None

    # After the step, live or replayed.

    async def _deliver(self, outcome: Outcome) -> Any:
        if outcome.refusal:
            raise NotDurable(outcome.refusal)
        runtime: Any = self._request.runtime
        if outcome.stored:
            _memory.check_made_here(runtime.store)
        task = runtime.config["metadata"]["langgraph_checkpoint_ns"]
        counts = _interrupts.setdefault(self._ctx._line._state, Counter())
        for chunk in outcome.streamed:
            runtime.stream_writer(chunk)
        if not self._ran:
            if outcome.stored:
                await runtime.store.abatch([PutOp(tuple(x), k, v) for x, k, v in outcome.stored])
            with contextlib.suppress(GraphInterrupt):
                for _ in range(counts[task]):  # Use up the answers that the tool took.
                    interrupt(None)
        if outcome.interrupt:
            counts[task] += 1
            interrupt(**outcome.interrupt)  # Anew, since its id is of this attempt's task.
            raise NotDurable(f"the tool {self._name} was resumed sooner than the journal says")
        counts.pop(task, None)
        if outcome.error:
            raise _errors.load(outcome.error)
        if outcome.raised_command:
            raise ParentCommand(outcome.result)
        return outcome.result


def _contents(store: BaseStore | None) -> dict[tuple[tuple[str, ...], str], Any]:
    """Of a store that dies with the process. Any other keeps what a tool wrote."""
    if not isinstance(store, InMemoryStore):
        return {}
    return {
        (x.namespace, x.key): copy.deepcopy(x.value) for x in store.search((), limit=sys.maxsize)
    }


@contextlib.contextmanager
def _tapped(runtime: Any, chunks: list[Any], callbacks: Callbacks) -> Iterator[Any]:
    """Keeps the tool from the graph's streams. What it gives to ``runtime.stream_writer`` or to
    ``get_stream_writer()`` goes to ``chunks``."""

    def write(chunk: Any) -> None:
        chunks.append(chunk)

    original = dict(runtime.config)
    runtime.config["callbacks"] = callbacks
    runtime.config["configurable"] = {
        name: each.override(stream_writer=write) if isinstance(each, Runtime) else each
        for name, each in original["configurable"].items()
    }
    try:
        yield dataclasses.replace(runtime, stream_writer=write)
    finally:
        runtime.config.update(original)
