"""The agent. It has a module of its own so that its runs do not import the web app."""

from datetime import timedelta

from actors import Approval, tool
from actors.agent import Agent, Budget


@tool(idempotent=True)
def look_up_order(order: str) -> dict:
    """The item, price and state of an order."""
    return {"order": order, "item": "a blue kettle", "cents": 7900, "state": "delivered"}


@tool(approval=Approval(when=lambda order, cents: cents > 5000, timeout=timedelta(days=2)))
def refund(order: str, cents: int) -> str:
    """Pay money back to the customer."""
    return f"refunded {cents} cents for {order}"


support = Agent(
    "You work in a shop's support. Look an order up before you refund it.",
    model="claude-opus-4-7",
    tools=[look_up_order, refund],
    budget=Budget(max_cost_usd=20),
    chat=True,
)
