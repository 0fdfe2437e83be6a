"""Budgets, prices and usage, as users give and get them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from actors._common.errors import UsageError
from actors._common.units import caps_of


@dataclass(frozen=True)
class Budget:
    """Caps on a run over all its attempts. Tokens and dollars include its descendants'.

    A run that reaches one parks, and ``perdure resume`` can raise it. ``max_wall_clock`` counts the
    seconds in which the run has a process.
    """

    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_wall_clock: timedelta | float | None = None

    def __post_init__(self) -> None:
        self._caps()

    def _caps(self) -> dict[str, float]:
        return caps_of(**asdict(self))


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens, and for 1,000 searches. Cache prices default to Anthropic's
    multiples of ``input``."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    web_search: float = 10.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            optional = value is None and name.startswith("cache")
            if not optional and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise UsageError(f"a Price's {name} must be a number from 0, not {value!r}")


@dataclass(frozen=True)
class Usage:
    """``tokens`` and ``cost_usd`` include cut-off calls. Dollars are None if a price is unknown."""

    tokens: int = 0
    cost_usd: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    web_searches: int = 0
    calls: int = 0
    cut_off_calls: int = 0
    cut_off_tokens: int = 0
    cut_off_cost_usd: float | None = 0.0

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Usage:
        """For ``ctx.model_call``: a reply's ``usage`` as a dict, in the shape of Anthropic's API.

        It is billed with all that sets its price, such as ``speed`` and ``service_tier``.
        """
        if (
            not isinstance(fields, Mapping)
            or "output_tokens" not in fields
            or "total_tokens" in fields
        ):
            raise UsageError(
                "Usage.of takes a dict with Anthropic's names, such as reply.usage.model_dump(), "
                f"in which input_tokens leaves out cached tokens. It got {fields!r}"
            )
        return ReportedUsage(
            input_tokens=fields.get("input_tokens") or 0,
            output_tokens=fields["output_tokens"] or 0,
            cache_read_tokens=fields.get("cache_read_input_tokens") or 0,
            cache_write_tokens=fields.get("cache_creation_input_tokens") or 0,
            web_searches=(fields.get("server_tool_use") or {}).get("web_search_requests") or 0,
            fields=fields,
        )


@dataclass(frozen=True)
class ReportedUsage(Usage):
    """One call's counts, with the rest of what its reply said of them."""

    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
