"""Pydantic AI's own suite for durable engines, on Perdure's engine and journal."""

import asyncio
import dataclasses
import functools

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic_ai.capabilities import MCP
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset

from actors import PerdureError, actor
from actors.frameworks.pydantic_ai import Perdure
from chaos import Simulation


class Engine:
    """It recovers a run by forking it, which replays its log up to a given step."""

    name = "Perdure"

    def __init__(self, sim):
        self.sim = sim

    def durability(self):
        return Perdure()

    async def run(self, agent, prompt):
        async def body(ctx):
            return (await agent.run(prompt)).output

        return self._outcome(self.sim.start(actor(body, asyncio=True)))

    async def recover(self, run, *, after=None):
        last = self._events(run.id, "step_completed")[(after or 0) - 1]
        return self._outcome(self.sim.fork(run.id, at=last["seq"])["id"])

    def _events(self, id, kind):
        return [event for event in self.sim.log(id) if event["kind"] == kind]

    def _outcome(self, id):
        try:
            output = self.sim.wait(id)
        except PerdureError as error:
            output = error
        done, failed = (
            [event["step"] for event in self._events(id, kind)]
            for kind in ("step_completed", "step_failed")
        )
        return EngineRun(id, output, done, failed=failed)


def on_asyncio(test):
    """The suite's tests are coroutines, which this project's pytest would run on trio."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def mcp_on_the_sdks_server(_):
    """The suite builds this case's server with FastMCP's, which needs ten more packages."""
    server = MCPServer("extra", instructions="Extra server instructions.")
    server.add_tool(lambda: "extra", name="extra_tool")
    return [MCP(local=MCPToolset(server, id="extra"))]


class TestPerdure(DurableEngineSuite):
    cases = dict(DurableEngineSuite.cases)
    cases["MCP"] = dataclasses.replace(cases["MCP"], build=mcp_on_the_sdks_server)

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")  # None may be skipped.
        monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
        with Simulation() as sim:
            yield Engine(sim)


for name, test in vars(DurableEngineSuite).items():
    if name.startswith("test_"):
        setattr(TestPerdure, name, on_asyncio(test))
del test
