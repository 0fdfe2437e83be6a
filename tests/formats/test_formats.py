"""A store of every format that there has been still opens, and its runs go on."""

import contextlib
import re
import typing

import pytest

from actors import RunCancelled, RunFailed
from actors._journal.records import FORMAT, Status
from chaos.mock import MockAnthropic
from tests.formats import make

VERSIONS = range(1, FORMAT + 1)
PARKED = {"in_doubt", "approval", "budget", "crash_loop", "diverged"}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_format_has_a_fixture_that_names_no_machine(version):
    fixture = make.HERE / f"store_{version}.sql"
    assert fixture.exists(), f"format {version} has no fixture; see tests/formats/make.py"
    text = fixture.read_text(encoding="utf-8")
    assert f"PRAGMA user_version = {version};" in text
    blobs = [bytes.fromhex(blob).decode("latin-1") for blob in re.findall(r"X'(\w*)'", text)]
    assert re.findall(r"(?<![\w@])/\w+/\S*", " ".join([text, *blobs])) == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_store_of_each_format_opens_and_its_unfinished_runs_finish(lab, monkeypatch, version):
    make.load(version, lab.folder)
    with contextlib.ExitStack() as stack:
        mock = stack.enter_context(MockAnthropic(make.SCRIPT))
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        client = stack.enter_context(lab.client())
        assert client.verify()["problems"] == []
        with client._reader.reading() as store:
            runs = store.runs(None)
        assert {run.status for run in runs} == set(typing.get_args(Status))
        assert {run.id for run in runs if run.reason == run.id} == PARKED

        assert client.wait("completed") == "completed"
        with pytest.raises(RunFailed, match="ValueError: no good"):
            client.wait("failed")
        with pytest.raises(RunCancelled):
            client.wait("cancelled")

        client.resolve("in_doubt", done="by hand")
        client.approve("approval")
        client.send("parent/1", "first", key="once")  # The store remembers the key.
        client.send("parent/1", "second")
        assert client.resume("budget", max_tokens=50_000)["output"] == "Done."
        expected = {
            "queued": "queued",
            "running": [f"(b'\\x00\\xff', datetime.date(2026, 1, 2), {1 << 70})", "slow"],
            "timer": "awake",
            "parent": ["first", "second"],
            "in_doubt": "by hand",
            "approval": "paid",
            "crash_loop": "whole",
            "diverged": "reverted",
        }
        assert {id: client.resume(id) for id in expected} == expected
        assert {run["status"] for run in client.list()} == {"completed", "failed", "cancelled"}
        assert client.verify()["problems"] == []
    assert lab.ledger() == ["queued", "slow", "pay 5"]  # Nothing recorded ran again.
    assert [request.turn for request in mock.requests] == [1]
