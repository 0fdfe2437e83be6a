"""A supervisor inside a trio program, and clients inside asyncio and trio."""

import asyncio
import inspect
import os
import signal
import subprocess
import threading

import anyio
import psutil
import pytest
import trio

from actors import PerdureError, UsageError
from supervisor.api import AsyncClient, Client, RunCancelled, connect_async, open_supervisor
from supervisor.tree import Program, Supervisor
from tests.support.sandbox import alive, until

APP = """
@tool
def effect():
    note("began")
    hold("gate")

@actor
async def echo(ctx):
    return await ctx.receive()

@actor
async def slow(ctx):
    await ctx.call(effect)
"""


async def eventually(condition):
    return await trio.to_thread.run_sync(until, condition)


def test_the_async_client_has_every_verb_of_the_blocking_one():
    def verbs(kind):
        names = [name for name in vars(kind) if not name.startswith("_") and "close" not in name]
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert verbs(AsyncClient) == verbs(Client)


def test_importing_the_api_loads_no_event_loop(sandbox):
    code = "import sys, supervisor.api; print({'trio', 'asyncio'} & set(sys.modules))"
    assert sandbox.finish(sandbox.python("-c", code)).stdout == "set()\n"


@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run], ids=["aio", "trio"])
def test_waiting_calls_take_no_thread_and_can_be_cancelled(sandbox, run):
    echo, results = f"{sandbox.app(APP)}:echo", []

    async def main():
        async def wait():
            results.append(await client.wait("r"))

        async def follow():
            results.append([event["kind"] async for event in client.follow("r")][-1])

        async with connect_async(sandbox.store) as client, anyio.create_task_group() as tasks:
            await client.start(echo, id="r")
            threads = threading.active_count()
            for _ in range(200):
                tasks.start_soon(wait)
            with anyio.move_on_after(0.05) as scope:
                await client.wait("r")
            with pytest.raises(TimeoutError, match="has not finished"):
                await client.wait("r", timeout=0.05)
            assert scope.cancelled_caught and threading.active_count() <= threads
            assert len(client._client._session._pending) == 200
            tasks.start_soon(follow)
            await client.send("r", "hello")
            await wait()
            await client.cancel(await client.start(echo, id="c"))
            with pytest.raises(RunCancelled):
                await client.wait("c")
            assert [each["id"] for each in await client.list()] == ["r", "c"]
            while len(results) < 202:
                await anyio.sleep(0.01)

    run(main)
    assert sorted(results) == ["hello"] * 201 + ["run_completed"]


async def test_it_is_restarted_and_leaves_the_host_as_it_was(sandbox):
    app = sandbox.app(APP)
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)
    handlers = [signal.getsignal(number) for number in signals]
    descriptors = psutil.Process().num_fds()
    other = subprocess.Popen(["sh", "-c", "exit 7"])
    tree = Supervisor("root", [Program(name="nap", command=["sleep", "600"])])
    with pytest.raises(KeyError):  # The host's own, and not in a group.
        async with open_supervisor(sandbox.store, tree=tree) as sup:
            assert [signal.getsignal(number) for number in signals] == handlers
            with pytest.raises(PerdureError, match="already serving"):
                async with open_supervisor(sandbox.store):
                    pass
            await sup.start(f"{app}:echo", id="r")
            (nap,) = sandbox.pids("child")
            sandbox.kill("supervisor")
            await sup.send("r", 1)
            assert await sup.wait("r") == 1
            await eventually(lambda: sandbox.pids("child") and not alive(nap))
            raise KeyError
    assert not sandbox.processes()
    assert other.wait() == 7
    assert psutil.Process().num_fds() <= descriptors


async def test_cancelling_the_host_drains_and_reload_reads_the_file_again(sandbox):
    config = sandbox.folder / "perdure.toml"
    config.write_text("")
    with trio.CancelScope() as scope:
        async with open_supervisor(sandbox.store, config=config) as sup:
            config.write_text("nonsense = 1")
            with pytest.raises(UsageError, match="nonsense"):
                await sup.reload()
            await sup.start(f"{sandbox.app(APP)}:slow", id="r")
            await eventually(sandbox.ledger)
            log = sandbox.folder / "journal.db.run/supervisor.log"
            opener = threading.Thread(
                target=lambda: until(lambda: "stopping" in log.read_text()) and sandbox.open("gate")
            )
            opener.start()
            scope.cancel()
            await trio.sleep_forever()
    opener.join()
    assert not sandbox.processes()
    assert not sandbox.show("r")["in_doubt"]


async def test_a_tree_that_gives_up_raises_in_the_host(sandbox):
    tree = Supervisor("root", [Program(name="doomed", command=["false"])], intensity=0)
    with pytest.raises(PerdureError, match="doomed"):
        async with open_supervisor("memory", tree=tree):
            await trio.sleep_forever()
    assert not sandbox.processes()


def test_nothing_is_left_when_the_host_is_killed(sandbox):
    sandbox.app(APP)
    script = sandbox.app(
        """
        from supervisor.api import open_supervisor
        from supervisor.tree import Program, Supervisor

        async def main():
            tree = Supervisor('root', [Program(name="nap", command=["sleep", "600"])])
            async with open_supervisor("memory", tree=tree) as sup:
                if (fork := os.fork()) == 0:  # It holds all the host's descriptors.
                    hold("end")
                    os._exit(0)
                print(fork, flush=True)
                await sup.run("app.py:slow")

        trio.run(main)
        """,
        "host.py",
    )
    (temporary := sandbox.folder / "tmp").mkdir()
    host = sandbox.python(script, env={"TMPDIR": str(temporary)})
    fork = int(host.stdout.readline())
    until(sandbox.ledger)
    assert os.listdir(temporary)
    host.kill()
    until(lambda: [each.pid for each in sandbox.processes()] == [fork])
    sandbox.open("end")
    assert os.listdir(temporary) == []
