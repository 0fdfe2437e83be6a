"""A model call as a step: reserve, stream, and record the reply or the failure."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from actors._common import codec, crash_points
from actors._common.failure import Failure
from actors._common.text import storable
from actors._context import Context
from actors._engine import messages
from actors._engine.engine import Engine, failure_info
from actors._journal.core.budget import Quote
from actors._journal.core.commands import Expect
from actors._journal.core.events import Event, info
from actors.agent._content import Block
from actors.agent._conversation import TURN
from actors.agent._prices import Tariff

_LEAST_OUTPUT = 256


@dataclass(frozen=True)
class Request:
    body: Block
    most_input: int
    tariff: Tariff
    iteration: int
    after_mail: bool = False  # If a message waits, the step takes that and makes no call.

    def quote(self) -> Quote:
        body = self.body
        thinking = (body.get("thinking") or {}).get("budget_tokens", 0)
        least = min(body["max_tokens"], thinking + _LEAST_OUTPUT)
        tools = body.get("tools", ())
        searches = sum(t["max_uses"] for t in tools if t.get("type", "").startswith("web_search"))
        cached_for = (body["cache_control"].get("ttl") or "5m") if body.get("cache_control") else ""
        return self.tariff.quote(self.most_input, least, body["max_tokens"], searches, cached_for)


async def perform(ctx: Context, key: str, name: str, request: Request) -> None:
    from actors.agent import _model

    engine, branch = ctx._engine, ctx._branch
    reach = functools.partial(engine.reach, key=key, name=name)
    while True:
        await engine.turns.wait_open(branch)
        with engine.flight(protected=True):
            if crash_points.ARMED:
                reach("actor.before_intent")
            quote = request.quote()
            granted = await engine.allowance.reserve(branch, key, name, quote, request.after_mail)
            if granted == "mail":
                take_mail(engine, key, name)
                return
            if isinstance(granted, str):
                continue
            if crash_points.ARMED:
                reach("actor.before_tool")
            engine.notify("started", request.body["model"], key)
            on_text = functools.partial(engine.notify, "text") if name == TURN else lambda _: None
            answer = await _model.call(request.body | {"max_tokens": granted}, on_text)
            if crash_points.ARMED:
                reach("actor.after_tool")
        if isinstance(answer, _model.Trouble):
            details = failure_info(
                Failure("ModelError", storable(answer.message)), remedy=answer.remedy,
                cut_off=answer.cut_off, wait_s=answer.wait_s, window=answer.window,
            )  # fmt: skip
            engine.conclude(Event("step_failed", key, name, info=details))
            engine.notify("failed", request.body["model"], key)
        else:
            engine.conclude(_reply_event(key, name, request, answer, granted))
            engine.notify("finished", request.body["model"], key)
        return


def take_mail(engine: Engine, key: str, name: str) -> None:
    messages.Poller(engine, Expect(messages.step_of(engine, key, name), "message")).begin(0)


def _reply_event(key: str, name: str, request: Request, message: Block, granted: int) -> Event:
    stop = message["stop_reason"]
    reply = {"content": message["content"], "stop_reason": stop, "model": message.get("model")}
    if container := message.get("container"):
        reply["container"] = container["id"]
    if stop_details := message.get("stop_details"):
        reply["stop_details"] = stop_details
    details: Block = {"usage": request.tariff.bill(message.get("usage") or {})}
    if granted < request.body["max_tokens"]:
        details["shrunk"] = True
    if name != TURN:
        return Event("step_completed", key, name, 0, codec.encode(reply), info(**details))
    details |= {"iteration": request.iteration, "done": stop in ("end_turn", "stop_sequence")}
    return Event("checkpoint", key, name, 0, codec.encode(reply), info(**details))
