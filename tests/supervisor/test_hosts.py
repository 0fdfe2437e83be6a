"""The examples that put Perdure inside other process trees, under the real programs."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.lab import until
from tests.test_install import ROOT, pip


def test_a_run_outlives_the_uvicorn_that_submitted_it(lab):
    shutil.copytree(ROOT / "examples/web", lab.folder, dirs_exist_ok=True)
    daemon = lab.start("serve")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}/tallies"

        def uvicorn():
            return lab.python("-m", "uvicorn", "app:app", "--fd", fd, pass_fds=[fd])

        first = uvicorn()
        until(lambda: lab.pids("supervisor"))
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
    assert "Application shutdown complete" in lab.finish(second, None).stderr
    daemon.terminate()
    lab.finish(daemon)


def test_supervisord_restarts_the_daemon_and_stops_it_cleanly(lab):
    """This test needs a package index."""
    theirs = lab.folder / "theirs"  # Its package is named supervisor too, so it is kept apart.
    pip("install", "--no-deps", "--no-compile", "--target", theirs, "supervisor")
    shutil.copy(ROOT / "examples/supervisord/supervisord.conf", lab.folder)
    lab.store = str(lab.folder / ".perdure/journal.db")
    app = lab.app("@actor\nasync def echo(ctx): return await ctx.receive()")
    supervisord = lab.python(
        "-m", "supervisor.supervisord", "-c", lab.folder / "supervisord.conf", cwd=theirs,
        env={"PATH": f"{Path(sys.executable).parent}:{lab.env['PATH']}"}, stdout=subprocess.DEVNULL,
    )  # fmt: skip
    until(lambda: lab.pids("supervisor"))
    with lab.client() as client:
        client.start(f"{app}:echo", id="r")
        lab.kill("supervisor")
        until(lambda: lab.pids("supervisor"))
        client.send("r", "hello")
    until(lambda: lab.show("r")["result"] == "hello")
    supervisord.terminate()
    lab.finish(supervisord)
    assert not lab.processes()
    assert "stopped: perdure (exit status 0)" in (theirs / "supervisord.log").read_text()
