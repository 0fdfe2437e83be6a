"""What to leave out of a request that the API has refused for its content. No I/O.

A refusal's wording is only a hint. So a repair is a trial, the least costly first, and the
conversation takes back those that led to no reply.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import msgspec

from actors.agent import _content as content
from actors.agent import _media as media
from actors.agent._content import Block

if TYPE_CHECKING:
    from actors.agent._conversation import Conversation

Change = Callable[[Block], Block | None]

_MEDIA = r"image|\bpdf|document|media|download"
_MESSAGES = r"\bmessages[.\[]\d"
_FORMAT = r"output_config\.format|output_format|response_format|grammar|schema is too"
_WITHHELD = "[The call was made, but the API refused its result, which is left out.]"
_PLAIN = ("text", "tool_use", "tool_result", *media.KINDS)
_SAID = {
    "tool": "left out the MCP tool {}",
    "container": "left out the container, whose files are lost",
    "format": "asked for the output's schema in words",
    "unfit_media": "left out the images that are too large or malformed",
    "thinking": "left out the model's earlier thinking",
    "seen_media": "left out the images and documents of earlier tool results",
    "result_media": "left out the images and documents of all tool results",
    "prompt_media": "left out the images and documents of earlier prompts",
    "server_blocks": "turned server tools' results and citations into plain text",
    "transcript": "turned the conversation into a plain transcript",
    "results": "left out the latest tool results",
}


class Repair(msgspec.Struct, frozen=True, omit_defaults=True):
    """The value of a repair's step. With no ``kind``, nothing was left to try."""

    kind: str = ""
    detail: str = ""  # The tool's name, or the words that ask for the output's schema.

    def __str__(self) -> str:
        return _SAID[self.kind].format(self.detail)


def choose(talk: Conversation, refusal: str, schema_in_words: str) -> Repair:
    """The next repair to try. A refusal that outlasted a resume may have any cause."""
    untried = (r for r in _suspects(talk, refusal, schema_in_words) if r not in talk.trials)
    for repair in untried:
        if repair.kind in ("tool", "container", "format"):
            return repair
        if apply(repair.kind, talk) != talk.messages:
            return repair
    return Repair()


def _suspects(talk: Conversation, refusal: str, schema_in_words: str) -> Iterator[Repair]:
    def names(pattern: str) -> bool:
        return bool(re.search(pattern, refusal, re.I))

    if name := _refused_tool(talk, refusal):
        if any(tool.name == name for tool in talk.setup.remote):  # The others can be edited.
            yield Repair("tool", name)
        return
    if talk.container and (talk.insisted or names("container")):
        yield Repair("container")
    if schema_in_words and names(_FORMAT):
        yield Repair("format", schema_in_words)
    in_messages = talk.insisted or names(_MESSAGES)
    kinds = ["unfit_media"]
    if names("thinking|signature|reasoning"):
        kinds.append("thinking")
    if names(r"many.image|too (many|much)|maximum of \d+"):
        kinds.append("seen_media")
    if talk.insisted or names(_MEDIA):
        kinds += ["result_media", "prompt_media"]
    if in_messages and (talk.insisted or not names(_MEDIA)):
        kinds += ["thinking", "server_blocks", "transcript", "results"]
    yield from map(Repair, kinds)


def _refused_tool(talk: Conversation, refusal: str) -> str | None:
    names = [tool.get("name", "") for tool in talk.setup.tools]
    if (place := re.search(r"\btools[.\[](\d+)", refusal)) and int(place[1]) < len(names):
        return str(names[int(place[1])])
    named = re.search(r"schema for (?:function|tool) ['\"`]([\w-]+)", refusal)
    return named[1] if named else None


def apply(kind: str, talk: Conversation) -> list[Block]:
    """The messages after a repair. A prompt that the model has yet to see is never changed."""
    # The last two kinds are alternatives to the others, and start from what was first refused.
    messages = talk.unrepaired if kind in ("transcript", "results") else talk.messages
    seen = max((i + 1 for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
    old, new = messages[:seen], messages[seen:]
    match kind:
        case "thinking" | "tool":
            return without_thinking(messages)
        case "unfit_media":
            changed = _each(messages, _in_results(lambda b: _note(b) if media.is_unfit(b) else b))
        case "seen_media":
            changed = _each(old, _in_results(_note)) + new
        case "result_media":
            changed = _each(messages, _in_results(_note))
        case "prompt_media":
            answered = len(messages) if talk.prompt_answered else talk.prompt_at
            changed = _each(messages[:answered], _note) + messages[answered:]
        case "server_blocks":
            changed = _each(old, _plain) + new
        case "results":
            changed = old + _each(new, _withhold)
        case "transcript" if seen:
            told = content.transcript(messages, talk.setup.window * 3)
            words = f"Go on from this transcript of your work so far.\n\n{told}\n\n{talk.listed()}"
            return [{"role": "user", "content": [*talk.prompt, content.text(words)]}]
        case _:
            return talk.messages
    # Thinking is bound to all that stands before it.
    first = next((i for i, m in enumerate(messages) if m != changed[i]), None)
    return talk.messages if first is None else changed[:first] + without_thinking(changed[first:])


def without_thinking(messages: list[Block]) -> list[Block]:
    return _each(messages, lambda block: None if block["type"].endswith("thinking") else block)


def _each(messages: list[Block], change: Change) -> list[Block]:
    return [
        message
        | {"content": [*filter(None, map(change, message["content"]))] or [content.text("")]}
        for message in messages
    ]


def _in_results(change: Change) -> Change:
    def within(block: Block) -> Block:
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            return block | {"content": [*map(change, block["content"])]}
        return block

    return within


def _note(block: Block) -> Block:
    if block["type"] not in media.KINDS:
        return block
    return content.text(f"[This {block['type']} is left out, because the API refused it.]")


def _plain(block: Block) -> Block:
    if block["type"] == "text":
        return content.text(block["text"])
    if block["type"] in _PLAIN or block["type"].endswith("thinking"):
        return block
    return content.text("\n".join(content.spell_blocks("assistant", [block])))


def _withhold(block: Block) -> Block:
    return block | {"content": _WITHHELD} if block["type"] == "tool_result" else block
