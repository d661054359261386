"""What an exchange cost: by the config's prices, or else by the list that genai-prices ships."""

from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from splitvane.clock import utc
from splitvane.config.storage import PriceConfig
from splitvane.records import Exchange

# Some prices depend on the time of day, and none changes off the quarter hour.
_PERIOD_SECONDS = 900

Tiers = list[tuple[int, PriceConfig]]
"""Prices, each with the number of input tokens above which it applies, highest first."""


class Prices:
    """The library takes 60 µs a call, more than all of ingest may, so rates are looked up once and applied here."""

    def __init__(self, overrides: Mapping[str, PriceConfig]) -> None:
        self.overrides = overrides
        self._tiers = lru_cache(1024)(self._look_up)

    def __call__(self, exchange: Exchange) -> float | None:
        if not exchange.model or exchange.input_tokens is None or exchange.output_tokens is None:
            return None
        for above, price in self._tiers(exchange.model, exchange.started_at // _PERIOD_SECONDS):
            if exchange.input_tokens > above:
                read, written = exchange.cached_tokens or 0, exchange.cache_write_tokens or 0
                return (
                    max(0, exchange.input_tokens - read - written) * price.input
                    + read * (price.input if price.cached is None else price.cached)
                    + written * (price.input if price.cache_write is None else price.cache_write)
                    + exchange.output_tokens * price.output
                ) / 1e6
        return None

    def _look_up(self, model: str, period: float) -> Tiers:
        for pattern in (model, *self.overrides):
            if pattern in self.overrides and (pattern == model or fnmatchcase(model, pattern)):
                return [(-1, self.overrides[pattern])]
        return _listed(model, utc(period * _PERIOD_SECONDS))


def _listed(model: str, when: datetime) -> Tiers:
    # Importing it takes a quarter of a second, which a command that only reads should not pay.
    from genai_prices import Usage, calc_price

    try:
        # Gateways write a model as "vendor/model".
        listed = calc_price(Usage(), model.rpartition("/")[2], genai_request_timestamp=when).model_price
    except LookupError:
        return []
    rates: dict[str, Any] = {
        "input": listed.input_mtok,
        "output": listed.output_mtok,
        "cached": listed.cache_read_mtok,
        "cache_write": listed.cache_write_mtok,
    }
    if rates["input"] is None or rates["output"] is None:
        return []
    steps = {name: _steps(rate) for name, rate in rates.items() if rate is not None}
    return [
        (above, PriceConfig(**{name: of[max(start for start in of if start <= above)] for name, of in steps.items()}))
        for above in sorted({start for of in steps.values() for start in of}, reverse=True)
    ]


def _steps(rate: Any) -> dict[int, float]:
    return {-1: float(getattr(rate, "base", rate))} | {
        tier.start: float(tier.price) for tier in getattr(rate, "tiers", ())
    }
