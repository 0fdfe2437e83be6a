import random
import time

from chaos._faults.machine import _surviving, open_machine
from tests.support.sandbox import until

APP = """
@tool(idempotent=True)
def clock(gate: str) -> float:
    note(gate)
    hold(gate)
    return time.time()

@actor
async def main(ctx) -> float:
    return await ctx.call(clock, "gate")
"""


def test_a_run_waits_out_each_disk_fault_and_sees_the_clock_jump(sandbox):
    app = sandbox.app(APP)
    store = sandbox.folder / "journal.db"
    with (
        open_machine(sandbox.folder / "machine", store, power_loss=True) as machine,
        sandbox.client() as client,
    ):
        client.start(f"{app}:main", id="run")
        waiting = client._ask(next(client._commands.wait("run")))
        until(sandbox.ledger)
        machine.jump_clock(86_400)
        for state, word in (
            ("full", "is full"),
            ("write_error", "I/O"),
            ("full", "is full"),
            ("sync_error", "I/O"),
        ):
            machine.set_disk(state)
            sandbox.open("gate")
            until(lambda word=word: word in (client.show("run")["stalled"] or ""))
        assert machine.attached and not waiting.done()
        machine.set_disk("well")
        assert client.wait("run") > time.time() + 80_000
    assert sandbox.ledger() == ["gate"]


def test_a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest():
    synced, written = b"a" * 8192, b"a" * 4096 + b"b" * 8192
    assert _surviving(synced, written, 0.0, random.Random(0)) == (synced, 2)
    assert _surviving(synced, written, 1.0, random.Random(0)) == (written, 0)
