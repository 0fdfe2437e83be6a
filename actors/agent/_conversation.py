"""A conversation as the fold of its recorded steps. No I/O.

The live loop, a replay and a later run's ``after`` all build messages this way, and only ever
append to them, since the API binds thinking blocks to all that stands before them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable

import msgspec

from actors._common import codec
from actors._journal.core import details
from actors._journal.core.events import OUTCOMES, Event
from actors.agent import _content as content
from actors.agent._content import Block
from actors.agent._mcp import RemoteTool

SETUP = "agent.setup"
TURN = "agent.turn"
COMPACT = "agent.compact"
CHECK = "agent.check"
INBOX = "agent.inbox"
PAUSE = "agent.pause"

CUT = frozenset({"max_tokens", "model_context_window_exceeded"})

_CROWDED = 0.75
_RESULT_CHARS = 100_000
_TOOL_PROMPT_TOKENS = 500  # The API adds a prompt of its own when there are tools.
_WAS_CUT = (
    "Your last reply was cut off at its length limit, and no tool call in it was run. "
    "Make it again, whole and shorter; split large tool calls into several."
)


class Setup(msgspec.Struct, omit_defaults=True):
    """The value of the step that opens a conversation. With ``after``, the rest is inherited."""

    prompt: str
    window: int
    after: str | None = None
    system: str | list[Block] = ""
    tools: list[Block] = []
    remote: list[RemoteTool] = []


def setup_of(event: Event) -> Setup:
    return msgspec.convert(codec.decode(event.value or b""), Setup)


class Conversation:
    """The messages so far, and what is known of their size."""

    def __init__(self) -> None:
        self.setup = Setup("", 0)
        self.messages: list[Block] = []
        self.calls: list[Block] = []  # Of the last reply, until their results are in `messages`.
        self.reply: Block = {}
        self.container: str | None = None
        self.overflows = 0  # In a row.
        self.compactable = False
        self._turn = ""
        self._results: dict[int, Event] = {}
        self._known_tokens = 0  # As the API last counted them.
        self._new_bytes = 0

    @property
    def most_tokens(self) -> int:
        """An upper bound on the next request's input, since no token is shorter than a byte."""
        return self._known_tokens + self._new_bytes

    @property
    def crowded(self) -> bool:
        likely = self._known_tokens + self._new_bytes / 3
        return self.overflows > 0 or (self.compactable and likely > _CROWDED * self.setup.window)

    def begin(self, setup: Setup) -> None:
        self.close_turn()
        if setup.after is None:
            self.setup, self.messages = setup, []
            self._count_afresh()
        else:
            self.setup = msgspec.structs.replace(
                self.setup, prompt=setup.prompt, window=setup.window
            )
        self.say(setup.prompt)

    def take(self, event: Event) -> None:
        """Add the outcome of a step."""
        turn, _, index = event.step.rpartition(".")
        if self.calls and turn == self._turn:
            self._results[int(index)] = event
            return
        self.close_turn()
        if event.kind == "step_failed":
            self._failed(details.ModelFailed.of(event))
        elif event.name == INBOX or (event.name == TURN and event.kind == "step_completed"):
            self.say(
                content.clip(content.spell(codec.decode(event.value or b"")), self.setup.window)
            )
        elif event.name == TURN:
            self._replied(event)
        elif event.name == COMPACT:
            self._compacted(content.text_of(codec.decode(event.value or b"")["content"]))
        elif event.name == CHECK and (complaint := codec.decode(event.value or b"")):
            self.say(f"Your answer does not fit the required format. Give it again.\n{complaint}")

    def say(self, text: str) -> None:
        self._append("user", [content.text(text)])

    def close_turn(self) -> None:
        """Give each call of the last reply exactly one result."""
        if self.calls:
            limit = min(_RESULT_CHARS, max(self.setup.window // len(self.calls), 200))
            remote = {tool.name for tool in self.setup.remote}
            results = [
                content.result(call, self._results.get(index), call["name"] in remote, limit)
                for index, call in enumerate(self.calls)
            ]
            self.calls, self._results = [], {}
            self._append("user", results)

    def _replied(self, event: Event) -> None:
        self.reply = reply = codec.decode(event.value or b"")
        self.container = reply.get("container") or self.container
        cut = reply["stop_reason"] in CUT
        if blocks := content.resendable(reply["content"], cut):
            self._append("assistant", blocks)
        self._known_tokens, self._new_bytes = (
            int(details.Billed.of(event).usage.get("tokens", 0)),
            0,
        )
        self._turn, self.compactable = event.step, True
        self.overflows = int(reply["stop_reason"] == "model_context_window_exceeded")
        self.calls = [block for block in blocks if block["type"] == "tool_use"]
        if cut:
            self.close_turn()
            self.say(_WAS_CUT)

    def _failed(self, failure: details.ModelFailed) -> None:
        if failure.remedy == "compact":
            self.overflows += 1
            window = min(self.setup.window, failure.window or self.setup.window)
            self.setup = msgspec.structs.replace(self.setup, window=window)

    def _compacted(self, summary: str) -> None:
        self.messages, self.overflows, self.compactable = [], 0, False
        self._count_afresh()
        self.say(
            f"{self.setup.prompt}\n\nYour work so far grew too long to keep. "
            f"Go on from this summary of it.\n\n<summary>\n{summary}\n</summary>"
        )

    def _count_afresh(self) -> None:
        self._known_tokens = _TOOL_PROMPT_TOKENS if self.setup.tools else 0
        self._new_bytes = len(json.dumps([self.setup.system, self.setup.tools]))

    def _append(self, role: str, blocks: list[Block]) -> None:
        self.messages.append({"role": role, "content": blocks})
        self._new_bytes += content.weight(blocks)


def last_conversation(events: Iterable[Event]) -> tuple[Setup, list[Event]] | None:
    """From a log, oldest first: how its last conversation began, and what followed."""
    found: tuple[Setup, list[Event]] | None = None
    branch = turn = ""
    for event in events:
        parent = event.step.rpartition(".")[0]
        if event.name == SETUP and event.kind == "step_completed":
            found, branch, turn = (setup_of(event), []), parent, "-"
        elif (
            found
            and event.kind in OUTCOMES
            and (parent == turn or (parent == branch and event.name.startswith("agent.")))
        ):
            found[1].append(event)
            turn = event.step if event.name == TURN else turn
    return found
