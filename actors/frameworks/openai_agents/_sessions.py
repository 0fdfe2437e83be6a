"""A session's reads and writes as steps, so that a replay sees the history as it was."""

from __future__ import annotations

import functools
from typing import Any

from agents import OpenAIConversationsSession, SQLiteSession
from agents.memory.session import _call_session_method, _get_session_wrapper

from actors._common.errors import UsageError
from actors.frameworks._shared_state import data_in
from actors.frameworks.openai_agents._run import recording


def recorded(session: Any) -> Any:
    if session is None or isinstance(session, _RecordedSession):
        return session
    if isinstance(session, OpenAIConversationsSession) or hasattr(session, "run_compaction"):
        raise UsageError(
            f"a {type(session).__name__} makes calls to OpenAI that cannot be recorded; use a "
            "session in a database, or pass conversation_id= to the run"
        )
    store = getattr(session, "underlying_session", session)
    if isinstance(store, SQLiteSession) and str(store.db_path) == ":memory:":
        return session  # It dies with the process, and the replay fills it again.
    return _RecordedSession(session)


class _RecordedSession:
    def __init__(self, inner: Any) -> None:
        self._inner, self.session_id = inner, inner.session_id
        self.session_settings = getattr(inner, "session_settings", None)

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> Any:
        args = () if limit is None else (limit,)
        return await self._step("get_items", self._bound("get_items", wrapper, *args))

    async def add_items(self, items: list[Any], *, wrapper: Any = None) -> None:
        async def add() -> None:
            held = len(data_in(self._inner))
            await self._bound("add_items", wrapper, items)()
            if items and len(data_in(self._inner)) - held >= len(items):
                raise UsageError(
                    f"a {type(self._inner).__name__} keeps its items in memory, where a replay "
                    "would lose them; use a SQLiteSession, or one in another database"
                )

        await self._step("add_items", add)

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        return await self._step("pop_item", self._bound("pop_item", wrapper))

    async def clear_session(self, *, wrapper: Any = None) -> None:
        await self._step("clear_session", self._bound("clear_session", wrapper))

    def _bound(self, method: str, wrapper: Any, *args: Any) -> Any:
        wrapper = _get_session_wrapper(self._inner, wrapper)
        call = getattr(self._inner, method)
        return functools.partial(_call_session_method, call, *args, wrapper=wrapper)

    async def _step(self, method: str, call: Any) -> Any:
        if (run := recording()) is None:
            return await call()

        async def take(session_id: str) -> Any:
            return await call()

        args, repeats = {"session_id": self.session_id}, method in ("get_items", "clear_session")
        return await run.ctx.step(f"session.{method}", take, args=args, idempotent=repeats)
