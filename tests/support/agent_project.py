"""Gives the agent tests their shared app, and a project that points it at the mock model."""

import contextlib
import os
import pty

from tests.support.project import Run, in_background
from tests.support.sandbox import until

SCREEN = {"TERM": "xterm", "COLUMNS": "200"}
APP = '''
from dataclasses import dataclass
from datetime import timedelta
from actors.agent import Agent, Budget, Price

@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first number.
    """
    note(f"add {a} {b}")
    return a + b

@tool(idempotent=True)
def odd(kind: str) -> str:
    if kind == "raise":
        raise ValueError("no such thing")
    return {"empty": "", "blank": " ", "surrogate": "a\\ud800b"}[kind]

@tool(idempotent=True)
def read(size: int) -> str:
    return "x" * size

@tool(approval=True)
def pay(to: str, amount: int) -> str:
    note(f"pay {to} {amount}")
    return "paid"

@dataclass
class Verdict:
    score: int
    reasons: list[str]

TOOLS = [add, odd, read, pay, effect, pause]
PRICE = Price(10, 50, cache_read=1, cache_write=20, web_search=10)

def agent(name, **options):
    options = {"model": "unlisted", "tools": TOOLS, "price": PRICE, **options}
    return Agent("Be brief.", name=name, **options)

plain = agent("plain")
edited = Agent("The first wording.", model="unlisted", tools=TOOLS)
judge = agent("judge", output=Verdict)
short = agent("short", max_turns=2)
small = agent("small", context_window=8000, max_tokens=500)
tokens = agent("tokens", max_tokens=1000, budget=Budget(max_tokens=7000))
dollars = agent("dollars", max_tokens=1000, budget=Budget(max_cost_usd=0.22))
timed = agent("timed", budget=Budget(max_wall_clock=timedelta(seconds=3)))
listed = agent("listed", model="claude-opus-4-7", price=None)
unpriced = agent("unpriced", price=None)
unpriced_cap = agent("unpriced_cap", price=None, budget=Budget(max_cost_usd=1))
thinker = agent(
    "thinker", thinking={"type": "enabled", "budget_tokens": 4000}, budget=Budget(max_tokens=7000)
)
tuned = agent(
    "tuned",
    tools=[
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 2},
    ],
    cache=False,
    stop_sequences=["END"],
    thinking={"type": "enabled", "budget_tokens": 2000},
    temperature=1,
    betas=["one", "two"],
)

@actor
async def till(ctx: Context, to: str) -> str:
    try:
        return await ctx.call(pay, to, 5)
    except ToolError as error:
        return f"{error.type_name}: {error.message}"
'''


def start(project, actor, input, id):
    os.environ["PYTEST_CURRENT_TEST"] = "agent"  # Each distinct environment gets its own spawner.
    return Run(project.api, f"{project.folder / 'app.py'}:{actor}", input, id)


def ask(project, agent="plain", **input):
    """Start an agent on a prompt that no other test uses."""
    id = project.new_id()
    return start(project, agent, {"prompt": id, **input}, id)


def stalled(mock, number):
    """Wait until request `number`, counted from 1, hangs in mid-reply."""
    until(lambda: len(mock.requests) >= number and mock.requests[number - 1].stalled)


class Terminal:
    """A command with a pseudo-terminal for all three streams."""

    def __init__(self, project, *args):
        self._ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self._process = project.start(*args, env=SCREEN, **streams)
        os.close(theirs)
        self._bytes = b""
        self._reading = in_background(self._read)

    def _read(self):
        with open(self._ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                self._bytes += chunk

    def text(self):
        return self._bytes.decode(errors="replace")

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def finish(self):
        assert self._process.wait(timeout=120) == 0, self.text()
        self._reading.result(timeout=60)
        return self.text()
