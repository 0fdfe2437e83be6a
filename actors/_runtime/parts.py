"""What a ``Context`` is made of. Only a process that runs actors needs to import it."""

from trio import current_effective_deadline
from trio.lowlevel import current_task

from actors._runtime import branching, iterating, talk
from actors._runtime.call import Call
from actors._runtime.engine import OWN_SCOPE
from actors._runtime.waits import Wait

__all__ = [
    "OWN_SCOPE",
    "Call",
    "Wait",
    "branching",
    "current_effective_deadline",
    "current_task",
    "iterating",
    "talk",
]
