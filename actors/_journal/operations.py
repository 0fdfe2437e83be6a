"""What each command does to a store. Every one may be sent twice with the effect of once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actors._journal import claiming, forking, hosting, mail, pruning, recording, steering
from actors._journal import commands as c
from actors._journal.commands import Reply, Request
from actors._journal.transaction import Transaction

READS = (c.Read, c.Get, c.Due, c.Held, c.Starts)

_HANDLERS: dict[type, Callable[[Transaction, Any, Request], Reply]] = {
    c.Append: recording.append,
    c.Reserve: recording.reserve,
    c.Tick: recording.tick,
    c.Read: recording.read,
    c.Submit: steering.submit,
    c.Get: steering.get,
    c.Resume: steering.resume,
    c.Cancel: steering.cancel,
    c.Resolve: steering.resolve,
    c.Approve: steering.approve,
    c.Fork: forking.fork,
    c.Prune: pruning.prune,
    c.Due: claiming.due,
    c.Claim: claiming.claim,
    c.Block: claiming.block,
    c.Release: claiming.release,
    c.Held: claiming.held,
    c.Output: claiming.output,
    c.Expire: claiming.expire,
    c.Starts: claiming.starts,
    c.Mark: claiming.mark,
    c.Renew: hosting.renew,
    c.Reap: claiming.reap,
    c.Post: mail.post,
    c.Send: mail.send,
    c.Answer: mail.answer,
    c.Spawn: mail.spawn,
    c.Poll: mail.poll,
    c.Suspend: mail.suspend,
}


def apply(txn: Transaction, request: Request) -> Reply:
    return _HANDLERS[type(request.command)](txn, request.command, request)
