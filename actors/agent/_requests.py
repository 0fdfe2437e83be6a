"""A model call as a step: reserve, stream, and record the reply or the failure."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from actors._common import codec, crash_points
from actors._common.text import storable
from actors._engine.step import Step
from actors._journal.core import details
from actors._journal.core.budget import CostBound
from actors._journal.core.events import Event
from actors.agent._content import Block
from actors.agent._conversation import TURN
from actors.agent._prices import Prices
from actors.agent._provider import Provider
from actors.agent._trouble import Trouble

_LEAST_OUTPUT = 256


@dataclass(frozen=True)
class ModelRequest:
    """A request's body, with what is needed to reserve its cost."""

    body: Block
    most_input: int
    prices: Prices
    iteration: int
    after_mail: bool = False  # If a message waits, the step takes that and makes no call.

    def quote(self) -> CostBound:
        body = self.body
        thinking = (body.get("thinking") or {}).get("budget_tokens", 0)
        least = min(body["max_tokens"], thinking + _LEAST_OUTPUT)
        tools = body.get("tools", ())
        searches = sum(t["max_uses"] for t in tools if t.get("type", "").startswith("web_search"))
        cached_for = (body["cache_control"].get("ttl") or "5m") if body.get("cache_control") else ""
        return self.prices.quote(self.most_input, least, body["max_tokens"], searches, cached_for)


async def call_model(step: Step, provider: Provider, request: ModelRequest) -> Event | None:
    """A step's work. It gives None if a waiting message became the outcome instead."""
    model = request.body["model"]

    async def call(granted: int) -> Event:
        if crash_points.ARMED:
            step.reach("actor.before_tool")
        step.report("started", model)
        on_text = functools.partial(step.report, "text") if step.name == TURN else lambda _: None
        answer = await provider._call(
            request.body | {"max_tokens": granted}, on_text, step.host.model_transport
        )
        if crash_points.ARMED:
            step.reach("actor.after_tool")
        if isinstance(answer, Trouble):
            step.report("failed", model)
            return step.event(details.ModelFailed(
                "ModelError", storable(answer.message), "",
                answer.remedy, answer.cut_off, answer.wait_s, answer.window,
            ))  # fmt: skip
        step.report("finished", model)
        return _reply_event(step, request, answer, granted)

    return await step.perform_billed(request.quote, call, unless_mail=request.after_mail)


def _reply_event(step: Step, request: ModelRequest, message: Block, granted: int) -> Event:
    stop = message["stop_reason"]
    reply = {"content": message["content"], "stop_reason": stop, "model": message.get("model")}
    if container := message.get("container"):
        reply["container"] = container["id"]
    if stop_details := message.get("stop_details"):
        reply["stop_details"] = stop_details
    usage = request.prices.bill(message.get("usage") or {})
    shrunk = granted < request.body["max_tokens"]
    said = details.ModelReplied(usage, shrunk)
    if step.name == TURN:
        done = stop in ("end_turn", "stop_sequence")
        said = details.ModelTurn(usage, shrunk, iteration=request.iteration, done=done)
    return step.event(said, codec.encode(reply))
