"""Work that an asyncio task has the engine do for it, each piece in a branch of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from actors._asyncio.guest import GuestLoop
from actors._engine.branches import Body, Branch, Branches


class Errand(asyncio.Future[Any]):
    """A future that starts its work at once.

    Cancelling it only calls ``on_cancel``. The task learns of the cancellation when the work has
    ended, which gives that moment a place in the log.
    """

    def __init__(
        self,
        loop: GuestLoop,
        branches: Branches,
        branch: Branch,
        work: Body,
        on_cancel: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(loop=loop)
        self.task: asyncio.Task[Any] | None = asyncio.current_task()
        self.cancelling = False
        self._guest, self._work, self._on_cancel = loop, work, on_cancel
        self._message: object = None
        self._siblings = branches.root.children
        self._siblings.append(branch)
        branches.start(branch, self._run, self._end)

    async def _run(self, branch: Branch) -> Any:
        branch.body = self.task and self.task.get_coro()  # It says where the user's code stands.
        return await self._work(branch)

    def cancel(self, msg: object = None) -> bool:
        if not (self.done() or self.cancelling):
            self.cancelling, self._message = True, msg
            self._on_cancel()
        return not self.done()

    def _end(self, branch: Branch) -> None:
        """Still in the branch's turn, so all that the outcome wakes runs before the next comes."""
        self._siblings.remove(branch)
        if self.cancelling:
            super().cancel(self._message)
        elif branch.error is not None:
            self.set_exception(branch.error)
        else:
            self.set_result(branch.value)
        self._guest.run_slice()
