"""The orphan sweep recognises a descendant whatever it is doing."""

import signal
import subprocess

import pytest
from msgspec.structs import replace

from actors._common import limits, linux
from actors._common.process_id import ProcessId
from actors._journal.core.events import Run
from actors._journal.process import sweep
from tests.support.journal import CODE
from tests.support.sandbox import until

TAG = "t" * limits.TAG_CHARS
# Its process was on another boot, so no session is its own, and only a tag can match.
RUN = Run(
    user="", id="a", actor="main", code=CODE, seed="", nonce="", number=7, attempt=2,
    process=ProcessId(0, 0, "another boot"),
)  # fmt: skip


@pytest.fixture
def start():
    started = []

    def start(*words, env):
        pipe = subprocess.PIPE
        # A real descendant is never in session 0, which is where a container can put the tests.
        started.append(
            subprocess.Popen(words, env=env, stdin=pipe, stdout=pipe, start_new_session=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_a_descendant_in_the_middle_of_an_exec_is_recognised(start, tmp_path):
    script = tmp_path / "again"
    script.write_text('exec /bin/sh "$0"')
    pid = start("/bin/sh", script, env={limits.TAG: TAG}).pid
    until(lambda: None in {linux.tag_of(pid) for _ in range(1000)})
    for _ in range(3000):
        sweep._tag_after_exec.cache_clear()
        assert sweep._tag_of(pid, 0) == TAG


def test_a_process_with_the_attempts_tag_is_killed_and_the_next_attempts_is_not(start, tmp_path):
    store = str(tmp_path / "journal.db")
    orphan, successor = (
        start("/bin/sleep", "600", env={limits.TAG: sweep.tag(store, run)})
        for run in (RUN, replace(RUN, attempt=3))
    )
    assert sweep.sweep(store, [RUN]) == {RUN.number}
    assert orphan.wait(60) == -signal.SIGKILL
    assert sweep.sweep(store, [RUN]) == set()
    successor.terminate()
    assert successor.wait(60) == -signal.SIGTERM


def test_a_stranger_with_no_environment_is_not_waited_for(start, tmp_path, monkeypatch):
    stranger = start("/bin/sh", "-c", "echo; read line", env={})
    stranger.stdout.readline()  # Its exec is over.
    waited_for = []
    monkeypatch.setattr(sweep, "_tag_after_exec", lambda pid, start: waited_for.append(pid) or "")
    assert sweep.sweep(str(tmp_path / "journal.db"), [RUN]) == set()
    assert stranger.pid not in waited_for
    stranger.terminate()
    assert stranger.wait(60) == -signal.SIGTERM
