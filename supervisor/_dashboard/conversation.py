"""A page of a run's conversation. An ``Agent``'s is folded from the log as the agent folds it."""

from __future__ import annotations

import itertools
import math

from actors._journal.core.events import Event
from actors._journal.stores.address import Address
from actors.agent._content import Block
from actors.agent._conversation import SAVED, TURN, Conversation, Setup, last_conversation
from supervisor._dashboard import text
from supervisor._dashboard.exchanges import CHARS, Exchanges
from supervisor._dashboard.parameters import Json, RunQuery
from supervisor._views.reader import Reader

_MESSAGES = 40
_EVENTS = 50_000


def page(address: Address, query: RunQuery) -> Json:
    """The messages up to number ``query.at``, oldest first."""
    reader = Reader(address, query.user)
    with reader.reading_run(query.id) as (_, run):
        exchanges = Exchanges(run.forked.copied if run.forked else 0)
    events = reader.events(query.id)
    read = exchanges.watch(itertools.islice(events, _EVENTS))
    setup, outcomes = last_conversation(read) or (None, [])
    talk = Conversation()
    messages = _fold(talk, setup, outcomes) if setup else []
    messages = _amid(exchanges, messages, outcomes)
    last = min(max(query.at, _MESSAGES) if query.at else len(messages), len(messages))
    items = [{"seq": i + 1} | _item(messages[i]) for i in range(max(last - _MESSAGES, 0), last)]
    return {
        "items": items,
        "total": len(messages),
        "size": _MESSAGES,
        "system": _words(talk.setup.system),
        "after": setup and setup.after,
        "cut_at": _EVENTS if next(events, None) else None,
    }


def _fold(talk: Conversation, setup: Setup, outcomes: list[Event]) -> list[Block]:
    """Every message, including those that a compaction has since replaced with a summary."""
    talk.begin(setup)
    eras, results = [talk.messages], 0
    for event in (each for each in outcomes if each.name != SAVED):
        talk.take(event)
        results = 0 if event.name == TURN else results + 1
        if talk.messages is not eras[-1]:
            eras.append(talk.messages)
    if results >= len(talk.calls):
        talk.close_turn()
    return [message for era in eras for message in era]


def _amid(exchanges: Exchanges, messages: list[Block], outcomes: list[Event]) -> list[Json]:
    """An ``Agent``'s messages stand together, where it began among the run's other model calls."""
    own, began = {event.seq for event in outcomes}, outcomes[0].seq if outcomes else math.inf
    before = [each for seq, each in exchanges.messages if seq < began]
    after = [each for seq, each in exchanges.messages if seq >= began and seq not in own]
    return [*before, *messages, *after]


def _item(message: Json) -> Json:
    if "parts" in message:
        return message
    return {"role": message["role"], "parts": [*map(_part, message["content"])]}


def _part(block: Block) -> Json:
    kind = block["type"]
    if kind.endswith("tool_use"):
        return {"kind": "call", "label": block["name"], "text": text.spell(block["input"], CHARS)}
    if kind == "tool_result":
        kind = "error" if block.get("is_error") else "result"
        return {"kind": kind, "label": kind, "text": _words(block["content"])}
    if kind in ("text", "thinking"):
        return {"kind": kind, "label": kind, "text": text.clip(block.get(kind, ""), CHARS)}
    if kind in ("image", "document"):
        return {"kind": "text", "label": kind, "text": _words([block])}
    return {"kind": "result", "label": kind, "text": text.spell(block, text.BRIEF)}


def _words(content: str | list[Block]) -> str:
    if not isinstance(content, str):
        content = "\n".join(block.get("text", f"[{block['type']}]") for block in content)
    return text.clip(content, CHARS)
