"""Actors that are served by name, through the deploys that services have."""

import shutil
import site
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from actors import RunFailed, RunParked, UsageError
from chaos import Simulation
from tests.support.daemon import Daemon, serve
from tests.support.sandbox import until

ROOT = Path(__file__).parents[2]

APP = """
import os
from actors import Context, actor, tool
import helpers

@tool(idempotent=True)
def {first}() -> str:
    return "{release}"

@actor
async def order(ctx: Context, item: str = "tea") -> list[str]:
    began = await ctx.call({first})
    print("began with", item)
    ctx.log("waiting")
    await ctx.receive()
    return [began, "{release}"]

@actor
async def family(ctx: Context) -> list:
    children = [await ctx.spawn(each) for each in (order, "order", helpers.unserved)]
    return [await child.result() for child in children]

@actor
async def starter(ctx: Context, name: str, input: dict) -> None:
    await ctx.spawn(name, input)

@actor
async def where(ctx: Context) -> str:
    return os.environ.get("PERDURE_HOST", "")
"""
HELPERS = """
from actors import Context, actor

@actor
async def unserved(ctx: Context) -> str:
    await ctx.receive()
    return "{release}"
"""


def release(sandbox, name, first="look_up"):
    """A folder with the app in it."""
    folder = sandbox.folder / name
    folder.mkdir(exist_ok=True)
    (folder / "shop.py").write_text(APP.format(release=name, first=first))
    (folder / "helpers.py").write_text(HELPERS.format(release=name))
    return folder


