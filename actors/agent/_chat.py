"""An agent that waits for the next message after each answer.

A chat is a loop whose state is the conversation, so that waking replays only the steps since the
last checkpoint. A checkpoint after every answer would store the whole context each time. So one
iteration, a *stretch*, lasts until replaying it would cost about as much as reading the context.
"""

from __future__ import annotations

from typing import Any

import msgspec

from actors._api.tool import Done
from actors._common import codec
from actors._common.errors import UsageError
from actors._context import Context
from actors._engine.step import Step
from actors._journal.core.events import LISTEN, Event
from actors.agent import _conversation as steps
from actors.agent._conversation import Revision, Saved
from actors.agent._loop import Interrupted, Loop
from actors.agent._values import AgentError, AgentResult

_LEAST_STEPS = 50
_TOKENS_A_STEP = 300


class Chat(Loop):
    _is_chat = True
    _last_answer: str | None = None

    async def _converse(self) -> AgentResult[Any]:
        if self._line.key_at(0) != "0":
            raise UsageError(
                "an Agent with chat=True takes a run's messages, so it needs its own run"
            )
        root, self._setup = self._ctx, await self._record_setup()
        last = msgspec.convert(await root.iterate(self._stretch, None), Saved)
        self._use(root)
        return await self._result(last.answer)

    async def _stretch(self, ctx: Context, state: Any) -> Any:
        self._use(ctx)
        if state is None:
            await self._begin(self._setup)
            if self._prompt:
                await self._respond()
        else:
            saved = msgspec.convert(state, Saved)
            self._talk.restore(saved)
            self._turns, self._last_answer = saved.turns, saved.answer
        while not self._is_long():
            if not await self._listen():
                return Done(self._saved())
            self._talk.take(await self._next_step(steps.REVISE).take(self._revise))
            await self._respond()
        return self._saved()

    def _use(self, ctx: Context) -> None:
        self._ctx, self._line = ctx, ctx._line
        self._toolbox.line = self._line

    def _is_long(self) -> bool:
        """What the log says comes first, so a release with other figures replays it the same."""
        line, enough = self._line, max(_LEAST_STEPS, self._talk.most_tokens // _TOKENS_A_STEP)
        return line.position >= enough and not line.went_on_without(line.key_at(1))

    def _saved(self) -> Any:
        return msgspec.to_builtins(self._talk.saved(self._turns, self._last_answer))

    async def _listen(self) -> bool:
        """False once the chat has been idle for too long. That outcome also closes the mailbox."""
        event = await self._next_step(LISTEN).take(
            lambda step: step.expect("message", timeout_s=self._agent._idle_s)
        )
        self._take(event)
        return event.kind == "step_completed"

    async def _revise(self, step: Step) -> Event:
        """Today's system prompt and tools. It has a value only if they have changed."""
        today, old = await step.perform(lambda: self._revision(whole=True)), self._talk.setup
        new = today.setup or old
        same = all(getattr(new, name) == getattr(old, name) for name in Revision.SETTINGS)
        return step.completed(None if same and today.window == old.window else codec.encode(today))

    async def _respond(self) -> None:
        self._failures = self._cuts = self._wrong_answers = 0
        self._turns_before_message = self._turns
        try:
            self._last_answer = await self._reach_answer()
        except Interrupted:
            return
        except AgentError as error:
            why = str(error)
            self._ctx.log(f"warning: the message was not answered: {why}")
            given_up = self._next_step(steps.GIVE_UP).record_value(lambda: codec.encode(why))
            self._talk.take(await given_up)
