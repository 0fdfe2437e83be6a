"""Trees and schedules under a real daemon."""

import datetime as dt
import itertools
import json
import os
import signal
import sys
import time

import pytest

from tests.support.sandbox import Sandbox, alive, until

APP = """
def recorded(line: str):
    return Done(None) if line in (HERE / "ledger").read_text().splitlines() else None

@tool(reconcile=recorded)
def record(line: str) -> None:
    note(line)

@actor
async def counter(ctx: Context) -> int:
    total = 0
    while (message := await ctx.receive()) != "finish":
        if message == "fail":
            raise ValueError("told to")
        if message == "hold":
            await ctx.call(wait_for_gate, ctx.id)
        elif message == "ask":
            await ctx.call(risky)
        else:
            total += message
            await ctx.call(record, f"{ctx.id} {total}")
    return total

@tool(idempotent=True)
def wait_for_gate(id: str) -> None:
    note(f"{id} holds")
    hold(f"gate-{id}")

@tool(approval=True)
def risky() -> None: ...

@actor
async def tick(ctx: Context) -> None:
    await ctx.call(record, ctx.id)
"""

# It says when it is up and when it is asked to stop, and exits normally on SIGUSR1.
POLITE = """\
trap 'echo "stop $0" >> ledger; exit 1' TERM; trap 'exit 0' USR1
sleep 600 & echo "up $0 $$" >> ledger; wait"""


def program(name, script=POLITE, **keys):
    return {"name": name, "command": ["sh", "-c", script, name], **keys}


def actor(name, **keys):
    return {"name": name, "target": "app.py:counter", **keys}


def supervisor(name, *children, **keys):
    return {"name": name, "children": list(children), "backoff": 0, **keys}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Daemon:
    def __init__(self, sandbox, **config):
        self.sandbox = sandbox
        sandbox.app(APP)
        self.write(**config)

    def write(self, **config):
        text = "".join(f"{key} = {toml(value)}\n" for key, value in config.items())
        (self.sandbox.folder / "perdure.toml").write_text(text)

    def launch(self):
        with open(self.sandbox.folder / "log", "w") as log:
            config = self.sandbox.folder / "perdure.toml"
            self.process = self.sandbox.start(
                "serve", "--config", config, stderr=log, stdout=log, cwd="/"
            )
        return self.process

    def __enter__(self):
        self.launch()
        until(lambda: self.events("ready") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.sandbox.folder / "log").read_text()

    def events(self, *kinds):
        lines = [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] in kinds]

    def story(self, prefix=""):
        """Such as "+a +b !a -b +a +b": starts, exits, and stops."""
        signs = {"child_started": "+", "child_exited": "!", "child_stopped": "-"}
        ours = [event for event in self.events(*signs) if event["child"].startswith(prefix)]
        return " ".join(signs[each["event"]] + each["child"].removeprefix(prefix) for each in ours)

    def lives(self, name):
        return [
            int(line.split()[2]) for line in self.sandbox.ledger() if line.startswith(f"up {name} ")
        ]

    def pid(self, name, life=1):
        return until(lambda: self.lives(name)[life - 1 :])[0]

    def reload(self, **config):
        self.write(**config)
        before = len(self.events("reloaded", "reload_refused"))
        self.process.send_signal(signal.SIGHUP)
        return until(lambda: self.events("reloaded", "reload_refused")[before:])[0]


# Of children a, b and c, b has the restart type. It crashes, it ends, or a crashes beside it.
BLOWS = {
    "crash": ("b", signal.SIGKILL),
    "end": ("b", signal.SIGUSR1),
    "beside": ("a", signal.SIGKILL),
}
STORIES = {
    ("one_for_one", "permanent"): ("!b +b", "!b +b", "!a +a"),
    ("one_for_one", "transient"): ("!b +b", "!b", "!a +a"),
    ("one_for_one", "temporary"): ("!b", "!b", "!a +a"),
    ("rest_for_one", "permanent"): ("!b -c +b +c", "!b -c +b +c", "!a -c -b +a +b +c"),
    ("rest_for_one", "transient"): ("!b -c +b +c", "!b", "!a -c -b +a +b +c"),
    ("rest_for_one", "temporary"): ("!b", "!b", "!a -c -b +a +c"),
    ("one_for_all", "permanent"): ("!b -c -a +a +b +c", "!b -c -a +a +b +c", "!a -c -b +a +b +c"),
    ("one_for_all", "transient"): ("!b -c -a +a +b +c", "!b", "!a -c -b +a +b +c"),
    ("one_for_all", "temporary"): ("!b", "!b", "!a -c -b +a +c"),
}


