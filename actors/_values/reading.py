"""Bytes to values of a declared type.

The stored tree and the declared type are walked together. A node whose class is the declared one, or
a subclass of it, is put together from its recorded state, and none of the class's code runs. Any
other part is converted: a dict is validated into its model, a list becomes a tuple, and so on.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import importlib
import operator
import re
import types
import typing
from collections import abc
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from actors._common import codec
from actors._common.types import ITS_OWN, Unresolved, class_hints, spell, substitute, unwrap
from actors._values import building, classes, defaults
from actors._values import constraints as constraining
from actors._values.writing import Refusal

_ABSTRACT = (abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence, abc.Reversible)
_NAMED = classes.RECORDS | {"enum"}  # The kinds of the classes that an app names.
_WHOLE = frozenset({"secret", "numpy", "text", "pattern", "range"})  # These have no plain shape.


class _Final(Refusal):
    """No other way of reading the value would help, so none is tried."""


class Edited(_Final):
    """A value was stored by code whose class had other fields."""


class Node(NamedTuple):
    kind: str
    label: str
    state: Any
    data: bytes

    @property
    def name(self) -> str:
        return self.label.split(":")[1]

    @property
    def own(self) -> str:
        """The class's name, less its scope and its parameters."""
        return self.name.partition("[")[0].rpartition(".")[2]


def _node(code: int, data: memoryview) -> Any:
    if code != codec.NODE:
        return codec.from_extension(code, data)
    kind, label, state, *_ = parse(data)
    return state if kind == "shown" else Node(kind, label, state, bytes(data))


def _undeclared_node(code: int, data: memoryview) -> Any:
    if code != codec.NODE:
        return codec.from_extension(code, data)
    kind, label, state, *shown = undeclared(data)
    if kind == "secret" or (kind in _WHOLE and (kind == "pattern" or not shown)):
        whole = _node(code, data)
        if not (kind == "numpy" and type(state[0]) is float and state[1] == "<f8"):
            return ValueReader().read(whole, ITS_OWN)
    return codec.shape_of(kind, label, state, *shown)


parse = msgspec.msgpack.Decoder(ext_hook=_node).decode
undeclared = msgspec.msgpack.Decoder(ext_hook=_undeclared_node).decode


def _flatten(tree: Any, hook: Any = _undeclared_node) -> Any:
    if type(tree) is Node:
        return hook(codec.NODE, memoryview(tree.data))
    if type(tree) is list:
        return [_flatten(item, hook) for item in tree]
    if type(tree) is dict:
        return {key: _flatten(item, hook) for key, item in tree.items()}
    return tree


