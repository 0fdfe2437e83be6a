"""Memory outside an actor's own tree of processes, and a journal with nothing to do."""

import selectors
import socket

import pytest

from actors import RunFailed
from actors._journal.core.commands import Request
from actors._journal.core.replies import FromJournal, Health
from actors._journal.process.server import JournalServer
from actors._wire.channel import Channel

APP = """
import subprocess

HOG = "-c 'import time; held = b\\"x\\" * (150 << 20); time.sleep(20)'"

@tool
def in_background(prefix: str):
    subprocess.run(f"{prefix} {sys.executable} {HOG} &", shell=True)
    time.sleep(20)

@actor
async def hog(ctx: Context, prefix: str):
    await ctx.call(in_background, prefix)
"""


@pytest.mark.parametrize("prefix", ["env -i", "setsid"])
def test_max_memory_counts_an_orphan_that_keeps_only_the_session_or_only_the_tag(project, prefix):
    with pytest.raises(RunFailed, match="MemoryError"):
        project.api.run(f"{project.folder}/app.py:hog", {"prefix": prefix}, max_memory="100MB")


def test_the_journal_sleeps_again_after_a_post_has_emptied_its_queue():
    ours, theirs = socket.socketpair()
    reader, peer = Channel(ours, FromJournal), Channel(theirs, Request)
    server = JournalServer(None, peer)
    with ours, theirs, server._selector as selector:
        server._post(peer, Health("x" * (1 << 20)))
        assert peer.unsent
        while peer.unsent:
            reader.pull()
            server._post(peer, Health())
        while reader.wait(0):
            reader.pull()
        assert [events for _, events in selector.select(0)] == [selectors.EVENT_WRITE]
        server._attend(peer, selectors.EVENT_WRITE)
        assert selector.select(0) == []
