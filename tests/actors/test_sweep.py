"""The orphan sweep recognises a descendant whatever it is doing."""

import subprocess

import pytest

from actors._common import limits, linux
from actors._journal.process import sweep
from tests.support.sandbox import until

TAG = "t" * limits.TAG_CHARS


@pytest.fixture
def start():
    started = []
    yield lambda *words, env: started.append(subprocess.Popen(words, env=env)) or started[-1].pid
    for process in started:
        process.kill()
        process.wait()


def test_a_descendant_in_the_middle_of_an_exec_is_recognised(start, tmp_path):
    script = tmp_path / "again"
    script.write_text('exec /bin/sh "$0"')
    pid = start("/bin/sh", script, env={limits.TAG: TAG})
    until(lambda: None in {linux.tag_of(pid) for _ in range(1000)})
    for _ in range(3000):
        sweep._tag_after_exec.cache_clear()
        assert sweep._tag_of(pid, 0) == TAG


def test_a_stranger_with_no_environment_is_not_waited_for(start):
    pid = start("/bin/sleep", "600", env={})
    until(lambda: linux.tag_of(pid) == "")
