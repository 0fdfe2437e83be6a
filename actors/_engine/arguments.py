"""The arguments of one call of a tool, fixed at the moment of the call."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from inspect import BoundArguments, Parameter
from typing import Any

from actors import _values as values
from actors._api.tool import Tool
from actors._common import codec
from actors._common.errors import UsageError
from actors._common.types import hints, is_field


class Arguments:
    """A private copy, so that nothing the actor does afterwards changes what runs."""

    def __init__(
        self,
        tool: Tool[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        digest: int | None = None,
    ) -> None:
        self._tool = tool
        self._args, self._kwargs = args, kwargs
        if digest is None and not kwargs and len(args) in tool._arity:
            self.digest = codec.digest_flat(args) or self._digest(None)
        else:
            self.digest = self._digest(digest)
        self._given = self._args, self._kwargs = self.fresh()
        self._fill_fields()

    def _digest(self, given: int | None) -> int:
        """It also refuses arguments that do not fit the tool's parameters."""
        canonical = self._tool._canonical(self._args, self._kwargs)
        try:
            return values.digest(canonical) if given is None else given
        except UsageError as error:
            raise UsageError(f"the arguments of {self._tool._settings.name}: {error}") from None

    def _fill_fields(self) -> None:
        """Python would pass a ``= Field(...)`` default as it is. No default is digested."""
        if len(self._args) == len(self._tool._names):
            return
        parameters = self._tool._signature.parameters.values()
        if fields := {p.name: p.default for p in parameters if is_field(p.default)}:
            bound = self._bound()
            for name, field in fields.items():
                if bound.arguments[name] is field:
                    if field.is_required():
                        tool = self._tool._settings.name
                        raise UsageError(f"{tool}: missing a required argument: {name!r}")
                    bound.arguments[name] = field.get_default(call_default_factory=True)
            self._args, self._kwargs = bound.args, bound.kwargs

    def matches(self, recorded: int) -> bool:
        """Whether a step that was recorded with this digest had these arguments."""
        return recorded == self.digest or values.matches(
            self._tool._canonical(*self._given), recorded
        )

    def adopt(self, recorded: bytes) -> None:
        """Take the values that an earlier try recorded with ``encode``, or a person approved."""
        if recorded == self.encode():
            return
        now = self._by_name()
        changed = {
            name: data
            for name, data in values.split(recorded).items()
            if self._takes(name) and not (name in now and values.stands_for(data, now[name]))
        }
        self._replace(changed, values.load_whole)

    def correct(self, corrections: bytes) -> None:
        """Take an approver's values, which have yet to be validated."""
        changed = values.split(corrections)
        for name in (name for name in changed if not self._takes(name)):
            raise UsageError(f"there is no argument {name!r}")
        with values.enforced():
            self._replace(changed, lambda data, declared: values.admit(data, declared)[0])

    def _takes(self, name: str) -> bool:
        parameters = self._tool._signature.parameters
        if name in parameters and parameters[name].kind is not Parameter.VAR_KEYWORD:
            return parameters[name].kind is not Parameter.VAR_POSITIONAL
        return any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())

    def _replace(self, changed: dict[str, bytes], load: Callable[[bytes, Any], Any]) -> None:
        """All of them, or none."""
        if not changed:
            return
        bound, declared = self._bound(), hints(self._tool._function)
        parameters = self._tool._signature.parameters
        rest = next((name for name, p in parameters.items() if p.kind is p.VAR_KEYWORD), "")
        for name, data in changed.items():
            try:
                value = load(data, declared.get(name, Any))
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
            is_own = name in parameters and name != rest
            (bound.arguments if is_own else bound.arguments[rest])[name] = value
        self._args, self._kwargs = bound.args, bound.kwargs

    def _by_name(self) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for name, value in self._bound().arguments.items():
            spread = self._tool._signature.parameters[name].kind is Parameter.VAR_KEYWORD
            named |= value if spread else {name: value}
        return named

    def _bound(self) -> BoundArguments:
        bound = self._tool._bind(self._args, self._kwargs)
        bound.apply_defaults()
        return bound

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A copy for one try or hook. Replay runs neither, so what they change must stay theirs."""
        args, kwargs = self._args, self._kwargs
        if not kwargs and codec.SCALARS.issuperset(map(type, args)):
            return args, kwargs
        return tuple(map(_copy, args)), kwargs and {k: _copy(arg) for k, arg in kwargs.items()}

    def encode(self) -> bytes:
        """By name, as a person who approves or resolves the call sees them."""
        names = self._tool._names
        if not self._kwargs and len(self._args) == len(names) in self._tool._arity:
            return _dump(dict(zip(names, self._args, strict=True)))
        with contextlib.suppress(UsageError):
            return _dump(self._by_name())
        # A default need not be storable, as what was passed must be.
        return _dump(dict(self._tool._bind(self._args, self._kwargs).arguments))


def _dump(named: dict[str, Any]) -> bytes:
    try:
        return values.dump(named)
    except UsageError:  # The tool gets the objects themselves, so their plain shape will do.
        return codec.encode(named)


def _copy(value: Any) -> Any:
    if type(value) in codec.SCALARS:
        return value
    if codec.is_flat_list(value):
        return value.copy()
    try:
        return copy.deepcopy(value)
    except TypeError:  # A read-only view, say.
        return value
