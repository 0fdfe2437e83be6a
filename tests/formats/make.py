"""Makes the fixtures of the current format: `python -m tests.formats.make`.

Run it once, with the code that is released, and with an app_N.py and a shop_N.py beside it. A
fixture is never made again, since it stands for the stores that users already have.

For each engine it writes the store as SQL, and then what the same code does when it finishes that
store's runs. Later releases must do the same.
"""

import contextlib
import importlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from actors import PerdureError
from actors._common import linux
from actors._journal.core.events import FORMAT, code_key
from actors._journal.stores.store import decode_run
from chaos._common import postgres
from chaos.mock import MockAnthropic, Reply, tool_use
from tests.support.project import in_background
from tests.support.sandbox import Sandbox, until

HERE = Path(__file__).parent
ENGINES = ("sqlite", "postgres")
SCRIPT = [Reply(tool_use("effect", line="by agent"), usage={"input_tokens": 4500}), "Done."]


def fixture(version, engine, suffix="sql"):
    return HERE / f"{engine}_{version}.{suffix}"


def goods(version):
    return importlib.import_module(f"tests.formats.shop_{version}").GOODS


def deploy(version, folder):
    for name, source in {"app": "app", "gone": "app", "shop": "shop"}.items():
        shutil.copy(HERE / f"{source}_{version}.py", folder / f"{name}.py")


def fill(sandbox, client):
    """Leaves a run in every status and parked reason, and two in the middle of a step."""

    def run(id, target, **input):
        with contextlib.suppress(PerdureError):
            client.run(f"{sandbox.folder}/{target}", input, id=id)

    def reach(id, status):
        until(lambda: (sandbox.show(id) or {}).get("status") == status)

    def start(id, target, messages, **input):
        client.start(f"{sandbox.folder}/{target}", input, id=id)
        for message in messages:
            client.send(id, message)
        in_background(lambda: run(id, target, **input))

    run("completed", "app.py:plain", line="completed")
    run("failed", "app.py:failing")
    client.cancel(client.start(f"{sandbox.folder}/app.py:sleeping", id="cancelled"))
    client.start(f"{sandbox.folder}/app.py:plain", {"line": "queued"}, id="queued")
    run("in_doubt", "app.py:mailing")
    run("approval", "app.py:paying")
    run("crash_loop", "app.py:crashing")
    run("diverged", "app.py:changing")
    run("budget", "app.py:agent", prompt="Write a line.")
    client.start(f"{sandbox.folder}/gone.py:plain", {"line": "unblocked"}, id="blocked")
    (sandbox.folder / "gone.py").unlink()
    with contextlib.suppress(PerdureError):
        client.wait("blocked")
    start("parent", "app.py:parent", [])
    reach("parent/1", "waiting")
    client.send("parent/1", "first", key="once")
    until(lambda: sandbox.show("parent/1")["attempt"] == 2)

    given = goods(FORMAT)
    start("typed", "shop.py:typed", [*given.values()] * 2, **given)
    reach("typed", "parked")
    for kind in given:
        start(kind, "shop.py:stateful", ["again"], kind=kind)
    start("patching", "shop.py:patching", [])
    start("buyer", "shop.py:buyer", [])
    run("racing", "shop.py:racing")
    start("timer", "app.py:sleeping", [])
    start("running", "app.py:looping", [])
    start("charging", "shop.py:charging", [])
    for id in ("parent/1", "parent", "timer", *given, "patching", "supplying", "buyer"):
        reach(id, "waiting")
    client.fork("patching", at=client.log("patching")[-1]["seq"], new_id="fork")
    until(lambda: "slow" in sandbox.ledger() and sandbox.show("running")["output"])
    until(lambda: cut_off_charge(sandbox))


def cut_off_charge(sandbox):
    return next((line for line in sandbox.ledger() if line.startswith("charge ")), None)


def finish(sandbox, client):
    """Gives each unfinished run what it waits for. Returns what they then did."""
    ids = sorted(run["id"] for run in client.list() if run["id"] not in ("failed", "cancelled"))
    client.resolve("in_doubt", done="by hand")
    for id in ("approval", "typed", "racing"):
        client.approve(id)
    client.send("parent/1", "first", key="once")  # The store remembers the key.
    client.send("parent/1", "second")
    for id in ("item", "order", "parcel", "patching", "fork", "supplying"):
        client.send(id, "stop")
    client.resume("budget", max_tokens=50_000)
    for id in ("blocked", "crash_loop", "diverged"):
        client.resume(id)
    for id in ids:
        client.wait(id)
    results = {id: client.show(id)["result"] for id in ids}
    del results["budget"]["usage"]  # It follows the wording of the requests, which may change.
    return {
        "results": results,
        "effects": sorted(sandbox.ledger()),  # Those of the shop end in their idempotency keys.
        "steps": {id: steps(client, id) for id in ids},
    }


