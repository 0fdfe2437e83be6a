"""A conversation as the fold of its recorded steps. No I/O.

The live loop, a replay and a later run's ``after`` all build messages this way, and only ever
append to them, since the API binds thinking blocks to all that stands before them. The
exceptions are steps too: a compaction, a repair, and a pause after which the settings are revised.

What a step recorded in an earlier release must fold to the same messages and sizes as it did then.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from actors._common import codec
from actors._journal.core import details
from actors._journal.core.events import LISTEN, OUTCOMES, Event
from actors.agent import _compaction as compaction
from actors.agent import _content as content
from actors.agent import _media as media
from actors.agent import _repairs as repairs
from actors.agent._content import Block
from actors.agent._mcp import RemoteTool

SETUP = "agent.setup"
TURN = "agent.turn"
COMPACT = "agent.compact"
CHECK = "agent.check"
INBOX = "agent.inbox"
PAUSE = "agent.pause"
REPAIR = "agent.repair"
# Only a chat has these, and `LISTEN`.
REVISE = "agent.revise"
GIVE_UP = "agent.give_up"
SAVED = "ctx.iterate"
_CHAT_LOOP = "2"  # Its key. The setup comes before it, where every replay and fork finds it.

CUT = frozenset({"max_tokens", "model_context_window_exceeded"})

SUMMARY_TRIES = 3

_CROWDED = 0.75
_RESULT_CHARS = 100_000
_TOOL_PROMPT_TOKENS = 500  # The API adds a prompt of its own when there are tools.
_WAS_CUT = (
    "Your last reply was cut off at its length limit, and no tool call in it was run. "
    "Make it again, whole and shorter; split large tool calls into several."
)
_WAS_STOPPED = "[The user stopped your reply to the message above. Do not go on with it unasked.]"
_WAS_GIVEN_UP = "[You failed to answer a message here. Do not go on with it unasked.]"
_CALLS_KEPT = 500  # In a chat, for the list that follows a summary.


class Setup(msgspec.Struct, omit_defaults=True):
    """The value of the step that opens a conversation. With ``after``, the rest is inherited."""

    prompt: str | list[Block]
    window: int
    after: str | None = None
    system: str | list[Block] = ""
    tools: list[Block] = []
    remote: list[RemoteTool] = []
    idempotent: list[str] = []  # Of the local tools.
    schema_in_words: str = ""  # For an output type that the API cannot enforce. Not inherited.
    chat: bool = False  # Not inherited either.


class Revision(msgspec.Struct, omit_defaults=True):
    """The value of a pause: the agent's settings when the run was resumed, or a message came."""

    SETTINGS: ClassVar = ("system", "tools", "remote", "idempotent")

    window: int
    setup: Setup | None = None  # Only its `SETTINGS` count.
    refused: bool = False  # The pause was for a request that the API refused.


class Saved(msgspec.Struct):
    """A chat between two messages, as its checkpoint holds it."""

    turns: int
    answer: str | None  # The last.
    setup: Setup
    messages: list[Block]
    container: str | None
    format_refused: bool
    compactable: bool
    made: list[compaction.Call]
    declared_window: int
    known_tokens: int
    overcount: int
    new_bytes: int


