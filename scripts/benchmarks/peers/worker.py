"""Does one job with the named driver, and imports no other. It prints the seconds that it took."""

import importlib
import os
import sys

from scripts.benchmarks.peers.job import current

if __name__ == "__main__":
    print(
        importlib.import_module(sys.argv[1]).drive(current()),
        flush=True,
    )
    os._exit(0)  # A peer's background threads would keep the process alive.
