"""Gives `open_crashpoints`, whose traps hold a process at a crash point for a test to kill."""

import contextlib
import json
import socketserver
import tempfile
import threading
from pathlib import Path


class Trap:
    """Holds the first process that reaches a point with the given details."""

    def __init__(self, point, details):
        self.point = point
        self.details = details
        self.report = None
        self.sprung = threading.Event()
        self.released = threading.Event()

    def matches(self, report):
        """The journal reports a batch of events; any one of them may match."""
        candidates = report.get("events", [report])
        return report["point"] == self.point and any(
            self.details.items() <= candidate.items() for candidate in candidates
        )

    def wait(self, timeout_s=60):
        """Wait until a process is held, and return its report."""
        if not self.sprung.wait(timeout_s):
            raise TimeoutError(f"nothing reached {self.point} with {self.details}")
        return self.report


class CrashPoints(socketserver.ThreadingUnixStreamServer):
    """Lets every process pass, except where a trap is set. Give `env` to the client."""

    request_queue_size = 128

    def __init__(self, path):
        super().__init__(str(path), _Visit)
        self.env = {"PERDURE_CRASH_SOCKET": str(path)}
        self._traps = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def trap(self, point, **details):
        """Set a trap. The process that it holds goes on when the block ends."""
        trap = Trap(point, details)
        with self._lock:
            self._traps.append(trap)
        try:
            yield trap
        finally:
            with self._lock:
                self._traps.remove(trap)
            trap.released.set()

    def spring(self, report):
        with self._lock:
            for trap in self._traps:
                if trap.report is None and trap.matches(report):
                    trap.report = report
                    trap.sprung.set()
                    return trap
        return None


class _Visit(socketserver.StreamRequestHandler):
    def handle(self):
        line = self.rfile.readline()
        # A line without its end comes from a process that was killed as it wrote.
        if line.endswith(b"\n") and (trap := self.server.spring(json.loads(line))):
            trap.released.wait()


@contextlib.contextmanager
def open_crashpoints():
    # Not under tmp_path, which can be too long for the address of a socket.
    with tempfile.TemporaryDirectory() as folder, CrashPoints(Path(folder, "crash")) as points:
        thread = threading.Thread(target=points.serve_forever, args=[0.05])
        thread.start()
        try:
            yield points
        finally:
            points.shutdown()
            thread.join()
