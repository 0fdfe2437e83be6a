"""A lead agent that fans out to researchers, each a child run in a process of its own.

    python examples/lead_agent.py "How do tides work?" --id tides-1

It needs ANTHROPIC_API_KEY. Kill it at any moment and run the same command again: researchers that
had finished are not paid for twice, and all of them draw on the lead's one budget.
"""

import argparse

from actors.agent import Agent, Budget
from supervisor.api import run

MODEL = "claude-opus-4-7"

researcher = Agent(
    "You research one narrow question. Answer in a paragraph, and cite your sources.",
    name="researcher",
    description="Research one narrow question on the web. Calls in one turn run side by side.",
    model=MODEL,
    tools=[{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}],
    max_turns=10,
)

lead = Agent(
    "Split the question into at most four independent parts, and give them all to researchers in "
    "one turn. Then write one answer from their findings, and keep their citations.",
    name="lead",
    model=MODEL,
    tools=[researcher],
    budget=Budget(max_tokens=2_000_000, max_cost_usd=20.0),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Research a question with a team of agents.")
    parser.add_argument("question")
    parser.add_argument("--id", required=True, help="the same id resumes the same run")
    args = parser.parse_args()
    result = run(lead, {"prompt": args.question}, id=args.id)
    print(result.output)
    print(f"{result.usage.calls} model calls, {result.usage.tokens} tokens")
