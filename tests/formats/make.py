"""Makes the fixture of the current format: `python -m tests.formats.make`.

Run it once for each new format, with an app_N.py beside it. A fixture is never made again, since it
stands for the stores that users already have.
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from actors import PerdureError, _os
from actors._journal.records import FORMAT
from chaos.mock import MockAnthropic, Reply, tool_use
from tests.cases.rig import in_background
from tests.lab import Lab, until

HERE = Path(__file__).parent
SCRIPT = [Reply(tool_use("effect", line="by agent"), usage={"input_tokens": 4500}), "Done."]


def fill(lab, client):
    app = f"{lab.folder}/app.py"

    def run(id, actor, **input):
        with contextlib.suppress(PerdureError):
            client.run(f"{app}:{actor}", input, id=id)

    def reach(id, status):
        until(lambda: (lab.show(id) or {}).get("status") == status)

    run("completed", "plain", line="completed")
    run("failed", "failing")
    client.cancel(client.start(f"{app}:sleeping", id="cancelled"))
    client.start(f"{app}:plain", {"line": "queued"}, id="queued")
    run("in_doubt", "mailing")
    run("approval", "paying")
    run("crash_loop", "crashing")
    run("diverged", "changing")
    run("budget", "agent", prompt="Write a line.")
    in_background(run, "parent", "parent")
    reach("parent/1", "waiting")
    client.send("parent/1", "first", key="once")
    until(lambda: lab.show("parent/1")["attempt"] == 2)
    in_background(run, "timer", "sleeping")
    in_background(run, "running", "looping")
    for id in ("parent/1", "parent", "timer"):
        reach(id, "waiting")
    until(lambda: "slow" in lab.ledger() and lab.show("running")["output"])


def dump(lab):
    """The store as SQL, with placeholders for all that belongs to one machine."""
    with contextlib.closing(sqlite3.connect(lab.store)) as db:
        names = ("auto_vacuum", "application_id", "user_version", "journal_mode")
        pragmas = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        text = "\n".join([*pragmas, *db.iterdump(), ""])
    text = re.sub(r'"path":\[[^]]*]', '"path":@PATH@', text)
    text = text.replace(sys.executable, "@PYTHON@").replace(str(lab.folder), "@FOLDER@")
    text = text.replace(_os.boot_id(), "an earlier boot")
    return re.sub(r'File \\"/[^"]*/', r'File \\"', text)


def load(version, folder):
    """Put a fixture and its app in a folder."""
    shutil.copy(HERE / f"app_{version}.py", folder / "app.py")
    text = (HERE / f"store_{version}.sql").read_text(encoding="utf-8")
    for name, value in {
        "@PATH@": json.dumps([str(folder), *map(os.path.abspath, sys.path)]),
        "@PYTHON@": json.dumps(sys.executable)[1:-1],
        "@FOLDER@": json.dumps(str(folder))[1:-1],
    }.items():
        text = text.replace(name, value.replace("'", "''"))
    with contextlib.closing(sqlite3.connect(folder / "journal.db")) as db:
        db.executescript(text)


def main():
    if (target := HERE / f"store_{FORMAT}.sql").exists():
        sys.exit(f"{target} exists, and a fixture is never made again")
    with tempfile.TemporaryDirectory() as folder, MockAnthropic(SCRIPT) as mock:
        for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
            del os.environ[name]
        lab = Lab(Path(folder).resolve())
        os.environ.update(lab.env | mock.env)
        shutil.copy(HERE / f"app_{FORMAT}.py", lab.folder / "app.py")
        lab.open("making")
        with contextlib.chdir(lab.folder), contextlib.closing(lab), lab.client() as client:
            fill(lab, client)
            text = dump(lab)  # With one run in mid-step, as a power cut would leave it.
            client.cancel("running")
            lab.kill("actor")
    target.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