class ValueReader:
    """``recorded`` says that the value was settled against this declaration, perhaps since edited."""

    def __init__(self, recorded: bool = False, whole: bool = False) -> None:
        self._whole = whole  # A part with no declared type keeps its class.
        self._found: dict[tuple[str, tuple[type, ...]], type | None] = {}
        self.converted = False
        self._recorded = recorded
        self._exact = False  # No conversion is allowed.
        self._in_object = False  # Among the fields of an object that was recorded whole.
        self._enforcement = None if recorded else constraining.current.get()
        self.alternatives: set[str] = set()  # The classes of the unions that it chose from.
        self._known: list[str] = []  # The same, when the value was recorded.

    def read(self, tree: Any, declared: Any) -> Any:
        if type(tree) is declared and declared in codec.SCALARS:
            return tree
        if type(tree) is Node and tree.kind == "among":
            self._known = tree.label.split(":")
            return self.read(tree.state, declared)
        declared, origin, parts, constraints = unwrap(declared)
        if constraints and (notes := tuple(c for c in constraints if type(c) is not msgspec.Meta)):
            constraints = tuple(c for c in constraints if type(c) is msgspec.Meta)
            bare = typing.Annotated[(declared, *constraints)] if constraints else declared
            return self._annotated(tree, bare, notes)
        if declared is Any or declared is object:
            if self._in_object:
                return self._own_or_plain(tree)
            return self._own(tree) if self._whole else _flatten(tree)
        if isinstance(declared, Unresolved) and declared is not ITS_OWN:
            return self.read(tree, declared.resolve())
        if type(tree) is Node and tree.kind == "digits" and declared is not ITS_OWN:
            wanted = [unwrap(m)[1] for m in parts] if origin is typing.Union else [origin]
            tree = Decimal(tree.state) if Decimal in wanted else float(tree.state)
            self.converted = True
        if origin is typing.Union:
            return self._union(tree, parts)
        if origin is typing.Literal:
            return self._literal(tree, parts)
        if declared is ITS_OWN or not isinstance(origin, type):
            return self._own(tree)
        try:
            value = self._as(tree, declared, origin, parts)
            if constraints and type(value) is origin:
                msgspec.convert(value, typing.Annotated[(origin, *constraints)])
        except (Refusal, RecursionError):
            raise
        except Exception as error:  # Validators are users' code, and may raise anything.
            raise Refusal(str(error)) from None
        return value

    def _annotated(self, tree: Any, declared: Any, notes: tuple[Any, ...]) -> Any:
        if self._enforcement and not self._in_object:
            given = self.read(tree, declared) if self._exact else self._own_or_plain(tree)
            value = constraining.validate(given, declared, notes)
            self.converted = self._enforcement.ran_code = True
            return value
        try:
            return self.read(tree, declared)
        except Refusal as refusal:
            made = self._recorded and any(hasattr(note, "func") for note in notes)
            if isinstance(refusal, _Final) or self._exact or not made:
                raise
            return self._own(tree)  # A validator may return another type than it takes.

    def _own_or_plain(self, tree: Any) -> Any:
        try:
            return self._own(tree)
        except Edited:
            raise
        except Refusal:
            return _flatten(tree)

    def _find(self, node: Node, bases: tuple[type, ...]) -> type | None:
        if (key := (node.label, bases)) not in self._found:
            _import_library(node)
            self._found[key] = classes.find(node.label, node.kind, bases)
        return self._found[key]

    def _own(self, tree: Any) -> Any:
        """In the classes that it was written with."""
        if type(tree) is list:
            return self._each(tree, ())
        if type(tree) is dict:
            return {key: self._at(key, item, ITS_OWN) for key, item in tree.items()}
        if type(tree) is not Node:
            return tree
        if tree.kind == "digits":
            return Decimal(tree.state)
        if tree.kind == "unset":
            return msgspec.UNSET
        if cls := self._find(tree, (object,)):
            return self._build(tree, cls, None, (ITS_OWN, ITS_OWN))
        raise _Final(*_not_loaded(tree).args)

    def _as(self, tree: Any, declared: Any, origin: Any, parts: tuple[Any, ...]) -> Any:
        if type(tree) is not Node:
            if not classes.is_subclass(type(tree), origin) or _is_typed_dict(origin):
                return self._convert(tree, declared, origin, parts)
            if type(tree) is list:
                return self._each(tree, parts[:1] or (Any,))
            if type(tree) is dict:
                return dict(self._pairs(tree, tree.values(), _pair_types(parts)))
            return tree
        if tree.kind == "unset" and origin is msgspec.UnsetType:
            return msgspec.UNSET
        generic = getattr(origin, "__pydantic_generic_metadata__", {}).get("origin")
        cls = self._find(tree, (origin, generic) if generic else (origin,))
        foreign = tree.kind == "pairs" and cls and cls is not origin and not issubclass(cls, dict)
        if cls and not foreign and not _is_typed_dict(origin):
            if tree.kind == "pairs":
                parts = _pair_types(parts)
            elif origin is tuple and parts and parts[-1] is not ... and tree.kind == "items":
                return building.collection(cls, self._fixed(tree.state[0], parts))
            elif tree.kind == "items":
                parts = parts[:1] or (Any,)
            return self._build(tree, cls, declared, parts)
        if tree.kind in _NAMED and origin.__name__ in self._known and origin.__name__ != tree.own:
            raise _not_loaded(tree)  # It was another class then, so this is no rename.
        if tree.kind in classes.RECORDS and classes.kind_of(origin) in classes.RECORDS:
            if origin.__name__ in tree.label.split(":")[2:]:
                raise _not_loaded(tree)
            if self._exact or classes.loaded(tree.label):
                raise Refusal(f"Expected `{spell(origin)}`, got `{tree.name}`")
            if self._recorded and classes.kind_of(origin) == tree.kind:  # The class was renamed.
                return self._build(tree, origin, declared, parts)
        elif tree.kind == "enum" and issubclass(origin, enum.Enum) and classes.loaded(tree.label):
            raise Refusal(f"Expected `{spell(origin)}`, got `{tree.name}`")
        elif tree.kind == "enum" and issubclass(origin, enum.Enum) and not self._exact:
            self.converted = True
            return self._member(origin, *tree.state)
        return self._convert(tree, declared, origin, parts)

    def _union(self, tree: Any, members: tuple[Any, ...]) -> Any:
        if type(tree) in members and type(tree) in codec.SCALARS:
            return tree
        ranked = sorted(members, key=lambda member: _distance(tree, member))
        if type(tree) is Node and tree.kind in _NAMED:
            ranked = self._possible(tree, ranked)
        exact = self._exact
        refusals: list[Refusal] = []
        try:
            for self._exact in dict.fromkeys((True, exact)):
                refusals = []
                for member in ranked:
                    try:
                        return self.read(tree, member)
                    except _Final:
                        raise
                    except Refusal as refusal:
                        refusals.append(refusal)
                    if type(tree) is Node and _distance(tree, member) == -2 and not exact:
                        self._exact = False  # It is this member, so no other may take it.
                        return self.read(tree, member)
        finally:
            self._exact = exact
        raise refusals[0]

    def _possible(self, node: Node, members: list[Any]) -> list[Any]:
        """The members that an object may be read as. Fields that fit do not prove a rename."""
        named = [
            (member, origin)
            for member in members
            if isinstance(origin := unwrap(member)[1], type)
            and classes.kind_of(origin) in (["enum"] if node.kind == "enum" else classes.RECORDS)
        ]
        if len(named) > 1:
            self.alternatives.update(origin.__name__ for _, origin in named)
        if not named or classes.loaded(node.label) or _distance(node, members[0]) <= 0:
            return members
        if any(self._find(node, (origin,)) for _, origin in named):
            return members
        new = [member for member, origin in named if origin.__name__ not in self._known]
        if len(new) != 1:
            raise Edited(*_not_loaded(node).args)
        return new + [member for member in members if all(member is not m for m, _ in named)]

    def _literal(self, tree: Any, choices: tuple[Any, ...]) -> Any:
        if type(tree) is Node and tree.kind == "enum":
            for cls in {type(choice) for choice in choices}:
                if cls.__name__ == tree.own:
                    if (member := self._member(cls, *tree.state)) in choices:
                        return member
                    raise Refusal(f"Invalid enum value {member!r}")
        shape = _flatten(tree)
        for choice in sorted(
            choices, key=lambda c: isinstance(c, enum.Enum) != (type(tree) is Node)
        ):
            plain = choice.value if isinstance(choice, enum.Enum) else choice
            if type(plain) is type(shape) and plain == shape:
                return choice
        raise Refusal(f"Invalid enum value {shape!r}")

    # Containers.

    def _at(self, name: Any, tree: Any, declared: Any) -> Any:
        try:
            return self.read(tree, declared)
        except Refusal as refusal:
            raise refusal.at(f"[{name}]" if type(name) is int else f".{name}") from None

    def _each(self, items: list[Any], parts: tuple[Any, ...]) -> list[Any]:
        part = parts[0] if parts else ITS_OWN
        found = set(map(type, items))
        if found <= codec.SCALARS and (part is Any or all(each is part for each in found)):
            return items
        return [self._at(index, item, part) for index, item in enumerate(items)]

    def _fixed(self, items: list[Any], parts: tuple[Any, ...]) -> list[Any]:
        if len(items) != len(parts):
            raise Refusal(f"Expected `array` of length {len(parts)}, got {len(items)}")
        return [self._at(i, *pair) for i, pair in enumerate(zip(items, parts, strict=True))]

    def _pairs(self, keys: Any, items: Any, parts: tuple[Any, ...]) -> list[tuple[Any, Any]]:
        return [
            (
                self._key(key, parts[0]),
                self._at(_flatten(key, codec.from_extension), item, parts[1]),
            )
            for key, item in zip(keys, items, strict=True)
        ]

    def _key(self, key: Any, declared: Any) -> Any:
        if declared is Any and self._in_object:
            with contextlib.suppress(Refusal):
                return self._own(key)
        if declared is Any and not self._whole:
            return codec.hashable(_flatten(key))
        if declared is ITS_OWN or declared is Any:
            return self._own(key)
        try:
            return self.read(list(key) if type(key) is tuple else key, declared)
        except Refusal:
            if type(key) is not str or self._exact:
                raise
        with contextlib.suppress(msgspec.DecodeError):  # JSON spells a number as a key in quotes.
            key = msgspec.json.decode(key)
        return self.read(key, declared)

    # Nodes, in their own class.

    def _build(self, node: Node, cls: Any, declared: Any, parts: tuple[Any, ...]) -> Any:
        state = node.state
        match node.kind:
            case "items":
                return building.collection(cls, self._each(state[0], parts), state[1])
            case "pairs":
                return building.mapping(cls, self._pairs(state[0], state[1], parts), state[2])
            case "enum":
                return self._member(cls, *state)
            case "scalar":
                return building.scalar(cls, state)
            case "text":
                return cls._validate(state) if cls.__name__ == "NameEmail" else cls(state)
            case "secret":
                return cls(self._own(state))
            case "pattern":
                return re.compile(*state)
            case "range":
                return range(*state)
            case "clock":
                return building.clock(cls, *state)
            case "numpy":
                return building.array(cls, self._own(state[0]), self._own(state[1]), *state[2:])
            case "offset":
                return cls(*state)
            case "namespace":
                return building.namespace(cls, self._own(state[0]))
            case "dumped":
                return cls.model_validate(state) if hasattr(cls, "model_validate") else state
        return self._instance(node, cls, declared)

    def _member(self, cls: Any, value: Any, name: str | None) -> Any:
        """By name first, since ``enum.auto`` gives a member another value when one is inserted."""
        names = [name] if name in cls.__members__ else (name or "").split("|")
        if all(each in cls.__members__ for each in names):
            return functools.reduce(operator.or_, (cls[each] for each in names))
        with contextlib.suppress(ValueError, Refusal):
            member = cls(self._own(value))
            # A member may have been renamed, but a number may also have passed to its neighbour.
            if member.name == name or type(value) is not int:
                return member
        raise Edited(f"{cls.__name__} has no member {name}")

    def _instance(self, node: Node, cls: Any, declared: Any) -> Any:
        recorded, layout, attributes, partial, *more = node.state
        fields, edited = classes.fields_of(cls), set()
        if layout != classes.layout_of(cls):
            marks = {layout[at : at + 3] for at in range(0, len(layout), 3)}
            edited = {name for name, mark in classes.marks_of(cls).items() if mark not in marks}
        added = [name for name in fields if name in edited and name not in recorded]
        if added and (gone := [name for name in recorded if name not in fields]):
            raise Edited(
                f"{cls.__name__} was recorded with the field {gone[0]!r}, "
                f"and now has {added[0]!r} instead"
            )
        values: dict[str, Any] = {}
        for name, field in fields.items():
            if name in recorded:
                wanted = substitute(field.declared, cls, declared)
                values[name] = self._field(name, recorded[name], wanted, cls, name in edited)
            elif name in added:
                values[name] = _default(cls, name, field, values)
        if node.kind == "row":
            return tuple.__new__(cls, values.values())
        attributes = self._own(attributes)
        if node.kind == "model":
            return building.model(
                cls, values, attributes, partial, [*more[0], *added], self._own(more[1])
            )
        return building.record(cls, values, attributes, partial)

    def _field(self, name: str, tree: Any, declared: Any, cls: type, edited: bool) -> Any:
        """A field may hold what its annotation does not say. That is a fault only after an edit."""
        exact, in_object, self._in_object = self._exact, self._in_object, True
        self._exact = not edited and (self._recorded or classes.is_pydantic(cls))
        try:
            return self._at(name, tree, declared)
        except Refusal as refusal:
            if isinstance(refusal, _Final):
                raise
            if edited:
                raise Edited(*refusal.args).at(refusal.path) from None
            self._exact = False
            return self._at(name, tree, ITS_OWN)
        finally:
            self._exact, self._in_object = exact, in_object

    # Conversions.

    def _convert(self, tree: Any, declared: Any, origin: Any, parts: tuple[Any, ...]) -> Any:
        if _is_typed_dict(origin) and type(tree) is dict:
            return self._typed_dict(tree, declared, origin)
        if self._exact:
            raise Refusal(f"Expected `{spell(declared)}`")
        self.converted = True
        kind = classes.kind_of(origin)
        if classes.is_pydantic(origin) or hasattr(origin, "model_validate"):
            return self._validate(tree, origin)
        inner = _contents(tree)
        if _is_typed_dict(origin) and type(inner) is dict:
            return self._typed_dict(inner, declared, origin)
        if kind in classes.RECORDS:
            return self._construct(inner, declared, origin)
        if type(inner) is list and (kind == "items" or origin in _ABSTRACT):
            if origin is tuple and parts and parts[-1] is not ...:
                return tuple(self._fixed(inner, parts))
            items = self._each(inner, parts[:1] or (Any,))
            return building.collection(origin, items) if kind else items
        if type(inner) is list and origin in (abc.Set, abc.MutableSet):
            return set(self._each(inner, parts or (Any,)))
        if kind == "pairs" and (type(inner) is dict or getattr(tree, "kind", "") == "pairs"):
            keys, items = (
                (list(inner), list(inner.values())) if type(inner) is dict else tree.state[:2]
            )
            pairs = self._pairs(keys, items, _pair_types(parts))
            return building.mapping(
                dict if origin.__module__ == abc.__name__ else origin, pairs, None
            )
        return _leaf(_flatten(tree), origin, kind, parts)

    def _validate(self, tree: Any, cls: Any) -> Any:
        validator = getattr(cls, "__pydantic_validator__", None)
        validate = (
            getattr(cls, "model_validate", None) or cls.__pydantic_validator__.validate_python
        )
        given = _contents(tree)
        try:
            given = self._own(given)
        except Edited:
            raise
        except Refusal:
            given = _flatten(tree)
        try:
            return validate(given)
        except ValueError:
            shape = _flatten(tree)
            with contextlib.suppress(ValueError):
                if shape != given:
                    return validate(shape)
            with contextlib.suppress(ValueError, TypeError):  # A strict model takes JSON's forms.
                if validator:
                    return validator.validate_json(msgspec.json.encode(shape))
            raise

    def _typed_dict(self, given: dict[str, Any], declared: Any, cls: Any) -> dict[str, Any]:
        hints = class_hints(cls)
        for name in sorted(cls.__required_keys__ - given.keys()):
            if "NotRequired[" not in str(hints[name])[:32]:
                raise Refusal(f"Object missing required field `{name}`")
        return {
            name: self._at(name, item, substitute(hints.get(name, Any), cls, declared))
            for name, item in given.items()
        }

    def _construct(self, given: Any, declared: Any, cls: Any) -> Any:
        fields = classes.fields_of(cls)
        config = getattr(cls, "__struct_config__", None)
        keys = [field.key for field in fields.values()]
        if config and config.tag is not None:
            keys.insert(0, config.tag_field)
        if type(given) is list and (issubclass(cls, tuple) or (config and config.array_like)):
            if len(given) > len(keys) and not config:
                raise Refusal(f"Expected `array` of length {len(keys)}, got {len(given)}")
            given = dict(zip(keys, given, strict=False))
        if type(given) is not dict:
            raise Refusal(f"Expected `object`, got `{type(_flatten(given)).__name__}`")
        if config and config.tag is not None and given.get(keys[0], config.tag) != config.tag:
            raise Refusal(f"Invalid value {given[keys[0]]!r}").at(f".{keys[0]}")
        if config and config.forbid_unknown_fields and (unknown := given.keys() - keys):
            raise Refusal(f"Object contains unknown field `{min(unknown)}`")
        passed: dict[str, Any] = {}
        later: dict[str, Any] = {}
        for name, field in fields.items():
            if field.key in given:
                value = self._at(name, given[field.key], substitute(field.declared, cls, declared))
                (passed if field.parameter else later)[field.parameter or name] = value
            elif field.default is None and field.parameter:
                raise Refusal(f"Object missing required field `{field.key}`")
        for name, hint in class_hints(cls).items():
            if isinstance(hint, dataclasses.InitVar) and name in given:
                passed[name] = self._at(name, given[name], hint.type)
        made = cls(**passed)
        for name, value in later.items():
            object.__setattr__(made, name, value)
        return made


