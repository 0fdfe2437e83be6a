"""`@actor(reuse=N)`: which attempts share a process, and what retires one."""

import pytest

from actors import RunFailed, UsageError, actor
from tests.support.project import kill, open_project
from tests.support.sandbox import alive, until

APP = """
import asyncio, atexit, logging.handlers, queue, subprocess, threading
from concurrent.futures import ThreadPoolExecutor

VERSION = "one"
kept = {}

def a_thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()

def a_timer():
    timer = threading.Timer(60, print)
    timer.daemon = True
    timer.start()

def a_busy_pool():
    kept["pool"] = ThreadPoolExecutor()
    kept["pool"].submit(hold, "gate")

def a_child():
    note(subprocess.Popen(["sleep", "60"]).pid)

def an_orphan():
    script = "sleep 60 >/dev/null 2>&1 & echo $!"
    note(int(subprocess.check_output(script, shell=True, start_new_session=True)))

def a_variable():
    os.environ["TENANT"] = "a"

def a_folder():
    os.chdir("/")

def a_batcher():
    threading.Thread(target=queue.Queue().get, args=[True, 60], daemon=True).start()
    time.sleep(0.05)

def an_alarm():
    signal.alarm(60)

def a_umask():
    os.umask(0o177)

def a_stdout():
    sys.stdout = open(os.devnull, "w")

def idle_pools():
    kept["pool"] = ThreadPoolExecutor()
    kept["pool"].submit(int).result()
    threading.Thread(target=queue.Queue().get, daemon=True).start()
    logging.handlers.QueueListener(queue.SimpleQueue()).start()
    subprocess.run(["true"])
    time.sleep(0.05)

def an_exit_hook():
    atexit.register(lambda: (a_child(), note("wound up")))

def a_late_import():
    import late

@tool(idempotent=True)
def leave(what: str) -> int:
    if what:
        globals()[what]()
    print(f"in {current_run().id}.")
    return os.getpid()

@tool(idempotent=True, timeout=0.05)
async def too_slow():
    await trio.sleep_forever()

@tool(idempotent=True)
async def stray_trio():
    trio.lowlevel.spawn_system_task(trio.sleep_forever)

@tool(idempotent=True, asyncio=True)
async def stray_asyncio():
    kept["task"] = asyncio.create_task(asyncio.sleep(60))

@tool(idempotent=True, asyncio=True)
async def stray_timer():
    asyncio.get_running_loop().call_later(60, note, "late")

@tool(idempotent=True)
def blocked():
    note("blocked")
    hold("gate")

@tool(idempotent=True)
def once_blocked():
    until = time.monotonic() + 30
    while not (HERE / "ledger").exists() and time.monotonic() < until:
        time.sleep(0.01)

@actor(reuse=1000)
async def job(ctx, what: str = ""):
    pid = await ctx.call(leave, what if what.startswith(("a_", "an_", "idle")) else "")
    match what:
        case "too_slow" | "stray_trio" | "stray_asyncio" | "stray_timer":
            try:
                await ctx.call(globals()[what])
            except ToolError:
                pass
        case "lost_race":
            await ctx.race(lambda c: c.call(blocked), lambda c: c.call(once_blocked))
        case "raises":
            raise ValueError(pid)
        case "waits":
            await ctx.receive()
        case "pauses":
            await ctx.call(effect, "charged")
            await ctx.call(pause, "gate")
    return pid

@actor(reuse=3)
async def thrice(ctx):
    return await ctx.call(leave, "")

@actor
async def fresh(ctx):
    return await ctx.call(leave, "")

@actor(reuse=9)
async def version(ctx):
    return VERSION

@tool(idempotent=True)
async def echo(text: str) -> list:
    if "reader" not in kept:
        import socket
        near, kept["far"] = socket.socketpair()
        kept["reader"], kept["writer"] = await asyncio.open_connection(sock=near)
    asyncio.get_running_loop().call_later(0.01, kept["far"].send, f"{text}\\n".encode())
    return [os.getpid(), (await kept["reader"].readline()).decode().strip()]

@actor(asyncio=True, reuse=9)
async def pooled(ctx, text: str, strays: bool = False):
    await asyncio.sleep(0.001)
    if strays:
        asyncio.get_running_loop().call_later(60, print)
    return (await asyncio.gather(ctx.call(echo, text)))[0]
"""


def settle(project):
    """Until each process has either become idle or gone."""
    until(lambda: not project.pids("actor"))


def run(project, name, **input):
    result = project.run(name, **input)
    settle(project)
    return result


def test_a_process_serves_as_many_attempts_as_it_may(project):
    pids = [run(project, "thrice") for _ in range(4)]
    assert pids[:3] == [pids[0]] * 3
    assert pids[3] != pids[0]
    assert not alive(pids[0])
    assert run(project, "fresh") != run(project, "fresh")


def test_each_run_has_its_own_output(project):
    runs = []
    for _ in range(2):
        runs.append(project.begin("job"))
        runs[-1].result()
        settle(project)
    assert runs[0].result() == runs[1].result()
    for each in runs:
        assert until(lambda each=each: each.show()["output"]) == f"in {each.id}.\n"


