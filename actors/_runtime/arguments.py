"""The arguments of one call of a tool, fixed at the moment of the call."""

from __future__ import annotations

import contextlib
import copy
from inspect import Parameter
from typing import Any

from actors import _codec as codec
from actors._errors import UsageError
from actors._tool import Tool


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
            digest = codec.digest_flat(args)
            if digest is not None:
                self.digest = digest
                return
        canonical = tool._canonical(args, kwargs)
        try:
            self.digest = codec.digest(canonical) if digest is None else digest
        except UsageError as error:
            raise UsageError(f"the arguments of {tool._settings.name}: {error}") from None
        self._args, self._kwargs = self.fresh()

    def matches(self, recorded: int) -> bool:
        """Whether a step that was recorded with this digest had these arguments."""
        return recorded == self.digest

    def adopt(self, recorded: bytes) -> None:
        """Take the values that an earlier try recorded with ``encode``, or a person approved."""

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A copy for one try or hook. Replay runs neither, so what they change must stay theirs."""
        args, kwargs = self._args, self._kwargs
        if not kwargs and codec.SCALARS.issuperset(map(type, args)):
            return args, kwargs
        return tuple(map(_copy, args)), {name: _copy(arg) for name, arg in kwargs.items()}

    def encode(self) -> bytes:
        """By name, as a person who approves or resolves the call sees them."""
        names = self._tool._names
        if not self._kwargs and len(self._args) == len(names) in self._tool._arity:
            return codec.encode(dict(zip(names, self._args, strict=True)))
        bound = self._tool._bind(self._args, self._kwargs)
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            spread = self._tool._signature.parameters[name].kind is Parameter.VAR_KEYWORD
            named |= value if spread else {name: value}
        with contextlib.suppress(UsageError):
            return codec.encode(named)
        # A default need not be storable, as what was passed must be.
        return codec.encode(self._tool._bind(self._args, self._kwargs).arguments)


def _copy(value: Any) -> Any:
    if type(value) is list and codec.SCALARS.issuperset(map(type, value)):
        return value.copy()
    try:
        return copy.deepcopy(value)
    except TypeError:  # A read-only view, say.
        return value
