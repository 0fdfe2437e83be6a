"""The daemon as a process: its start, signals, reloads and end."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from actors import UsageError
from tests.support.sandbox import alive, until

APP = """
@tool
def effect(gate: str) -> str:
    note(f"began {gate}")
    hold(gate)
    return gate

@actor
async def once(ctx, gate: str):
    await ctx.call(effect, gate)
    return await ctx.receive()

@tool(idempotent=True)
def variable(name: str):
    return os.environ.get(name)

@actor
async def look(ctx, name: str):
    return ["v1", await ctx.call(variable, name)]
"""


class Daemon:
    def __init__(self, sandbox, *args, **options):
        self.path = sandbox.folder / f"daemon{len(sandbox._started)}.log"
        with open(self.path, "w") as log:
            self.process = sandbox.start("serve", *args, stderr=log, **options)
        self.pid = self.process.pid

    def events(self, kind):
        lines = self.path.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def ready(self):
        until(lambda: self.process.poll() is not None or self.events("ready"))
        assert self.process.poll() is None
        return self


def test_sigterm_lets_a_step_finish_and_the_next_daemon_resumes_the_run(sandbox):
    app = sandbox.app(APP)
    first = Daemon(sandbox).ready()
    assert sandbox.pids("supervisor") == [first.pid]
    for private in (f"{sandbox.store}.run", f"{sandbox.store}.run/control.sock"):
        assert stat.S_IMODE(os.stat(private).st_mode) & 0o077 == 0
    assert "already serving" in sandbox.cli("serve", code=2).stderr
    with sandbox.client() as client:
        client.start(f"{app}:once", {"gate": "g"}, id="r")
    until(sandbox.ledger)
    first.process.terminate()
    until(lambda: first.events("stopping"))
    sandbox.open("g")
    sandbox.finish(first.process)
    assert not sandbox.processes()
    assert not sandbox.show("r")["in_doubt"]

    second = Daemon(sandbox).ready()
    with sandbox.client() as client:
        client.send("r", "secret")
    until(lambda: sandbox.show("r")["status"] == "completed")
    assert sandbox.json("stop") == {"stopped": True}
    assert not sandbox.processes()
    sandbox.finish(second.process)
    assert sandbox.ledger() == ["began g"]
    assert [each["status"] for each in second.events("run")][-2:] == ["running", "completed"]
    assert "secret" not in second.path.read_text()


def test_a_second_signal_ends_the_drain_at_once(sandbox):
    daemon = Daemon(sandbox).ready()
    with sandbox.client() as client:
        client.start(f"{sandbox.app(APP)}:once", {"gate": "never"}, id="r")
    until(sandbox.ledger)
    daemon.process.send_signal(signal.SIGINT)
    until(lambda: daemon.events("stopping"))
    daemon.process.send_signal(signal.SIGINT)
    sandbox.finish(daemon.process, 130)
    until(lambda: not sandbox.processes())


def test_a_waiting_client_keeps_its_run_as_daemons_come_and_go(sandbox):
    app = sandbox.app(APP)
    with ThreadPoolExecutor() as pool, sandbox.client() as client:
        result = pool.submit(client.run, f"{app}:once", {"gate": "g"}, id="r")
        until(sandbox.ledger)
        (short_lived,) = sandbox.pids("supervisor")
        assert client.stop() is False and alive(short_lived)

        first = Daemon(sandbox)
        until(lambda: first.events("taking_over"))
        sandbox.open("g")
        first.ready()
        until(lambda: client._session.daemon)
        assert sandbox.pids("supervisor") == [first.pid]

        first.process.kill()
        until(lambda: sandbox.pids("supervisor") not in ([], [first.pid]))
        second = Daemon(sandbox).ready()
        assert sandbox.pids("supervisor") == [second.pid]
        assert client.stop() is True and not alive(second.pid)
        client.send("r", "done")
        assert result.result(60) == "done"
    assert sandbox.ledger() == ["began g"]


def test_reload_takes_new_code_and_environment_and_refuses_a_bad_file(sandbox):
    app, config, env = sandbox.app(APP), sandbox.folder / "perdure.toml", sandbox.folder / "env"
    config.write_text('env_file = "env"')
    env.write_text("COLOUR=red")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, sandbox.client() as client:
        name = sandbox.env[sandbox.MARK]
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        daemon = Daemon(sandbox, env={"NOTIFY_SOCKET": f"@{name}"})
        assert systemd.recv(100) == b"READY=1"
        assert client.run(f"{app}:look", {"name": "NOTIFY_SOCKET"}) == ["v1", None]

        env.write_text("COLOUR=blue")
        config.write_text('env_file = "env"\nmax_actor = 3')
        with pytest.raises(UsageError, match=r"(?s)max_actors.*keeps its old configuration"):
            client.reload()
        assert client.run(f"{app}:look", {"name": "COLOUR"}) == ["v1", "red"]

        config.write_text('env_file = "env"')
        sandbox.app(APP.replace("v1", "second"))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.events("reloaded"))
        assert client.run(f"{app}:look", {"name": "COLOUR"}) == ["second", "blue"]
        client.stop()
        told = [systemd.recv(100).split() for _ in range(5)]
    assert [each[0] for each in told] == [b"RELOADING=1", b"READY=1"] * 2 + [b"STOPPING=1"]
    assert told[0][1].startswith(b"MONOTONIC_USEC=")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_turned_away_even_if_the_modes_let_them_in(sandbox):
    Daemon(sandbox).ready()
    folder = f"{sandbox.store}.run"
    for path in (folder, f"{folder}/control.sock"):
        os.chmod(path, 0o777)
    code = """if True:
        import os, socket
        for uid in (0, 65534):
            os.setuid(uid)
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect("control.sock")
                print("greeted" if connection.recv(1) else "dropped")
    """
    assert sandbox.finish(sandbox.python("-c", code, cwd=folder)).stdout.split() == [
        "greeted",
        "dropped",
    ]
    with sandbox.client() as client:
        client.stop()


def test_a_target_that_cannot_be_imported_is_refused_before_any_run_starts(sandbox):
    with sandbox.client() as client:
        client.start(f"{sandbox.app(APP)}:look", {"name": "HOME"}, id="r")
    (sandbox.folder / "perdure.toml").write_text(
        '[[tree.children]]\nname = "a"\ntarget = "app.py:lok"'
    )
    assert "tree.children[0].target" in sandbox.cli("serve", code=2).stderr.splitlines()[-1]
    assert sandbox.show("r")["attempt"] == 0


def test_with_no_daemon_stop_and_reload_start_nothing(sandbox):
    with sandbox.client() as client:
        assert client.stop() is False
    assert "no daemon is serving" in sandbox.cli("reload", code=2).stderr
    assert os.listdir(sandbox.folder) == []


def test_serve_refuses_memory_and_a_missing_file(sandbox):
    assert "memory store" in sandbox.cli("serve", "--store", "memory", code=2).stderr
    assert "cannot read" in sandbox.cli("serve", "--config", "absent.toml", code=2).stderr
    assert os.listdir(sandbox.folder) == []


def test_a_log_that_nobody_reads_costs_lines_and_does_not_block(sandbox):
    code = """if True:
        from supervisor._control.log import log
        for _ in range(100):
            log("flood", text="é" * 10_000)
        print(flush=True), input()
        log("last")
    """
    process = sandbox.python("-c", code, stdin=subprocess.PIPE)
    process.stdout.readline()
    kept = [json.loads(line) for line in os.read(process.stderr.fileno(), 1 << 20).splitlines()]
    assert json.loads(process.communicate("\n")[1])["lines_dropped"] == 100 - len(kept) > 0


def test_as_pid_1_it_reaps_orphans_forwards_sigterm_and_counts_it_once(sandbox):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run(" ".join([*unshare, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("this machine does not allow pid namespaces")
    app = sandbox.app("""
        import subprocess

        @tool
        def orphan():
            subprocess.run("sleep 600 &", shell=True)
            note("orphaned")
            hold("end")

        @actor
        async def main(ctx):
            await ctx.call(orphan)
    """)
    command = [*unshare, sys.executable, "-m", "supervisor", "serve", "--store", sandbox.store]
    with open(log := sandbox.folder / "log", "w") as output:
        outer = subprocess.Popen(command, env=sandbox.env, cwd=sandbox.folder, stderr=output)
    sandbox._started.append(outer)
    until(lambda: sandbox.pids("supervisor"))
    (init,) = psutil.Process(outer.pid).children()
    (daemon,) = init.children()
    with sandbox.client() as client:
        client.start(f"{app}:main", id="r")
        until(sandbox.ledger)
        (orphan,) = until(lambda: [each for each in init.children() if each.name() == "sleep"])
        orphan.kill()
        until(lambda: not psutil.pid_exists(orphan.pid))  # A zombie would still exist.
        init.terminate()
        until(lambda: '"stopping"' in log.read_text())
        daemon.terminate()  # As when every process is sent one.
        sandbox.open("end")
        sandbox.finish(outer)
        assert "step_completed" in [event["kind"] for event in client.log("r")]


def test_a_death_is_logged_and_an_exit_that_outruns_its_large_result_is_not(sandbox):
    app = sandbox.app("""
        @tool(idempotent=True)
        def text(size: int) -> str:
            if not (HERE / "ledger").exists():
                note("died")
                os._exit(3)
            return "x" * size

        @actor
        async def large(ctx, size: int) -> str:
            return await ctx.call(text, size)
    """)
    daemon, size = Daemon(sandbox).ready(), (64 << 20) - 100
    with sandbox.client() as client:
        assert len(client.run(f"{app}:large", {"size": size})) == size
        client.stop()
    assert [each["cause"] for each in daemon.events("actor_died")] == ["exited with code 3"]
