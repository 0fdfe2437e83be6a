"""Why a store cannot do something now. Each engine picks the class from its own error codes."""

from __future__ import annotations


class Unavailable(Exception):
    """The store cannot do this now, but may later. A smaller transaction might succeed."""


class DiskFull(Unavailable):
    """The disk or a quota has no room for the write, as far as the engine can tell."""


class Contended(Unavailable):
    """Another host has one of the runs locked. That is normal, so nobody is told about it."""


class Inaccessible(Unavailable):
    """No transaction can succeed now: the connection is lost, or the whole file is locked."""


class ReadOnly(Inaccessible):
    """The store cannot be opened for writing, and waiting is unlikely to change that."""
