"""Gives `serve`, which starts a daemon in a sandbox, and `Daemon`, which reads its log."""

import itertools
import json
import signal

from tests.support.sandbox import until

_numbers = itertools.count(1)


class Daemon:
    def __init__(self, sandbox, *args, **options):
        self._sandbox, self._log = sandbox, sandbox.folder / f"daemon-{next(_numbers)}.log"
        with open(self._log, "w") as log:
            self.process = sandbox.start("serve", *args, stderr=log, **options)

    def text(self):
        return self._log.read_text()

    def events(self, event):
        lines = self.text().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in records if record["event"] == event]

    def wait_for(self, event):
        until(lambda: self.events(event) or self.process.poll() is not None)
        assert self.events(event), self.text()
        return self.events(event)[0]

    @property
    def url(self):
        return self.wait_for("http_listening")["url"]

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self._sandbox.finish(self.process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()


def serve(sandbox, *args, **options):
    """It returns once the daemon is ready."""
    daemon = Daemon(sandbox, *args, **options)
    daemon.wait_for("ready")
    return daemon
