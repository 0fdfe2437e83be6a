"""``Approval``: when a tool's call needs a person's word, and for how long it waits."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from actors._common.errors import UsageError


@dataclass(frozen=True)
class Approval:
    """For ``@tool(approval=...)``. Unlike with ``True``, only the branch that makes the call waits.

    ``when`` takes the tool's arguments, and says whether this call needs approval. If it raises, the
    call does. After ``timeout`` (seconds or a timedelta) with no answer, the call is denied, or
    approved if ``on_timeout`` is "approve".
    """

    when: Callable[..., Any] | None = None
    timeout: float | timedelta | None = None
    on_timeout: Literal["deny", "approve"] = "deny"

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise UsageError(f"an Approval's when must be a function, not {self.when!r}")
        span_s = self._timeout_s
        if span_s is not None and not (isinstance(span_s, int | float) and 0 < span_s < math.inf):
            raise UsageError(
                f"an Approval's timeout must be a positive number of seconds, not {self.timeout!r}"
            )
        if self.on_timeout not in ("deny", "approve"):
            raise UsageError(f'on_timeout must be "deny" or "approve", not {self.on_timeout!r}')

    @property
    def _timeout_s(self) -> float | None:
        return self.timeout.total_seconds() if isinstance(self.timeout, timedelta) else self.timeout
