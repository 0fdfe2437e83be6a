"""Run an agent on llama.cpp over each protocol, and SIGKILL it between its turns.

python check.py LLAMA_SERVER MODEL.gguf
"""

import concurrent.futures
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

from chaos._common.environment import PROVIDER_PREFIXES, overriding
from supervisor.api import connect
from tests.support.crash_points import open_crashpoints

HERE = Path(__file__).resolve().parent
PROMPT = "What is the weather in Paris?"
AFTER_THE_TOOL = "actor.after_record"
START_S = 120
RUN_S = 600


@contextlib.contextmanager
def serving(program: str, model: str, log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--threads", "1",
        "--ctx-size", "4096", "--temp", "0", "--jinja",
        "--chat-template-file", str(HERE / "template.jinja"),
    ]  # fmt: skip
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_S
            while not (listens(server.pid, port) and is_ready(url)):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def listens(pid: int, port: int) -> bool:
    """Asked of the process, since another could have taken the port."""
    with contextlib.suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections()
        return any(x.status == psutil.CONN_LISTEN and x.laddr.port == port for x in sockets)
    return False


def is_ready(url: str) -> bool:
    """It answers 503 while it loads the model."""
    return httpx.get(f"{url}/health", trust_env=False, timeout=START_S).is_success


def check(agent: str, folder: Path) -> bool:
    ledger = folder / f"{agent}.ledger"
    ledger.touch()
    with (
        open_crashpoints() as points,
        overriding({**points.env, "LEDGER": str(ledger)}),
        connect(store=folder / f"{agent}.db") as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        with points.trap(AFTER_THE_TOOL, name="get_weather") as trap:
            id = client.start(f"{HERE / 'app.py'}:{agent}", {"prompt": PROMPT})
            waiting = pool.submit(client.wait, id, timeout=RUN_S)
            while not (trap.sprung.wait(0.1) or waiting.done()):
                pass
            if trap.report:
                os.kill(trap.report["pid"], signal.SIGKILL)
        result, attempts = waiting.result(), client.show(id)["attempt"]
    calls, usage = ledger.read_text().splitlines(), result["usage"]
    passed = (
        attempts == 2 and len(calls) == 1 and (usage["calls"], usage["cut_off_calls"]) == (2, 0)
    )
    print(
        f"{agent}: {'pass' if passed else 'FAIL'}; {attempts} attempts, get_weather ran for {calls}, "
        f"{usage['calls']} model calls, {usage['tokens']} tokens, answer {result['output']!r}"
    )
    return passed


def main(program: str, model: str) -> int:
    theirs = [name for name in os.environ if name.startswith((*PROVIDER_PREFIXES, "LLAMA_ARG_"))]
    with (
        overriding({**dict.fromkeys(theirs), "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}),
        tempfile.TemporaryDirectory() as folder,
        serving(program, model, Path(folder, "server.log")) as url,
    ):
        # Chat Completions is given no key, which a local server does not need.
        ours = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
        with overriding(ours | {"ANTHROPIC_API_KEY": "none"}):
            passed = [check(agent, Path(folder)) for agent in ("chat", "messages")]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
