"""Plant each bug of replay in turn, and give `python -m chaos --simulate` a minute to find it.

Usage: python -m tests.chaos.planted.in_replay [SEED]
"""

import json
import os
import subprocess
import sys

from tests.chaos.planted import bugs


def is_found(name, seed):
    command = [sys.executable, "-m", "chaos", "--simulate", "--json", "--duration", "60"]
    env = os.environ | bugs.IN_REPLAY[name].env()
    done = subprocess.run([*command, "--seed", seed], env=env, stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    checks = ", ".join(sorted({each["check"] for each in report["violations"]})) or "NOT FOUND"
    print(f"{name}: {checks} ({report['duration_s']} s, {report['programs']} programs)", flush=True)
    return report["verdict"] == "fail"


if __name__ == "__main__":
    found = [is_found(name, (sys.argv[1:] or ["1"])[0]) for name in bugs.IN_REPLAY]
    sys.exit(not all(found))
