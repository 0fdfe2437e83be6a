"""The wheel works outside the checkout, in one environment with supervisord.

Both projects install a package named `supervisor`. This test needs a package index.
"""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.support.sandbox import until
from tests.test_docs import BLOCK

ROOT = Path(__file__).parent.parent

SUPERVISORD_CONF = """
[supervisord]
nodaemon = true
silent = true

[program:proof]
command = touch %(here)s/supervisord-ran-me
startsecs = 0
autorestart = false
"""


def pip(*args):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr


def borrow_dependencies(env):
    """A folder named in a .pth file is searched, but its own .pth files are not read.

    So the new environment finds our dependencies, and not the editable link to the checkout.
    """
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": env}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))


def names(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def test_the_wheel_and_supervisord_work_in_one_environment(sandbox):
    env, wheels = sandbox.folder / "env", sandbox.folder / "wheels"
    pip("wheel", "--no-deps", "--wheel-dir", wheels, ROOT, "supervisor")
    (ours,), (theirs,) = wheels.glob("perdure-*.whl"), wheels.glob("supervisor-*.whl")
    assert {name.split("/")[0] for name in names(ours)} == {"actors", "supervisor", "chaos"}
    assert names(ours) & names(theirs) == {"supervisor/__init__.py"}

    venv.create(env, symlinks=True)
    pip("--python", env / "bin/python", "install", "--no-deps", "--no-compile", ours, theirs)
    borrow_dependencies(env)
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def start(program, *args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [env / "bin" / program, *args], cwd=sandbox.folder, env=outside, **pipes
        )

    def output(*command):
        return sandbox.finish(start(*command)).stdout

    where = (
        "import actors, chaos, supervisor as s; print(actors.__file__, chaos.__file__, s.__file__)"
    )
    assert output("python", "-c", where).count(str(env)) == 3

    assert "Completed" in output("perdure", "research").splitlines()[-1]
    chaos = output("python", "-m", "chaos", "--seed", "2", "--runs", "1", "--kills", "2", "--json")
    assert json.loads(chaos)["verdict"] == "pass"

    (language, name, example), *_ = BLOCK.findall((ROOT / "docs/testing.md").read_text())
    (sandbox.folder / name).write_text(example)
    assert language == "python" and "2 passed" in output("python", "-m", "pytest", name)

    (sandbox.folder / "supervisord.conf").write_text(SUPERVISORD_CONF)
    supervisord = start("supervisord", "--configuration", "supervisord.conf")
    try:
        until(
            lambda: (
                (sandbox.folder / "supervisord-ran-me").exists() or supervisord.poll() is not None
            )
        )
    finally:
        supervisord.terminate()
        sandbox.finish(supervisord)
    assert (sandbox.folder / "supervisord-ran-me").exists()
