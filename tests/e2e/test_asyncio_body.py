"""Asyncio bodies in real processes."""

import os
import signal

from tests.support.sandbox import until

APP = """
import asyncio

async def serve_echo():
    async def echo(reader, writer):
        writer.write((await reader.readline()).upper())
        await writer.drain()
        writer.close()

    return await asyncio.start_server(echo, "127.0.0.1", 0)

@tool
async def shout(word: str) -> str:
    note(word)
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PORT"]))
    writer.write(f"{word}\\n".encode())
    return (await reader.readline()).decode().strip()

@tool(idempotent=True)
async def shell() -> str:
    process = await asyncio.create_subprocess_exec("echo", "hi", stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode().strip()

@tool(idempotent=True)
async def gate(name: str) -> None:
    note(f"{name} {os.getpid()}")
    await asyncio.to_thread(hold, name)

@actor(asyncio=True)
async def main(ctx):
    async with await serve_echo() as server:
        os.environ["PORT"] = str(server.sockets[0].getsockname()[1])
        said = await asyncio.gather(ctx.call(shout, "a"), ctx.call(shout, "b"), ctx.call(shell))
        try:
            await asyncio.wait_for(ctx.sleep(1000), 0.2)
        except TimeoutError:
            said.append("timed out")
        await ctx.call(gate, "go")
        return said

@actor(asyncio=True)
async def pooled(ctx):
    async with await serve_echo():
        return await ctx.receive()
"""


def test_a_killed_body_with_sockets_threads_and_subprocesses_repeats_nothing(sandbox):
    app = sandbox.app(APP)
    process = sandbox.start("run", f"{app}:main", "--id", "r", "--json")
    (line,) = until(lambda: [line for line in sandbox.ledger() if line.startswith("go")])
    os.kill(int(line.split()[1]), signal.SIGKILL)
    until(lambda: len(sandbox.ledger()) == 4)
    assert "ok" in sandbox.cli("check").stdout
    sandbox.open("go")
    sandbox.finish(process)
    assert sandbox.show("r")["result"] == ["A", "B", "hi", "timed out"]
    assert sorted(sandbox.ledger()[:2]) == ["a", "b"]


def test_an_idle_connection_keeps_no_process(sandbox):
    with sandbox.client() as client:
        id = client.start(f"{sandbox.app(APP)}:pooled")
        process = sandbox.start("wait", id)
        until(lambda: client.show(id)["status"] == "waiting")
        client.send(id, "hello")
    assert "hello" in sandbox.finish(process).stdout
