"""Each attempt behaves as if it had imported the app itself."""

import gzip
import json
import os
import random
import signal
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from actors import RunParked, UsageError
from actors._journal.core.events import App
from actors._release import VERSION
from supervisor._client.dry_spawner import Replayer, Unchecked
from tests.support.sandbox import alive, until

LEAVE_SOMETHING = [
    "import socket; x = socket.socket()",
    "x = open(__file__)",
    "import logging; x = logging.FileHandler('log')",
    "import sqlite3; x = sqlite3.connect('db')",
    "import mmap; x = mmap.mmap(-1, 10)",
    "import multiprocessing as m; x = m.Lock()",
    "import multiprocessing as m; x = m.Queue()",
    "import asyncio; x = asyncio.new_event_loop()",
    "from concurrent.futures import ThreadPoolExecutor as P; x = P(); x.submit(int).result()",
    "import logging.handlers as h, queue; h.QueueListener(queue.Queue()).start()",
    "import ctypes as c; l = c.CDLL(None)\n"
    "l.pthread_create(c.byref(c.c_long()), None, l.pause, None)",
    "import subprocess; x = subprocess.Popen(['sleep', '99'], env={}, start_new_session=True)",
    "import os; os.system('setsid sleep 99 &')",
    "import signal; signal.alarm(99)",
    "import random; x = random.Random()",
    "import random; random.seed(1)",
    "import random; x = random.random()",
    "import numpy; numpy.random.seed(1)",
    "import random, time; x = random.Random(time.time_ns())",
    "import sqlite3; sqlite3.connect(':memory:').close()",
    "import subprocess; x = subprocess.check_output('true')",
    "x = open('/dev/urandom', 'rb', 0); x.read(1); x.close()",
    "import cryptography",
    "import numpy; x = numpy.random.rand()",
    "import numpy; x = numpy.random.default_rng()",
    "import uuid; x = uuid.uuid4()",
    "import secrets; x = secrets.token_hex()",
    "import os; x = os.getpid()",
    "import tempfile; x = tempfile.TemporaryDirectory(dir='scratch')",
    "import tempfile; x = tempfile.NamedTemporaryFile(dir='scratch')",
    "import atexit; atexit.register(int)",
    "import sqlalchemy as s; x = s.create_engine('sqlite:///db'); x.connect().close()",
    "import weakref; weakref.finalize(weakref, int)",
    "class Lease:\n  def __del__(self): pass\nx = Lease()",
]
LEAVE_NOTHING = [
    "import logging, multiprocessing.pool, secrets, sqlite3, tempfile",
    "import asyncio; asyncio.run(asyncio.sleep(0))",
    "import logging; logging.basicConfig(); logging.warning('hello')",
    "import threading; x = threading.Thread(); x.start(); x.join()",
    "open(__file__).read()",
    "import random; x = random.Random(1)",
    "import numpy as n; x = n.random.default_rng(1); n.ones((300, 300)) @ n.ones((300, 300))",
    "import sqlalchemy.orm",
    "import httpx",
    "from actors.agent import Agent; x = Agent(model='claude-opus-4-7'); import anthropic",
]
JUDGE = """
import json, os, sys
from pathlib import Path
from actors._journal.core.events import App
from actors._spawner import import_plan, import_watch

for number, source in enumerate(json.loads(sys.argv[1])):
    Path(file := os.path.abspath(f"case{number}.py")).write_text(source)
    if os.fork() == 0:
        os.setsid()
        watch = import_watch.Watch(app := App(sys.executable, (), "", file=file))
        with watch.listening():
            import_plan.load(app)
        print(json.dumps(watch.leftover() or watch.own_finalizer()), flush=True)
        import_plan.discard(watch.tag)
        os._exit(0)
    os.wait()
"""


