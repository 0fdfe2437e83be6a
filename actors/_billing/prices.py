"""What a model's calls cost, and how much it can read."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from actors._billing.amounts import Price, ReportedUsage, Usage
from actors._journal.core.budget import CostBound, plus
from actors._journal.core.events import Meter

LEAST_OUTPUT = 256  # A budget that has no room for this many tokens has none for a call.
_DEFAULT_WINDOW = 200_000
_MILLION = 1_000_000
_US_ONLY = 1.1  # What Anthropic charges for inference_geo="us". The price list lacks it.
_TOKENS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_SAMPLING = ("message", "fallback_message")  # The iterations that a usage's own counts cover.

ApiUsage = Mapping[str, Any]  # As the Messages API gives it. Any field may be missing or null.


@functools.cache
def _look_up(model: str, price_list: str | None, *context: tuple[str, str]) -> Any:
    import genai_prices

    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(), model, provider_id=price_list, price_context=dict(context)
        )
    except LookupError:
        return None
    return found if found.model_price.input_mtok and found.model_price.output_mtok else None


@dataclass(frozen=True)
class Terms:
    """What decides a call's price besides its model."""

    speed: str = ""
    service_tier: str = ""
    inference_geo: str = ""
    cached_for: str = ""  # The longest that it writes to the cache for: "5m" or "1h".
    premium: float = 1.0  # The endpoint's multiple of the listed price.

    def as_in(self, fields: Mapping[str, Any]) -> Terms:
        """With what a request asks for, or what its usage says that it was given."""
        names = ("speed", "service_tier", "inference_geo")
        given: dict[str, Any] = {name: str(fields[name]) for name in names if fields.get(name)}
        return replace(self, **given)


@dataclass(frozen=True)
class Prices:
    model: str
    override: Price | None
    price_list: str | None  # The provider's id in genai-prices, which can also guess it.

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

    def _price(self, prompt_tokens: int, terms: Terms, model: str | None = None) -> Price | None:
        """Of the agent's model, or of another that the server called on."""
        if model in (None, self.model):
            return self.override or self._listed(self.model, prompt_tokens, terms)
        return self._listed(str(model), prompt_tokens, terms) or self.override

    def _listed(self, model: str, prompt_tokens: int, terms: Terms) -> Price | None:
        context = {"speed": terms.speed, "service_tier": terms.service_tier}
        context["processing"] = terms.service_tier  # The list's name for the tier "batch".
        if (found := _look_up(model, self.price_list, *context.items())) is None:
            return None
        variants = found.model.price_variants or ()
        if terms.speed == "fast" and not any("speed" in variant.when for variant in variants):
            return None  # It costs more than the standard price, and the list does not say what.
        is_us_only = terms.inference_geo == "us" and self.price_list == "anthropic"
        multiple = terms.premium * (_US_ONLY if is_us_only else 1)

        def rate(name: str) -> Any:
            price = getattr(found.model_price, name)
            if hasattr(price, "tiers"):  # Some cost more for every token once the prompt is long.
                reached = [tier.price for tier in price.tiers if prompt_tokens > tier.start]
                price = reached[-1] if reached else price.base
            return price and float(price) * (multiple if name.endswith("_mtok") else 1)

        kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
        rates = {kind: rate(f"{kind}_mtok") for kind in kinds}
        return Price(**rates, web_search=rate("web_searches_kcount") or Price.web_search)

    def quote(self, tokens: int, least: int, most: int, searches: int, terms: Terms) -> CostBound:
        """At worst, nothing is in the cache and all is written to it."""
        if (price := self._price(tokens, terms)) is None:
            return CostBound(tokens, least, most, None, None)
        _, write, write_1h = _cache_rates(price)
        worst = max(price.input, {"": 0, "1h": write_1h}.get(terms.cached_for, write))
        usd = tokens * worst / _MILLION + searches * price.web_search / 1000
        return CostBound(tokens, least, most, usd, price.output / _MILLION)

    def bill(self, usage: ApiUsage, asked: Terms) -> Meter:
        terms = asked.as_in(usage)
        searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
        search_price = (self._price(0, Terms()) or Price).web_search
        meter: Meter = {"calls": 1, "web_searches": searches}
        meter["cost_usd"] = searches * search_price / 1000
        for part in _parts(usage):
            meter = plus(meter, self._bill_part(part, terms))
        if meter.get("unpriced_calls"):
            meter = meter | {"unpriced_calls": 1, "cost_usd": 0}
        return {key: amount for key, amount in meter.items() if amount}

    def bill_usage(self, used: Usage, asked: Terms) -> Meter:
        """Nothing if it counts no token. Its own dollars hold, if it has any."""
        counts = (used.input_tokens, used.cache_read_tokens, used.cache_write_tokens)
        output = max(used.output_tokens, used.tokens - sum(counts))  # The dearest kind.
        usage = dict(used.fields) if isinstance(used, ReportedUsage) else {}
        if not (output or any(counts) or usage.get("iterations")):
            return {}
        usage.update(zip(_TOKENS, (*counts, output), strict=True))
        usage["server_tool_use"] = {"web_search_requests": used.web_searches}
        meter = self.bill(usage, asked)
        if used.cost_usd:
            meter.pop("unpriced_calls", None)
            meter["cost_usd"] = used.cost_usd
        return meter

    def _bill_part(self, part: ApiUsage, terms: Terms) -> Meter:
        fresh, read, written, output = (part.get(name) or 0 for name in _TOKENS)
        meter: Meter = {
            "tokens": fresh + read + written + output,
            "input_tokens": fresh,
            "output_tokens": output,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }
        if part.get("type") == "advisor_message":
            terms = replace(terms, speed="")
        if (price := self._price(fresh + read + written, terms, part.get("model"))) is None:
            return meter | {"unpriced_calls": 1}
        # Writes that the usage does not break down are for as long as the request asked.
        by_ttl = part.get("cache_creation") or {}
        for_1h = min(by_ttl.get("ephemeral_1h_input_tokens") or 0, written)
        if terms.cached_for == "1h":
            for_1h = max(written - (by_ttl.get("ephemeral_5m_input_tokens") or 0), 0)
        amounts = (fresh, output, read, written - for_1h, for_1h)
        rates = (price.input, price.output, *_cache_rates(price))
        usd = sum(n * rate for n, rate in zip(amounts, rates, strict=True)) / _MILLION
        return meter | {"cost_usd": usd}


