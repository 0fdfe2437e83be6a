"""An agent's tools, local and remote, and the steps that call them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from actors import _values as values
from actors._api.tool import Tool, tool
from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import one_line, suggest
from actors._engine import messages
from actors._engine.line import Line
from actors._engine.step import Step
from actors._engine.tool_call import ToolCall
from actors._journal.core import details, rules
from actors._journal.core.commands import Submit
from actors._journal.core.events import Event
from actors.agent._content import Block
from actors.agent._conversation import Setup
from actors.agent._delegate import UnfitDeps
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
        self.line = line  # A chat moves it on.
        line.announce_calls()
        # A child's start is not in its parent's log, so the calls that were cut off must look.
        self._may_have_children = line.run.attempt > 1

    @functools.cached_property
    def _connections(self) -> Connections:
        from actors.agent._mcp_client import Connections

        return Connections(self.line.nursery)

    async def inventory(self) -> tuple[list[Block], list[RemoteTool], list[str]]:
        """Every tool's definition, the remote tools, and warnings. This starts the MCP servers."""
        local = self._agent._tools.definitions()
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
            work = functools.partial(self._work, calls[index], setup, line)
            return await line.step(f"{turn}.{index}", name).take(work)

        unfinished = not all(self.line.is_recorded(f"{turn}.{i}") for i in range(len(calls)))
        if len(calls) == 1:
            outcomes = [await one(0, self.line)]
        else:
            bodies = [functools.partial(one, index) for index in range(len(calls))]
            outcomes = await self.line.gather(turn, bodies)
        self._may_have_children &= not unfinished
        return outcomes

    async def _work(self, call: Block, setup: Setup, line: Line, step: Step) -> Event | None:
        name, id = call["name"], rules.default_child_id(line.run.id, step.key)
        if self._may_have_children and not step.events and await _has_child(line, step, id):
            return await _await_child(
                step, id, None, call
            )  # Whatever has become of the tool since.
        try:
            child = self._child(step, call, setup)
            if child is None:
                chosen, arguments, server = self._choose(call, setup)
        except UnfitDeps as error:
            self._warn(step, f"{name} was not run: {error}")
            return await _refuse(step, call, f"the tool {name} is not set up, and cannot be used")
        except InvalidCall as error:
            return await _refuse(step, call, str(error))
        except UsageError as error:
            return await _refuse(step, call, f"wrong arguments for {name}: {error}")
        if child is not None:
            return await _await_child(step, id, child, call)
        # Only an agent's own input is checked at the start. An actor's deps may mean something else.
        clash = self._agent._tools.deps_clash(name)
        if clash and "deps" in values.split(self.line.input):
            self.line.log_once(f"{step.key}#deps", f"warning: {clash}")
        prepare = functools.partial(self._connections.ready, server) if server else None
        named = chosen if chosen._settings.name == step.name else chosen.options(name=step.name)
        outcome = await ToolCall(named, (), arguments, 0).work(step, prepare)
        if not server and (advice := _wrong_loop(chosen, outcome)):
            self._warn(step, f"the tool {name} failed, since {advice}")
        return outcome

    def _child(self, step: Step, call: Block, setup: Setup) -> Submit | None:
        """If the call is of an actor or an agent, the child run that it stands for."""
        delegate = self._agent._tools.delegates.get(call["name"])
        if delegate is None or _began(step) or call["name"] not in _offered(setup):
            return None
        input = delegate.input(call["input"], self.line.input)
        return messages.child_of(self.line, step.key, delegate.actor, input, None, {})

    def _choose(
        self, call: Block, setup: Setup
    ) -> tuple[Tool[..., Any], dict[str, Any], MCPServer | None]:
        name, input, tools = call["name"], call["input"], self._agent._tools
        offered = _offered(setup)
        remote = next((each for each in setup.remote if each.name == name), None)
        server = next((s for s in self._agent._mcp if remote and s.name == remote.server), None)
        if remote and server and isinstance(input, dict):
            return self._remote(server, remote), input, server
        if name not in offered:
            raise InvalidCall(f"there is no tool named {name!r}{suggest(name, offered)}")
        if name not in tools.local:
            raise InvalidCall(f"the tool {name} is no longer available")
        return tools.local[name], tools.arguments(name, input), None

    def _warn(self, step: Step, text: str) -> None:
        """Tell the developer of a mistake that the model cannot mend."""
        self.line.log_once(f"{step.key}#warning", f"warning: {text}")

    def _remote(self, server: MCPServer, remote: RemoteTool) -> Tool[..., Any]:
        async def call(**arguments: Any) -> Any:
            return await self._connections.call(server, remote.tool, arguments)

        idempotent = server._is_idempotent(remote.tool, remote.idempotent)
        return tool(call, idempotent=idempotent, approval=server._needs_approval(remote.tool))


def _offered(setup: Setup) -> list[str]:
    return [definition.get("name", "") for definition in setup.tools]


def _began(step: Step) -> bool:
    """Whether an earlier attempt began this call as a function that may not be repeated."""
    return any(event.kind == "step_started" for event in step.events)


async def _refuse(step: Step, call: Block, problem: str) -> Event:
    async def refuse(**_: Any) -> None:
        raise InvalidCall(problem)

    # If the call has begun, its outcome stays in doubt though the tool is gone.
    refusal = tool(refuse, name=step.name, idempotent=not _began(step))
    arguments = call["input"] if isinstance(call["input"], dict) else {}
    return await ToolCall(refusal, (), arguments, 0).work(step)


async def _has_child(line: Line, step: Step, id: str) -> bool:
    try:
        run = await step.perform(lambda: step.look_up(id))
    except rules.Refused:
        return False
    return line.run.number in run.ancestors[-1:]


async def _await_child(step: Step, id: str, child: Submit | None, call: Block) -> Event | None:
    """The journal writes the outcome."""

    async def announce() -> None:
        step.announce(lambda: codec.encode(call["input"]))

    await step.perform(announce)
    await step.expect("end", id, child=child)
    step.report("started", step.name)
    return None


def _wrong_loop(chosen: Tool[..., Any], outcome: Event) -> str:
    """What to do, if the call failed for running on another event loop than it was written for."""
    message = details.Failed.of(outcome).message if outcome.kind == "step_failed" else ""
    if not chosen._settings.asyncio and "@tool(asyncio=True)" in message:
        return "it uses asyncio and ran under trio; give asyncio=True to the Agent or to its @tool"
    if chosen._settings.asyncio and "must be called from async context" in message:
        return "it uses trio and ran on asyncio; give asyncio=True only to the tools that need it"
    return ""