def test_what_an_import_leaves_is_found_and_cleared_away(sandbox):
    (sandbox.folder / "scratch").mkdir()
    cases = LEAVE_SOMETHING + LEAVE_NOTHING
    lines = sandbox.finish(sandbox.python("-c", JUDGE, json.dumps(cases))).stdout.splitlines()
    found = dict(zip(cases, map(json.loads, lines), strict=True))
    assert [case for case in LEAVE_SOMETHING if not found[case]] == []
    assert {case: found[case] for case in LEAVE_NOTHING if found[case]} == {}
    assert not list((sandbox.folder / "scratch").iterdir())
    assert not sandbox.processes()


def install(sandbox, monkeypatch, **modules):
    folder = sandbox.folder / "site-packages"
    folder.mkdir()
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(folder)


def test_attempts_import_for_themselves_all_but_the_clean_libraries(sandbox, monkeypatch):
    install(
        sandbox,
        monkeypatch,
        plain="import os; PID = os.getpid()",
        pooled="""
            import plain
            from concurrent.futures import ThreadPoolExecutor
            pool = ThreadPoolExecutor(1)
            pool.submit(int).result()
        """,
        configured="import os; MODE = os.environ.get('MODE')",
    )
    app = sandbox.app("""
        import random, subprocess, tempfile, uuid
        import pooled, plain
        os.environ["MODE"] = "set by the app"
        import configured
        random.seed(7)
        codes, BOOT = random.Random(), uuid.uuid4().hex
        scratch = tempfile.TemporaryDirectory(prefix="scratch", dir=HERE)
        note(subprocess.Popen(["sleep", "99"], start_new_session=True).pid)
        if (HERE / "broken").exists():
            raise OSError("the database is down")

        @tool
        def look() -> dict:
            own = [codes.random(), BOOT, scratch.name]
            same = [random.random(), pooled.pool.submit(pow, 3, 2).result(), configured.MODE]
            return {"own": own, "same": [*same, plain.PID == os.getppid(), "first edition"]}

        @actor
        async def main(ctx, wait: bool = False):
            seen = await ctx.call(look)
            return await ctx.receive() if wait else seen
    """)
    target = f"{app}:main"
    with sandbox.client() as client:
        first, second = client.run(target), client.run(target)
        same = [random.Random(7).random(), 9, "set by the app", True, "first edition"]
        assert first["same"] == second["same"] == same
        assert not set(first["own"]) & set(second["own"])
        with pytest.raises(UsageError, match="unknown input key 'wat'"):
            client.run(target, {"wat": 1})

        sandbox.open("broken")
        with pytest.raises(RunParked, match="the database is down"):
            client.run(target, id="unlucky")
        assert client.show("unlucky")["reason"] == "blocked"
        assert "the database is down" in client.check()["problems"][0]["detail"]
        (sandbox.folder / "broken").unlink()
        assert client.check() == {"ok": True, "runs": 1, "problems": []}

        app.write_text(app.read_text().replace("first edition", "second edition"))
        assert client.run(target)["same"][-1] == "second edition"
    assert not any(alive(int(pid)) for pid in sandbox.ledger())
    assert not list(sandbox.folder.glob("scratch*"))


def test_a_clean_import_is_shared_and_its_attempts_exit_as_an_interpreter_does(sandbox):
    app = sandbox.app("""
        import atexit, gzip, logging.handlers, threading
        import numpy.random
        from actors._common import limits
        limits.EXIT_S = 1.0
        note("imported")
        kept, log = [], logging.getLogger("app")
        file = logging.FileHandler(HERE / "log", delay=True)
        log.addHandler(logging.handlers.MemoryHandler(100, target=file))

        @tool
        def work(name: str) -> float:
            log.warning(name)
            kept.append(gzip.open(HERE / f"{name}.gz", "wt"))
            kept[0].write(name)
            atexit.register(lambda: note(f"hook {name} {trio.run(trio.sleep, 0)}"))
            if name == "stuck":
                atexit.register(time.sleep, 999)
            late = lambda: (threading.main_thread().join(), note(f"thread {name}"))
            threading.Thread(target=late, daemon=False).start()
            return numpy.random.rand()

        @actor
        async def main(ctx, name: str):
            return await ctx.call(work, name)
    """)
    names = ["quick", "stuck"]
    with sandbox.client() as client:
        assert len({client.run(f"{app}:main", {"name": name}) for name in names}) == 2
    assert sorted((sandbox.folder / "log").read_text().split()) == names
    assert [
        gzip.decompress((sandbox.folder / f"{x}.gz").read_bytes()).decode() for x in names
    ] == names
    hooks, threads = [f"hook {x} None" for x in names], [f"thread {x}" for x in names]
    assert sorted(sandbox.ledger()) == [*hooks, "imported", *threads]


