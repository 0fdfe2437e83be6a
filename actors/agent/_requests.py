"""A model call as a step: reserve, stream, and record the reply or the failure."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from actors._billing.prices import LEAST_OUTPUT, Prices, Terms, context_tokens, tokens_in
from actors._common import chance, codec, crash_points
from actors._common.text import storable
from actors._engine.step import Step
from actors._journal.core import details
from actors._journal.core.budget import CostBound
from actors._journal.core.events import Event
from actors.agent._content import Block
from actors.agent._conversation import TURN
from actors.agent._provider import Provider
from actors.agent._trouble import Trouble

_JITTER = 0.25


@dataclass(frozen=True)
class ModelRequest:
    """A request's body, with what is needed to reserve its cost."""

    body: Block
    most_input: int
    prices: Prices
    iteration: int
    after_mail: bool = False  # If a message waits, the step takes that and makes no call.

    def terms(self, provider: Provider) -> Terms:
        body = self._as_sent
        marked = [body, *body.get("tools", ())]
        for blocks in (body.get("system"), body["messages"][0]["content"]):
            marked += blocks if isinstance(blocks, list) else []
        ttls = {mark.get("ttl") or "5m" for each in marked if (mark := each.get("cache_control"))}
        cached_for = "1h" if "1h" in ttls else "5m" if ttls else ""
        return Terms(cached_for=cached_for, premium=provider._premium(body["model"])).as_in(body)

    @property
    def _as_sent(self) -> Block:
        return {**self.body, **(self.body.get("extra_body") or {})}

    def quote(self, provider: Provider) -> CostBound:
        body = self._as_sent
        thinking = (body.get("thinking") or {}).get("budget_tokens", 0)
        least = min(body["max_tokens"], thinking + LEAST_OUTPUT)
        tools = body.get("tools", ())
        searches = sum(t["max_uses"] for t in tools if t.get("type", "").startswith("web_search"))
        terms = self.terms(provider)
        return self.prices.quote(self.most_input, least, body["max_tokens"], searches, terms)


async def call_model(
    step: Step, provider: Provider, request: ModelRequest, *, cut_by_cancel: bool, queue: str | None
) -> Event | None:
    """A step's work. It gives None if a waiting message became the outcome instead."""
    model = request.body["model"]

    async def call(granted: int) -> Event | None:
        if crash_points.ARMED:
            step.reach("actor.before_tool")
        step.report("started", model)
        on_text = step.report_text if step.name == TURN else lambda _: None
        answer = None
        with step.interruptible(by_cancel=cut_by_cancel):
            answer = await provider._call(
                request.body | {"max_tokens": granted}, on_text, step.host.model_transport
            )
        if crash_points.ARMED:
            step.reach("actor.after_tool")
        if answer is None:
            step.report("failed", model)
            return None
        if isinstance(answer, Trouble):
            step.report("failed", model)
            step.free_place(answer.wait_s)
            return step.event(details.ModelFailed(
                "ModelError", storable(answer.message), "",
                answer.remedy, answer.cut_off, answer.wait_s and jittered(answer.wait_s), answer.window,
            ))  # fmt: skip
        step.report("finished", model)
        return _reply_event(step, provider, request, answer, granted)

    quote = functools.partial(request.quote, provider)
    async with step.place_in(queue):
        return await step.perform_billed(quote, call, unless_mail=request.after_mail)


def jittered(wait_s: float) -> float:
    """A little longer, so that runs which were turned away together do not come back together."""
    return wait_s * (1 + _JITTER * int(chance.random_hex(4), 16) / 16**4)


def _reply_event(
    step: Step, provider: Provider, request: ModelRequest, message: Block, granted: int
) -> Event:
    stop = message["stop_reason"]
    reply = {"content": message["content"], "stop_reason": stop, "model": message.get("model")}
    # Every turn stores these, so each is left out where a reader would assume it anyway.
    if request.body["model"] != reply["model"]:
        reply["request_model"] = request.body["model"]
    if request.prices.price_list != "anthropic":
        reply["provider"] = request.prices.price_list
    if container := message.get("container"):
        reply["container"] = container["id"]
    if stop_details := message.get("stop_details"):
        reply["stop_details"] = stop_details
    reported = message.get("usage") or {}
    if tokens_in(reported) or reported.get("iterations"):
        usage = request.prices.bill(reported, request.terms(provider))
    else:  # No reply is free, so a server that counts nothing has only failed to say.
        usage = {"calls": 1, **request.quote(provider).reserve(granted)}
    size = context_tokens(reported, message["content"])
    if size and (size != usage.get("tokens") or reported.get("iterations")):
        reply["context_tokens"] = size
    shrunk = granted < request.body["max_tokens"]
    said = details.ModelReplied(usage, shrunk)
    if step.name == TURN:
        done = stop in ("end_turn", "stop_sequence")
        said = details.ModelTurn(usage, shrunk, iteration=request.iteration, done=done)
    return step.event(said, codec.encode(reply))
