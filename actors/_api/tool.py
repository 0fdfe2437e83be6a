"""``@tool``: a function that an actor calls as a recorded step."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from types import MethodType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from actors import _values as values
from actors._api.approval import Approval
from actors._api.submission import check_queue
from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._common.types import hints

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")

current_key: ContextVar[Callable[[], str]] = ContextVar("current_key")


@dataclass(frozen=True)
class Done(Generic[R_co]):
    """Ends ``ctx.iterate`` with a result, or says in a ``reconcile`` hook that the call took effect."""

    value: R_co


class Options(TypedDict, total=False):
    name: str
    idempotent: bool
    retries: int
    timeout: float | None
    approval: bool | Approval
    reconcile: Callable[..., Any] | None
    asyncio: bool
    queue: str | None
    raises: tuple[type[Exception], ...]


@dataclass(frozen=True)
class Settings:
    name: str
    idempotent: bool = False
    retries: int = 0
    timeout: float | None = None
    approval: bool | Approval = False
    reconcile: Callable[..., Any] | None = None
    asyncio: bool = False
    queue: str | None = None
    raises: tuple[type[Exception], ...] = ()

    def updated(self, options: Options) -> Settings:
        known = [field.name for field in fields(self)]
        for option in options.keys() - known:
            raise UsageError(f"tool {self.name}: unknown option {option!r}{suggest(option, known)}")
        return replace(self, **options)

    def __post_init__(self) -> None:
        check_name("a tool's name", self.name)
        if self.queue is not None:
            check_queue(self.queue)
        if problem := self._problem():
            raise UsageError(f"tool {self.name}: {problem}")

    def _problem(self) -> str:
        for flag in ("idempotent", "asyncio"):
            if not isinstance(getattr(self, flag), bool):
                return f"{flag} must be True or False, not {getattr(self, flag)!r}"
        if not isinstance(self.approval, bool | Approval):
            return f"approval must be True or False, or an Approval, not {self.approval!r}"
        if not isinstance(self.retries, int) or self.retries < 0:
            return f"retries must be a whole number from 0, not {self.retries!r}"
        if self.retries and not (self.idempotent or self.reconcile):
            return "retries could repeat its effect; add idempotent=True or a reconcile hook"
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf
        ):
            return f"timeout must be a positive number of seconds, not {self.timeout!r}"
        if not isinstance(self.raises, tuple) or not all(
            isinstance(each, type) and issubclass(each, Exception) for each in self.raises
        ):
            return f"raises must be a tuple of exception classes, not {self.raises!r}"
        if self.reconcile is not None and not callable(self.reconcile):
            return f"reconcile must be a function, not {self.reconcile!r}"
        return ""


class Tool(Generic[P, R_co]):
    """What ``@tool`` returns. Called directly, it is the plain function."""

    __name__: str
    # Gives the JSON Schema of its arguments, if its function's signature does not tell them.
    _schema: Callable[[], dict[str, Any]] | None = None

    def __init__(self, function: Callable[P, R_co], settings: Settings) -> None:
        self._of_class = isinstance(function, classmethod)
        self._owner: type | None = None  # The class of which it is a method.
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._settings = settings
        self._signature = inspect.signature(function)
        self._arity = _plain_arity(self._signature)
        self._names = tuple(self._signature.parameters)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Run the plain function. Nothing is recorded."""
        return self._function(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # A tool that is only kept in a class, or that takes no instance, stays as it is.
        home = getattr(self._function, "__qualname__", "").rpartition(".")[0]
        first = next(iter(self._signature.parameters.values()), None)
        takes_instance = first and (
            first.name in ("self", "cls") or first.annotation is first.empty
        )
        if home == owner.__qualname__ and takes_instance:
            self._owner = owner

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R_co]:
        """On a method, the tool binds as the method would. So does a hook from the same class."""
        subject = owner if self._of_class else instance
        if subject is None or not (self._owner or self._of_class):
            return self
        settings, hook = self._settings, self._settings.reconcile
        members = (v for each in (owner or type(instance)).__mro__ for v in vars(each).values())
        if hook and any(member is hook for member in members):
            settings = replace(settings, reconcile=hook.__get__(instance, owner))
        return Tool(MethodType(self._function, subject), settings)

    def __repr__(self) -> str:
        return f"<tool {self._settings.name}>"

    def options(self, **options: Unpack[Options]) -> Tool[P, R_co]:
        """The same tool with other options of ``@tool``, as in ``fetch.options(retries=3)``."""
        return Tool(self._function, self._settings.updated(options))

    @functools.cached_property
    def _returns(self) -> Any:
        return hints(self._function).get("return", Any)

    @functools.cached_property
    def _flaw(self) -> str:
        """Why no result of its declared type could be recorded, or else nothing."""
        try:
            values.check(self._returns)
        except UsageError as error:
            return (
                f"{self._settings.name} was not run, since its result cannot be recorded: {error}"
            )
        return ""

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{self._settings.name}{self._signature}: {error}") from None

    def _canonical(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The arguments in a form that does not depend on which were passed by keyword."""
        if not kwargs and len(args) in self._arity:
            return [args]
        bound = self._bind(args, kwargs)
        return [bound.args, bound.kwargs] if bound.kwargs else [bound.args]


def _plain_arity(signature: inspect.Signature) -> range:
    """The numbers of positional arguments that are sure to bind."""
    least = most = 0
    for parameter in signature.parameters.values():
        required = parameter.default is parameter.empty
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            least, most = least + required, most + 1
        elif parameter.kind is parameter.KEYWORD_ONLY and required:
            return range(0)
    return range(least, most + 1)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Declare a function or method, sync or async, that an actor runs with ``ctx.call``.

    By default it runs at most once for each call: if a crash hides whether it took effect, the run
    parks and asks a person. The options are:

    - ``idempotent``: it is safe to run again, so a crash just repeats it.
    - ``retries``: further tries after an exception or a timeout. It needs ``idempotent`` or a hook.
    - ``timeout``: seconds for one try.
    - ``reconcile``: a hook that takes the tool's arguments after an unknown outcome, and returns
      ``Done(result)`` if the effect happened or None if it did not.
    - ``approval``: a person must approve each call. An ``Approval`` adds a condition and a timeout.
    - ``raises``: exceptions that are never retried, and reach the actor in their own class.
    - ``queue``: each try takes a place in this queue, whose limits count every run and host.
    - ``asyncio``: the function uses asyncio. Other async tools run under trio.
    - ``name``: what is recorded, by default the function's name.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function) and not isinstance(function, classmethod):
        raise UsageError(f"@tool takes its options by keyword, and found {function!r}")
    name = getattr(function, "__name__", type(function).__name__)
    return Tool(function, Settings(name).updated(options))


def idempotency_key() -> str:
    """Inside a tool or its reconcile hook: a key that is the same on every try of this call.

    Give it to a service that drops repeated requests, and a repeat after a crash has no effect.
    """
    try:
        return current_key.get()()
    except LookupError:
        raise UsageError("idempotency_key() works only in a tool run by ctx.call") from None
