"""The capability, which puts steps around an agent's model and toolsets for each run."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic_ai import AgentRunResult, RunContext, ToolDefinition
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset

from actors._api import targets
from actors._api.current import current_context
from actors._api.submission import check_queue
from actors._billing.amounts import Price
from actors._common.errors import UsageError
from actors.frameworks._shared_state import excused
from actors.frameworks.pydantic_ai import _model, _places, _tools, _warm_up, _watch
from actors.frameworks.pydantic_ai._backend import METADATA_KEY, Backend


class Perdure(BaseDurabilityCapability[Any]):
    """In an actor, makes each model request and tool call of the agent a step.

    Outside an actor the agent behaves as it does without it.

    Args:
        tools: The options of ``@tool`` by a tool's name, or ``{"step": False}`` for one that takes
            steps itself. A tool runs at most once by default.
        price: For a model that the price list lacks, or a dict of prices by a model's name.
        queue: A queue of the daemon's, in which each model call takes a place.
        event_stream_handler: Gets the run's events inside steps, so as they happen and not again
            in a replay.
        rerun_output_functions: Allows output functions, which are not steps, so that each replay
            runs them again.
        name: Stands for the agent in the keys of steps. By default it is the agent's name.
        models: Models by an id, for the ``@durable_operation`` methods of other capabilities.
    """

    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="Perdure",
        durable_unit_noun="step",
        durable_container_noun="actor",
        codec=JSON_CODEC,
        tool_config_key=METADATA_KEY,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",  # So a replay connects to no server.
            "dynamic": "enter-never",
        },
    )

    def __init__(
        self,
        *,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        price: Price | Mapping[str, Price] | None = None,
        queue: str | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
        rerun_output_functions: bool = False,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        prices = price.values() if isinstance(price, Mapping) else [price]
        if not all(isinstance(each, Price | None) for each in prices):
            raise UsageError(f"price must be a Price, or a dict of them by model, not {price!r}")
        self._backend, self._price, self._on_events = Backend(tools), price, event_stream_handler
        self._queue = None if queue is None else check_queue(queue)
        self._reruns_output_functions = rerun_output_functions

    @property
    def in_durable_context(self) -> bool:
        return current_context() is not None

    def get_durable_operation_backend(self) -> Backend:
        return self._backend

    # The base class wants names, ids and models in advance, for engines that run a step in another
    # process. Here a step is a closure, so each run wraps whatever it has been given.

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        if targets.loading:
            _warm_up.import_provider(agent.model)
        named = copy.copy(self)
        named.name = self.name or agent.name or "agent"
        return super(Perdure, named).for_agent(agent)

    def _bind_models(self, agent: AbstractAgent[Any, Any]) -> None:
        if agent.model is not None:
            super()._bind_models(agent)

    def _bind_to_agent(self, agent: AbstractAgent[Any, Any]) -> None:
        pass

    # A run.

    async def _get_default_run_id_for_inputs(self, get_inputs: Any) -> str | None:
        """The public hook is not told the prompt."""
        if not self.in_durable_context:
            return None
        return _places.new_run_id(self.name, get_inputs()["prompt"])

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            if _tools.is_running():
                _tools.refuse_delegation()
            return await super().wrap_run(ctx, handler=handler)
        _watch.install()  # The app may have set the switch since the import.
        with (
            _places.agent_run(self.name, ctx) as line,
            replay_scope(is_replaying=lambda: line.replaying),
        ):
            return await super().wrap_run(ctx, handler=handler)

    async def durable_sleep(self, seconds: float) -> None:
        context = current_context()
        assert context is not None
        with _places.scope(_places.innermost_run(), "wait"):
            await context.sleep(max(seconds, 0))

    # Its model. A hook may choose another at each of these points.

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        response: ModelResponse = await handler(self._recording(ctx, request_context))
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return self._recording(ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return self._recording(ctx, request_context)

    def _recording(self, ctx: RunContext[Any], request: ModelRequestContext) -> ModelRequestContext:
        if self.in_durable_context:
            caller = _model.Caller(self.name, ctx.run_id, self._price, self._queue, self._on_events)
            request.model = _model.recorded(request.model, caller)
        return request

    # Its tools.

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if not self.in_durable_context:
            return None
        ids: set[str] = set()

        def with_steps(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
            if isinstance(leaf, ExternalToolset):
                return leaf
            if isinstance(leaf, FunctionToolset):
                return self._wrap_leaf_toolset(leaf) or leaf
            # The others keep their tools and connections by id, so each needs its own.
            spares = (f"toolset-{number}" for number in itertools.count(1))
            id = next(x for x in itertools.chain([leaf.id], spares) if x and x not in ids)
            ids.add(id)
            wrapped = self._wrap_leaf_toolset(leaf) if id == leaf.id else None
            return wrapped or self._wrap_leaf_toolset(_as_dynamic(leaf, id)) or leaf

        return toolset.visit_and_replace(with_steps)

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        if self.in_durable_context and ctx.run_step <= 1:
            names = {tool.name for tool in tool_defs}
            for toolset in self.agent.toolsets if self.agent else ():  # `prepare` may hide some.
                toolset.apply(
                    lambda x: names.update(x.tools if isinstance(x, FunctionToolset) else ())
                )
            self._backend.options.check_names(names)
        return await super().prepare_tools(ctx, tool_defs)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        if not self.in_durable_context:
            return await handler(args)
        _places.raise_if_refused()
        name = call.tool_name
        options = self._backend.options_of(tool_def, name)
        if options and tool_def.durable is False:
            raise _places.refusal(f"tool {name}: it has durable=False, so it cannot have options")
        with _places.tool_call(ctx, call, tool_def.parameters_json_schema) as place:
            result = await (excused(handler(args)) if options is None else handler(args))
        _places.raise_if_refused()
        # Pydantic AI's own tools, such as its tool search, have a kind and no effects.
        is_exempt = options is None or tool_def.durable is False or tool_def.tool_kind
        if not (place.reached_tool or is_exempt):
            raise _places.refusal(
                f"a wrapper answered the call of {name}, so it was not recorded. Move the tool to a "
                f'FunctionToolset, or give it {{"step": False}} if a replay may call it again'
            )
        return result

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """An output function may return any object, and a journal cannot hold every one."""
        if not (self.in_durable_context and output_context.has_function):
            return await handler(output)
        if not self._reruns_output_functions:
            raise _places.refusal(
                f"the output function {output_context.function_name or f'of {self.name}'} is no "
                "step, so each replay would run it again. Wrap its effects in ctx.step, and use "
                "Perdure(rerun_output_functions=True)"
            )
        name = "partial_output" if ctx.partial_output else "output"
        with _places.scope(_places.line_of(ctx.run_id), name):
            return await handler(output)


def _as_dynamic(leaf: AbstractToolset[Any], id: str) -> DynamicToolset[Any]:
    """Pydantic AI records both the listing and the calls of whatever a dynamic toolset holds."""
    if isinstance(leaf, DynamicToolset):
        return DynamicToolset(leaf.toolset_func, per_run_step=leaf.per_run_step, id=id)
    return DynamicToolset(lambda _: leaf, per_run_step=False, id=id)


_watch.install()
if targets.loading:
    targets.warm_ups.append(_warm_up.warm_up)
