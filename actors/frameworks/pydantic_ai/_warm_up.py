"""What Pydantic AI imports and builds on first use, done once in the spawner for all attempts."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import sys
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import parse_model_id
from pydantic_ai.providers import infer_provider_class

from actors._billing.prices import Prices


def import_provider(model: object) -> None:
    """A durable agent's model is built in each run. It makes no client, which may sign in.

    This belongs to the app's import, so an SDK that cannot be shared is noticed.
    """
    with contextlib.suppress(Exception):  # The first run will report it.
        if isinstance(model, str) and (provider := parse_model_id(model)[0]):
            infer_provider_class(provider)
            importlib.import_module(f"pydantic_ai.models.{provider.partition('-')[0]}")


def warm_up() -> object:
    JSON_CODEC.dump(ModelResponse, ModelResponse([]))
    JSON_CODEC.load(CallToolResult, {"kind": "tool_return", "result": None})
    with contextlib.suppress(Exception):  # The app may have turned model requests off, for one.
        if "pydantic_ai.models.anthropic" in sys.modules:
            # With a factory, it leaves the thread's current loop as the app set it.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(_rehearse_anthropic())
    return Prices("claude-opus-4-7", None, "anthropic").are_known


async def _rehearse_anthropic() -> None:
    """Two turns and a tool call, on a transport that never leaves the process."""
    import anthropic
    import httpx2
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    text = {"type": "text", "text": "."}
    replies = iter([[text, {"type": "tool_use", "id": "1", "name": "echo", "input": {}}], [text]])

    def answer(_: httpx2.Request) -> httpx2.Response:
        message: dict[str, Any] = {
            "id": "",
            "type": "message",
            "role": "assistant",
            "model": "none",
        }
        message |= {"content": next(replies), "stop_reason": "end_turn"}
        return httpx2.Response(
            200, json=message | {"usage": {"input_tokens": 1, "output_tokens": 1}}
        )

    async def echo() -> str:
        return "."

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False)
    client = anthropic.AsyncAnthropic(api_key="none", base_url="http://127.0.0.1", http_client=http)
    model = AnthropicModel("claude-opus-4-7", provider=AnthropicProvider(anthropic_client=client))
    agent = Agent(model, tools=[echo], name="warm_up", model_settings={"max_tokens": 1})
    agent.instrument = False  # It is no run of the app's, so it must leave no trace.
    await agent.run(".")