def _parts(usage: ApiUsage) -> list[ApiUsage]:
    """Each pass of a model in a call. The usage's own counts leave out compactions and advisors."""
    parts = list(usage.get("iterations") or ())
    if not any(part.get("type") == "fallback_message" for part in parts):
        # These are the agent's own model, perhaps under another of its names.
        parts = [{**x, "model": None} if x.get("type") == "message" else x for x in parts]
    sampled = [part for part in parts if part.get("type") in _SAMPLING]
    rest = {
        name: max((usage.get(name) or 0) - sum(part.get(name) or 0 for part in sampled), 0)
        for name in _TOKENS
    }
    if any(rest.values()) or not parts:
        parts.append({**rest, "cache_creation": usage.get("cache_creation")})
    return parts


def tokens_in(usage: ApiUsage) -> int:
    return sum(usage.get(name) or 0 for name in _TOKENS)


def context_tokens(usage: ApiUsage, blocks: list[dict[str, Any]]) -> int | None:
    """The size of the conversation with this reply, if its usage tells.

    A server that runs tools reads the conversation again after each, and bills the sum.
    """
    if sampled := [x for x in usage.get("iterations") or () if x.get("type") in _SAMPLING]:
        return tokens_in(sampled[-1]) or None
    kinds = [block["type"] for block in blocks]
    if "compaction" in kinds or any(kind.endswith("_tool_result") for kind in kinds):
        return None
    return tokens_in(usage) or None


def _cache_rates(price: Price) -> tuple[float, float, float]:
    def rate(given: float | None, multiple: float) -> float:
        return price.input * multiple if given is None else given

    return rate(price.cache_read, 0.1), rate(price.cache_write, 1.25), rate(price.cache_write_1h, 2)
