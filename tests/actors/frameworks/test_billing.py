"""A call costs the same through an adapter or a plain SDK as through Perdure's own agent."""

import contextlib

import anthropic
import pydantic_ai as ai
import pytest
from anthropic.types import Message
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from pydantic_ai.usage import RequestUsage

from actors import RunFailed, actor
from actors._billing.prices import Prices, Terms
from actors.agent import Usage
from actors.frameworks.langchain import _chat
from actors.frameworks.pydantic_ai import _billing
from chaos.mock import MockAnthropic, Reply
from tests.actors.frameworks.test_pydantic_ai import Rig, durable, offline  # noqa: F401

MODEL = "claude-opus-4-8"  # $5 and $25 for a million tokens.
PRICES = Prices(MODEL, None, "anthropic")
PLAIN = {"input_tokens": 1000, "output_tokens": 100}
WRITES = {
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 1000},
}
ADVICE = {"type": "advisor_message", "model": "claude-haiku-4-5", **PLAIN}
ADVICE |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
# Pydantic AI's settings, what the reply says, and its dollars.
CASES = {
    "1h": ({"anthropic_cache": "1h"}, WRITES, 0.0075 + 0.02 + 0.00625),
    "fast": ({"anthropic_speed": "fast"}, {"speed": "fast"}, 0.015),
    "not fast": ({"anthropic_speed": "fast"}, {"speed": "standard"}, 0.0075),
    "us": ({"anthropic_inference_geo": "us"}, {"inference_geo": "us"}, 0.00825),
    "advisor": ({}, {"iterations": [ADVICE]}, 0.0075 + 0.0015),
}
cases = pytest.mark.parametrize(("settings", "said", "usd"), CASES.values(), ids=CASES)


@pytest.fixture
def rig():
    with contextlib.ExitStack() as stack:
        yield Rig(stack)


@cases
def test_pydantic_ai_pays_for_the_terms_of_its_reply(rig, settings, said, usd):
    model = rig.model([Reply("Hi.", usage=PLAIN | said)], name=MODEL)
    advisor = ai.capabilities.NativeTool(ai.native_tools.AdvisorTool(model=ADVICE["model"]))
    rig.run(durable(model, model_settings=settings, also=[advisor] if "iterations" in said else []))
    assert rig.usage()["cost_usd"] == pytest.approx(usd)


@cases
def test_langchain_pays_for_the_terms_of_its_reply(settings, said, usd):
    with MockAnthropic([Reply("Hi.", usage=PLAIN | said)]) as mock:
        reply = ChatAnthropic(model=MODEL, base_url=mock.url, api_key=mock.api_key).invoke("Go.")
    assert PRICES.bill_usage(_chat.usage(reply), Terms())["cost_usd"] == pytest.approx(usd)


def ask(rig, usage, said):
    with MockAnthropic([Reply("Hi.", usage=PLAIN | said)]) as mock:
        client = anthropic.Anthropic(base_url=mock.url, api_key=mock.api_key)
        request = {"model": MODEL, "messages": [{"role": "user", "content": "Go."}]}

        @actor
        async def body(ctx):
            await ctx.model_call(
                "model", lambda most: client.messages.create(**request, max_tokens=most),
                model=MODEL, provider="anthropic", max_input_tokens=9, max_tokens=500,
                usage=usage, returns=Message,
            )  # fmt: skip

        with client:
            rig.sim.run(body, id="run")


@cases
def test_a_plain_call_pays_for_the_terms_of_its_reply(rig, settings, said, usd):
    ask(rig, lambda reply: Usage.of(reply.usage.model_dump()), said)
    assert rig.usage()["cost_usd"] == pytest.approx(usd)


def test_usage_in_another_providers_shape_is_refused(rig):
    with pytest.raises(RunFailed, match="Anthropic's names"):
        ask(rig, lambda _: Usage.of(PLAIN | {"total_tokens": 1100}), {})


def test_a_service_tier_has_its_price():

    tier = {"service_tier": "priority"}
    counts = PLAIN | {"total_tokens": 1100}
    response = ai.ModelResponse([], usage=RequestUsage(**PLAIN), provider_details=tier)
    prices = Prices("gpt-4.1", None, "openai")
    dearer = prices.bill(PLAIN | tier, Terms())
    assert dearer["cost_usd"] > prices.bill(PLAIN, Terms())["cost_usd"]
    for used in (
        _chat.usage(AIMessage("", usage_metadata=counts, response_metadata=tier)),
        _billing.usage_of(response, ai.models.ModelRequestParameters()),
    ):
        assert prices.bill_usage(used, Terms()) == dearer


@pytest.mark.parametrize(
    ("settings", "prompt", "multiples"),
    [
        ({"anthropic_speed": "fast"}, "Go.", (2.5, 2)),
        ({"extra_body": {"inference_geo": "us"}}, "Go.", (1.375, 1.1)),
        ({"anthropic_cache": "1h"}, "Go.", (2, 1)),
        ({}, ["Go.", ai.CachePoint(ttl="1h")], (2, 1)),
    ],
)
def test_the_reserve_is_on_the_terms_of_the_request(rig, settings, prompt, multiples):
    uncounted = Reply("Hi.", usage=dict.fromkeys([*PLAIN, "cache_creation_input_tokens"], 0))
    agent = durable(rig.model([uncounted], name=MODEL), model_settings=settings | {"max_tokens": 9})

    async def body(ctx):
        await agent.run(prompt)

    rig.play(body)
    usd = (rig.usage()["tokens"] - 9) * 5 * multiples[0] + 9 * 25 * multiples[1]
    assert rig.usage()["cost_usd"] == pytest.approx(usd / 1e6)
