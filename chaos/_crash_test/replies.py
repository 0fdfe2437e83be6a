"""A finished run's model replies, as a script for the mock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from actors import UsageError
from actors._common import codec
from actors._journal.core.events import FINISHED, OUTCOMES, Event
from actors.agent import _content, _conversation
from actors.agent._compaction import SUMMARIZE
from chaos.mock import Fault, Reply, Request
from chaos.mock._script import Json, blocks_of, text_of
from supervisor.api import Client, connect

_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}
_TRANSCRIPT_CHARS = 100_000


@dataclass(frozen=True)
class Question:
    """What tells one request from another, even if tools now give other results."""

    system: str
    prompt: str
    turn: int
    length: int  # Only a hint, since Chat Completions joins neighbouring messages of the user.
    said: tuple[str, ...]  # The text and the ids of the calls in the model's latest reply.

    @classmethod
    def of(cls, system: str, messages: list[Json]) -> Question:
        replies = [x for x in messages if x["role"] == "assistant"]
        blocks = blocks_of(replies[-1]["content"]) if replies else []
        said = tuple(filter(None, [text_of(blocks), *(x.get("id") for x in blocks)]))
        return cls(system, text_of(messages[0]["content"]), len(replies), len(messages), said)

    def likeness(self, other: Question) -> tuple[int, ...] | None:
        """None if `other` cannot be the same request."""
        same = (self.prompt == other.prompt, self.system == other.system)
        summaries = [self.system, other.system].count(SUMMARIZE)
        if (self.turn, self.said) != (other.turn, other.said) or not any(same):
            return None
        shared = len(os.path.commonprefix([self.prompt, other.prompt]))  # noqa: RUF071 (not paths)
        return None if summaries == 1 else (self.length == other.length, *same, shared)


@dataclass(frozen=True)
class Recording:
    input: dict[str, Any]
    answers: list[tuple[Question, Reply | Fault]]

    def answer(self, request: Request) -> Reply | Fault:
        asked = Question.of(request.system, request.messages)
        fits = [(fit, x) for question, x in self.answers if (fit := asked.likeness(question))]
        if not fits:
            return Fault.error(400, f"the recorded run has no reply for turn {request.turn + 1}")
        return max(fits, key=lambda pair: pair[0])[1]


def read(id: str, store: str | os.PathLike[str] | None, user: str | None) -> Recording:
    """It only reads, and so starts no supervisor on the store."""
    with connect(store=store, user=user) as client:
        if (status := client.show(id)["status"]) not in FINISHED:
            raise UsageError(f"run {id!r} is {status}; only a finished run can lend its replies")
        logs = [list(client._reader.events(each)) for each in _family(client, id)]
    if any(event.name == "ctx.model_call" for log in logs for event in log):
        raise UsageError(
            f"run {id!r} cannot lend its replies: it calls its model through ctx.model_call, as "
            "the framework adapters do, and those requests are not recorded. To test at no cost, "
            "point the model's client at chaos.mock and leave out --from-run"
        )
    answers = [answer for log in logs for answer in _answers(log)]
    return Recording(codec.decode(logs[0][0].value or b""), answers)


def _family(client: Client, id: str) -> list[str]:
    """``show`` would list only the children that have not finished."""
    family = {id: None}
    for run in client.list():  # Oldest first, so a parent comes before its children.
        if run["parent"] in family:
            family[run["id"]] = None
    return list(family)


def _answers(log: Iterable[Event]) -> Iterator[tuple[Question, Reply | Fault]]:
    """Rebuild each conversation of a run, to learn what every reply was an answer to."""
    conversations: dict[str, _conversation.Conversation] = {}  # By branch.
    for event in (x for x in log if x.kind in OUTCOMES and x.name.startswith("agent.")):
        branch = _conversation.branch_of(event.step)
        if event.name == _conversation.SETUP:
            if (setup := _conversation.setup_of(event)).after is not None:
                raise UsageError(
                    f"that run continues {setup.after!r}, which a temporary store does not hold; "
                    "choose a run that began its own conversation"
                )
            conversations[branch] = _conversation.Conversation()
            conversations[branch].begin(setup)
        elif conversation := conversations.get(branch):
            conversation.close_turn()
            if answer := _answer(event):
                yield _question(conversation, event), answer
            conversation.take(event)


def _question(conversation: _conversation.Conversation, event: Event) -> Question:
    if event.name == _conversation.COMPACT:
        return Question(
            SUMMARIZE, _content.transcript(conversation.messages, _TRANSCRIPT_CHARS), 0, 1, ()
        )
    return Question.of(text_of(conversation.setup.system), conversation.messages)


def _answer(event: Event) -> Reply | Fault | None:
    """Of the failures, only an overflow shaped the conversation."""
    details = event.details()
    if event.kind == "step_failed":
        overflow = details.get("remedy") == "compact" and event.name == _conversation.TURN
        return Fault.error(400, f"prompt is too long: {details['message']}") if overflow else None
    if "usage" not in details:
        return None
    reply = codec.decode(event.value or b"")
    usage = {theirs: int(details["usage"].get(ours, 0)) for theirs, ours in _USAGE.items()}
    return Reply(reply["content"], stop_reason=reply["stop_reason"], usage=usage)
