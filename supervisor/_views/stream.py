"""A run's stream: the items that follow from its events and from its unfinished replies. No I/O.

The rule for text is that a reader who appends each ``text`` of a step, and clears on ``reset``, holds
exactly the ``reply`` when it comes. A cursor therefore says how much of each unfinished reply its
reader holds, with a checksum. When the call ends, the reader gets the rest if what it holds is the
start of the reply, and otherwise a ``reset``.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Collection, Iterator
from typing import Annotated, Any

import msgspec

from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import well_formed
from actors._journal.core import details
from actors._journal.core.commands import ReadNews
from actors._journal.core.events import OUTCOMES, Event, Kind, Run, Status
from actors._journal.core.replies import News
from supervisor._views import notes, shapes
from supervisor._views.results import StreamItem, StreamKind

EXTRAS = ("message", "log")  # Kinds that a reader gets only by asking.

_STATUSES: dict[Kind, Status] = {
    "run_started": "queued", "attempt_started": "running", "attempt_ended": "queued",
    "run_suspended": "waiting", "run_parked": "parked", "run_resumed": "queued",
    "run_completed": "completed", "run_failed": "failed", "run_cancelled": "cancelled",
}  # fmt: skip
_OWN_STEPS = ("ctx.", "agent.", "validate.", "child.result")

_WITHDRAWN = {"result": None, "error": "Withdrawn: its branch lost a race"}
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class _Cursor(msgspec.Struct, array_like=True):
    number: int  # The run's, so that the cursor of a pruned run fits no later one with its id.
    seq: _Count = 0  # The reader has had every item of the events up to this one.
    part: _Count = 0  # How many it has had of the next.
    held: dict[str, tuple[_Count, _Count]] = {}  # By step: the text's bytes, and their CRC-32.


class Stream:
    """One reader's place in the stream of a run."""

    def __init__(self, run: Run, after: str | None, also: Collection[str]) -> None:
        id, number = run.id, run.number
        self._id, self._also, self._copied = id, also, run.forked.copied if run.forked else 0
        self._at = _Cursor(number) if after is None else _parse(after)
        if self._at.number != number:
            raise UsageError(f"that cursor is of another run than {id!r}, or of a pruned one")
        # A reader that comes back after these calls have ended is given their replies afresh.
        self._away = set() if self._at.part else set(self._at.held)
        self.is_current = self.is_over = False

    def question(self) -> ReadNews:
        held = {step: size for step, (size, _) in self._at.held.items()}
        return ReadNews(self._at.number, self._at.seq, held)

    def take(self, news: News) -> list[StreamItem]:
        """``news`` is the answer to ``question``."""
        at = self._at
        if at.seq > news.last:
            raise UsageError(
                f"that cursor is beyond the end of run {self._id!r}; if the store was restored from "
                "a backup, read the stream from its start"
            )
        items = [item for event in news.events for item in self._of_event(event)]
        for step, text in news.texts.items():
            self._away.discard(step)
            items.append(self._text(step, text))
        self.is_current = at.seq == news.last
        self.is_over = self.is_current and news.ended
        return items

    def _of_event(self, event: Event) -> Iterator[StreamItem]:
        at, step = self._at, event.step
        found: tuple[StreamKind, Any] | None = None
        if reply := _reply_text(event):
            yield from self._rest_of(step, reply.encode())
            del at.held[step]
            found = "reply", reply
        elif event.kind in _STATUSES or event.kind in OUTCOMES:
            for ended in [each for each in at.held if each == step or not step]:
                yield self._reset(ended)
        at.seq, at.part = event.seq, 0
        step = notes.step_of(event)
        if event.kind == "approvals_withdrawn":
            step = details.ApprovalsWithdrawn.of(event).steps[0]
            found = "tool_finished", {"step": step, "name": event.name, **_WITHDRAWN}
        elif event.seq <= self._copied and details.Received.of(event).mail and event.value:
            found, step = (
                ("message", shapes.value(event.value)),
                "",
            )  # A fork keeps only its taking.
        kind, value = found or _said_by(event) or (None, None)
        if kind and (kind not in EXTRAS or kind in self._also):
            yield self._item(kind, value, step)

    def _rest_of(self, step: str, reply: bytes) -> Iterator[StreamItem]:
        size, checksum = self._at.held.get(step, (0, 0))
        if size and (step in self._away or zlib.crc32(reply[:size]) != checksum):
            yield self._reset(step)
            size = 0
        if rest := reply[size:]:
            self._at.part += 1
            yield self._text(step, rest)

    def _text(self, step: str, text: bytes) -> StreamItem:
        size, checksum = self._at.held.get(step, (0, 0))
        self._at.held[step] = size + len(text), zlib.crc32(text, checksum)
        return self._item("text", text.decode(), step)

    def _reset(self, step: str) -> StreamItem:
        del self._at.held[step]
        self._away.discard(step)
        self._at.part += 1
        return self._item("reset", None, step)

    def _item(self, kind: StreamKind, value: Any, step: str) -> StreamItem:
        cursor = base64.b32encode(msgspec.msgpack.encode(self._at)).decode().rstrip("=")
        return {"cursor": cursor, "kind": kind, "value": value, "step": step or None}


def _parse(cursor: str) -> _Cursor:
    try:
        letters = cursor.strip()
        data = base64.b32decode(letters + "=" * (-len(letters) % 8))
        return msgspec.msgpack.decode(data, type=_Cursor)
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"after must be the cursor of a stream's item, not {cursor!r}") from None


def _reply_text(event: Event) -> str:
    """All the text of a model's reply. It is empty for one that only calls tools."""
    if (event.kind, event.name) == ("checkpoint", "agent.turn"):
        blocks = codec.decode(event.value or b"")["content"]
        return well_formed("".join(each["text"] for each in blocks if each["type"] == "text"))
    if (called := notes.model_reply(event)) is None:
        return ""
    text = called.shown.text if called.shown else codec.decode(event.value or b"")
    return well_formed(text) if isinstance(text, str) else ""


def _said_by(event: Event) -> tuple[StreamKind, Any] | None:
    if status := _STATUSES.get(event.kind):
        reason = details.Parked.of(event).reason if status == "parked" else None
        return "status", {"status": status, "reason": reason}
    call = {"step": notes.step_of(event), "name": event.name}
    match event.kind:
        case "emitted":
            return "emit", shapes.value(event.value)
        case "message":
            return "message", shapes.value(event.value)
        case "log":
            return "log", details.Logged.of(event).text
        case "step_started" | "call_begun":
            return "tool_started", {**call, "arguments": shapes.value(event.value)}
        case "approval_requested":
            deadline = details.ApprovalRequested.of(event).deadline
            terms = {"deadline": deadline and shapes.moment(deadline)}
            return "approval", {**call, "arguments": shapes.value(event.value), **terms}
        case "step_completed" if not event.name.startswith(_OWN_STEPS):
            child = details.Awaited.of(event)  # For an actor that is an agent's tool.
            error = None if child.status in ("", "completed") else child.error or child.status
            return "tool_finished", {**call, "result": shapes.value(event.value), "error": error}
        case "step_failed" if not event.name.startswith(_OWN_STEPS):
            return "tool_finished", {
                **call,
                "result": None,
                "error": str(details.Failed.of(event).failure),
            }
    return None
