"""The types of numeric options."""

from dataclasses import dataclass
from typing import Any

import click


@dataclass(frozen=True)
class Number(click.ParamType):
    """Unlike click's own range, it refuses NaN."""

    low: float
    high: float
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not self.low <= number <= self.high:
            self.fail(f"{value} is not from {self.low:g} to {self.high:g}.", param, ctx)
        return number


NUMBER = Number(-1e100, 1e100)
POSITIVE = Number(1e-9, 1e100)
SHARE = Number(0, 1)
ALPHA = Number(1e-9, 0.2)
