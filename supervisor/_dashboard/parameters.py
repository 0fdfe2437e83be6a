"""The query parameters of the dashboard's routes, and the type of what they answer."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from actors._journal.core.events import Status

Json = dict[str, Any]
Seq = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class ListQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    status: Status | None = None
    actor: str = ""
    since: str = ""
    before: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)] = 0  # A run's number.


class RunQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A run, and a place in its log or its conversation; 0 is the end."""

    id: str
    user: str = ""
    at: Seq = 0
