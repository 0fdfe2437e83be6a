"""Watching LangChain from inside an actor, for what would make a replay go wrong.

A callback handler joins every runnable that starts in an actor. It refuses a model call that is no
step, and notes when each runnable starts and ends, which tells whether two agent runs overlap.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from actors._api.current import current_context
from actors.frameworks._shared_state import digest_of
from actors.frameworks._turns import Turn
from actors.frameworks.langchain import _memory, _tracing
from actors.frameworks.langchain._errors import NotDurable

if TYPE_CHECKING:
    from actors._context import Context

REPLAYED = "perdure_replayed"  # In the metadata of a model call that only repeats a recorded reply.

_COULD_SWAP = (
    "two concurrent runs have the same prompt, and a replay could swap their replies. Start each "
    "under its own name: with ctx.scope(name): ..."
)

running_tool: ContextVar[str | None] = ContextVar("running_tool", default=None)


def context() -> Context | None:
    """The context to take steps in, or None to behave as if there were no Perdure."""
    _refuse_in_tool()
    if (ctx := current_context()) is None:
        return None
    if not ctx._line.on_asyncio:
        raise NotDurable("LangChain runs on asyncio; declare the actor with @actor(asyncio=True)")
    for value in ensure_config().get("configurable", {}).values():
        if isinstance(value, InMemorySaver):
            _memory.check_made_here(value)
        elif isinstance(value, BaseCheckpointSaver):
            raise NotDurable(
                f"the checkpointer {type(value).__name__} outlives a crash, so a replay would start "
                "from a later state than the run did. The journal already keeps that state: use "
                "InMemorySaver(), or no checkpointer"
            )
    return ctx


def _refuse_in_tool() -> None:
    if tool := running_tool.get():
        raise NotDurable(
            f"the tool {tool} runs a model or an agent, which its step would neither record nor "
            f'bill. Use Perdure(tools={{"{tool}": {{"step": False}}}}), and give the inner agent '
            "its own Perdure(), or wrap the model in recorded(...)"
        )


@dataclass(eq=False)
class _Span:
    """The life of one runnable."""

    parent: _Span | None
    turn: Turn = field(default_factory=Turn)


class _Watcher(BaseCallbackHandler):
    run_inline = True  # Otherwise it would run in a thread.

    def __init__(self) -> None:
        self.open: dict[UUID | None, _Span] = {}

    def get(self) -> _Watcher | None:
        """LangChain asks this, as it would a context variable, for a handler to add."""
        if not (current_context() or running_tool.get()):
            return None
        _tracing.keep_off_threads()
        return self

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any
    ) -> None:
        self.open[run_id] = _Span(self.open.get(parent_run_id))

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if span := self.open.pop(run_id, None):
            span.turn.end()

    on_chain_error = on_chain_end

    def on_llm_start(self, *_: Any, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        said = metadata or {}
        _refuse_in_tool()
        if current_context() and not said.get(REPLAYED):
            node = f" in {said['langgraph_node']}" if "langgraph_node" in said else ""
            raise NotDurable(
                f"a call of {said.get('ls_model_name', 'a model')}{node} would be neither recorded "
                "nor billed. Give an agent the middleware Perdure(). Wrap any other model, such as "
                "a middleware's own, in actors.frameworks.langchain.recorded(...), and call it "
                "with ainvoke or astream"
            )

    on_chat_model_start = on_llm_start


_watcher = _Watcher()
register_configure_hook(cast(Any, _watcher), inheritable=True)


def agent_run(ctx: Context, messages: Iterable[BaseMessage]) -> str:
    """A name for the steps of the agent whose node is running, which every replay repeats."""
    config = ensure_config()
    name, node = _name(messages, config, _nodes(config)[:-1]), _running(config)
    if node and node.parent and node.parent.turn.take(cast(Any, ctx._line), name):
        raise NotDurable(_COULD_SWAP)
    return name


@contextlib.contextmanager
def lone_call(
    ctx: Context, messages: Sequence[BaseMessage], config: RunnableConfig
) -> Iterator[str]:
    """The same for a model call of no agent. One runnable may ask the very same thing many times."""
    name = _name(messages, config, _nodes(config))
    turn = Turn((_running(config), digest_of([each.content for each in messages])))
    if (other := turn.take(cast(Any, ctx._line), name)) and other.about != turn.about:
        raise NotDurable(_COULD_SWAP)
    try:
        yield name
    finally:
        turn.end()


def _name(messages: Iterable[BaseMessage], config: RunnableConfig, nodes: list[str]) -> str:
    prompts = [str(each.text) for each in messages if isinstance(each, HumanMessage)]
    agent = config.get("metadata", {}).get("lc_agent_name", "agent")
    return f"{agent}:{digest_of([nodes, prompts])}"


def _nodes(config: RunnableConfig) -> list[str]:
    path = config.get("metadata", {}).get("langgraph_checkpoint_ns", "").split("|")
    return [part.partition(":")[0] for part in path if ":" in part]  # The rest is a random id.


def _running(config: RunnableConfig) -> _Span | None:
    return _watcher.open.get(getattr(config.get("callbacks"), "parent_run_id", None))
