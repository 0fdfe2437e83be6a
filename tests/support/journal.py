"""Gives a journal on a real store in the test's own process, to send commands to directly."""

import itertools

import msgspec

from actors._common import codec, linux
from actors._common.process_id import ProcessId
from actors._journal.core import commands as c
from actors._journal.core.events import App, Code, Origin
from actors._journal.handlers import dispatch
from actors._journal.handlers.transaction import Transaction

CODE = Code(App("python", (), "/"), "main")


class Journal:
    def __init__(self, store):
        self.store = store
        self.now = 1000.0
        self.ops = itertools.count(1)

    def do(self, command, op=None, resent=False):
        with self.store.transaction(write=True):
            request = c.Request(op or next(self.ops), command, resent)
            return dispatch.apply(Transaction(self.store, self.now), request)

    def submit(self, id, user="", **input):
        origin = Origin(user=user, id=id, actor="main", code=CODE, seed="seed", nonce=id)
        return self.do(c.Submit(origin, codec.encode(input), codec.digest(input))).run

    def claim(self, number):
        process = ProcessId(next(self.ops), 1, linux.boot_id(), store=self.store.path)
        return self.do(c.Claim(number, CODE, process)).run

    def events(self, number):
        return list(self.store.events_after(number, 0, 1 << 30))


def info(**details):
    """Any details as an event holds them, whether or not they are sound."""
    return msgspec.json.encode(details).decode()
