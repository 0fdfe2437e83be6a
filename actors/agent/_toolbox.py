"""An agent's tools, local and remote, and the steps that call them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from actors._api.tool import Tool, tool
from actors._common.errors import UsageError
from actors._common.text import one_line, suggest
from actors._engine import messages
from actors._engine.line import Line
from actors._engine.step import Step
from actors._engine.tool_call import ToolCall
from actors._journal.core.commands import Submit
from actors._journal.core.events import Event
from actors.agent._content import Block
from actors.agent._conversation import Setup
from actors.agent._mcp import MCPServer, RemoteTool, offer

if TYPE_CHECKING:
    from actors.agent._agent import Agent
    from actors.agent._mcp_client import Connections


class InvalidCall(Exception):
    """The model asked for something that cannot be run."""


class Toolbox:
    """The tools of one conversation."""

    def __init__(self, agent: Agent[Any], line: Line) -> None:
        self._agent = agent
        self._line = line

    @functools.cached_property
    def _connections(self) -> Connections:
        from actors.agent._mcp_client import Connections

        return Connections(self._line.nursery)

    async def inventory(self) -> tuple[list[Block], list[RemoteTool], list[str]]:
        """Every tool's definition, the remote tools, and warnings. This starts the MCP servers."""
        local = [signature.definition for signature in self._agent._tools.signatures.values()]
        local += [_definition(name, agent) for name, agent in self._agent._tools.delegates.items()]
        local += self._agent._tools.hosted
        listed = []
        for server in self._agent._mcp:
            listed += await self._connections.list_tools(server)
        remote, warnings = offer(listed, {definition.get("name", "") for definition in local})
        definitions = [
            {"name": each.name, "description": each.description, "input_schema": each.input_schema}
            for each in remote
        ]
        return local + definitions, remote, warnings

    async def run(self, turn: str, calls: list[Block], setup: Setup) -> list[Event]:
        """The outcome of each call. Recorded ones are not checked against today's tools."""

        async def one(index: int, line: Line) -> Event:
            name = one_line(calls[index]["name"], 200) or "?"
            work = functools.partial(self._work, calls[index], setup)
            return await line.step(f"{turn}.{index}", name).take(work)

        if len(calls) == 1:
            return [await one(0, self._line)]
        return await self._line.gather(turn, [functools.partial(one, i) for i in range(len(calls))])

    async def _work(self, call: Block, setup: Setup, step: Step) -> Event | None:
        if child := self._child(step.key, call):
            await step.expect("end", child.origin.id, child=child)
            step.report("started", call["name"])
            return None
        chosen, arguments, server = self._choose(call, setup, step.events)
        prepare = functools.partial(self._connections.ready, server) if server else None
        named = chosen if chosen._settings.name == step.name else chosen.options(name=step.name)
        return await ToolCall(named, (), arguments, 0).work(step, prepare)

    def _child(self, key: str, call: Block) -> Submit | None:
        """If the call is a sound one of an agent, the child run that it stands for."""
        agent, input = self._agent._tools.delegates.get(call["name"]), call["input"]
        if agent is None or not isinstance(input, dict) or list(input) != ["prompt"]:
            return None
        try:
            return messages.child_of(self._line, key, agent, input, None, {})
        except UsageError:
            return None

    def _choose(
        self, call: Block, setup: Setup, events: list[Event]
    ) -> tuple[Tool[..., Any], dict[str, Any], MCPServer | None]:
        name, input = call["name"], call["input"]
        offered = [definition.get("name", "") for definition in setup.tools]
        remote = next((each for each in setup.remote if each.name == name), None)
        server = next((s for s in self._agent._mcp if remote and s.name == remote.server), None)
        try:
            if remote and server and isinstance(input, dict):
                return self._remote(server, remote), input, server
            if name in offered and name in self._agent._tools.local:
                return (
                    self._agent._tools.local[name],
                    self._agent._tools.signatures[name].arguments(input),
                    None,
                )
            if agent := self._agent._tools.delegates.get(name):
                agent._admit(input if isinstance(input, dict) else {})
                raise UsageError("it takes a prompt, and nothing else")
            problem = f"there is no tool named {name!r}{suggest(name, offered)}"
            if name in offered:
                problem = f"the tool {name} is no longer available"
        except UsageError as error:
            problem = f"wrong arguments for {name}: {error}"

        async def refuse(**_: Any) -> None:
            raise InvalidCall(problem)

        # If an earlier attempt began this call, its outcome stays in doubt though the tool is gone.
        began = any(event.kind == "step_started" for event in events)
        return tool(refuse, idempotent=not began), input if isinstance(input, dict) else {}, None

    def _remote(self, server: MCPServer, remote: RemoteTool) -> Tool[..., Any]:
        async def call(**arguments: Any) -> Any:
            return await self._connections.call(server, remote.tool, arguments)

        idempotent = server._is_idempotent(remote.tool, remote.idempotent)
        return tool(call, idempotent=idempotent, approval=server._needs_approval(remote.tool))


def _definition(name: str, agent: Agent[Any]) -> Block:
    prompt = {"type": "string", "description": "The whole task: the agent sees nothing else."}
    schema = {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}
    description = f"Hand a task to another agent, and get its answer. {agent._description}"
    return {"name": name, "description": description.strip(), "input_schema": schema}
