"""The same agent in each framework, for generated programs. Its models never leave the process.

As with Perdure's own, the prompt is a tag and a number of calls, and the last reply quotes their
results.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from typing import Any, Self

import agents
import langsmith
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types import responses
from pydantic_ai.models.function import FunctionModel

from actors import Done
from actors.agent import Price
from actors.frameworks import langchain, openai_agents
from actors.frameworks.pydantic_ai import Perdure
from chaos._programs import kit

_REPLY_TOKENS = 10
_PRICE = Price(1, 1)
_TOOL = "act_for_agent"


async def act_for_agent(tag: str) -> str:
    """Act."""
    await kit.act_asyncio(kit.Order(tag, pause_s=0.1))
    return _receipt(tag)


def _receipt(tag: str) -> str:
    return json.dumps({"receipt": [tag, len(kit.ledger.values("effect", tag))]})


def _look_up(tag: str) -> Done[str] | None:
    return Done(_receipt(tag)) if kit.ledger.values("effect", tag) else None


_OPTIONS: Any = {_TOOL: {"reconcile": _look_up}}


async def _reply(prompt: str, results: Sequence[object]) -> dict[str, str] | str:
    """The arguments of the next call, or the last reply."""
    tag, calls = prompt.split()
    kit.ledger.add("billed", turn := f"{tag}.{len(results)}", _REPLY_TOKENS)
    await asyncio.sleep(0.1)
    return {"tag": turn} if len(results) < int(calls) else " ".join(map(str, results))


# Pydantic AI.


async def _answer(messages: list[Any], _: object) -> pydantic_ai.ModelResponse:
    parts = [part for message in messages for part in message.parts]
    results = [part.content for part in parts if part.part_kind == "tool-return"]
    reply = await _reply(parts[0].content, results)
    call = pydantic_ai.ToolCallPart(_TOOL, reply, f"call{len(results)}")
    said = pydantic_ai.TextPart(reply) if isinstance(reply, str) else call
    usage = pydantic_ai.RequestUsage(output_tokens=_REPLY_TOKENS)
    return pydantic_ai.ModelResponse([said], usage=usage)


_pydantic_ai_agent = pydantic_ai.Agent(
    FunctionModel(_answer),
    name="generated",
    tools=[act_for_agent],
    model_settings={"max_tokens": _REPLY_TOKENS},
    capabilities=[Perdure(tools=_OPTIONS, price=_PRICE)],
)
_pydantic_ai_agent.instrument = False


async def on_pydantic_ai(prompt: str) -> str:
    """Pydantic AI will not run in a task that has been cancelled, as in a loser's ``finally``."""
    run, task = _pydantic_ai_agent.run(prompt), asyncio.current_task()
    return (await (asyncio.create_task(run) if task and task.cancelling() else run)).output


# LangChain.


class _LangChainModel(BaseChatModel):
    max_tokens: int = _REPLY_TOKENS

    @property
    def _llm_type(self) -> str:
        return "generated"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        raise NotImplementedError("an actor calls a model only with await")

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        results = [message.text for message in messages if isinstance(message, ToolMessage)]
        reply = await _reply(messages[0].text, results)
        usage = {"input_tokens": 0, "output_tokens": _REPLY_TOKENS, "total_tokens": _REPLY_TOKENS}
        if isinstance(reply, str):
            said = AIMessage(reply, usage_metadata=usage)
        else:
            call = {"name": _TOOL, "args": reply, "id": f"call{len(results)}"}
            said = AIMessage("", tool_calls=[call], usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=said)])


langsmith.configure(enabled=False)
_langchain_agent = create_agent(
    _LangChainModel(), [act_for_agent], middleware=[langchain.Perdure(tools=_OPTIONS, price=_PRICE)]
)


async def on_langchain(prompt: str) -> str:
    """It takes its answer from the graph's stream, which every replay must repeat."""
    state: Any = {"messages": [{"role": "user", "content": prompt}]}
    said: list[Any] = [x async for x in _langchain_agent.astream(state, stream_mode="messages")]
    return "".join(message.text for message, _ in said if isinstance(message, AIMessage))


# The OpenAI Agents SDK.


class _AgentsModel(agents.Model):
    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> agents.ModelResponse:
        results = [item["output"] for item in input if item.get("type") == "function_call_output"]
        reply = await _reply(input[0]["content"], results)
        said: Any
        if isinstance(reply, str):
            text = responses.ResponseOutputText(type="output_text", text=reply, annotations=[])
            said = responses.ResponseOutputMessage(
                type="message", id="reply", role="assistant", status="completed", content=[text]
            )
        else:
            id, arguments = f"call{len(results)}", json.dumps(reply)
            said = responses.ResponseFunctionToolCall(
                type="function_call", call_id=id, name=_TOOL, arguments=arguments
            )
        usage = agents.Usage(requests=1, output_tokens=_REPLY_TOKENS, total_tokens=_REPLY_TOKENS)
        return agents.ModelResponse([said], usage, None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("a generated program does not stream")


agents.set_tracing_disabled(True)
_openai_agent = openai_agents.durable(
    agents.Agent(
        "generated",
        model=_AgentsModel(),
        tools=[agents.function_tool(act_for_agent)],
        model_settings=agents.ModelSettings(max_tokens=_REPLY_TOKENS),
    ),
    tools=_OPTIONS,
    price=_PRICE,
)


async def on_openai_agents(prompt: str) -> str:
    return str((await agents.Runner.run(_openai_agent, prompt)).final_output)
