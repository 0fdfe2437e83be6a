"""A store of every released format still opens, and its runs end as that release ends them."""

import json
import re
import typing

import pytest

from actors import RunCancelled, RunFailed
from actors._journal.core.events import Status
from chaos.mock import MockAnthropic
from tests.formats import make

RELEASED = [1]
PARKED = {"in_doubt", "approval", "budget", "crash_loop", "diverged", "blocked"}

pytestmark = [
    pytest.mark.parametrize("version", RELEASED),
    pytest.mark.parametrize("engine", make.ENGINES),
]


def test_every_released_format_has_fixtures_that_name_no_machine(version, engine):
    text = make.fixture(version, engine).read_text(encoding="utf-8")
    assert re.search(rf"user_version = {version};|store_format VALUES \({version}\)", text)
    blobs = [bytes.fromhex(x).decode("latin-1") for x in re.findall(r"(?:X'|'\\x)(\w*)'", text)]
    assert blobs
    finished = make.fixture(version, engine, "json").read_text()
    assert re.findall(r"(?<![\w@])/\w+/\S*", " ".join([text, finished, *blobs])) == []


def test_old_runs_finish_with_the_same_values_steps_digests_and_idempotency_keys(
    request, monkeypatch, version, engine
):
    url = request.getfixturevalue("database") if engine == "postgres" else None
    sandbox = request.getfixturevalue("sandbox")
    sandbox.store = url or sandbox.store
    make.load(version, sandbox.folder, url)
    with MockAnthropic(make.SCRIPT) as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        with sandbox.client() as client:
            assert client.verify()["problems"] == []
            with client._reader.reading() as store:
                runs = store.runs(None)
            assert {run.status for run in runs} == set(typing.get_args(Status))
            assert {run.id for run in runs if run.reason == run.id} == PARKED
            with pytest.raises(RunFailed, match="ValueError: no good"):
                client.wait("failed")
            with pytest.raises(RunCancelled):
                client.wait("cancelled")

            done = make.finish(sandbox, client)
            assert {run["status"] for run in client.list()} == {"completed", "failed", "cancelled"}
            assert client.verify()["problems"] == []
    for aspect, expected in json.loads(make.fixture(version, engine, "json").read_text()).items():
        assert done[aspect] == expected
    assert [call.turn for call in mock.requests] == [1]
