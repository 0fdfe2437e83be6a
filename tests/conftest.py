import os

import pytest
from hypothesis import settings

from chaos._common import postgres as _postgres
from chaos._common.environment import PROVIDER_PREFIXES
from tests.support.sandbox import Sandbox

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith((*PROVIDER_PREFIXES, "PERDURE_", "OTEL_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    # Each distinct environment gets a spawner of its own, and this differs for every test.
    name = os.environ["PYTEST_CURRENT_TEST"]
    os.environ["PYTEST_CURRENT_TEST"] = "pinned"
    try:
        return (yield)
    finally:
        os.environ["PYTEST_CURRENT_TEST"] = name


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    sandbox = Sandbox(tmp_path)
    monkeypatch.setenv(
        sandbox.MARK, sandbox.env[sandbox.MARK]
    )  # Marks what this process starts, too.
    yield sandbox
    sandbox.close()


@pytest.fixture(scope="session")
def postgres():
    """A real server, one for each worker."""
    if not _postgres.programs() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with _postgres.open_server() as server:
        yield server


@pytest.fixture
def database(postgres, tmp_path, monkeypatch):
    """The URL of an empty database. Ask for it before `sandbox`, which copies the environment."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return postgres.new_database()