def test_each_strategy_with_each_restart_type_and_the_order_of_start_and_shutdown(sandbox):
    groups, expected = [], {}
    for (strategy, restart), stories in STORIES.items():
        for blow, story in zip(BLOWS, stories, strict=True):
            at = f"{strategy}.{restart}.{blow}."
            trio = program(at + "a"), program(at + "b", restart=restart), program(at + "c")
            groups.append(supervisor(at[:-1], *trio, strategy=strategy))
            expected[at] = f"+a +b +c {story}"
    names = [child["name"] for group in groups for child in group["children"]]
    with Daemon(sandbox, tree=supervisor("root", *groups)) as daemon:
        assert [event["child"] for event in daemon.events("child_started")] == names
        until(lambda: len(sandbox.ledger()) == len(names))
        for at in expected:
            victim, how = BLOWS[at.split(".")[2]]
            os.kill(daemon.pid(at + victim), how)
        starts = " ".join(expected.values()).count("+")
        until(lambda: sum(line.startswith("up") for line in sandbox.ledger()) >= starts)
        until(lambda: len(daemon.events("child_exited")) >= len(expected))
        assert {at: daemon.story(at) for at in expected} == expected
        left = [name for name in names if alive(daemon.lives(name)[-1])]
        assert set(sandbox.pids("child")) == {daemon.lives(name)[-1] for name in left}
        before = len(sandbox.ledger())
    assert sandbox.ledger()[before:] == [f"stop {name}" for name in reversed(left)]
    assert daemon.process.returncode == 0


def test_giving_up_escalates_until_the_daemon_exits(sandbox):
    inner = supervisor("inner", program("bad", "exit 7"), intensity=2, backoff=0.01)
    daemon = Daemon(sandbox, tree=supervisor("root", program("good"), inner, intensity=1))
    assert daemon.launch().wait(60) not in (0, 2)
    round = "+bad !bad +bad !bad +bad !bad !inner"
    assert daemon.story() == f"+good {round} {round} -good"
    assert "'bad': exited with code 7" in daemon.log()


def test_a_program_is_never_alive_twice_and_dies_with_its_descendants(sandbox):
    (sandbox.folder / "stubborn.py").write_text(
        "import os, signal, time\n"
        "os.closerange(3, 256)\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "name = 'stubborn' if os.fork() else os.setsid() or 'escaped'\n"
        "with open('ledger', 'a') as ledger: ledger.write(f'up {name} {os.getpid()}\\n')\n"
        "time.sleep(600)\n"
    )
    stubborn = {"name": "it", "command": [sys.executable, "-S", "stubborn.py"], "shutdown": 0.05}
    daemon = Daemon(sandbox, tree=supervisor("root", stubborn))
    with daemon:
        escaped = daemon.pid("escaped")
        os.kill(daemon.pid("stubborn"), signal.SIGKILL)
        second = daemon.pid("stubborn", 2)
        assert not alive(escaped)
        escaped = daemon.pid("escaped", 2)
        daemon.kill()
        until(lambda: not alive(second))
    with daemon:
        last = daemon.pid("stubborn", 3), daemon.pid("escaped", 3)
        assert not alive(escaped)
    assert not any(map(alive, last))


def test_a_reload_touches_only_what_changed_and_a_wrong_one_nothing(sandbox):
    def tree(*children):
        return supervisor("root", program("same"), supervisor("inner", *children))

    said = program("said", 'echo "$A $B" >> ledger', env={"B": "b  *"}, restart="transient")
    (sandbox.folder / ".env").write_text("A=1")
    with Daemon(
        sandbox, env_file=".env", tree=tree(program("gone"), program("edit"), said)
    ) as daemon:
        until(lambda: "!said" in daemon.story())
        refusal = daemon.reload(tree=tree({"name": "new", "command": ["no-such-program"]}))
        assert "tree.children[1].children[0].command: found no executable" in refusal["cause"]
        after = tree(program("edit", shutdown=9), said, program("new"))
        daemon.reload(env_file=".env", tree=after)
        assert daemon.story() == "+same +gone +edit +said !said -edit -gone +edit +new"
        assert "1 b  *" in sandbox.ledger()
        daemon.pid("same")
        (sandbox.folder / ".env").write_text("A=2")
        daemon.reload(env_file=".env", tree=after)
        assert alive(daemon.pid("same", 2))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"target": "app.py:countr"}, "tree.children[1].target: "),
        ({"input": {"x": 1}}, "tree.children[1].input: unknown input key 'x'"),
    ],
)
def test_an_actor_that_cannot_start_is_refused_before_anything_starts(sandbox, wrong, message):
    daemon = Daemon(sandbox, tree=supervisor("root", program("first"), actor("second", **wrong)))
    assert daemon.launch().wait(60) == 2
    assert message in daemon.log() and not daemon.story() and not sandbox.ledger()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("tree"))
    kin = actor("victim"), actor("bystander"), actor("extra", restart="temporary")
    tree = supervisor(
        "root", actor("phoenix"), actor("asker"), actor("brief", restart="temporary"),
        supervisor("group", *kin, strategy="one_for_all"), intensity=100,
    )  # fmt: skip
    with Daemon(sandbox, tree=tree) as daemon, sandbox.client() as daemon.api:
        yield daemon
    sandbox.close()