def _is_typed_dict(cls: type) -> bool:
    return hasattr(cls, "__required_keys__")


def _contents(tree: Any) -> Any:
    """A node as a list or a dict, with its parts still in their classes where that can be."""
    if type(tree) is not Node:
        return tree
    if tree.kind == "items":
        return tree.state[0]
    if tree.kind == "row":
        return list(tree.state[0].values())
    if tree.kind == "pairs" and all(type(key) is str for key in tree.state[0]):
        return dict(zip(*tree.state[:2], strict=True))
    shape = _flatten(tree, codec.from_extension)
    if (
        tree.kind in classes.RECORDS
        and type(shape) is dict
        and shape.keys() == tree.state[0].keys()
    ):
        return tree.state[0]
    return _flatten(tree)


def _pair_types(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*parts, Any, Any)[:2]


def _distance(tree: Any, member: Any) -> int:
    """Orders a union's members, so that the value's own class or fields are tried first."""
    declared, origin, _, _ = unwrap(member)
    if not isinstance(origin, type) or declared is Any:
        return 1000
    if type(tree) is Node:
        module, name, *bases = tree.label.split(":")
        if origin.__qualname__ == name and origin.__module__ == module:
            return -2 if tree.kind in classes.RECORDS else -1
        if origin.__qualname__ == name:
            return -1
        if origin.__name__ in bases:
            return 0
        tree = tree.state[0] if tree.kind in classes.RECORDS else tree
    if type(tree) is dict and classes.kind_of(origin) in classes.RECORDS:
        return 1 + len(tree.keys() ^ {field.key for field in classes.fields_of(origin).values()})
    if type(tree) is dict and _is_typed_dict(origin):
        return 1 + len(tree.keys() ^ class_hints(origin).keys())
    return 0 if type(tree) is origin else 2000 if origin is types.NoneType else 1000


