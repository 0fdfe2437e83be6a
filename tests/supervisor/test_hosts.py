"""The examples that put Perdure inside other process trees, under the real programs."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.sandbox import until
from tests.test_install import ROOT, pip


def test_a_run_outlives_the_uvicorn_that_submitted_it(sandbox):
    shutil.copytree(ROOT / "examples/web", sandbox.folder, dirs_exist_ok=True)
    daemon = sandbox.start("serve")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}/tallies"

        def uvicorn():
            return sandbox.python("-m", "uvicorn", "app:app", "--fd", fd, pass_fds=[fd])

        first = uvicorn()
        until(lambda: sandbox.pids("supervisor"))
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as web:
            job = {"texts": ["to be or", "not to be", "to"], "delay_s": 0.5}
            assert [web.put("a", json=job).status_code for _ in range(2)] == [202, 202]
            assert web.put("a", json={"texts": []}).status_code == 400
            assert web.get("b").status_code == 404
        first.kill()
        first.wait()
        second = uvicorn()
        answer = httpx.get(f"{url}/a", timeout=60, trust_env=False)
    assert answer.json() == {"result": {"to": 3, "be": 2, "or": 1}}
    second.terminate()
    assert "Application shutdown complete" in sandbox.finish(second, None).stderr
    daemon.terminate()
    sandbox.finish(daemon)


def test_supervisord_restarts_the_daemon_and_stops_it_cleanly(sandbox):
    """This test needs a package index."""
    theirs = sandbox.folder / "theirs"  # Its package is named supervisor too, so it is kept apart.
    pip("install", "--no-deps", "--no-compile", "--target", theirs, "supervisor")
    shutil.copy(ROOT / "examples/supervisord/supervisord.conf", sandbox.folder)
    sandbox.store = str(sandbox.folder / ".perdure/journal.db")
    app = sandbox.app("@actor\nasync def echo(ctx): return await ctx.receive()")
    supervisord = sandbox.python(
        "-m", "supervisor.supervisord", "-c", sandbox.folder / "supervisord.conf", cwd=theirs,
        env={"PATH": f"{Path(sys.executable).parent}:{sandbox.env['PATH']}"}, stdout=subprocess.DEVNULL,
    )  # fmt: skip
    until(lambda: sandbox.pids("supervisor"))
    with sandbox.client() as client:
        client.start(f"{app}:echo", id="r")
        sandbox.kill("supervisor")
        until(lambda: sandbox.pids("supervisor"))
        client.send("r", "hello")
    until(lambda: sandbox.show("r")["result"] == "hello")
    supervisord.terminate()
    sandbox.finish(supervisord)
    assert not sandbox.processes()
    assert "stopped: perdure (exit status 0)" in (theirs / "supervisord.log").read_text()
