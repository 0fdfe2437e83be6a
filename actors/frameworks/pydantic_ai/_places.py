"""Where the steps of an agent's run get their keys.

Pydantic AI spreads a run over tasks, and copies context variables from one to another. A
``ctx.scope`` belongs to the task that entered it, so each run holds its own line instead.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_ai import RunContext
from pydantic_ai.messages import ToolCallPart

from actors._api.current import current_context
from actors._asyncio.lines import TaskLine
from actors._common.errors import UsageError
from actors._engine.line import Line
from actors.frameworks._shared_state import digest_of
from actors.frameworks._turns import Turn

T = TypeVar("T")


@dataclass
class Call:
    """A tool call in progress, with the hooks around it."""

    part: ToolCallPart
    run_id: str | None
    line: Line
    schema: dict[str, Any]  # Of the tool's arguments.
    reached_tool: bool = False


@dataclass
class _Run:
    line: Line
    refusal: UsageError | None = None


# The runs that code is in, outermost first.
_runs: contextvars.ContextVar[Mapping[str | None, _Run]] = contextvars.ContextVar("agent_runs")
_call: contextvars.ContextVar[Call] = contextvars.ContextVar("tool_call")


def body_line() -> TaskLine:
    context = current_context()
    if context is None or not isinstance(line := context._line.current(), TaskLine):
        raise UsageError("Pydantic AI runs on asyncio; declare the actor with @actor(asyncio=True)")
    return line


def current_call() -> Call | None:
    return _call.get(None)


def line_of(run_id: str | None) -> Line:
    if (call := current_call()) and call.run_id == run_id:
        return call.line
    run = _runs.get({}).get(run_id)
    return run.line if run else body_line()


def innermost_run() -> Line:
    runs = [*_runs.get({}).values()]
    return runs[-1].line if runs else body_line()


def refusal(why: str) -> UsageError:
    """An error that ends every run around this code, even if a hook or a tool catches it."""
    error = UsageError(why)
    for run in _runs.get({}).values():
        run.refusal = run.refusal or error
    return error


def raise_if_refused() -> None:
    for run in _runs.get({}).values():
        if run.refusal:
            raise run.refusal


def new_run_id(agent: str, prompt: object) -> str:
    """The same in every replay, in whatever order concurrent runs start."""
    name = f"{agent}:{digest_of(prompt)}:id"
    return str(contextvars.copy_context().run(_scope_in, body_line(), name).uuid())


@contextlib.contextmanager
def agent_run(agent: str, ctx: RunContext[Any]) -> Iterator[Line]:
    """Runs are told apart by their prompts, since concurrent ones may start in any order."""
    outer, name = body_line(), f"{agent}:{digest_of(ctx.prompt)}"
    turn = Turn()
    if turn.take(outer, name):
        raise refusal(
            f"two runs of the agent {agent} with the same prompt are concurrent, and a replay could "
            'swap their replies. Put each in a scope of its own: with ctx.scope("a name"):'
        )
    line = contextvars.copy_context().run(_scope_in, outer, name)
    try:
        with _setting(_runs, {**_runs.get({}), ctx.run_id: _Run(line)}):
            yield line
            raise_if_refused()
    finally:
        turn.end()


@contextlib.contextmanager
def tool_call(ctx: RunContext[Any], part: ToolCallPart, schema: dict[str, Any]) -> Iterator[Call]:
    """Some servers give the same id in every turn, so the turn is in the name too."""
    with (
        scope(line_of(ctx.run_id), f"{ctx.run_step}:{part.tool_call_id}") as line,
        _setting(_call, Call(part, ctx.run_id, line, schema)) as call,
    ):
        yield call


@contextlib.contextmanager
def scope(line: Line, name: str) -> Iterator[Line]:
    """Enter a scope of ``line``. The outer one only takes the task back to its own line."""
    with body_line().scope("#"), line.scope(name):
        yield body_line()


def _scope_in(line: Line, name: str) -> Line:
    with line.scope(name):
        return body_line()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        with contextlib.suppress(ValueError):  # An abandoned run is closed in another context.
            variable.reset(token)
