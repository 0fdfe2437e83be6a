"""An MCP server's list of tools as a step. The SDK makes function tools of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from actors._common.errors import UsageError
from actors.frameworks.openai_agents._errors import causes
from actors.frameworks.openai_agents._run import recording

if TYPE_CHECKING:  # Importing it takes a second, which an agent without servers need not spend.
    from agents.mcp import MCPServer

_NO_ANSWER_CODES = (-32000, -32001, 408)  # The connection closed, or the request timed out.
_NO_ANSWER_TYPES = {"TransportError", "ClosedResourceError", "BrokenResourceError", "TimeoutError"}


def prepare(server: MCPServer) -> None:
    if not isinstance(server.list_tools, _Listing):
        server.list_tools = _Listing(server)  # type: ignore[method-assign]


class _Listing:
    def __init__(self, server: MCPServer) -> None:
        self._server, self._list = server, server.list_tools

    async def __call__(self, *args: Any, **named: Any) -> Any:
        from mcp.types import Tool

        if (run := recording()) is None:
            return await self._list(*args, **named)
        if getattr(self._server, "max_retry_attempts", 0):
            raise UsageError(
                f"the MCP server {self._server.name} would repeat calls unseen; drop its "
                "max_retry_attempts, and give its tools retries in tools="
            )

        async def fetch() -> list[Any]:
            tools = await self._list(*args, **named)
            return [x.model_dump(mode="json", by_alias=True, exclude_unset=True) for x in tools]

        # The key leaves out the server's name, which by default holds a command or an address.
        listed = await run.ctx.step("mcp.list_tools", fetch, idempotent=True)
        return [Tool.model_validate(each) for each in listed]


def got_no_answer(error: BaseException) -> bool:
    """Whether a call that ended in this error may have taken effect."""
    return any(
        getattr(getattr(each, "error", None), "code", None) in _NO_ANSWER_CODES
        or any(kind.__name__ in _NO_ANSWER_TYPES for kind in type(each).__mro__)
        for each in causes(error)
    )
