"""A chat that goes on beside a generated program, under the same faults."""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Iterator

import trio

from actors import Done, tool
from actors.agent import Agent
from chaos._programs.oracle import Finding
from chaos._simulation.simulation import Simulation
from chaos.mock import Reply, Request, tool_use

_ID = "chat"
_MOST_MESSAGES = 8
_MESSAGE = re.compile(r"message \d+")
_REPLY_TOKENS = 10

_payments: Counter[int] = Counter()  # The outside world, by the reply that asked for each.


def _was_paid(reply: int) -> Done[str] | None:
    return Done(f"paid {reply}.") if _payments[reply] else None


@tool(reconcile=_was_paid)
async def pay(reply: int) -> str:
    """Pay."""
    await trio.sleep(0.2)
    _payments[reply] += 1
    await trio.sleep(0.2)
    return f"paid {reply}."


talker = Agent(model="claude-opus-4-7", tools=[pay], max_tokens=_REPLY_TOKENS, chat=True)


class Chatter:
    """Plays both the person and the model."""

    def __init__(self, chance: random.Random) -> None:
        _payments.clear()
        self.acts: set[str] = set()
        self._chance = chance
        self._sent: list[str] = []
        self._requests: list[Request] = []

    def answer(self, request: Request) -> Reply | None:
        """None if the request is another agent's. Half of the messages lead to a payment."""
        if not _MESSAGE.match(request.prompt):
            return None
        self._requests.append(request)
        pays = not request.results and self._chance.random() < 0.5
        return Reply(tool_use("pay", reply=len(self._requests)) if pays else "So I hear.")

    def tend(self, sim: Simulation) -> None:
        """It lets no time pass, so a message or an interrupt often meets a reply in flight."""
        if self._sent:
            self._unpark(sim)
        while len(self._sent) < _MOST_MESSAGES and (not self._sent or self._chance.random() < 0.5):
            self._send(sim)
            if self._chance.random() < 0.3:
                self.acts.add("interrupt")
                sim.interrupt(_ID)

    def _unpark(self, sim: Simulation) -> None:
        if sim.show(_ID)["reason"] == "crash_loop":
            sim.resume(_ID, wait=False)

    def _send(self, sim: Simulation) -> None:
        self.acts.add("chat")
        self._sent.append(message := f"message {len(self._sent)}")
        for _ in range(2):  # As a client that missed the answer would.
            sim.send(_ID, message, key=message, start=talker)

    def finish(self, sim: Simulation, settle_s: float) -> list[Finding]:
        """With no more faults: one last message, whose request must hold all that happened."""
        self._send(sim)
        sim.advance(settle_s)
        self._unpark(sim)
        sim.advance(settle_s)
        report = sim.show(_ID)
        findings = [*self._judge(report["status"], report["usage"]["tokens"])]
        sim.cancel(_ID)
        return findings

    def _judge(self, status: str, tokens: int) -> Iterator[Finding]:
        told = str(self._requests[-1].messages) if self._requests else ""
        if status != "waiting":
            yield "faithful_chat", f"the chat is {status}, and should wait for a message"
        if (heard := _MESSAGE.findall(told)) != self._sent:
            yield "faithful_chat", f"of {len(self._sent)} messages, the model heard {heard}"
        for reply, count in _payments.items():
            if count > 1:
                yield "no_repeated_effect", f"the chat made payment {reply} {count} times"
            elif told.count(f"paid {reply}.") != 1:
                yield "faithful_chat", f"the model was not told once of payment {reply}"
        if tokens < (billed := sum(x.usage.get("output_tokens", 0) for x in self._requests)):
            yield "budget_holds", f"the chat counted {tokens} of {billed} tokens"