def steps(client, id):
    events = client._reader.events(id, kind="step_completed")
    return sorted(f"{event.step} {event.name} {event.digest}" for event in events)


def dump(sandbox, engine):
    """The store as SQL, with placeholders for all that belongs to one machine."""
    text = _dump_sqlite(sandbox.store) if engine == "sqlite" else _dump_postgres(sandbox.store)
    text = re.sub(r'"path":\[[^]]*]', '"path":@PATH@', text)
    text = text.replace(sys.executable, "@PYTHON@").replace(str(sandbox.folder), "@FOLDER@")
    text = text.replace(linux.boot_id(), "an earlier boot")
    return re.sub(r'File \\"/[^"]*/', r'File \\"', text)


def _dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        names = ("auto_vacuum", "application_id", "user_version", "journal_mode")
        pragmas = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        return "\n".join([*pragmas, *db.iterdump(), ""])


def _dump_postgres(url):
    command = [postgres.programs() / "pg_dump", "--inserts", "--no-owner", url]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    # Its settings and psql commands differ from one version of PostgreSQL to the next.
    return "".join(line for line in lines if not line.startswith(("--", "SET ", "\\", "\n")))


def load(version, folder, url=None):
    """Put a fixture's apps in a folder, and its store there too, or in an empty database."""
    deploy(version, folder)
    text = fixture(version, "postgres" if url else "sqlite").read_text(encoding="utf-8")
    for name, value in {
        "@PATH@": json.dumps([str(folder), *map(os.path.abspath, sys.path)]),
        "@PYTHON@": json.dumps(sys.executable)[1:-1],
        "@FOLDER@": json.dumps(str(folder))[1:-1],
    }.items():
        text = text.replace(name, value.replace("'", "''"))
    if not url:
        with contextlib.closing(sqlite3.connect(folder / "journal.db")) as db:
            db.executescript(f"PRAGMA synchronous = OFF; {text}")
        return
    with psycopg.connect(url) as db:
        db.execute(text)
        db.execute("UPDATE perdure.hosts SET lease_until = 0")
        for number, state in db.execute("SELECT number, state FROM perdure.runs").fetchall():
            code = code_key(decode_run(state).code)  # It covers the paths that were filled in.
            db.execute("UPDATE perdure.runs SET code = %s WHERE number = %s", [code, number])


@contextlib.contextmanager
def _open_sandbox(url):
    with tempfile.TemporaryDirectory() as folder, MockAnthropic(SCRIPT) as mock:
        os.environ.update(mock.env, XDG_STATE_HOME=folder, PERDURE_HOST="maker")
        sandbox = Sandbox(Path(folder).resolve())
        sandbox.store = url or sandbox.store
        os.environ.update(sandbox.env)
        with contextlib.chdir(sandbox.folder), contextlib.closing(sandbox):
            yield sandbox


def make(engine, new_database):
    with _open_sandbox(new_database()) as sandbox, sandbox.client() as client:
        deploy(FORMAT, sandbox.folder)
        sandbox.open("making")
        fill(sandbox, client)
        # With runs in mid-step, as a power cut would leave them.
        fixture(FORMAT, engine).write_text(dump(sandbox, engine), encoding="utf-8")
        charge = cut_off_charge(sandbox)
        for id in ("running", "charging"):
            client.cancel(id)
    with _open_sandbox(url := new_database()) as sandbox:
        load(FORMAT, sandbox.folder, url)
        with sandbox.client() as client:
            done = finish(sandbox, client)
    assert charge in done["effects"]
    fixture(FORMAT, engine, "json").write_text(json.dumps(done, indent=1) + "\n")


def main():
    if any(fixture(FORMAT, engine).exists() for engine in ENGINES):
        sys.exit(f"format {FORMAT} has fixtures, and a fixture is never made again")
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    make("sqlite", lambda: None)
    with postgres.open_server() as server:
        make("postgres", server.new_database)


if __name__ == "__main__":
    main()
