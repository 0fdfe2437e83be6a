"""How a model call failed, in terms that do not depend on the provider."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Trouble:
    # "person" is for what only a setting can mend, such as a bad key or a spend limit. "rejected" is
    # for a request that the API refuses for what it holds.
    remedy: Literal["wait", "person", "rejected", "compact"]
    message: str
    cut_off: bool = False  # The call may have been billed.
    wait_s: float | None = None
    window: int | None = None