def _not_loaded(node: Node) -> Refusal:
    return Refusal(
        f"it was recorded as a {node.name}, and no such class is loaded that fits; "
        "declare it, and import it at the top of the app"
    )


def _import_library(node: Node) -> None:
    """A tool may have imported these for itself. The names are ours, and none comes from data."""
    for kind, library in (("numpy", "numpy"), ("secret", "pydantic.types"), ("text", "fractions"),
                          ("text", "ipaddress"), ("text", "zoneinfo"),
                          ("text", "pydantic.networks")):  # fmt: skip
        if node.kind == kind and node.label.startswith(f"{library}:"):
            importlib.import_module(library)


def _default(cls: type, name: str, field: classes.Field, earlier: dict[str, Any]) -> Any:
    lacking = f"{cls.__name__} was recorded without the field {name!r}"
    if field.default is None:
        raise Edited(f"{lacking}, which it now needs")
    if not defaults.is_steady(field.factory):
        raise Edited(f"{lacking}, whose default could be another in each attempt")
    try:
        value, again = (defaults.make(cls, name, earlier) for _ in range(2))
    except Exception as error:  # Factories and validators are users' code, and may raise anything.
        raise Edited(f"{lacking}, whose default cannot be made: {error}") from None
    if value is not again and repr(value) != repr(again):
        raise Edited(f"{lacking}, whose default would be another in each attempt")
    return value


