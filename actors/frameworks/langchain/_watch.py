"""Watching LangChain from inside an actor, for what would make a replay go wrong.

A callback handler joins every runnable that starts in an actor. It refuses a model call that is no
step, and notes when each runnable starts and ends, which tells whether two agent runs overlap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from actors._api.current import current_context
from actors.frameworks._shared_state import digest_of
from actors.frameworks.langchain._errors import NotDurable

if TYPE_CHECKING:
    from actors._context import Context

REPLAYED = "perdure_replayed"  # In the metadata of a model call that only repeats a recorded reply.

running_tool: ContextVar[str | None] = ContextVar("running_tool", default=None)


def context() -> Context | None:
    """The context to take steps in, or None to behave as if there were no Perdure."""
    _refuse_in_tool()
    if (ctx := current_context()) is None:
        return None
    if not ctx._line.on_asyncio:
        raise NotDurable("LangChain runs on asyncio; declare the actor with @actor(asyncio=True)")
    for value in ensure_config().get("configurable", {}).values():
        if isinstance(value, BaseCheckpointSaver) and not isinstance(value, InMemorySaver):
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


@dataclass
class _Span:
    """The life of one runnable."""

    parent: _Span | None
    start: int
    end: float = math.inf


class _Watcher(BaseCallbackHandler):
    run_inline = True  # Otherwise it would run in a thread.

    def __init__(self) -> None:
        self.open: dict[UUID | None, _Span] = {}
        self._clock = itertools.count()

    def get(self) -> _Watcher | None:
        """LangChain asks this, as it would a context variable, for a handler to add."""
        return self if current_context() or running_tool.get() else None

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any
    ) -> None:
        self.open[run_id] = _Span(self.open.get(parent_run_id), next(self._clock))

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if span := self.open.pop(run_id, None):
            span.end = next(self._clock)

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

# By scope, the runnable that last used each conversation's name.
_holders: WeakKeyDictionary[object, dict[str, _Span]] = WeakKeyDictionary()


def conversation(
    ctx: Context, messages: Iterable[BaseMessage], config: RunnableConfig, *, of_agent: bool
) -> str:
    """A name for the steps of an agent's run, or of a lone model call, that every replay repeats.

    Threads decide which of two overlapping runs comes first, so those may not share a name.
    """
    metadata = config.get("metadata", {})
    nodes = [
        part.partition(":")[0]  # The rest is a task's id, which is random.
        for part in metadata.get("langgraph_checkpoint_ns", "").split("|")
        if ":" in part
    ]
    span = _watcher.open.get(getattr(config.get("callbacks"), "parent_run_id", None))
    if of_agent:  # Its run is the graph around the current node.
        nodes, span = nodes[:-1], span and span.parent
    prompts = [str(each.text) for each in messages if isinstance(each, HumanMessage)]
    name = f"{metadata.get('lc_agent_name', 'agent')}:{digest_of([nodes, prompts])}"
    if span:
        holders = _holders.setdefault(cast(Any, ctx._line)._namespace, {})
        if (other := holders.get(name, span)) is not span and other.end > span.start:
            raise NotDurable(
                "two runs with the same prompt are under way at once, and a replay could swap "
                "their replies. Start each under its own name: with ctx.scope(name): ..."
            )
        holders[name] = span
    return name
