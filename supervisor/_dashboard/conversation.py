"""A page of a run's conversation. An ``Agent``'s is folded from the log as the agent folds it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from actors._journal.core import details
from actors._journal.core.events import Event
from actors._journal.stores.address import Address
from actors.agent._content import Block
from actors.agent._conversation import COMPACT, SAVED, TURN, Conversation, Setup, last_conversation
from supervisor._dashboard import text
from supervisor._dashboard.exchanges import CHARS, Exchanges, failure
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
    messages = _fold(talk, setup, outcomes, exchanges) if setup else []
    messages = _amid(exchanges, messages, outcomes)
    last = min(max(query.at, _MESSAGES) if query.at else len(messages), len(messages))
    blocks = (block for message in messages for block in message.get("content", ()))
    tools = {block["id"]: block["name"] for block in blocks if block["type"].endswith("tool_use")}
    shown = range(max(last - _MESSAGES, 0), last)
    items = [{"seq": i + 1} | _item(messages[i], tools) for i in shown]
    return {
        "items": items,
        "total": len(messages),
        "size": _MESSAGES,
        "system": _words(talk.setup.system),
        "after": setup and setup.after,
        "cut_at": _EVENTS if next(events, None) else None,
    }


def _fold(
    talk: Conversation, setup: Setup, outcomes: list[Event], exchanges: Exchanges
) -> list[Block]:
    """Every message, including those that a compaction has since replaced with a summary.

    Each reply gains its cost, and each model call that failed becomes a message of its own.
    """
    talk.begin(setup)
    eras, results = [talk.messages], 0
    # By a message's identity. Each entry holds its message, so that no other can take that over.
    bills: dict[int, Block] = {}
    failures: dict[int, list[tuple[Block | None, Json]]] = defaultdict(list)
    for event in (each for each in outcomes if each.name != SAVED):
        talk.take(event)
        results = 0 if event.name == TURN else results + 1
        if talk.messages is not eras[-1]:
            eras.append(talk.messages)
        last = talk.messages[-1] if talk.messages else None
        if event.name in (TURN, COMPACT) and event.kind == details.Failed.kind:
            failed = exchanges.assistant(event, [failure(event, "model call")], {})
            failures[id(last)].append((last, failed))
        elif event.name == TURN and last and last["role"] == "assistant":
            billed = exchanges.assistant(event, [], details.Billed.of(event).usage)
            bills.setdefault(
                id(last), {"of": last, "about": billed["about"], "bill": billed["bill"]}
            )
    if results >= len(talk.calls):
        talk.close_turn()
    messages = []
    for message in itertools.chain(*eras):
        messages.append(message | bills.get(id(message), {}))
        messages += [failed for _, failed in failures.pop(id(message), [])]
    # A repair, or an answer that was given up, takes out the message that a failure followed.
    return messages + [failed for rest in failures.values() for _, failed in rest]


def _amid(exchanges: Exchanges, messages: list[Block], outcomes: list[Event]) -> list[Json]:
    """An ``Agent``'s messages stand together, where it began among the run's other model calls."""
    own, began = {event.seq for event in outcomes}, outcomes[0].seq if outcomes else math.inf
    before = [each for seq, each in exchanges.messages if seq < began]
    after = [each for seq, each in exchanges.messages if seq >= began and seq not in own]
    return [*before, *messages, *after]


def _item(message: Json, tools: dict[str, str]) -> Json:
    """``tools`` has the name of each call, by its id."""
    if "parts" in message:
        return message
    parts = [_part(block, tools) for block in message["content"]]
    cost: Json = {key: message[key] for key in ("about", "bill") if key in message}
    return {"role": message["role"], "parts": parts, **cost}


def _part(block: Block, tools: dict[str, str]) -> Json:
    kind = block["type"]
    if kind.endswith("tool_use"):
        return {"kind": "call", "label": block["name"], "text": text.spell(block["input"], CHARS)}
    if kind == "tool_result":
        name, words = tools.get(block["tool_use_id"], "a call"), _words(block["content"])
        if block.get("is_error"):
            return {"kind": "error", "label": f"{name} failed", "text": words}
        return {"kind": "result", "label": f"result of {name}", "text": words}
    if kind in ("text", "thinking"):
        return {"kind": kind, "label": kind, "text": text.clip(block.get(kind, ""), CHARS)}
    if kind in ("image", "document"):
        return {"kind": "text", "label": kind, "text": _words([block])}
    return {"kind": "result", "label": kind, "text": text.spell(block, text.BRIEF)}


def _words(content: str | list[Block]) -> str:
    if not isinstance(content, str):
        content = "\n".join(block.get("text", f"[{block['type']}]") for block in content)
    return text.readable(content, CHARS)
