"""A session's reads and writes as steps, so that a replay sees the history as it was."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from agents import OpenAIConversationsSession, SessionABC
from agents.memory.session import _call_session_method, _get_session_wrapper

from actors._api.current import current_context
from actors._api.tool import current_key
from actors._common.errors import UsageError
from actors.frameworks._shared_state import data_in, digest_of
from actors.frameworks.openai_agents._run import recording

_WRITES = ("add_items", "pop_item", "clear_session", "store_run_usage")
_IDEMPOTENT = ("get_items", "clear_session")
_UNRECORDED = ("close", "ping", "switch_to_branch")  # They concern only this process.


def install() -> None:
    """Cover the SDK's own classes, which a body may call before any run has seen the session."""
    todo: list[type] = [SessionABC]
    for kind in todo:
        todo += kind.__subclasses__()
        if kind is not SessionABC:
            _cover(kind)

    def cover_later(kind: Any, /, **options: Any) -> None:  # Most are imported only on demand.
        super(SessionABC, kind).__init_subclass__(**options)
        _cover(kind)

    SessionABC.__init_subclass__ = classmethod(cover_later)  # type: ignore[assignment,method-assign]


def recorded(session: Any) -> Any:
    if session is None or isinstance(session, _RecordedSession):
        return session
    _check_recordable(session)
    return session if _is_in_memory(session) else _RecordedSession(session)


def _check_recordable(session: Any) -> None:
    if isinstance(session, OpenAIConversationsSession) or hasattr(session, "run_compaction"):
        raise UsageError(
            f"a {type(session).__name__} makes calls to OpenAI that cannot be recorded; use a "
            "session in a database, or pass conversation_id= to the run"
        )


def _is_in_memory(session: Any) -> bool:
    """Such a session dies with the process, and the replay fills it again."""
    store = getattr(session, "underlying_session", session)
    if not isinstance(store, SessionABC):
        return False
    if url := getattr(getattr(store, "_engine", None), "url", None):
        return str(url).startswith("sqlite") and url.database in (None, "", ":memory:")
    return str(getattr(store, "db_path", None)) == ":memory:"


def _cover(kind: Any) -> None:
    if not kind.__module__.startswith("agents."):
        return
    for name, method in list(vars(kind).items()):
        if name == "__init__":
            kind.__init__ = _noting_place(method)
        elif inspect.iscoroutinefunction(method) and name[0] != "_" and name not in _UNRECORDED:
            setattr(kind, name, _as_step(name, method))
    if "_windowed_get_items" in vars(kind):  # The SDK compares the two.
        kind._windowed_get_items = kind.get_items


def _place() -> object:
    """The step or iteration that is running, which a replay may skip. Elsewhere it is empty."""
    if ctx := current_context():
        line: Any = ctx._line
        return str(line._namespace.base) if line.on_asyncio else ""
    return current_key.get("")


def _noting_place(init: Any) -> Any:
    @functools.wraps(init)
    def noting(session: Any, *args: Any, **named: Any) -> None:
        init(session, *args, **named)
        session._made_in = _place()

    return noting


def _as_step(name: str, method: Any) -> Any:
    @functools.wraps(method)
    async def call(session: Any, /, *args: Any, **named: Any) -> Any:
        bound = functools.partial(method, session, *args, **named)
        if _is_in_memory(session):
            if name in _WRITES:
                _check_place(getattr(session, "underlying_session", session))
            return await bound()
        if (ctx := current_context()) is None:
            return await bound()
        _check_recordable(session)
        if name not in _WRITES + _IDEMPOTENT:
            raise UsageError(
                f"{type(session).__name__}.{name} is not recorded; call it in ctx.step, and if it "
                "changes the current branch, call switch_to_branch after that step"
            )
        # Tasks that each have a session keep their own steps, in whatever order they come.
        key = f"session.{name}:{digest_of(session.session_id)}"
        return await _take(ctx, key, name, session.session_id, bound)

    return call


def _check_place(session: Any) -> None:
    if _place() not in ("", vars(session).get("_made_in")):
        where, remedy = (
            ("an iteration of ctx.iterate", "keep result.to_input_list() in the loop's state")
            if current_context()
            else ("a step", 'change it in the body or in a tool with {"step": False}')
        )
        raise UsageError(
            f"the in-memory session {session.session_id!r} cannot be changed in {where} that did "
            f"not make it, since a replay would lose the change; {remedy}, or use a session in a "
            "file or a database"
        )


async def _take(ctx: Any, key: str, method: str, session_id: str, call: Any) -> Any:
    async def take(session_id: str) -> Any:
        return await call()

    args, repeats = {"session_id": session_id}, method in _IDEMPOTENT
    return await ctx.step(key, take, name=f"session.{method}", args=args, idempotent=repeats)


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
        with run.calling():
            return await _take(run.ctx, f"session.{method}", method, self.session_id, call)
