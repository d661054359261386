"""What an exchange cost."""

from collections.abc import Mapping

from splitvane.config.storage import PriceConfig
from splitvane.records import Exchange


class Prices:
    def __init__(self, overrides: Mapping[str, PriceConfig]) -> None:
        self.overrides = overrides

    def __call__(self, exchange: Exchange) -> float | None:
        return None
