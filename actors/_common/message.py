"""The base of all that Perdure's processes send to each other."""

from __future__ import annotations

import msgspec


class Message(msgspec.Struct, tag=True, array_like=True, frozen=True):
    """It travels as an array that starts with the class's name, so new fields go last."""
