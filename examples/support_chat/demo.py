"""Runs the support chat on a mock model, with no key. It needs FastAPI and uvicorn."""

import os
import socket
import subprocess
import sys

import uvicorn

from chaos.mock import MockAnthropic, Reply, Request, tool_use

RETURNS = (
    "You can send anything back within thirty days, in its own box or in any other that keeps it "
    "safe. We pay the postage, and your money is with you three days after the parcel reaches us. "
    "If you would like to try that now, ask me for a refund."
)


def script(request: Request) -> Reply:
    """It refunds an order when asked to, and otherwise explains returns."""
    said = [block.get("text", "") for block in request.messages[-1]["content"]]
    result = "".join(each["text"] for each in request.results)
    if "kettle" in result:
        content = tool_use("refund", order="A-17", cents=7900)
    elif result:
        content = "The money is on its way." if "refunded" in result else "I may not refund that."
    elif "refund" in "".join(said).lower():
        content = ["Let me look at your order.", tool_use("look_up_order", order="A-17")]
    else:
        content = RETURNS
    return Reply(content, pace=0.06)


if __name__ == "__main__":
    with MockAnthropic(script) as mock, socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ |= mock.env
        with subprocess.Popen([sys.executable, "-m", "supervisor", "serve"]) as daemon:
            print(f"Open http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
            try:
                config = uvicorn.Config(
                    "app:app", timeout_graceful_shutdown=1, log_level="critical"
                )
                uvicorn.Server(config).run([listener])
            except KeyboardInterrupt:
                pass
            finally:
                daemon.terminate()
