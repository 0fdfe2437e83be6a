"""The agents of generated programs, and the model that answers them."""

from __future__ import annotations

from actors.agent import Agent, Budget
from chaos._programs import kit
from chaos._programs.oracle import BUDGET_TOKENS
from chaos._simulation.simulation import Simulation
from chaos.mock import Reply, Request, tool_use

_MODEL = "claude-opus-4-7"
_REPLY_TOKENS = 1500
_TOOLS = [kit.act_async.options(reconcile=kit.look_up)]

lavish = Agent(model=_MODEL, tools=_TOOLS, max_tokens=_REPLY_TOKENS)
frugal = Agent(
    model=_MODEL, tools=_TOOLS, max_tokens=_REPLY_TOKENS, budget=Budget(max_tokens=BUDGET_TOKENS)
)


def answer(request: Request) -> Reply:
    """The prompt is a tag and a number of calls. The last reply quotes their results.

    Each reply uses all the tokens that it may, so that a cap that is not kept will show.
    """
    tag, calls = request.prompt.split()
    tokens = request.body["max_tokens"]
    kit.ledger.add("billed", f"{tag}.{request.turn}", tokens)
    usage = {
        "input_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0,
        "output_tokens": tokens,
    }  # fmt: skip
    if request.turn < int(calls):
        return Reply(tool_use("act_async", order={"tag": f"{tag}.{request.turn}"}), usage=usage)
    results = [Request({"messages": [message]}, {}).results for message in request.messages]
    return Reply(" ".join(each["text"] for turn in results for each in turn), usage=usage)


def warm_up() -> None:
    """Import the SDK and build the schemas, which takes seconds."""
    with Simulation(model=["Hello."]) as sim:
        sim.run(frugal, {"prompt": "Hello?"})
