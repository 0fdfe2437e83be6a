"""The agents of the contract suite. They are apart from its actors, since they import the SDK."""

from actors.agent import Agent, Budget, Price
from chaos.mock import Fault, Reply, tool_use
from tests.chaos.simulation.app import double

SCRIPT = [tool_use("double", number=21), Reply("It is 42.", faults=[Fault.error(529)])]

_OPTIONS = {"model": "unlisted", "price": Price(10, 50), "tools": [double], "cache": False}
doubler = Agent("Be brief.", **_OPTIONS)
thrifty = Agent("Be brief.", budget=Budget(max_tokens=100), **_OPTIONS)
