"""What a model's calls cost, and how much it can read."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from actors._journal.core.budget import CostBound
from actors._journal.core.events import Meter
from actors.agent._values import Price

_DEFAULT_WINDOW = 200_000
_MILLION = 1_000_000


@functools.cache
def _look_up(model: str, price_list: str) -> Any:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=price_list)
    except LookupError:
        return None
    return found if found.model_price.input_mtok and found.model_price.output_mtok else None


@dataclass(frozen=True)
class Prices:
    model: str
    override: Price | None
    price_list: str  # The provider's id in genai-prices.

    @property
    def are_known(self) -> bool:
        return bool(self.override or _look_up(self.model, self.price_list))

    @property
    def window_is_known(self) -> bool:
        """If it is not, ``window`` is only a guess."""
        found = _look_up(self.model, self.price_list)
        return bool(found and found.model.context_window)

    @property
    def window(self) -> int:
        found = _look_up(self.model, self.price_list)
        return int((found and found.model.context_window) or _DEFAULT_WINDOW)

    def _price(self, prompt_tokens: int) -> Price | None:
        """Some models cost more for every token once the prompt is long."""
        if self.override or (found := _look_up(self.model, self.price_list)) is None:
            return self.override

        def rate(name: str) -> Any:
            price = getattr(found.model_price, name)
            if hasattr(price, "tiers"):
                reached = [tier.price for tier in price.tiers if prompt_tokens > tier.start]
                price = reached[-1] if reached else price.base
            return None if price is None else float(price)

        kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
        rates = {kind: rate(f"{kind}_mtok") for kind in kinds}
        return Price(**rates, web_search=rate("web_searches_kcount") or Price.web_search)

    def quote(
        self, tokens: int, least: int, most: int, searches: int, cached_for: str
    ) -> CostBound:
        """At worst, nothing is in the cache and all is written to it."""
        if (price := self._price(tokens)) is None:
            return CostBound(tokens, least, most, None, None)
        _, write, write_1h = _cache_rates(price)
        worst = max(price.input, {"": 0, "1h": write_1h}.get(cached_for, write))
        usd = tokens * worst / _MILLION + searches * price.web_search / 1000
        return CostBound(tokens, least, most, usd, price.output / _MILLION)

    def bill(self, usage: Mapping[str, Any]) -> Meter:
        """``usage`` is the API's, in which any field may be missing or null."""
        fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        for_1h = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
        meter: Meter = {
            "calls": 1,
            "tokens": fresh + read + written + output,
            "input_tokens": fresh,
            "output_tokens": output,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "web_searches": searches,
        }
        if (price := self._price(fresh + read + written)) is None:
            meter["unpriced_calls"] = 1
        else:
            amounts = (fresh, output, read, written - for_1h, for_1h)
            rates = (price.input, price.output, *_cache_rates(price))
            usd = sum(n * rate for n, rate in zip(amounts, rates, strict=True)) / _MILLION
            meter["cost_usd"] = round(usd + searches * price.web_search / 1000, 10)
        return {key: amount for key, amount in meter.items() if amount}


def _cache_rates(price: Price) -> tuple[float, float, float]:
    def rate(given: float | None, multiple: float) -> float:
        return price.input * multiple if given is None else given

    return rate(price.cache_read, 0.1), rate(price.cache_write, 1.25), rate(price.cache_write_1h, 2)
