"""The agent loop. What it decides follows from recorded steps alone, so an edit to the prompt, the
model or the tools never makes a replay diverge."""

from __future__ import annotations

import json
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace

from actors._billing.amounts import Usage
from actors._common import codec
from actors._common.backoff import doubling_s
from actors._common.errors import UsageError
from actors._common.text import one_line, storable
from actors._context import Context
from actors._engine.step import Step
from actors._journal.core import budget, details
from actors._journal.core.events import FINISHED, Event
from actors._journal.core.rules import Refused
from actors.agent import _compaction as compaction
from actors.agent import _content as content
from actors.agent import _conversation as steps
from actors.agent import _repairs as repairs
from actors.agent import _requests
from actors.agent._content import Block
from actors.agent._conversation import Conversation, Revision, Setup
from actors.agent._mcp import Unreachable
from actors.agent._requests import ModelRequest
from actors.agent._toolbox import Toolbox
from actors.agent._values import AgentError, AgentResult

if TYPE_CHECKING:
    from actors.agent._agent import Agent

_OUTAGE_TRIES = 20
_CUTS = 3
_WRONG_ANSWERS = 3
_OVERFLOWS = 8


class Interrupted(AgentError):
    """A person has stopped the reply."""


class Loop:
    """One conversation, as steps on a line."""

    _is_chat = False

    def __init__(
        self,
        agent: Agent[Any],
        ctx: Context,
        prompt: str | list[Block],
        after: str | None,
        mailbox: bool = False,
    ) -> None:
        self._mailbox = mailbox  # Whether the run's messages are for this conversation.
        self._agent = agent
        self._ctx = ctx
        self._line = ctx._line
        self._prompt, self._after = prompt, after
        self._toolbox = Toolbox(agent, self._line)
        self._talk = Conversation()
        self._turns = self._failures = self._cuts = self._wrong_answers = 0
        self._turns_before_message = 0  # In a chat, these do not count against `max_turns`.

    async def run(self) -> AgentResult[Any]:
        with self._line.under_budget(self._agent._budget._caps()):
            return await self._converse()

    async def _converse(self) -> AgentResult[Any]:
        await self._set_up()
        try:
            while True:
                answer = await self._reach_answer()
                if not await self._has_more():
                    return await self._result(answer)
        except Interrupted as error:
            raise AgentError(str(error)) from None

    async def _reach_answer(self) -> str:
        while True:
            if self._talk.crowded:
                await self._compact()
            elif (turn := await self._ask(steps.TURN, self._turn_request)) is None:
                continue
            elif turn.kind != "checkpoint":  # It took a message instead.
                self._turns_before_message = self._turns * self._is_chat
            elif (answer := await self._follow(turn)) is not None:
                return answer

    async def _result(self, answer: str | None) -> AgentResult[Any]:
        """A chat may end with no answer."""
        output = self._agent._output
        value = (answer or "") if output is None else answer and output.parse(answer)
        run = await self._line.look_up(self._line.run.id)
        return AgentResult(value, Usage(**budget.report(run)))

    async def _has_more(self) -> bool:
        """A message that came during the last reply keeps the conversation going."""
        if not self._mailbox:
            return False
        optional = not self._line.began_in_format_1  # Such a run keeps its steps' outcomes.
        event = await self._next_step(steps.INBOX).take(lambda step: step.take_mail(optional))
        self._take(event)
        return event.value is not None

    def _take(self, event: Event) -> None:
        """Add an outcome that may be a message."""
        self._talk.take(event)
        while self._talk.warnings:
            self._line.log_once(f"{event.step}#heard", f"warning: {self._talk.warnings.pop()}")

    async def _follow(self, turn: Event) -> str | None:
        """Do what a reply asks for. Returns the answer, if this was the last reply."""
        talk, stop = self._talk, self._talk.reply["stop_reason"]
        self._turns += 1
        if stop in steps.CUT:
            self._cuts += not details.ModelTurn.of(turn).shrunk  # If it was, the budget ends it.
            if self._cuts >= _CUTS:
                self._cuts = 0
                await self._pause(f"{_CUTS} replies in a row were cut off ({stop}); raise the "
                                  "Agent's max_tokens.")  # fmt: skip
            return None
        self._cuts = 0
        if stop == "tool_use" and talk.calls:
            for event in await self._toolbox.run(turn.step, talk.calls, talk.setup):
                talk.take(event)
            talk.close_turn()
            return None
        if stop == "pause_turn":
            return None
        if stop not in ("end_turn", "stop_sequence", "tool_use"):
            why = json.dumps(talk.reply["stop_details"]) if "stop_details" in talk.reply else ""
            raise AgentError(f"the model stopped with no answer: {stop} {why}".rstrip())
        return await self._answer(content.text_of(talk.reply["content"]))

    async def _answer(self, text: str) -> str | None:
        if (output := self._agent._output) is None:
            return text

        async def check() -> str | None:
            try:
                output.parse(text)
            except UsageError as error:
                return str(error) if self._format else f"{error}\n{output.in_words}"
            return None

        event = await self._recorded(steps.CHECK, check)
        if (complaint := codec.decode(event.value or b"")) is None:
            return text
        self._talk.take(event)
        self._wrong_answers += 1
        if self._wrong_answers == _WRONG_ANSWERS:
            cause = complaint.removesuffix(f"\n{output.in_words}")
            raise AgentError(f"{_WRONG_ANSWERS} answers did not fit the output type: {cause}")
        return None

    # Model calls.

    async def _ask(self, name: str, build: Callable[[], ModelRequest]) -> Event | None:
        """One try. After a failure this waits as the failure calls for, and returns None."""

        async def work(step: Step) -> Event | None:
            turns = self._turns - self._turns_before_message
            if name == steps.TURN and turns >= self._agent._max_turns:
                why = f"it has taken {turns} turns, its limit; raise the Agent's max_turns."
                await step.park("budget", why)
            outcome = await _requests.call_model(
                step,
                self._agent._provider,
                build(),
                cut_by_cancel=self._is_chat,
                queue=self._agent._queue,
            )
            if outcome and outcome.value:
                reply = codec.decode(outcome.value)
                if notes := self._talk.notes_for(name, reply):
                    outcome.value = codec.encode(reply | notes)
            return outcome

        event = await self._next_step(name).take(work)
        self._take(event)
        if event.kind != "step_failed":
            self._failures = 0
            return event
        if (stopped := details.Interrupted.of(event)).interrupted:
            raise Interrupted(stopped.message)
        await self._recover(event)
        return None

    async def _recover(self, failure: Event) -> None:
        trouble = details.ModelFailed.of(failure)
        message = trouble.message
        self._failures += 1
        if trouble.remedy == "compact":
            if not self._talk.compactable or self._talk.overflows > _OVERFLOWS:
                raise AgentError(f"the conversation cannot be made to fit: {message}")
        elif trouble.remedy == "wait" and self._failures < _OUTAGE_TRIES:
            wait_s = trouble.wait_s or _requests.jittered(doubling_s(self._failures, 0.25, 60))
            self._ctx.log(f"{message}; trying again in {wait_s:.4g} s")
            await self._ctx.sleep(wait_s)
        elif trouble.remedy == "rejected":
            self._failures = 0
            if not await self._repair(failure):
                await self._pause(message, refused=True)
        else:
            outage = f"{self._failures} calls in a row failed; " * (trouble.remedy == "wait")
            self._failures = 0
            # Format 1 did not tell a refused request from a bad key.
            refused = self._line.began_in_format_1 and message.startswith("the API answered 400")
            revised = await self._pause(outage + message, refused)
            if not revised and not self._turns:  # It had no revisions either, and began again.
                await self._set_up()

    async def _repair(self, refusal: Event) -> bool:
        """Whether to ask again after a refusal. The step records ``on_rejection``'s say too."""
        message, forked = details.Failed.of(refusal).message, self._line.run.forked
        copied = bool(forked and refusal.seq <= forked.copied)

        async def work(step: Step) -> Event:
            repair, output = repairs.Repair(), self._agent._output
            if refusal.name == steps.TURN:
                in_words = output.in_words if output and self._format else ""
                repair = repairs.choose(self._talk, message, in_words)
            if repair.kind:
                return step.completed(codec.encode(repair))
            if copied:  # A fork's code may differ from that which was refused.
                return step.completed()
            if self._agent._on_rejection == "fail" or self._is_chat:
                return step.event(details.Failed("AgentError", message))
            return step.completed(codec.encode(repair))

        event = _unless_failed(await self._next_step(steps.REPAIR).take(work))
        tried = len(self._talk.trials)
        self._talk.take(event)
        if repaired := self._talk.trials[tried:]:
            self._ctx.log(f"warning: {one_line(message, 300)}; {repaired[0]}, and trying again")
        return bool(repaired) or event.value is None

    @property
    def _format(self) -> Block | None:
        """The schema that the API holds the answer to, if it can."""
        output = self._agent._output
        return output.format if output and not self._talk.format_refused else None

    def _turn_request(self) -> ModelRequest:
        agent, talk = self._agent, self._talk
        talk.close_turn()
        body: Block = {"model": agent._model, "max_tokens": agent._max_tokens}
        given = {
            "system": talk.setup.system,
            "tools": talk.setup.tools,
            "container": talk.container,
        }
        body |= {key: value for key, value in given.items() if value}
        if agent._cache:
            body["cache_control"] = {"type": "ephemeral"}
        body |= agent._params
        most_input = talk.most_tokens
        if self._format:
            body["output_config"] = {**body.get("output_config", {}), "format": self._format}
            most_input += len(json.dumps(self._format))
        return ModelRequest(
            body | {"messages": talk.messages},
            most_input,
            self._agent._prices,
            self._turns + 1,
            self._mailbox and talk.reply.get("stop_reason") != "pause_turn",
        )

    async def _compact(self) -> None:
        agent, talk = self._agent, self._talk

        def build() -> ModelRequest:
            window = talk.setup.window
            chars = int(window * 1.5) >> max(talk.overflows - 1, 0)
            transcript = content.transcript(talk.messages, chars)
            body = compaction.request(
                agent._model, agent._max_tokens, agent._params, transcript, window,
                talk.bad_summaries,
            )  # fmt: skip
            most_input = content.weight(body["messages"][0]["content"], window)
            return ModelRequest(body, most_input + len(body["system"]), agent._prices, 0)

        if talk.bad_summaries >= steps.SUMMARY_TRIES:
            await self._pause(
                "the conversation no longer fits, and the model wrote no whole summary of it; "
                "change the Agent's model, max_tokens or context_window."
            )
            return
        bad = talk.bad_summaries
        event = await self._ask(steps.COMPACT, build)
        if event and talk.bad_summaries > bad:
            stop = codec.decode(event.value or b"")["stop_reason"]
            self._ctx.log(f"warning: the summary was not whole ({stop}), so the history is kept")

    # Other steps.

    def _next_step(self, name: str) -> Step:
        return self._line.step(self._line.next_key(), name)

    async def _recorded(self, name: str, compute: Callable[[], Awaitable[object]]) -> Event:
        async def work(step: Step) -> Event:
            if given_up := _given_up(step):
                return given_up
            try:
                return step.completed(codec.encode(await step.perform(compute)))
            except Unreachable as error:
                why = str(error)
            await _block(step, why)

        return _unless_failed(await self._next_step(name).take(work))

    async def _pause(self, detail: str, refused: bool = False) -> bool:
        """Park as blocked, and go on with the agent's settings as they are when it is resumed.

        Returns whether any were recorded.
        """

        async def revise() -> Revision:
            # Otherwise the system prompt and the tools stay, since thinking is bound to them.
            whole = refused or not (self._turns or self._after)
            return replace(await self._revision(whole), refused=refused)

        async def work(step: Step) -> Event:
            if not step.events:
                await _block(step, detail)
            return _given_up(step) or step.completed(codec.encode(await step.perform(revise)))

        event = _unless_failed(await self._next_step(steps.PAUSE).take(work))
        before = self._talk.setup
        self._talk.take(event)
        if (before.system, before.tools) != (self._talk.setup.system, self._talk.setup.tools):
            said = "going on with the agent's present system prompt and tools"
            self._line.log_once(f"{event.step}#revised", said)
        return event.value is not None

    async def _revision(self, whole: bool) -> Revision:
        try:
            return Revision(self._window, await self._describe("") if whole else None)
        except Unreachable as error:
            self._ctx.log(f"warning: {error}; the system prompt and tools stay as they were")
            return Revision(self._window)

    @property
    def _window(self) -> int:
        return self._agent._window or self._agent._prices.window

    async def _describe(self, prompt: str | list[Block]) -> Setup:
        agent = self._agent
        tools, remote, warnings = await self._toolbox.inventory()
        for warning in warnings:
            self._ctx.log(f"warning: {warning}")
        bare = [replace(tool, description="", input_schema={}) for tool in remote]
        safe = [name for name, tool in agent._tools.local.items() if tool._settings.idempotent]
        return Setup(prompt, self._window, None, agent._system, content.scrub(tools), bare, safe)

    async def _set_up(self) -> None:
        await self._begin(await self._record_setup())

    async def _record_setup(self) -> Event:
        async def describe() -> Setup:
            if self._after is None:
                setup = await self._describe(self._prompt)
            else:
                setup = Setup(self._prompt, self._window, self._after)
            if (output := self._agent._output) and not output.format:
                setup.schema_in_words = output.in_words
            return replace(setup, chat=self._is_chat)

        return await self._recorded(steps.SETUP, describe)

    async def _begin(self, recorded: Event) -> None:
        setup = steps.setup_of(recorded)
        self._talk = Conversation()
        earlier = await self._earlier(setup.after, recorded.time or math.inf)
        for opening, events in earlier:
            self._talk.begin(opening)
            for event in events:
                self._talk.take(event)
        self._talk.begin(setup)

    async def _earlier(self, id: str | None, named_at: float) -> list[tuple[Setup, list[Event]]]:
        """The conversations that this one continues, oldest first, from their own runs' logs.

        A run that began after ``id`` was named has only inherited the id, from one that was pruned.
        """
        kept = self._line.run.needs  # These cannot have been pruned.
        chain: list[tuple[Setup, list[Event]]] = []
        while id is not None:
            try:
                run = await self._line.look_up(id)
            except Refused as refusal:
                raise UsageError(f"after: {refusal}") from None
            if run.status not in FINISHED:
                raise UsageError(f"after: run {id!r} has not finished")
            if id not in kept and run.created > named_at:
                raise UsageError(f"after: run {id!r} was pruned, and another run has its id")
            found = steps.last_conversation(await self._line.read_log(run))
            if found is None:
                raise UsageError(f"after: run {id!r} holds no conversation")
            chain.append(found)
            id, kept, named_at = found[0].after, run.needs, run.updated
        return chain[::-1]


async def _block(step: Step, detail: str) -> NoReturn:
    await step.park("blocked", detail, Event("step_blocked", step.key, step.name))


def _given_up(step: Step) -> Event | None:
    """The outcome of a blocked step that a person has answered with ``resolve --fail``."""
    for event in step.events:
        if event.kind == "step_resolved":
            why = storable(codec.decode(event.value or b""))
            return step.event(details.Failed("AgentError", why))
    return None


def _unless_failed(event: Event) -> Event:
    if event.kind == "step_failed":
        raise AgentError(details.Failed.of(event).message)
    return event