def test_idle_pools_do_not_retire_it(project):
    assert run(project, "job", what="idle_pools") == run(project, "job")


@pytest.mark.parametrize(
    ("what", "why"),
    [
        ("a_thread", "a thread is still running"),
        ("a_timer", "a thread is still running"),
        ("a_busy_pool", "a thread is still running"),
        ("a_child", "a process that it started"),
        ("an_orphan", "a process that it started"),
        ("a_variable", "environment variables"),
        ("a_folder", "working directory"),
        ("a_batcher", "a thread is still running"),
        ("an_alarm", "an alarm"),
        ("a_umask", "umask"),
        ("a_stdout", "sys.stdout"),
        ("stray_timer", "an asyncio task or timer"),
        ("too_slow", "timed out"),
        ("lost_race", "a tool is still running"),
        ("stray_trio", "a trio task"),
        ("stray_asyncio", "an asyncio task"),
    ],
)
def test_anything_unclean_retires_it(project, what, why):
    warm = run(project, "job")
    unclean = project.begin("job", what=what)
    assert unclean.result() == warm
    until(lambda: why in unclean.show()["output"])
    project.open("gate")
    until(lambda: not alive(warm))
    until(lambda: not any(alive(int(line)) for line in project.ledger() if line.isdigit()))


def test_an_orphan_of_the_first_attempt_is_noticed_too(project):
    with project.client(user="first") as client:
        pid = client.run(f"{project.folder}/app.py:job", {"what": "an_orphan"}, id="orphan")
        until(lambda: "a process that it started" in client.show("orphan")["output"])
        until(lambda: not (alive(pid) or alive(int(project.ledger()[0]))))


def test_a_run_that_fails_or_waits_retires_it(project):
    warm = run(project, "job")
    with pytest.raises(RunFailed, match=str(warm)):
        project.run("job", what="raises")
    until(lambda: not alive(warm))

    warm = run(project, "job")
    waiting = project.begin("job", what="waits")
    until(lambda: not alive(warm))
    project.api.send(waiting.id, "go")
    assert waiting.result() == warm
    settle(project)


def test_it_is_shared_with_no_other_user_environment_or_memory_limit(project, monkeypatch):
    target, warm = f"{project.folder}/app.py:job", run(project, "job")
    with project.client(user="other") as other:
        assert other.run(target) != warm
    with monkeypatch.context() as patch:
        patch.setenv("TENANT", "b")
        assert run(project, "job") != warm
    assert run(project, "job") == warm
    assert project.api.run(target, max_memory="1GB") != warm
    settle(project)


def test_a_kill_of_a_reused_or_idle_process_costs_nothing(project):
    warm = run(project, "job")
    paused = project.begin("job", what="pauses")
    project.noted("at gate")
    assert paused.show()["pid"] == warm
    paused.kill()
    project.open("gate")
    assert paused.result() == warm
    assert project.ledger().count("charged") == 1
    settle(project)

    for pid in project.pids("idle"):
        kill(pid)
    after = project.begin("job")
    after.result()
    assert len(after.events("attempt_started")) == 1
    settle(project)


def test_it_outlives_the_journal(project):
    warm = run(project, "job")
    project.kill("journal")
    assert run(project, "job") == warm


def test_an_asyncio_body_keeps_its_loop_and_so_its_connections(project):
    pid, said = run(project, "pooled", text="a")
    assert said == "a"
    assert run(project, "pooled", text="b") == [pid, "b"]
    assert run(project, "pooled", text="c", strays=True) == [pid, "c"]
    assert not alive(pid)


def test_edited_code_retires_it_and_closing_runs_its_exit_hooks(tmp_path):
    with open_project(tmp_path, APP) as project:
        (tmp_path / "late.py").write_text("x = 1")
        warm = run(project, "job", what="a_late_import")
        assert run(project, "job") == warm
        (tmp_path / "late.py").write_text("x = 2")
        assert run(project, "job") != warm

        assert run(project, "version") == "one"
        project.app(APP.replace('"one"', '"two"'))
        assert run(project, "version") == "two"

        run(project, "job", what="an_exit_hook")
        assert project.ledger() == []
        project.api.close()
        child, said = project.ledger()
        assert said == "wound up"
        assert not alive(int(child))


def test_few_processes_wait_and_not_for_long(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from actors._common import limits\nlimits.IDLE_PROCESSES, limits.IDLE_PROCESS_S = 1, 1.0\n"
    )
    with open_project(tmp_path, APP, {"PYTHONPATH": str(tmp_path)}) as project:
        first, second = run(project, "job"), run(project, "thrice")
        assert first not in project.pids("idle")
        until(lambda: not (alive(first) or alive(second)), timeout_s=30)


@pytest.mark.parametrize("reuse", [0, True, 1.5, "9", None])
def test_reuse_must_be_a_count(reuse):
    async def job(ctx): ...

    with pytest.raises(UsageError, match="whole number from 1"):
        actor(reuse=reuse)(job)
