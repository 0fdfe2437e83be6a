import contextlib

import pytest

from tests.support.browser import page

__all__ = ["page"]


@pytest.fixture
def dashboard(sandbox):
    """Serves the sandbox's store for a `with` block, and gives the link that the command printed."""

    @contextlib.contextmanager
    def serving(env=None):
        process = sandbox.start("dashboard", env=env)
        link = process.stdout.readline().strip()
        assert link.startswith("http://127.0.0.1:"), sandbox.finish(process, None).stderr
        try:
            yield link
        finally:
            process.terminate()
        assert "Traceback" not in sandbox.finish(process).stderr

    return serving