class _Unrepaired(msgspec.Struct):
    """A conversation as it was before the repairs that are on trial."""

    messages: list[Block]
    setup: Setup
    container: str | None
    format_refused: bool
    prompt_at: int
    known_tokens: int
    overcount: int
    new_bytes: int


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
        self.bad_summaries = 0  # In a row.
        self.prompt: list[Block] = []
        self.prompt_at = 0  # Its place in `messages`.
        self.prompt_answered = False
        self.trials: list[repairs.Repair] = []  # Those since the last reply.
        self.insisted = False  # Since then, a refusal has parked the run, and it was resumed.
        self.format_refused = False
        self.warnings: list[str] = []  # About messages, until the loop has logged them.
        self._summary = ""  # The latest since the opener.
        self._unrepaired: _Unrepaired | None = None
        self._made: list[compaction.Call] = []
        self._declared_window = 0  # The API may since have named a smaller one.
        self._turn = ""
        self._results: dict[int, Event] = {}
        self._known_tokens = 0  # As the API last counted them.
        self._overcount = 0  # How many of those are likely to be repeated readings.
        self._new_bytes = 0
        self._opener: Block = {}  # In a chat, the message that began this answer.
        self._made_before = 0  # How many calls had been made by then.

    @property
    def unrepaired(self) -> list[Block]:
        return self._unrepaired.messages if self._unrepaired else self.messages

    @property
    def most_tokens(self) -> int:
        """An upper bound on the next request's input, since no token is shorter than a byte."""
        return self._known_tokens + self._new_bytes

    @property
    def crowded(self) -> bool:
        """If the model will not write a summary, the history stays whole for as long as it fits."""
        wanted = self.compactable and self.bad_summaries < SUMMARY_TRIES
        return self.overflows > 0 or (wanted and self._likely_tokens > _CROWDED * self.setup.window)

    @property
    def _likely_tokens(self) -> float:
        return self._known_tokens - self._overcount + self._new_bytes / 3

    def notes_for(self, step_name: str, reply: Block) -> Block:
        """What to record with a new reply, so that its fold does not change with this code."""
        if step_name == COMPACT:
            return {"calls": self.listed()}
        blocks = reply["content"]
        if "context_tokens" in reply or not any(b["type"].endswith("_tool_result") for b in blocks):
            return {}
        size = self._likely_tokens + content.weight(blocks, self.setup.window) / 3
        return {"likely_tokens": int(size)}

    def listed(self) -> str:
        """The tool calls that have been made, which no summary is trusted to keep."""
        setup = self.setup
        idempotent = {*setup.idempotent, *(tool.name for tool in setup.remote if tool.idempotent)}
        return compaction.list_calls(self._made, idempotent, setup.window // 2)

    def begin(self, setup: Setup) -> None:
        self.close_turn()
        self._take_back_repairs()
        self.warnings = []
        if setup.after is None:
            self.setup, self.messages = setup, []
            self._count_afresh()
        else:
            self.setup = replace(self.setup, prompt=setup.prompt, window=setup.window)
            self.setup.chat, self.setup.schema_in_words = setup.chat, setup.schema_in_words
        self._declared_window, self.format_refused, self.insisted = setup.window, False, False
        if setup.prompt or not setup.chat:
            self._open(setup.prompt)

    def _open(self, given: str | list[Block]) -> None:
        """Add the prompt, which a summary repeats. Each answer of a chat has its own."""
        self.setup = replace(self.setup, prompt=given)
        self.prompt = [content.text(given)] if isinstance(given, str) else content.scrub(given)
        if self.setup.schema_in_words:
            self.prompt.append(content.text(self.setup.schema_in_words))
        self.prompt_at, self.prompt_answered = len(self.messages), False
        self._append("user", self.prompt)
        self._opener, self._made_before, self._summary = self.messages[-1], len(self._made), ""

    def saved(self, turns: int, answer: str | None) -> Saved:
        return Saved(
            turns, answer, replace(self.setup, prompt=""), self.messages, self.container,
            self.format_refused, self.compactable, self._made[-_CALLS_KEPT:],
            self._declared_window, self._known_tokens, self._overcount, self._new_bytes,
        )  # fmt: skip

    def restore(self, saved: Saved) -> None:
        Conversation.__init__(self)
        self.setup, self.messages, self.container = saved.setup, saved.messages, saved.container
        self.format_refused, self.compactable = saved.format_refused, saved.compactable
        self._made, self._declared_window = saved.made, saved.declared_window
        self._known_tokens, self._new_bytes = saved.known_tokens, saved.new_bytes
        self._overcount = saved.overcount

    def take(self, event: Event) -> None:
        """Add the outcome of a step."""
        turn, _, index = event.step.rpartition(".")
        if self.calls and turn == self._turn:
            self._results[int(index)] = event
            return
        self.close_turn()
        if event.kind == "step_failed" and details.Interrupted.of(event).interrupted:
            self._leave(_WAS_STOPPED)
        elif event.kind == "step_failed":
            self._failed(details.ModelFailed.of(event))
        elif event.value is None:  # An empty inbox, or a pause that revised nothing.
            return
        elif event.name == INBOX or (event.name == TURN and event.kind == "step_completed"):
            heard = self._heard(codec.decode(event.value))
            self._append("user", [content.text(heard)] if isinstance(heard, str) else heard)
        elif event.name == LISTEN:
            self._open(self._heard(codec.decode(event.value)))
        elif event.name == GIVE_UP:
            self._give_up()
        elif event.name == SAVED:
            self.restore(msgspec.convert(codec.decode(event.value), Saved))
        elif event.name == TURN:
            self._replied(event)
        elif event.name == COMPACT:
            self._summarized(codec.decode(event.value), details.ModelReplied.of(event).shrunk)
        elif event.name == REPAIR:
            self._repair(msgspec.convert(codec.decode(event.value), repairs.Repair))
        elif event.name in (PAUSE, REVISE):
            self._revise(msgspec.convert(codec.decode(event.value), Revision))
        elif event.name == CHECK and (complaint := codec.decode(event.value or b"")):
            self.say(f"Your answer does not fit the required format. Give it again.\n{complaint}")

    def _heard(self, message: Any) -> str | list[Block]:
        if self.setup.chat and content.are_blocks(message):
            if problem := next(filter(None, map(media.problem_of, message)), None):
                self.warnings.append(f"a message could not be read: {problem}")
                return f"[The user's message could not be read: {problem}.]"
            blocks: list[Block] = content.scrub(message)
            return blocks
        if len(words := content.spell(message)) > self.setup.window:
            self.warnings.append(
                f"a message of {len(words):,} characters was cut to {self.setup.window:,}"
            )
        return content.clip(words, self.setup.window)

    def _leave(self, note: str) -> None:
        """End an answer that was not reached."""
        self._take_back_repairs()
        self.reply, self.overflows, self.bad_summaries = {}, 0, 0
        self.say(note)

    def _give_up(self) -> None:
        """Whatever made this answer fail would make the next fail too, so all of it is taken out.

        The model is still told of the calls that it made, or it might make them again.
        """
        self._take_back_repairs()
        if self._opener in self.messages:
            self.messages[:] = self.messages[: -1 - self.messages[::-1].index(self._opener)]
        elif self._summary:  # It came since, and the message that holds it repeats the opener.
            self.messages[:] = [{"role": "user", "content": [content.text(self._summary)]}]
        self._count_afresh()
        self._new_bytes += self._weight()
        self.container = None
        made = compaction.list_calls(self._made[self._made_before :], (), self.setup.window // 2)
        self._leave(f"{_WAS_GIVEN_UP}\n\n{made}".rstrip())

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
            for index, (call, result) in enumerate(zip(self.calls, results, strict=True)):
                self._note_call(call, result, known=index in self._results)
            self.calls, self._results = [], {}
            self._append("user", results)

    def _note_call(self, call: Block, result: Block, known: bool) -> None:
        if not known and self.reply["stop_reason"] in CUT:
            return
        said = result["content"]
        words = said if isinstance(said, str) else content.text_of(said)
        outcome = "failed" if result.get("is_error") else "done"
        self._made.append(compaction.Call.of(call, outcome if known else "outcome unknown", words))

    def _replied(self, event: Event) -> None:
        self.reply = reply = codec.decode(event.value or b"")
        self._keep_repairs()
        self.container = reply.get("container") or self.container
        cut = reply["stop_reason"] in CUT
        if blocks := content.resendable(reply["content"], cut):
            self._append("assistant", blocks)
        # What was billed is a sum over each time that a server tool made the model read it all.
        billed = details.Billed.of(event).usage.get("tokens", 0)
        self._known_tokens, self._new_bytes = int(reply.get("context_tokens") or billed), 0
        self._overcount = max(
            self._known_tokens - reply.get("likely_tokens", self._known_tokens), 0
        )
        self._turn, self.compactable, self.prompt_answered = event.step, True, True
        self.overflows = int(reply["stop_reason"] == "model_context_window_exceeded")
        self.calls = [block for block in blocks if block["type"] == "tool_use"]
        hosted = [block for block in blocks if block["type"].endswith("_tool_use")]
        self._made += [compaction.Call.of(block, "run by the API") for block in hosted]
        if cut:
            self.close_turn()
            self.say(_WAS_CUT)

    def _failed(self, failure: details.ModelFailed) -> None:
        if failure.remedy == "compact":
            self.overflows += 1
            window = min(self.setup.window, failure.window or self.setup.window)
            self.setup = replace(self.setup, window=window)

    def _summarized(self, reply: Block, shrunk: bool) -> None:
        # A summary with no list of calls is from a release that took any, and went on from it.
        if "calls" in reply and not compaction.is_whole(reply):
            self.bad_summaries += not (shrunk and reply["stop_reason"] in CUT)
            self.overflows += reply["stop_reason"] == "model_context_window_exceeded"
            return
        self._keep_repairs()
        self.messages, self.overflows, self.compactable = [], 0, False
        self.bad_summaries = self.prompt_at = 0
        self._count_afresh()
        self._summary = words = (
            "Your work so far grew too long to keep. Go on from this summary of it.\n\n"
            f"<summary>\n{content.text_of(reply['content'])}\n</summary>\n\n{reply.get('calls', '')}"
        ).rstrip()
        if isinstance(self.setup.prompt, str) and len(self.prompt) == 1:
            self.say(f"{self.setup.prompt}\n\n{words}")
        else:
            self._append("user", [*self.prompt, content.text(words)])

    def _repair(self, repair: repairs.Repair) -> None:
        if not repair.kind:
            return
        self._unrepaired = self._unrepaired or _Unrepaired(
            [*self.messages], self.setup, self.container, self.format_refused, self.prompt_at,
            self._known_tokens, self._overcount, self._new_bytes,
        )  # fmt: skip
        self.trials.append(repair)
        before, window = self._weight(), self.setup.window
        self.messages[:] = repairs.apply(repair.kind, self)
        self._new_bytes += max(self._weight() - before, 0)
        match repair.kind:
            case "container":
                self.container = None
            case "tool":
                tools = [tool for tool in self.setup.tools if tool.get("name") != repair.detail]
                remote = [tool for tool in self.setup.remote if tool.name != repair.detail]
                self.setup = replace(self.setup, tools=tools, remote=remote)
            case "format":
                self.format_refused = True
                self.messages.append({"role": "user", "content": [content.text(repair.detail)]})
                self._new_bytes += content.weight(self.messages[-1]["content"], window)
            case "transcript":
                self.prompt_at = 0
                self._count_afresh()
                self._new_bytes += self._weight()

    def _keep_repairs(self) -> None:
        for repair in self.trials:  # A later compaction must not undo these.
            if repair.kind == "format":
                self.prompt = [*self.prompt, content.text(repair.detail)]
        self._unrepaired, self.trials, self.insisted = None, [], False

    def _take_back_repairs(self) -> None:
        if was := self._unrepaired:
            self.messages[:], self.setup, self.container = was.messages, was.setup, was.container
            self.format_refused, self.prompt_at = was.format_refused, was.prompt_at
            self._known_tokens, self._new_bytes = was.known_tokens, was.new_bytes
            self._overcount = was.overcount
        self._unrepaired, self.trials = None, []

    def _revise(self, revision: Revision) -> None:
        self._take_back_repairs()
        self.bad_summaries, self.insisted = 0, self.insisted or revision.refused
        if revision.window != self._declared_window:
            self._declared_window, self.overflows = revision.window, 0
            self.setup = replace(self.setup, window=revision.window)
        old, new = self.setup, revision.setup or self.setup
        self.setup = replace(old, **{name: getattr(new, name) for name in Revision.SETTINGS})
        if (new.system, new.tools) != (old.system, old.tools):
            self.messages[:] = repairs.without_thinking(self.messages)
            if self.compactable:
                self._new_bytes += len(json.dumps([new.system, new.tools])) + _TOOL_PROMPT_TOKENS
            else:
                self._count_afresh()
                self._new_bytes += self._weight()

    def _weight(self) -> int:
        return sum(content.weight(m["content"], self.setup.window) for m in self.messages)

    def _count_afresh(self) -> None:
        self._overcount = 0
        self._known_tokens = _TOOL_PROMPT_TOKENS if self.setup.tools else 0
        self._new_bytes = len(json.dumps([self.setup.system, self.setup.tools]))

    def _append(self, role: str, blocks: list[Block]) -> None:
        weight = content.weight(blocks, self.setup.window)
        self.messages.append({"role": role, "content": blocks})
        self._new_bytes += weight
        if self._unrepaired:
            self._unrepaired.messages.append(self.messages[-1])
            self._unrepaired.new_bytes += weight


def branch_of(step: str) -> str:
    """What the steps of one conversation have in common. A chat's are in many iterations."""
    branch = step.rpartition(".")[0]
    return "" if re.fullmatch(rf"{_CHAT_LOOP}\.i\d+", branch) else branch


def last_conversation(events: Iterable[Event]) -> tuple[Setup, list[Event]] | None:
    """From a log, oldest first: how its last conversation began, and what followed."""
    found: tuple[Setup, list[Event]] | None = None
    branch = turn = ""
    for event in events:
        parent = event.step.rpartition(".")[0]
        in_branch = branch_of(event.step) == branch
        if event.name == SETUP and event.kind == "step_completed":
            found, branch, turn = (setup_of(event), []), branch_of(event.step), "-"
        elif (
            found
            and event.kind in OUTCOMES
            and (parent == turn or (in_branch and event.name.startswith("agent.")))
        ):
            found[1].append(event)
            turn = event.step if event.name == TURN else turn
        elif found and found[0].chat and (event.kind, event.step) == ("checkpoint", _CHAT_LOOP):
            found[1].append(event)  # A log that was read for replay has a gap before this.
    return found
