"""A few words on the events whose details say little to a person. No I/O."""

from __future__ import annotations

from actors._journal.core import details
from actors._journal.core.events import Event

MODEL_CALL = "ctx.model_call"


def model_reply(event: Event) -> details.ModelCalled | None:
    """The details of a reply to ``ctx.model_call``, whose value may be in any format."""
    replied = (event.kind, event.name) == (details.ModelCalled.kind, MODEL_CALL)
    return details.ModelCalled.of(event) if replied else None


def is_cancelled(event: Event) -> bool:
    return event.kind == details.Cancelled.kind and details.Cancelled.of(event).cancelled


def step_of(event: Event) -> str:
    """With a "#", a key is a mark. Only two kinds of mark are about a step."""
    step, is_mark, _ = event.step.partition("#")
    return step if not is_mark or event.kind in (details.Unseen.kind, "call_begun") else ""


def note(event: Event) -> str:
    """Empty for an event whose own details will do."""
    if event.kind == details.TimersFired.kind:
        count = len(details.TimersFired.of(event).timers)
        return f"{count} asyncio timer{'s' * (count != 1)}"
    if event.kind == details.StepsOpen.kind:
        count = len(details.StepsOpen.of(event).steps)
        return f"{count} asyncio step{'s' * (count != 1)} began"
    if event.kind == details.Unseen.kind:
        mail = "; the message is unread again" if details.Unseen.of(event).mail else ""
        return f"its task was cancelled, but the outcome stands{mail}"
    if is_cancelled(event):
        billed = "; the call may have been billed" if details.Cancelled.of(event).cut_off else ""
        return f"its task was cancelled{billed}"
    if (reply := model_reply(event)) and reply.shown:
        calls = ", ".join(name for name, _ in reply.shown.calls)
        return " ".join(filter(None, (reply.shown.text, calls and f"[calls {calls}]")))
    return ""