def test_an_import_that_hangs_in_an_attempt_parks_the_run(sandbox):
    app = sandbox.app("""
        held = open(__file__)
        if "." in os.environ["PERDURE_TAG"]:  # Only an attempt's tag has a dot.
            time.sleep(999)

        @actor
        async def main(ctx): ...
    """)
    # The limit must be lowered in the spawner, before the attempt's import begins.
    (sandbox.folder / "sitecustomize.py").write_text(
        "import sys\nif 'actors._spawner.spawner' in str(sys.orig_argv):\n"
        "    from actors._common import limits; limits.IMPORT_S = 1.0\n"
    )
    sandbox.cli(
        "run", f"{app}:main", "--id", "a", env={"PYTHONPATH": str(sandbox.folder)}, code=None
    )
    shown = sandbox.show("a")
    assert (shown["status"], shown["reason"]) == ("parked", "blocked")
    assert "importing it took more than 1 s" in shown["detail"]


def test_sigterm_drains_an_actor_and_spares_its_spawner_but_not_its_children(sandbox):
    app = sandbox.app("""
        import multiprocessing, subprocess

        @tool
        def call() -> list[int]:
            note(f"{os.getpid()} {os.getppid()}")
            hold("gate")
            program = subprocess.Popen(["sleep", "99"])
            fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,))
            fork.start(), fork.terminate(), fork.join(), program.terminate()
            return [os.getpid(), program.wait(), fork.exitcode]

        @tool
        def where() -> list[int]:
            return [os.getpid(), os.getppid()]

        @actor
        async def main(ctx):
            first, *codes = await ctx.call(call)
            for _ in range(1000):  # Quick steps may start before the event loop hears the signal.
                if (now := await ctx.call(where))[0] != first:
                    break
            return codes, now
    """)
    run = sandbox.start("run", f"{app}:main")
    actor, spawner = map(int, until(sandbox.ledger)[0].split())
    for pid in (spawner, actor):
        os.kill(pid, signal.SIGTERM)
    sandbox.open("gate")
    codes, (next_actor, next_spawner) = json.loads(sandbox.finish(run).stdout)
    assert codes == [-signal.SIGTERM] * 2 and len(sandbox.ledger()) == 1
    assert next_actor != actor and next_spawner == spawner


def test_a_file_target_in_a_package_imports_its_neighbours(sandbox):
    (sandbox.folder / "shop/jobs").mkdir(parents=True)
    (sandbox.folder / "shop/__init__.py").write_text("TEA = 3")
    body = "\n@actor\nasync def main(ctx): return TEA"
    relative = sandbox.app("from .. import TEA" + body, "shop/jobs/app.py")
    absolute = sandbox.app("from shop import TEA" + body, "shop/app.py")
    with sandbox.client() as client:
        assert [client.run(f"{app}:main") for app in (relative, absolute)] == [3, 3]


def test_an_interpreter_with_another_release_is_named_with_both_versions(sandbox):
    other = sandbox.folder / "other"  # Like the first release, but without even our entry point.
    (other / "actors").mkdir(parents=True)
    (other / "actors/__init__.py").touch()
    (other / "perdure-0.0.7.dist-info").mkdir()
    (other / "perdure-0.0.7.dist-info/METADATA").write_text("Name: perdure\nVersion: 0.0.7\n")
    python = sandbox.folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{other}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    replayer = Replayer(App(str(python), (), str(sandbox.folder), "app"))
    with pytest.raises(Unchecked, match=f"has Perdure 0.0.7, and the supervisor has {VERSION}"):
        replayer.name_of("main")


def test_the_release_is_the_one_that_is_packaged():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == VERSION
