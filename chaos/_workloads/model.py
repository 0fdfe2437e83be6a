"""The model that the agent workload talks to, and the record of what it was asked."""

from __future__ import annotations

import contextlib
import json
import os
import random
import threading
from collections.abc import Iterator
from dataclasses import asdict

from actors.agent._openai import MOCKED_URL, OPENAI_URL
from chaos._common import history
from chaos._common.environment import PROVIDER_PREFIXES, overriding
from chaos._common.witness import read_notes
from chaos._workloads.tools import Call, amount, charge, compute, fetch, post, send
from chaos.mock import MockAnthropic, MockOpenAI, Reply, Request, thinking, tool_use

TOOLS = (fetch, send, charge, post, compute)
TURNS = 4  # Each of these calls every tool. One more turn gives the answer.

_MAX_PAUSE_S = 0.08


def prompt(witness: str, run: str, n: int) -> str:
    return json.dumps({"witness": witness, "run": run, "n": n})


def keys(turn: int) -> list[str]:
    return [f"{tool.__name__}{turn}" for tool in TOOLS]


class Model:
    """Calls every tool at once, each with what it returned in the turn before."""

    def __init__(self) -> None:
        self.mock = MockAnthropic(self._answer)
        self._acted_on: set[Request] = set()

    def _answer(self, request: Request) -> Reply:
        task, turn = json.loads(request.prompt), request.turn
        witness, run = task["witness"], task["run"]
        if any(x.kind == "began" and x.key in keys(turn) for x in read_notes(witness, run)):
            self._acted_on.add(request)
        pause = threading.Event()  # So that kills fall on model calls too, in mid-stream.
        threading.Timer(random.uniform(0, _MAX_PAUSE_S), pause.set).start()
        try:
            values = [amount(x["text"]) for x in request.results] or [task["n"]] * len(TOOLS)
        except ValueError:
            return Reply(f"A tool gave no receipt: {request.results}")
        if turn == TURNS:
            return Reply(str(values), pause=pause)
        calls = [
            tool_use(tool.__name__, call=asdict(Call(witness, run, key, n)))
            for tool, key, n in zip(TOOLS, keys(turn), values, strict=True)
        ]
        words = f"I pick {random.randrange(10**9):09}."  # So that a dead try's text would show.
        return Reply([thinking(f"This is turn {turn}."), words, *calls], pause=pause)

    def requests(self) -> list[history.ModelRequest]:
        return [self._describe(request) for request in self.mock.requests]

    def _describe(self, request: Request) -> history.ModelRequest:
        status, error = request.status or 0, request.error or ""
        try:
            run, turn, results = json.loads(request.prompt)["run"], request.turn, request.results
        except (ValueError, LookupError, TypeError):  # Too malformed to say whose it is.
            return history.ModelRequest("", 0, status, error=error)
        told = dict(zip(keys(turn - 1), (x["text"] for x in results), strict=False))
        acted_on = request in self._acted_on
        return history.ModelRequest(run, turn, status, request.tokens, acted_on, told, error)


@contextlib.contextmanager
def pointed_at(*mocks: MockAnthropic) -> Iterator[None]:
    """Processes started inside the block reach the mocks, and never learn the machine's keys."""
    ours = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
    for mock in mocks:
        if isinstance(mock, MockOpenAI):  # An agent with its own base_url must not pass it by.
            ours |= mock.env | {MOCKED_URL: os.getenv("OPENAI_BASE_URL") or OPENAI_URL}
        else:
            ours |= mock.env | mock.bedrock_env | mock.vertex_env
    theirs = [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]
    with overriding({**dict.fromkeys(theirs), **ours}):
        yield