def count(daemon, name, amount, line):
    daemon.api.send(name, amount)
    until(lambda: line in daemon.sandbox.ledger())


def reaches(daemon, id, status):
    return until(lambda: (daemon.sandbox.show(id) or {}).get("status") == status)


def crash(daemon, name):
    daemon.api.send(name, "hold")
    until(lambda: f"{name} holds" in daemon.sandbox.ledger())
    pid = daemon.sandbox.show(name)["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    daemon.sandbox.open(f"gate-{name}")


def started(daemon, id):
    until(lambda: any(event.get("run") == id for event in daemon.events("child_started")))


def test_a_crashed_actor_and_its_bystander_keep_their_state(shared):
    count(shared, "victim", 1, "victim 1")
    count(shared, "bystander", 5, "bystander 5")
    crash(shared, "victim")
    count(shared, "victim", 1, "victim 2")
    until(lambda: "!victim -extra -bystander +victim +bystander" in shared.story())
    count(shared, "bystander", 5, "bystander 10")
    reaches(shared, "extra", "cancelled")
    assert (
        shared.sandbox.ledger().count("victim 1")
        == shared.sandbox.ledger().count("bystander 5")
        == 1
    )


def test_an_actor_that_ends_begins_a_new_run_that_messages_to_its_name_reach(shared):
    count(shared, "phoenix", 3, "phoenix 3")
    shared.api.send("phoenix", "finish")
    started(shared, "phoenix~2")
    count(shared, "phoenix", 1, "phoenix~2 1")
    shared.api.send("phoenix", "fail")
    started(shared, "phoenix~3")
    shared.api.cancel("phoenix~3")
    started(shared, "phoenix~4")
    count(shared, "phoenix", 1, "phoenix~4 1")
    statuses = [shared.sandbox.show(f"phoenix{n}")["status"] for n in ("", "~2", "~3")]
    assert statuses == ["completed", "failed", "cancelled"]


def test_a_temporary_actor_that_crashes_is_cancelled(shared):
    crash(shared, "brief")
    reaches(shared, "brief", "cancelled")
    assert shared.story("brief") == "+ !"


def test_a_parked_actor_has_not_exited(shared):
    shared.api.send("asker", "ask")
    reaches(shared, "asker", "parked")
    shared.api.approve("asker")
    count(shared, "asker", 1, "asker 1")
    assert shared.story("asker") == "+"


def test_actors_and_ticks_go_on_where_a_killed_daemon_left_them(sandbox):
    kin = actor("keeper"), actor("done", restart="transient"), actor("lost", restart="temporary")
    every_second = {"cron": "* * * * * *", "target": "app.py:tick"}
    schedules = {"all": every_second | {"catch_up": 1000}, "none": every_second | {"catch_up": 0}}
    daemon = Daemon(sandbox, tree=supervisor("root", *kin), schedules=schedules)

    def ticks(name):
        times = [line.partition("@")[2] for line in sandbox.ledger() if line.startswith(f"{name}@")]
        return sorted(int(dt.datetime.fromisoformat(each).timestamp()) for each in times)

    def gaps(name):
        return {after - before for before, after in itertools.pairwise(ticks(name))}

    with daemon, sandbox.client() as daemon.api:
        for name, message in [("keeper", "finish"), ("done", "finish"), ("lost", "fail")]:
            daemon.api.send(name, message)
        started(daemon, "keeper~2")
        count(daemon, "keeper", 4, "keeper~2 4")
        until(lambda: ticks("all") and ticks("none") and daemon.story().count("!") == 3)
        daemon.kill()
    missed = int(time.time()) + 2
    until(lambda: time.time() > missed)
    with daemon, sandbox.client() as daemon.api:
        count(daemon, "keeper", 4, "keeper~2 8")
        until(
            lambda: (
                ticks("none")[-1] > missed and ticks("all")[-1] > missed and max(gaps("all")) == 1
            )
        )
        assert daemon.story() == "+keeper !done !lost"
    assert gaps("all") == {1}
    assert missed not in ticks("none") and 0 not in gaps("none")
