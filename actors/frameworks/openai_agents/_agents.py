"""Preparing agents, their handoffs and their MCP servers to be recorded.

Agents are changed in place and never copied, since the SDK's approvals and the user's code both
know them by identity. An agent gets a subclass of its own class, which ``clone`` keeps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool
from agents.run import get_default_agent_runner

from actors._api.current import current_context
from actors._common.errors import UsageError
from actors.frameworks.openai_agents import _callbacks, _mcp, _model, _tools
from actors.frameworks.openai_agents._run import Policy, Run, recording


class _Prepared(Agent[Any]):
    _plain_class: type
    _policy: Policy | None = None  # Given for this agent.
    _inherited: tuple[Policy, ...] = ()  # Given for the agents that reach it.

    @property
    def model(self) -> Any:
        model = self.__dict__["model"]
        return _model.recorded(model) if recording() else model

    @model.setter
    def model(self, model: Any) -> None:
        self.__dict__["model"] = model

    @property
    def hooks(self) -> Any:
        hooks = self.__dict__["hooks"]
        return _callbacks.excusing_hooks(hooks) if recording() else hooks

    @hooks.setter
    def hooks(self, hooks: Any) -> None:
        self.__dict__["hooks"] = hooks

    async def get_all_tools(self: Any, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK calls it before every turn, so it also sees what was added since the last."""
        if current_context() is None:
            return await self._plain_class.get_all_tools(self, run_context)  # type: ignore[no-any-return]
        if not hasattr(get_default_agent_runner(), "records_for_perdure"):
            raise UsageError("the SDK's default runner was replaced; call durable() after that")
        if run := recording():
            await _begin_turn(run, self, run_context)
        tools = await self._plain_class.get_all_tools(self, run_context)
        return [_tools.recorded(tool, run) for tool in tools]


def is_durable(agent: Agent[Any]) -> bool:
    return isinstance(agent, _Prepared) and bool(agent._policy or agent._inherited)


def govern(policy: Policy) -> None:
    root = policy.root
    if (old := getattr(root, "_policy", None)) and old.root is root:
        if old.terms != policy.terms:
            raise UsageError(
                f"the agent {root.name} is durable already, with other options; use agent.clone()"
            )
        return
    _mark(root, _policy=policy)
    prepare(root, policy)


def policy_to_start(agent: Any) -> Policy:
    """A conversation goes on with ``result.last_agent``, under the policy that led to it."""
    policies: list[Policy] = [agent._policy] if agent._policy else list(agent._inherited)
    if any(x.terms != policies[0].terms for x in policies):
        raise UsageError(
            f"the agent {agent.name} is reached from durable agents with different options; "
            "pass it to durable() with its own"
        )
    return policies[0]


def prepare(root: Agent[Any], policy: Policy | None = None) -> None:
    for agent in _reached(root):
        inherited = getattr(agent, "_inherited", ())
        if policy and agent is not policy.root and policy not in inherited:
            # An agent that an actor's body makes anew replaces its former self.
            others = (x for x in inherited if not _is_alike(x, policy))
            _mark(agent, _inherited=(*others, policy))
        elif not isinstance(agent, _Prepared):
            _mark(agent)
        for server in agent.mcp_servers:
            _mcp.prepare(server)
        for each in agent.handoffs:
            if isinstance(each, Handoff) and not isinstance(each.on_invoke_handoff, _Transfer):
                each.on_invoke_handoff = _Transfer(each.on_invoke_handoff)


def _is_alike(one: Policy, other: Policy) -> bool:
    return (one.root.name, one.terms) == (other.root.name, other.terms)


def _mark(agent: Any, **marks: Any) -> None:
    plain = getattr(agent, "_plain_class", type(agent))
    kept = {
        name: getattr(agent, name) for name in ("_policy", "_inherited") if hasattr(agent, name)
    }
    members = {"_plain_class": plain, "__module__": plain.__module__, **kept, **marks}
    agent.__class__ = type(plain.__name__, (_Prepared, plain), members)


class _Transfer:
    """A handoff may choose its agent only when it is taken."""

    def __init__(self, invoke: Any) -> None:
        self._invoke = invoke

    async def __call__(self, *args: Any, **named: Any) -> Any:
        agent = await self._invoke(*args, **named)
        if run := recording():
            prepare(agent, run.policies[-1])
        return agent


def _reached(root: Agent[Any]) -> Iterator[Agent[Any]]:
    seen: set[int] = set()
    todo: list[object] = [root]
    while todo:
        if isinstance(agent := todo.pop(), Agent) and id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            for each in agent.handoffs:
                todo.append(
                    each._agent_ref and each._agent_ref() if isinstance(each, Handoff) else each
                )
            todo.extend(x._agent_instance for x in agent.tools if isinstance(x, FunctionTool))


async def _begin_turn(run: Run, agent: Any, run_context: RunContextWrapper[Any]) -> None:
    run.agent = agent.name
    if agent._policy and agent._policy not in run.policies:
        run.policies.append(agent._policy)
    prepare(agent, run.policies[-1])
    for policy in run.policies:
        if policy not in run.checked:
            await _check_names(policy, agent, run_context)
            run.checked.append(policy)


async def _check_names(
    policy: Policy, current: Agent[Any], run_context: RunContextWrapper[Any]
) -> None:
    """The current agent may be a clone of the policy's own, with other tools."""
    agents = {id(x): x for root in (policy.root, current) for x in _reached(root)}.values()
    known = {x.name for agent in agents for x in agent.tools if not _tools.is_hosted(x)}
    for agent in agents:
        if agent.mcp_servers and policy.tools.keys() - known:
            known |= {tool.name for tool in await agent.get_mcp_tools(run_context)}
    policy.options.check_names(known)
