"""What each command does to a store. Every one may be sent twice with the effect of once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actors._journal.core import commands as c
from actors._journal.core.commands import Request
from actors._journal.core.replies import Reply
from actors._journal.handlers import (
    approvals,
    apps,
    attempts,
    batches,
    due,
    fork,
    hosts,
    messages,
    operator,
    places,
    prune,
    retry,
    sequels,
    steps,
    streams,
)
from actors._journal.handlers.transaction import Transaction

READS = (c.Read, c.Get, c.Due, c.Held, c.Starts, c.ReadNews, c.Grown, c.FindActor, c.ParkedByCode)

_HANDLERS: dict[type, Callable[[Transaction, Any, Request], Reply]] = {
    c.Append: steps.append,
    c.Reserve: steps.reserve,
    c.Tick: steps.tick,
    c.Read: steps.read,
    c.Write: streams.write,
    c.Follow: streams.follow,
    c.ReadNews: streams.read_news,
    c.Grown: streams.grown,
    c.Serve: apps.serve,
    c.FindActor: apps.find_actor,
    c.ParkedByCode: apps.parked_by_code,
    c.TryAgain: apps.try_again,
    c.Submit: operator.submit,
    c.Get: operator.get,
    c.Resume: operator.resume,
    c.Cancel: operator.cancel,
    c.Resolve: operator.resolve,
    c.Interrupt: operator.interrupt,
    c.Approve: approvals.approve,
    c.Fork: fork.fork,
    c.Retry: retry.retry,
    c.Inherit: retry.inherit,
    c.AddItems: batches.add_items,
    c.Collect: batches.collect,
    c.Free: places.free,
    c.Prune: prune.prune,
    c.Due: due.due,
    c.Claim: attempts.claim,
    c.Block: attempts.block,
    c.Release: attempts.release,
    c.Held: attempts.held,
    c.Output: attempts.output,
    c.Expire: attempts.expire,
    c.Starts: attempts.starts,
    c.Mark: attempts.mark,
    c.Renew: hosts.renew,
    c.Reap: attempts.reap,
    c.Post: messages.post,
    c.Send: messages.send,
    c.Answer: messages.answer,
    c.Spawn: messages.spawn,
    c.Poll: messages.poll,
    c.Suspend: messages.suspend,
}


def apply(txn: Transaction, request: Request) -> Reply:
    reply = _HANDLERS[type(request.command)](txn, request.command, request)
    if txn.moved:
        sequels.carry_out(txn)
    return reply