def own_python(folder):
    """An environment in the release's folder, which borrows the packages of this one."""
    venv.create(folder / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
    (packages / "borrowed.pth").write_text("\n".join([*site.getsitepackages(), str(ROOT)]))
    return folder / "venv/bin/python"


def began(client, *ids):
    for id in ids:
        until(lambda id=id: id in (run["id"] for run in client.list()))
        until(lambda id=id: any(event["kind"] == "log" for event in client.log(id)))


def test_runs_go_on_with_a_new_release_after_the_old_folder_and_environment_are_deleted(sandbox):
    old, new, other = (release(sandbox, name) for name in ("v1", "v2", "other"))
    with sandbox.client(execute=False) as client:
        with serve(sandbox, "--app", "shop", cwd=old, interpreter=(python := own_python(old))):
            client.start("family", id="f")
            sandbox.cli("start", "shop:order", "--id", "by-path", cwd=old, interpreter=python)
            client.start(f"{other}/shop.py:order", id="stranger")
            began(client, "f/1", "f/2", "by-path", "stranger")
            until(lambda: len(client.list()) == 6)
        assert str(old) not in str([client.log(f"f{part}") for part in ("", "/1", "/2", "/3")])
        shutil.rmtree(old)
        for id in ("f/1", "f/2", "f/3", "by-path", "stranger"):
            client.send(id, "go")
        assert "waits for a daemon that serves the actor 'order'" in client.show("f/1")["why"]

        with serve(sandbox, "--app", "shop.py", cwd=new, interpreter=own_python(new)):
            assert client.wait("f") == [["v1", "v2"], ["v1", "v2"], "v2"]
            assert client.wait("by-path") == ["v1", "v2"]
            assert client.wait("stranger") == ["other", "other"]


def test_a_run_by_path_is_taken_over_only_if_its_file_was_served_or_is_gone(sandbox):
    kept, gone, new = (release(sandbox, name) for name in ("kept", "gone", "new"))
    with sandbox.client(execute=False) as client:
        with serve(sandbox, "--app", kept / "shop.py"):
            for folder in (kept, gone):
                client.start(f"{folder}/shop.py:order", id=folder.name)
            began(client, "kept", "gone")
        shutil.rmtree(gone)
        client.send("gone", "go")
        with sandbox.client() as impatient, pytest.raises(RunParked, match="blocked"):
            impatient.wait("gone")
        client.send("kept", "go")
        with serve(sandbox, "--app", new / "shop.py"):
            until(lambda: client.show("gone")["status"] == "completed")
            assert [client.wait(id) for id in ("kept", "gone")] == [
                ["kept", "new"],
                ["gone", "new"],
            ]


def test_a_check_foretells_a_bad_release_and_a_rollback_heals_it(sandbox):
    good, bad = release(sandbox, "v1"), release(sandbox, "v2", first="renamed")
    with sandbox.client(execute=False) as client:
        with serve(sandbox, "--app", "shop", cwd=good):
            client.start("order", id="r")
            began(client, "r")
        assert client.check()["ok"] and client.check(apps=[f"{good}/shop.py"])["runs"] == 1
        (problem,) = sandbox.json("check", "--app", "shop", cwd=bad, code=1)["problems"]
        assert (problem["id"], problem["reason"]) == ("r", "diverged")
        (lacking := release(sandbox, "v3") / "shop.py").write_text(HELPERS)
        assert "no app has the actor" in client.check(apps=[str(lacking)])["problems"][0]["detail"]

        client.send("r", "go")
        with serve(sandbox, "--app", "shop", cwd=bad):
            with pytest.raises(RunParked, match="diverged"):
                client.wait("r")
            attempt = client.show("r")["attempt"]
            client.reload()  # The same code is no reason to try again.
            assert client.run("where") == "" and client.show("r")["attempt"] == attempt
            shutil.copytree(good, bad, dirs_exist_ok=True)
            client.reload()
            until(lambda: client.show("r")["result"] == ["v1", "v1"])


def test_every_run_finishes_in_a_rolling_deploy_with_an_incompatible_edit(database, sandbox):
    sandbox.store = database
    folders = {"old": release(sandbox, "old"), "new": release(sandbox, "new", first="renamed")}

    def host(name):
        return serve(sandbox, "--app", "shop", cwd=folders[name], env={"PERDURE_HOST": name})

    with sandbox.client(execute=False) as client, host("old") as old:
        ids = [client.start("order") for _ in range(6)]
        began(client, *ids)
        with host("new"):
            assert [len(app["hosts"]) for app in client.apps()] == [2] * 4
            ids += [client.start("order") for _ in range(6)]
            began(client, *ids)
            until(lambda: all(run["status"] == "waiting" for run in client.list()))
            straggler, *ids = ids
            for id in ids:
                client.send(id, "go")
            results = [client.wait(id) for id in ids]
            assert {tuple(result) for result in results} == {("old", "old"), ("new", "new")}
            log = str([client.log(id) for id in ids])
            assert "passed to a host of another version" in log and "run_parked" not in log

            old.stop()
            client.send(straggler, "go")
            with pytest.raises(RunParked, match="diverged"):
                client.wait(straggler)
            with host("old"):
                until(lambda: client.show(straggler)["result"] == ["old", "old"])
        assert client.verify()["ok"]


def test_hosts_share_runs_by_their_free_slots(database, sandbox):
    sandbox.store = database
    app = sandbox.app("""
        @tool(idempotent=True)
        def stay():
            note(os.environ["PERDURE_HOST"])
            hold("gate")

        @actor
        async def resident(ctx):
            await ctx.call(stay)
    """)
    small, large = (
        Daemon(sandbox, "--app", app, "--max-actors", slots, env={"PERDURE_HOST": name})
        for name, slots in (("small", 8), ("large", 32))
    )
    with small, large, sandbox.client(execute=False) as client:
        for daemon in (small, large):
            daemon.wait_for("ready")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PERDURE_HOST", "small")
            beside_small = sandbox.client()
        with beside_small:
            for count in range(1, 11):
                beside_small.start("resident")
                until(lambda count=count: len(sandbox.ledger()) == count)
        sandbox.open("gate")
        assert sandbox.ledger().count("large") > sandbox.ledger().count("small") > 0
        for run in client.list():
            client.wait(run["id"])


def test_a_client_needs_no_code_and_runs_none(sandbox):
    folder = release(sandbox, "v1")
    start = sandbox.start("start", "order", "--id", "r", "--input", '{"item": "jam"}')
    with serve(sandbox, "--app", "shop", cwd=folder):
        sandbox.finish(start)  # It was there first, and waited for the daemon.
        (row,) = (x for x in sandbox.cli("apps").stdout.splitlines() if x.startswith("order"))
        assert row.endswith("item?: string")
        for name, input, said in (("odrer", {}, "did you mean"), ("order", {"item": 1}, "string")):
            with sandbox.client() as client, pytest.raises(RunFailed, match=f"UsageError.*{said}"):
                client.run("starter", {"name": name, "input": input})
    with sandbox.client(execute=False) as client:
        assert [app["hosts"] for app in client.apps()] == [[]] * 4
        with pytest.raises(UsageError, match=r"the input item of order: 1 is not of type 'string'"):
            client.start("order", {"item": 1})
        for target in ("where", f"{folder}/shop.py:where"):
            with pytest.raises(TimeoutError):
                client.wait(id := client.start(target), timeout=0.5)
            assert client.show(id)["attempt"] == 0
    sandbox.cli("wait", id, "--no-execute", "--timeout", "0.5", code=124)


def test_trees_and_schedules_take_names_and_app_logs_name_their_run(sandbox):
    folder = release(sandbox, "v1")
    config = """
        apps = ["shop.py"]
        app_logs = true
        [schedules.often]
        cron = "* * * * * *"
        target = "where"
        [[tree.children]]
        name = "kept"
        target = "order"
    """
    (folder / "perdure.toml").write_text(textwrap.dedent(config))
    with serve(sandbox, cwd=folder) as daemon, sandbox.client() as client:
        until(lambda: client.list(actor="where", status="completed"))
        until(lambda: len(daemon.events("app")) >= 2)
        assert {(x["run"], x["line"]) for x in daemon.events("app")} == {
            ("kept", "began with tea"), ("kept", "waiting"),
        }  # fmt: skip
        (folder / "perdure.toml").write_text(textwrap.dedent(config).replace('"order"', '"odrer"'))
        with pytest.raises(UsageError, match=r"tree.children\[0\].target: .*did you mean 'order'"):
            client.reload()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("@actor\nasync def where(ctx): ...", "two served actors have the name 'where'"),
        ("import no_such_library", "No module named 'no_such_library'"),
        ("", "has no actor"),
    ],
)
def test_an_app_that_cannot_be_served_stops_the_daemon_from_starting(sandbox, source, said):
    apps = ["--app", release(sandbox, "v1") / "shop.py", "--app", sandbox.app(source)]
    assert said in sandbox.cli("serve", *apps, code=2).stderr


def test_an_app_whose_import_is_not_shared_is_served_too(sandbox):
    app = sandbox.app("""
        LOG = open(HERE / "log", "a")

        @actor
        async def double(ctx, n: int) -> int:
            return 2 * n
    """)
    with serve(sandbox, "--app", app) as daemon, sandbox.client() as client:
        assert daemon.events("import_not_shared") and client.run("double", {"n": 4}) == 8


def test_a_simulation_serves_names():
    with Simulation(apps=["tests.supervisor.http.shop"]) as sim:
        assert sim.run("count", {"to": 2}) == 2
        with pytest.raises(UsageError, match="did you mean 'count'"):
            sim.start("conut")
