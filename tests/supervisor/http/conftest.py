import httpx
import pytest

from tests.support.daemon import serve
from tests.support.sandbox import Sandbox

CONFIG = """
[http.tokens.viewer]
env = "VIEWER_TOKEN"
role = "reader"

[http.tokens.web]
env = "WEB_TOKEN"
role = "user"
user = "ada"
actors = ["echo", "listen", "refunder", "buy", "secret"]
"""
TOKENS = {"PERDURE_HTTP_TOKEN": "op-4f1c\n", "VIEWER_TOKEN": "view-9a2e", "WEB_TOKEN": "web-77b0"}


class Served:
    """A daemon with the app `shop`, and its HTTP API."""

    operator, viewer, web = (secret.strip() for secret in TOKENS.values())

    def __init__(self, sandbox):
        (sandbox.folder / "perdure.toml").write_text(CONFIG)
        self.sandbox = sandbox
        self.start("0")

    def start(self, listen):
        self.daemon = serve(
            self.sandbox, "--app", "tests.supervisor.http.shop", "--http", listen,
            env={**TOKENS, "PYTHONPATH": __file__.rpartition("/tests/")[0]},
        )  # fmt: skip
        self.url = self.daemon.url

    def http(self, token=operator, **options):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=self.url, headers=headers, trust_env=False, timeout=60, **options
        )


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("served"))
    try:
        served = Served(sandbox)
        yield served
        served.daemon.stop()
        assert not served.daemon.events("http_error")
    finally:
        sandbox.close()


@pytest.fixture
def own(sandbox):
    served = Served(sandbox)
    yield served
    served.daemon.stop()
