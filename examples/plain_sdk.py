"""A hand-written tool loop on the Anthropic SDK and one on the OpenAI SDK, each made durable.

    python examples/plain_sdk.py

It needs the `openai` extra, and no key. It runs each loop against a mock model, and kills the loop's
process during the second model call. To run one on the real API instead:

    perdure run examples/plain_sdk.py:on_anthropic --input '{"prompt": "Refund order 7."}'
"""

import asyncio
import json
import os
import signal
import tempfile

import anthropic
import openai
from anthropic.types import Message
from openai.types.chat import ChatCompletion

from actors import Context, ToolError, actor, tool
from actors.agent import Budget, Usage

MAX_TURNS = 10
BUDGET = Budget(max_cost_usd=1)
CLAUDE, GPT = "claude-opus-4-7", "gpt-4.1"
PASSING = {
    "RateLimitError", "OverloadedError", "InternalServerError", "ServiceUnavailableError",
    "APIConnectionError", "APITimeoutError",
}  # fmt: skip


@tool(idempotent=True)
def look_up(order: int) -> str:
    """Tell what an order holds."""
    print(f"looked up {order}", flush=True)
    return f"Order {order} is a teapot."


@tool  # At most once.
def refund(order: int) -> str:
    """Refund an order."""
    print(f"refunded {order}", flush=True)
    return f"Order {order} is refunded."


TOOLS = {"look_up": look_up, "refund": refund}
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


async def use(ctx: Context, name: str, arguments: dict | str) -> str:
    """Run a tool as a step. The model is told of a call that fails or cannot be made."""
    try:
        args = json.loads(arguments) if isinstance(arguments, str) else arguments
        if name not in TOOLS or not isinstance(args, dict):
            return "Error: call one of your tools, with an object of arguments."
        return await ctx.step(name, TOOLS[name], args=args)
    except (ToolError, json.JSONDecodeError) as error:
        return f"Error: {error}"


async def ask(ctx: Context, create, request: dict, **options):
    """Call the model. These retries replace the SDK's, which the budget would not see."""
    # No token of text is shorter than a byte, and the API adds instructions for the tools.
    most = len(str(request).encode()) + 1000
    for wait_s in (1, 4, 16, None):
        try:
            return await ctx.model_call(
                "model", create, model=request["model"], max_input_tokens=most, max_tokens=1024,
                **options,
            )  # fmt: skip
        except ToolError as error:
            if wait_s is None or error.type_name not in PASSING:
                raise
            await ctx.sleep(wait_s)


def anthropic_usage(reply: Message) -> Usage:
    return Usage.of(reply.usage.model_dump())


@actor(asyncio=True, budget=BUDGET)
async def on_anthropic(ctx: Context, prompt: str) -> str:
    tools = [{"name": x, "description": TOOLS[x].__doc__, "input_schema": SCHEMA} for x in TOOLS]
    messages = [{"role": "user", "content": prompt}]
    request = {"model": CLAUDE, "tools": tools, "messages": messages}
    async with anthropic.AsyncAnthropic(max_retries=0) as client:
        for _ in range(MAX_TURNS):
            reply = await ask(
                ctx, lambda most: client.messages.create(**request, max_tokens=most), request,
                provider="anthropic", usage=anthropic_usage, returns=Message,
            )  # fmt: skip
            if reply.stop_reason == "end_turn":
                return "".join(block.text for block in reply.content if block.type == "text")
            if reply.stop_reason != "tool_use":
                raise RuntimeError(f"the model stopped with {reply.stop_reason}")
            calls = [block for block in reply.content if block.type == "tool_use"]
            results = await asyncio.gather(*(use(ctx, x.name, x.input) for x in calls))
            blocks = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result}
                for call, result in zip(calls, results, strict=True)
            ]
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": blocks})
    raise RuntimeError(f"no answer in {MAX_TURNS} turns")


def openai_usage(reply: ChatCompletion) -> Usage:
    used, details = reply.usage, reply.usage.prompt_tokens_details
    cached = (details and details.cached_tokens) or 0
    return Usage.of(
        {
            "input_tokens": used.prompt_tokens - cached,
            "output_tokens": used.completion_tokens,
            "cache_read_input_tokens": cached,
            "service_tier": reply.service_tier,
        }
    )


@actor(asyncio=True, budget=BUDGET)
async def on_openai(ctx: Context, prompt: str) -> str:
    functions = [{"name": x, "description": TOOLS[x].__doc__, "parameters": SCHEMA} for x in TOOLS]
    tools = [{"type": "function", "function": each} for each in functions]
    messages = [{"role": "user", "content": prompt}]
    request = {"model": GPT, "tools": tools, "messages": messages}
    async with openai.AsyncOpenAI(max_retries=0) as client:
        create = client.chat.completions.create
        for _ in range(MAX_TURNS):
            reply = await ask(
                ctx, lambda most: create(**request, max_completion_tokens=most), request,
                provider="openai", usage=openai_usage, returns=ChatCompletion,
            )  # fmt: skip
            choice = reply.choices[0]
            if choice.finish_reason == "stop":
                return choice.message.content
            if choice.finish_reason != "tool_calls":
                raise RuntimeError(f"the model stopped with {choice.finish_reason}")
            calls = choice.message.tool_calls
            results = await asyncio.gather(
                *(use(ctx, x.function.name, x.function.arguments) for x in calls)
            )
            messages.append(choice.message)
            for call, result in zip(calls, results, strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError(f"no answer in {MAX_TURNS} turns")


def demonstrate(store: str) -> None:
    from chaos.mock import MockAnthropic, MockOpenAI, tool_use
    from supervisor.api import connect

    def model_of(id: str):
        def answer(request):
            if request.turn == 0:
                return ["On it.", tool_use("look_up", order=7), tool_use("refund", order=7)]
            if request.attempt == 1:
                with connect(store=store) as watcher:
                    os.kill(watcher.show(id)["pid"], signal.SIGKILL)
            return "Your teapot is refunded."

        return answer

    with MockAnthropic(model_of("anthropic")) as claude, MockOpenAI(model_of("openai")) as gpt:
        os.environ.update(claude.env | gpt.env)
        with connect(store=store) as client:
            for id, loop, mock in (("anthropic", on_anthropic, claude), ("openai", on_openai, gpt)):
                print(f"{id}: {client.run(loop, {'prompt': 'Refund order 7.'}, id=id)}")
                run, turns = client.show(id), [request.turn + 1 for request in mock.requests]
                tools = sorted(run["output"].splitlines())
                print(f"  {run['attempt']} processes, model turns {turns}, tools {tools}")
                same = mock.requests[-1].body == mock.requests[-2].body
                print(f"  the same request after the kill: {same}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        demonstrate(f"{folder}/journal.db")
