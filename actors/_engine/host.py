"""What an attempt needs of whoever runs it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from actors._engine import invoke, leftovers, threads
from actors._protocol.messages import Deadline, Notice


class Host:
    """As it stands, a process with no supervisor. A supervised attempt and a simulation extend it."""

    watched = False  # Somebody wants to hear of its progress.
    crowded = False  # Other runs wait for its place.
    steady_clock = False  # Its clock never jumps, so a wait need not keep looking at it.
    model_transport: Any = None  # An httpx transport that answers in place of the model's API.
    asyncio_loop: Any = None  # That of an earlier attempt's body, to which pools may be bound.
    timed_out = False  # Whether a function has been cut off at its timeout.

    def tell(self, message: Notice | Deadline) -> None:
        """Pass a message to the supervisor."""

    def die(self, why: str) -> None:
        """End the attempt at once, as a crash would."""
        raise RuntimeError(why)

    def as_tool(self, given: Any) -> Any:
        """What to make of something that is no tool, and was given as one."""
        return given

    def stand_in(self, function: Callable[..., Any], tool: str = "") -> Callable[..., Any]:
        """What runs when a hook is due to, or the function of the tool with this name."""
        return function

    def model_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What runs when the function of a ``ctx.model_call`` is due to."""
        return function

    def run_sync(self, call: Callable[[], Any], *, abandon: bool, alone: bool) -> Awaitable[Any]:
        return threads.in_thread(call, abandon=abandon, alone=alone)

    def run_on_asyncio(self, coroutine: Awaitable[Any]) -> Awaitable[Any]:
        return invoke.on_asyncio_loop(coroutine)

    def has_leftovers(self) -> bool:
        """Whether a try that has ended may have left work running."""
        return leftovers.any_running()
