"""Strict, scriptable mocks of the Messages API and of Chat Completions: HTTP servers on loopback.

script = [tool_use("add", a=2, b=3), Reply("It is 5.", faults=[Fault.error(529)])]
with MockAnthropic(script) as mock:
    subprocess.run([sys.executable, "my_agent.py"], env=os.environ | mock.env, check=True)
assert [request.status for request in mock.requests] == [200, 529, 200]
"""

from chaos.mock._anthropic import MockAnthropic
from chaos.mock._chat import MockOpenAI
from chaos.mock._script import Fault, Reply, Request, thinking, tool_use

__all__ = ["Fault", "MockAnthropic", "MockOpenAI", "Reply", "Request", "thinking", "tool_use"]
