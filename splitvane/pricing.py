"""What an exchange cost: by the config's prices, or else by the list that genai-prices ships.

What cannot be priced is unknown. It is never priced in part, nor as another provider or service tier would price it.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from splitvane.clock import utc
from splitvane.config.storage import PriceConfig
from splitvane.records import Billing, Exchange

# Some prices depend on the time of day, and none changes off the quarter hour.
_PERIOD_SECONDS = 900
_SERVER_TOOLS = ("web_searches", "storage_searches", "code_executions", "image_generations")
# These have a price of their own wherever they are offered, so a listing without one is incomplete.
_LONG_CACHE_WRITES = ("cache_write_1h_tokens", "cache_write_12h_tokens")
# Only their makers set the price of these providers' models. Anyone may host the others', at any price.
_CLOSED_MODELS = ("openai", "anthropic", "google", "x-ai")
_PLAIN_COUNTS = {"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "output_reasoning_tokens"}
_NO_BILLING = Billing()

Tiers = list[tuple[int, PriceConfig]]
"""Prices, each with the number of input tokens above which it applies, highest first."""


class Prices:
    """The library takes 60 µs a call, more than all of ingest may, so plain token rates are applied here."""

    def __init__(self, overrides: Mapping[str, PriceConfig]) -> None:
        self.overrides = overrides
        self._override = lru_cache(1024)(self._find_override)
        self._listing = lru_cache(1024)(_find_listing)

    def __call__(self, exchange: Exchange) -> float | None:
        if not exchange.model or exchange.input_tokens is None or exchange.output_tokens is None:
            return None
        billing = exchange.billing or _NO_BILLING
        where = (billing.upstream, billing.provider, (*billing.terms.items(),), exchange.started_at // _PERIOD_SECONDS)
        extras = {name: count for name, count in billing.extras.items() if name not in _SERVER_TOOLS}
        total = 0.0
        for model, counts in billing.iterations or [(None, _token_counts(exchange) | extras)]:
            if override := self._override(model or exchange.model):
                total += _at_rates(counts, override)
                continue
            listing = self._listing(model or exchange.model, *where)
            if listing is None or (usd := listing.tokens(counts)) is None:
                return None
            total += usd
        for name in billing.extras.keys() - extras.keys():
            override = self._override(exchange.model)
            rate = override.server_tool if override else None
            if rate is None and (listing := self._listing(exchange.model, *where)):
                rate = listing.rate(f"{name}_kcount")
            if rate is None:
                return None
            total += billing.extras[name] * rate / 1000
        return total

    def _find_override(self, model: str) -> PriceConfig | None:
        if model in self.overrides:
            return self.overrides[model]
        return next((price for pattern, price in self.overrides.items() if fnmatchcase(model, pattern)), None)


def _token_counts(exchange: Exchange) -> dict[str, int]:
    return {
        "input_tokens": exchange.input_tokens or 0,
        "cache_read_tokens": exchange.cached_tokens or 0,
        "cache_write_tokens": exchange.cache_write_tokens or 0,
        "output_tokens": exchange.output_tokens or 0,
        "output_reasoning_tokens": exchange.reasoning_tokens or 0,
    }


def _at_rates(counts: Mapping[str, int], price: PriceConfig) -> float:
    read, written = counts["cache_read_tokens"], counts["cache_write_tokens"]
    return (
        max(0, counts["input_tokens"] - read - written) * price.input
        + read * (price.input if price.cached is None else price.cached)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + counts["output_tokens"] * price.output
    ) / 1e6


class _Listing:
    """One model's entry in the list, at one provider, time and service tier."""

    def __init__(self, listed: Any) -> None:
        self._listed = listed
        rates = {
            "input": listed.input_mtok,
            "output": listed.output_mtok,
            "cached": listed.cache_read_mtok,
            "cache_write": listed.cache_write_mtok,
        }
        steps = {name: _steps(rate) for name, rate in rates.items() if rate is not None}
        self._tiers: Tiers = [
            (above, PriceConfig(**{name: of[max(at for at in of if at <= above)] for name, of in steps.items()}))
            for above in sorted({start for of in steps.values() for start in of}, reverse=True)
        ]
        self._is_plain = listed.output_reasoning_mtok is None and listed.requests_kcount is None

    def rate(self, key: str) -> float | None:
        found = getattr(self._listed, key, None)
        return None if found is None else _steps(found)[-1]

    def tokens(self, counts: dict[str, int]) -> float | None:
        if self._is_plain and counts.keys() <= _PLAIN_COUNTS:
            return _at_rates(counts, next(price for above, price in self._tiers if counts["input_tokens"] > above))
        from genai_prices import Usage

        if any(name in counts and self.rate(name.replace("_tokens", "_mtok")) is None for name in _LONG_CACHE_WRITES):
            return None
        try:
            return float(self._listed.calc_price(Usage(**counts))["total_price"])
        except ValueError:  # The parts exceed their total, or overlap by an amount that the reply does not give.
            return None


def _find_listing(
    model: str, upstream: str, provider: str, terms: tuple[tuple[str, str], ...], period: float
) -> _Listing | None:
    when = utc(period * _PERIOD_SECONDS)
    standard = listed = _listed(model, upstream, provider, when, {})
    for name, value in terms:
        if _listed(model, upstream, provider, when, {name: value}) == standard:
            return None
    if terms:
        listed = _listed(model, upstream, provider, when, dict(terms))
    return None if listed is None or listed.input_mtok is None or listed.output_mtok is None else _Listing(listed)


def _listed(model: str, upstream: str, provider: str, when: datetime, terms: dict[str, str]) -> Any:
    # Importing it takes a quarter of a second, which a command that only reads should not pay.
    from genai_prices import Usage, calc_price
    from genai_prices.data_snapshot import get_snapshot

    known = (each.id for each in get_snapshot().providers if re.match(each.api_pattern, upstream))
    seller: Any = next(known, provider) or None
    # Gateways write "vendor/model", Hugging Face "organisation/model" and Ollama "model:size".
    for name in (model, model.rpartition("/")[2]):
        with suppress(LookupError):
            found = calc_price(Usage(), name, provider_id=seller, genai_request_timestamp=when, price_context=terms)
            if seller or found.provider.id in _CLOSED_MODELS or not re.search("[/:]", model):
                return found.model_price
    return None


def _steps(rate: Any) -> dict[int, float]:
    return {-1: float(getattr(rate, "base", rate))} | {
        tier.start: float(tier.price) for tier in getattr(rate, "tiers", ())
    }
