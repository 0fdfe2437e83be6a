"""The query parameters of the dashboard's routes, and the type of what they answer."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from actors._journal.core.events import Status

Json = dict[str, Any]
Seq = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]  # A run's.
_Search = Annotated[str, msgspec.Meta(max_length=1000)]  # A part of an id.


class ListQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    status: Status | None = None
    actor: str = ""
    since: str = ""
    search: _Search = ""
    before: Number = 0


class InboxQuery(ListQuery):
    """``shown`` lists the numbers of the runs whose cards are on the screen."""

    shown: Annotated[str, msgspec.Meta(pattern=r"^([0-9]{1,18}(,|$)){0,50}$")] = ""


class ChildQuery(msgspec.Struct, forbid_unknown_fields=True):
    id: str  # The parent's.
    user: str = ""
    status: Status | None = None
    search: _Search = ""
    before: Number = 0


class RunQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A run, and a place in its log or its conversation; 0 is the end."""

    id: str
    user: str = ""
    at: Seq = 0
