"""Runs extract.py on a mock model, kills its daemon halfway, and retries what failed.

Run it as `python demo.py [DOCUMENTS]`. It needs no key, and works in a temporary folder.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from chaos.mock import MockAnthropic, Request
from supervisor.api import Client, connect

DOCUMENTS = int(sys.argv[1]) if sys.argv[1:] else 2000
PLANTED = range(7, DOCUMENTS, max(DOCUMENTS // 5, 1))

unreadable = set(PLANTED)


def script(request: Request) -> str:
    _, customer, _, cents, _ = request.prompt.split()
    if int(cents) in unreadable:
        return "I cannot read this."
    return json.dumps({"customer": customer, "cents": int(cents)})


@contextlib.contextmanager
def daemon(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    config = Path(__file__).with_name("perdure.toml")
    command = [sys.executable, "-m", "supervisor", "serve", "--config", config]
    with open(folder / "daemon.log", "ab") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until_halfway(client: Client) -> int:
    while (shown := client.show("invoices"))["status"] in ("queued", "running", "waiting"):
        if shown["progress"] and shown["progress"]["done"] >= DOCUMENTS // 2:
            return shown["progress"]["done"]
        time.sleep(0.05)
    sys.exit(shown["why"])


def report(client: Client, id: str) -> None:
    result, usage = client.wait(id), client.show(id)["usage"]
    total = sum(invoice["cents"] for invoice in result["invoices"].values())
    print(
        f"{id}: {len(result['invoices'])} invoices for {total} cents, at ${usage['cost_usd']:.2f}"
    )
    for name, error in result["failures"].items():
        print(f"  {name}: {error[:100]}")


def main(folder: Path, mock: MockAnthropic) -> None:
    for number in range(DOCUMENTS):
        (folder / f"{number:04}.txt").write_text(f"Customer c{number} owes {number} cents.")
    os.environ |= {**mock.env, "PERDURE_STORE": str(folder / "journal.db")}
    with connect(execute=False) as client:
        with daemon(folder) as process:
            client.start("extract", {"folder": str(folder)}, id="invoices")
            print(
                f"killing the daemon with {wait_until_halfway(client)} documents done", flush=True
            )
            process.kill()
        with daemon(folder):
            report(client, "invoices")
            unreadable.clear()  # The cause of the failures is mended.
            before = len(mock.requests)
            report(client, client.retry("invoices"))
            print(f"the retry took {len(mock.requests) - before} model calls, after {before}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, MockAnthropic(script) as mock:
        main(Path(folder), mock)
