"""The types of numeric options."""

from typing import Any

import click


class Number(click.types.FloatParamType):
    """Unlike click's own range, it refuses NaN."""

    name = "number"

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not self.low <= number <= self.high:
            self.fail(f"{value} is not from {self.low:g} to {self.high:g}.", param, ctx)
        return number


NUMBER = Number(-1e100, 1e100)
POSITIVE = Number(1e-9, 1e100)
SHARE = Number(0, 1)
ALPHA = Number(1e-9, 0.2)


def read_range(text: str) -> tuple[float, float]:
    """`1..5`"""
    low, _, high = text.partition("..")
    return NUMBER(low), NUMBER(high)
