"""The journal's operations on a real store, without its process."""

import itertools

from actors import _codec as codec
from actors import _os
from actors._journal import commands as c
from actors._journal import operations
from actors._journal.records import App, Code, Origin, ProcessId
from actors._journal.transaction import Transaction

CODE = Code(App("python", (), "/"), "main")


class Desk:
    def __init__(self, store):
        self.store = store
        self.now = 1000.0
        self.ops = itertools.count(1)

    def do(self, command, op=None, resent=False):
        with self.store.transaction(write=True):
            request = c.Request(op or next(self.ops), command, resent)
            return operations.apply(Transaction(self.store, self.now), request)

    def submit(self, id, user="", **input):
        origin = Origin(user=user, id=id, actor="main", code=CODE, seed="seed", nonce=id)
        return self.do(c.Submit(origin, codec.encode(input), codec.digest(input))).run

    def claim(self, number):
        process = ProcessId(next(self.ops), 1, _os.boot_id(), store=self.store.path)
        return self.do(c.Claim(number, CODE, process)).run

    def events(self, number):
        return list(self.store.events_after(number, 0, 1 << 30))
