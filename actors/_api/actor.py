"""``@actor``: the code of a run."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, overload

from actors import _values as values
from actors._billing.amounts import Budget
from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._common.types import hints, is_field

if TYPE_CHECKING:
    from actors._context import Context

R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")


class Actor(Generic[R_co]):
    """What ``@actor`` returns. Inside another actor, ``await it(ctx, ...)`` runs it in place."""

    def __init__(
        self,
        function: Callable[..., Awaitable[R_co]],
        name: str | None,
        asyncio: bool = False,
        budget: Budget | None = None,
        reuse: int = 1,
    ) -> None:
        label = getattr(function, "__name__", None) or repr(function)
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"@actor needs an 'async def' function, and {label} is not one")
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise UsageError(f"actor {label} must take a Context as its first parameter")
        if not isinstance(asyncio, bool):
            raise UsageError(f"actor {label}: asyncio must be True or False, not {asyncio!r}")
        if not isinstance(budget, Budget | None):
            raise UsageError(
                f"actor {label}: budget must be an actors.agent.Budget, not {budget!r}"
            )
        if type(reuse) is not int or reuse < 1:
            raise UsageError(
                f"actor {label}: reuse is how many attempts one process may serve, so it must be "
                f"a whole number from 1, not {reuse!r}"
            )
        functools.update_wrapper(self, function, updated=())
        self._needs_asyncio, self._caps = asyncio, budget._caps() if budget else None
        self._function, self._reuse = function, reuse
        self._name = None if name is None else check_name("an actor's name", name)
        self._parameters = parameters[1:]

    def __call__(self, ctx: Context, /, *args: Any, **kwargs: Any) -> Awaitable[R_co]:
        """Run the actor's code in place, as part of the calling run."""
        if self._needs_asyncio and not ctx._line.on_asyncio:
            raise UsageError(
                f"{self!r} needs asyncio; give its caller asyncio=True too, or spawn it"
            )
        if self._caps is None:
            return self._function(ctx, *args, **kwargs)
        return self._within(self._caps, ctx, args, kwargs)

    async def _within(self, caps: dict[str, float], ctx: Context, args: Any, kwargs: Any) -> R_co:
        with ctx._line.under_budget(caps):
            return await self._function(ctx, *args, **kwargs)

    def __repr__(self) -> str:
        """As in ``<actor shop(order, note)>``, with the keys of its input."""
        names = getattr(sys.modules.get(self.__module__), "__dict__", {})
        bound = next((name for name, value in list(names.items()) if value is self), None)
        name = self._name or bound or getattr(self, "__name__", "?")
        keys = ", ".join(p.name for p in self._parameters if p.kind not in _VARIADIC)
        return f"<{type(self).__name__.lower()} {name}({keys})>"

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        found = hints(self._function)
        for p in self._parameters:
            if is_field(p.default) and p.default.metadata:
                found[p.name] = Annotated[(found.get(p.name, Any), *p.default.metadata)]
        return found

    def _admit(self, input: bytes | dict[str, Any]) -> tuple[str, ...]:
        """Refuse a run that could not start. Returns the ids of the runs whose logs it needs."""
        with values.enforced():
            self._bind(input)
        return ()

    def _bind(
        self, given: bytes | dict[str, Any], recorded: bool = False
    ) -> tuple[dict[str, Any], bool]:
        """Keyword arguments of the declared types, and whether any had to be converted."""
        input = values.split(given if isinstance(given, bytes) else values.dump(given))
        named = {p.name: p for p in self._parameters if p.kind not in _VARIADIC}
        if not any(p.kind is p.VAR_KEYWORD for p in self._parameters):
            for key in input.keys() - named:
                takes = ", ".join(named) or "no input"
                hint = suggest(key, list(named))
                raise UsageError(f"unknown input key {key!r}{hint}; the actor takes {takes}")
        arguments, converted = {}, False
        for name, parameter in named.items():
            default = parameter.default
            if name in input:
                continue
            if default is parameter.empty or (is_field(default) and default.is_required()):
                raise UsageError(f"the input lacks the key {name!r}")
            if is_field(default):
                if not values.is_steady(default.default_factory):
                    if recorded:
                        raise UsageError(
                            f"the default of {name!r} could be another in each attempt"
                        )
                    if enforcement := values.enforcement.get():
                        converted = enforcement.ran_code = True
                arguments[name] = default.get_default(call_default_factory=True)
        for key, data in input.items():
            try:
                arguments[key], changed = values.admit(data, self._hints.get(key, Any), recorded)
                converted |= changed
            except UsageError as error:
                raise UsageError(f"input key {key!r}: {error}") from None
        return arguments, converted


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@overload
def actor(
    function: Callable[..., Awaitable[R]],
    /,
    *,
    name: str | None = None,
    asyncio: bool = False,
    budget: Budget | None = None,
    reuse: int = 1,
) -> Actor[R]: ...
@overload
def actor(
    *, name: str | None = None, asyncio: bool = False, budget: Budget | None = None, reuse: int = 1
) -> Callable[[Callable[..., Awaitable[R]]], Actor[R]]: ...
def actor(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    asyncio: bool = False,
    budget: Budget | None = None,
    reuse: int = 1,
) -> Any:
    """Declare an actor: an ``async def`` whose first parameter is a ``Context``.

    Its other parameters are a run's input, by name. Bind it at the top level of a file, since each run
    imports it in a process of its own. After a crash it runs again from the top, so it must take
    time, chance and I/O from the context and from tools. ``name`` is its identity in the store, by
    default its name in its module. With ``asyncio``, the actor and its async tools run on asyncio, and
    otherwise on trio. ``budget`` caps the run and its descendants. With ``reuse``, one process may
    serve so many attempts, one after another, and its module state carries over.
    """
    if function is None:
        return lambda function: Actor(function, name, asyncio, budget, reuse)
    return Actor(function, name, asyncio, budget, reuse)
