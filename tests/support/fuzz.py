"""Gives a fuzzer, which feeds mutated frames to the real decoder, and then to a real journal.

The decoder may give messages or close the channel, and the journal may answer or refuse; anything
else is a failure. A soak: ``python -m tests.support.fuzz CASES [SEED]``.
"""

import collections
import contextlib
import io
import random
import socket
import sys
import tempfile

import msgspec

from actors._common.process_id import ProcessId
from actors._journal.core import commands as c
from actors._journal.core import replies
from actors._journal.core.budget import CostBound
from actors._journal.core.events import Event, Origin
from actors._journal.core.replies import Refusal
from actors._journal.handlers import dispatch
from actors._journal.process.server import JournalServer
from actors._journal.stores.address import Address
from actors._protocol import messages as m
from actors._wire.channel import Channel, Closed
from actors._wire.frames import frame
from supervisor._control import protocol as p
from tests.support.journal import CODE, Journal, info

AWKWARD = [b"\xc0", b"\xc1", b"\xff" * 4, b"\x91" * 3000, b"\xdd\xff\xff\xff\xff", b"\xed\xa0\x80"]
AWKWARD += [b"\xdb\xff\xff\xff\xff", b"\xcb\x7f\xf8" + bytes(6), b"\xcf" + b"\xff" * 8, b"\0"]


def corpus(run):
    step, who = c.StepRef(run.number, 1, "1", "ctx.send", 7), (run.number, 1)
    child = c.Submit(Origin(user="", id="kid", actor="a", code=CODE, seed="", nonce=""), b"\x80", 0)
    checkpoint = Event("checkpoint", "2", "t", 0, b"\x01", info(since=0, usage={"tokens": 1}))
    commands = [
        c.Append(*who, Event("step_started", "1", "tool", -5, b"\x80")),
        c.Append(*who, checkpoint),
        c.Append(*who, Event("budget_set", info=info(caps={"max_tokens": 900.0}))),
        c.Reserve(*who, "2", "t", CostBound(1, 2, 3, 0.5, 0.25)),
        c.Tick(*who, 1.5),
        c.Read(run.number),
        c.Send(step, run.id, b"\x01", "2"),
        c.Spawn(step, child),
        c.Poll(c.Expect(step, "message"), True),
        c.Suspend(*who, 5.0, [c.Expect(step, "end", "kid")]),
        c.Post("", run.id, b"\x01", "key"),
        c.Claim(run.number, CODE, ProcessId(1, 2, "boot")),
        c.Due(5, [1], [2], [3], {"lane": 1}),
    ]
    others = [
        (p.Ask, p.Ask(1, p.Wait("", "id", {b"A": b"b"}))),
        (p.ToClient, p.Answer(1, run=run, end=checkpoint)),
        (replies.FromJournal, replies.Found(1, run, checkpoint, run, [2])),
        (m.FromActor, m.Deadline(checkpoint, 1.0)),
        (m.ToActor, m.Start(run, "tag", True, False)),
    ]
    pairs = [(c.Request, c.Request(1, command)) for command in commands] + others
    return [(kind, msgspec.msgpack.encode(message)) for kind, message in pairs]


def mutate(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 8])):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), b"", chance.choice(AWKWARD)]
        )
    return bytes(data)


def decode(chance, kind, stream):
    ours, theirs = socket.socketpair()
    messages = []
    with theirs, contextlib.closing(Channel(ours, kind)) as channel, contextlib.suppress(Closed):
        cut = chance.randrange(len(stream) + 1)
        for chunk in (stream[:cut], stream[cut:]):
            theirs.sendall(chunk)
            messages += channel.pull()
    return messages


def fuzz(cases, seed):
    chance, seen = random.Random(seed), collections.Counter()
    with contextlib.ExitStack() as stack:
        address = Address(f"{stack.enter_context(tempfile.TemporaryDirectory())}/journal.db")
        address.prepare()
        store = stack.enter_context(contextlib.closing(address.open(write=True)))
        store.execute("PRAGMA synchronous = OFF")
        ours, theirs = socket.socketpair()
        peer = stack.enter_context(contextlib.closing(Channel(ours, c.Request)))
        answers = stack.enter_context(contextlib.closing(Channel(theirs, replies.FromJournal)))
        server, journal = JournalServer(store, peer), Journal(store)
        stack.callback(server._selector.close)
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        for case in range(cases):
            if case % 300 == 0:
                valid = corpus(journal.claim(journal.submit(f"run{case}").number))
            kind, payload = chance.choice(valid)
            stream = frame(mutate(chance, payload)) if case % 5 else mutate(chance, frame(payload))
            try:
                messages = decode(chance, kind, stream)
                seen["decoded" if messages else "rejected"] += 1
                for request in messages if kind is c.Request else ():
                    write = not isinstance(request.command, dispatch.READS)
                    server._transact([(peer, request)], write=write)
                    while not isinstance(reply := answers.receive(5), replies.Reply):
                        pass
                    seen["refused" if isinstance(reply, Refusal) else "applied"] += 1
            except Exception as error:
                raise AssertionError(f"seed {seed}, case {case}: {stream[:300]!r}") from error
        assert store.integrity() == []
    return dict(seen)


if __name__ == "__main__":
    print(fuzz(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0))
