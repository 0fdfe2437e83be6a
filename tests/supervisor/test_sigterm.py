"""SIGTERM to every process at once, as some platforms send it."""

import pytest

from tests.supervisor.test_serve import APP
from tests.support.sandbox import until

HOST = """
import signal, trio
from supervisor.api import open_supervisor

async def main():
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_supervisor(store="journal.db") as sup:
            await sup.start("app.py:once", {"gate": "g"}, id="r")
            await anext(signals)
            await trio.sleep(0.1)  # So that the signal it sends on leaving is not merged with ours.

trio.run(main)
"""


@pytest.mark.parametrize("kind", ["daemon", "short-lived", "embedded"])
def test_sigterm_to_every_process_lets_a_step_finish(sandbox, kind):
    sandbox.app(APP)
    run = ("app.py:once", "--id", "r", "--input", '{"gate": "g"}')
    if kind == "daemon":
        first = sandbox.start("serve")
        until(lambda: sandbox.pids("supervisor"))
        with sandbox.client() as client:
            client.start(f"{sandbox.folder}/app.py:once", {"gate": "g"}, id="r")
    else:
        first = sandbox.start("run", *run) if kind == "short-lived" else sandbox.python("-c", HOST)
    until(sandbox.ledger)
    for process in reversed(sandbox.processes()):
        process.terminate()
    with pytest.raises(TimeoutError):  # The step holds them all up.
        until(lambda: not sandbox.pids("actor"), timeout_s=0.5)
    sandbox.open("g")
    sandbox.finish(first, None if kind == "short-lived" else 0)
    until(lambda: not sandbox.processes())

    with sandbox.client() as client:
        log = client.log("r")
    assert [event["name"] for event in log if event["kind"] == "step_completed"] == ["effect"]
    assert not any(event["info"].get("died") for event in log)
    assert sandbox.ledger() == ["began g"]
