"""A run's input as it is stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from actors import _values as values
from actors._common import codec
from actors._common.errors import UsageError

# MessagePack's longest header for a map. Format 1 wrote the shortest, so the input tells the two apart.
_LONG_MAP = b"\xdf"


class Input(NamedTuple):
    data: bytes
    digest: int


def encode_input(input: object) -> Input:
    """The digest is of its JSON form, so the same input from Python and from a shell is the same."""
    input = {} if input is None else input
    if not isinstance(input, Mapping) or not all(isinstance(key, str) for key in input):
        raise UsageError(
            "the input must be an object whose keys name the actor's parameters, "
            f"not a {type(input).__name__}"
        )
    items = values.split(values.dump(dict(input))).items()
    pairs = b"".join(codec.encode(key) + item for key, item in items)
    data = _LONG_MAP + len(items).to_bytes(4) + pairs
    return Input(data, codec.digest(codec.jsonable(codec.decode(data))))


def began_in_format_1(input: bytes) -> bool:
    return not input.startswith(_LONG_MAP)
