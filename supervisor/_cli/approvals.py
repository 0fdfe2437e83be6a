"""Asking for approvals at the terminal where the run is being waited for."""

from __future__ import annotations

import sys

from actors._common.errors import UsageError
from actors._journal.handlers.approvals import still_open
from supervisor._cli import io
from supervisor._client.internal import InternalClient
from supervisor._views import shapes


def ask_in_place(client: InternalClient, id: str) -> bool:
    """Ask about each call that awaits approval.

    Returns False if there is no terminal, or if the person would rather answer later.
    """
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    with client.reader.reading_run(id) as (store, run):
        calls = shapes.calls(store, run, still_open(store, run))
    for call in calls:
        io.say(io.spell_call(call))
        answer = "?"
        while answer not in ("y", "yes", "n", "no"):
            answer = _prompt("approve? [y]es, [n]o, or Enter to leave it parked: ").lower()
            if not answer:
                return False
        approved = answer.startswith("y")
        reason = None if approved else _prompt("reason (optional): ")
        try:
            client.answer_approval(id, approved, reason, call["step"], call["seq"])
        except UsageError as error:  # Another person, or the timeout, came first.
            io.say(str(error))
    return bool(calls)


def _prompt(text: str) -> str:
    print(text, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
