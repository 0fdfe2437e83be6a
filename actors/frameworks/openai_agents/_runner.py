"""The runner behind ``Runner``: the only place that sees a run's start, config and session."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from agents import Agent, RunConfig, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from actors._api.current import current_context
from actors._api.tool import current_key
from actors._common.errors import UsageError
from actors.frameworks._shared_state import digest_of
from actors.frameworks.openai_agents import _agents, _callbacks, _model, _sessions, _tracing
from actors.frameworks.openai_agents._run import Run, enclosing


def install() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))
    _tracing.install()


class _Runner(AgentRunner):
    records_for_perdure = True

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if not _is_recorded(starting_agent):
            return await self._inner.run(starting_agent, input, **options)
        with _running(starting_agent, input) as (run, _):
            recorded = _recorded(options)
            try:
                async with _settling(run):
                    return await self._inner.run(starting_agent, input, **recorded)
            finally:
                # The SDK closes only a provider that it made.
                if options.get("run_config") is None:
                    await recorded["run_config"].model_provider.aclose()

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        if not _is_recorded(starting_agent):
            return self._inner.run_streamed(starting_agent, input, **options)
        with _running(starting_agent, input) as (run, ending):  # Its task inherits the scope.
            result = self._inner.run_streamed(starting_agent, input, **_recorded(options))
            events = functools.partial(_settled_events, run, result.stream_events)
            result.stream_events = events  # type: ignore[method-assign]
            if result.run_loop_task:
                later = ending.pop_all()
                result.run_loop_task.add_done_callback(lambda _: later.close())
            return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if _is_recorded(starting_agent):
            raise UsageError("Runner.run_sync cannot be used in an actor; await Runner.run")
        return self._inner.run_sync(starting_agent, input, **options)


@contextlib.asynccontextmanager
async def _settling(run: Run) -> AsyncIterator[None]:
    try:
        yield
    except (Exception, asyncio.CancelledError):  # A coroutine that is being closed cannot wait.
        await run.settle()
        raise
    await run.settle()


async def _settled_events(run: Run, stream_events: Any) -> AsyncIterator[Any]:
    async with _settling(run), contextlib.aclosing(stream_events()) as events:
        async for event in events:
            yield event


def _is_recorded(agent: Agent[Any]) -> bool:
    is_durable = bool(enclosing.get()) or _agents.is_durable(agent)
    if is_durable and current_key.get(None) is not None:
        raise UsageError(
            f"the agent {agent.name} was run inside a recorded tool, where its calls would be "
            'neither recorded nor budgeted. Give that tool {"step": False}, or use as_tool'
        )
    if (ctx := current_context()) is None:
        return False
    if not is_durable:
        raise UsageError(f"the agent {agent.name} would not be recorded; pass it to durable()")
    if not ctx._line.on_asyncio:
        raise UsageError(f"the agent {agent.name} needs asyncio; use @actor(asyncio=True)")
    return True


@contextlib.contextmanager
def _running(agent: Agent[Any], input: Any) -> Iterator[tuple[Run, contextlib.ExitStack]]:
    """Enters the run's scope, and yields the run and what must be undone when it is over.

    The scope's name holds the task that asks, so runs with equal prompts keep their own replies.
    A guardrail or hook runs in a task of the SDK's, whose name the next release may change.
    """
    ctx: Any = current_context()
    outer, line = enclosing.get(), ctx._line
    said = None if isinstance(input, RunState) else input
    with contextlib.ExitStack() as ending:
        if outer and outer.namespace is line._namespace:
            if (name := f"{agent.name}:{digest_of(said)}") in outer.nested:
                raise UsageError(
                    f"two runs of the agent {agent.name} with equal prompts overlap, so a replay "
                    "could swap their replies; put each in a ctx.scope with a name of its own"
                )
            outer.nested.add(name)
            ending.callback(outer.nested.discard, name)
        else:
            name = f"{agent.name}:{digest_of([said, line.prefix])}"
        policies = [*outer.policies] if outer else [_agents.policy_to_start(agent)]
        _agents.prepare(agent)
        if isinstance(input, RunState) and input._current_agent:
            _agents.prepare(input._current_agent)
        _tracing.begin_run()
        with ctx.scope(name):
            checked = [*outer.checked] if outer else []
            run = Run(ctx, ctx._line._namespace, policies, checked, agent.name)
            token = enclosing.set(run)
            try:
                yield run, ending
            finally:
                enclosing.reset(token)


def _recorded(options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the run, with every model and session that they bring wrapped."""
    given = options.get("run_config") or {}
    config = RunConfig(**given) if isinstance(given, dict) else copy.copy(given)
    if config.sandbox is not None:
        raise UsageError(
            "a sandbox's files and commands cannot be recorded; drop RunConfig.sandbox, and call "
            "the sandbox from function tools"
        )
    config.model = _model.recorded(config.model)
    if not isinstance(config.model_provider, _model.RecordedProvider):
        config.model_provider = _model.RecordedProvider(config.model_provider)
    config.tracing_disabled |= _tracing.would_repeat()
    return options | {
        "run_config": config,
        "session": _sessions.recorded(options.get("session")),
        "hooks": _callbacks.excusing_hooks(options.get("hooks")),
    }
