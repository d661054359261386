"""Options and output that the commands share."""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from splitvane.tables.times import DateOrder

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="splitvane.toml",
    show_default=True,
    metavar="FILE",
    help="The config file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(content: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(content)))


class NumberParam(click.types.FloatParamType):
    """Unlike click's own range, it refuses NaN."""

    name = "number"

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not self.low <= number <= self.high:
            self.fail(f"{value} is not from {self.low:g} to {self.high:g}.", param, ctx)
        return number


NUMBER = NumberParam(-1e100, 1e100)
POSITIVE = NumberParam(1e-9, 1e100)
SHARE = NumberParam(0, 1)
ALPHA = NumberParam(1e-9, 0.2)


def read_range(text: str) -> tuple[float, float]:
    """`1..5`"""
    low, _, high = text.partition("..")
    return NUMBER(low), NUMBER(high)


dates_option = click.option(
    "--dates",
    type=click.Choice(get_args(DateOrder)),
    help="How to read a date such as 01/02/2027, where the file does not show it.",
)
