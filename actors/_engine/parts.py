"""What a ``Context`` is made of. Only a process that runs actors needs to import it."""

from trio import current_effective_deadline
from trio.lowlevel import current_task

from actors._engine import loops, messages, parallel
from actors._engine.engine import OWN_SCOPE
from actors._engine.tool_call import Call
from actors._engine.waits import Wait

__all__ = [
    "OWN_SCOPE",
    "Call",
    "Wait",
    "current_effective_deadline",
    "current_task",
    "loops",
    "messages",
    "parallel",
]