def _leaf(value: Any, cls: Any, kind: str, parts: tuple[Any, ...]) -> Any:
    if classes.kind_of(type(value)) == "numpy" and kind != "numpy":
        value = value.tolist()
        if type(value) is list:
            return ValueReader().read(value, cls[parts] if parts else cls)
    if isinstance(value, cls):
        return value
    if cls is float and type(value) is not bool and hasattr(value, "as_integer_ratio"):
        with contextlib.suppress(OverflowError):
            if float(value) == value or Decimal(repr(float(value))) == value:
                return float(value)
        return value  # No float is equal to it.
    if kind == "enum":
        for member in cls:
            if type(member.value) not in (str, int) and codec.encode(member) == codec.encode(value):
                return member
        if type(value) in (int, float) and not all(type(m.value) in (str, int) for m in cls):
            return cls(value)
    if kind == "numpy":
        numpy = importlib.import_module("numpy")
        dtype = next(iter(typing.get_args(parts[1])), None) if len(parts) > 1 else None
        dtype = dtype if isinstance(dtype, type) and dtype is not Any else None
        return numpy.array(value, dtype) if issubclass(cls, numpy.ndarray) else cls(value)
    return msgspec.convert(value, cls, dec_hook=_custom)


def _custom(cls: Any, value: Any) -> Any:
    kind = classes.kind_of(cls)
    if kind == "pattern":
        return re.compile(value)
    if kind in ("text", "scalar", "secret"):
        return cls(str(value) if kind == "text" and type(value) is float else value)
    return value
