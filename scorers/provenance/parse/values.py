"""The kinds of value that are checked. `start` and `end` are characters of the text that a value was read from."""

import re

import msgspec

from splitvane.scorers.provenance.parse.units import UnitReadings


class Quantity(msgspec.Struct, frozen=True, gc=False):
    start: int
    end: int
    number: float
    """Without its sign, which prose moves into words: "fell by 3"."""
    step: float = 1
    """The worth of the last digit written."""
    scale: float = 1
    unit: UnitReadings = ()
    spelled: bool = False
    sign: int = 0
    """-1 or 1 where a minus or a plus is written."""

    @property
    def amount(self) -> float:
        return self.number * self.scale

    @property
    def may_be_a_year(self) -> bool:
        return 1900 < self.amount < 2100 and self.end - self.start <= 5 and self.step == 1 and not self.unit

    @property
    def dimension(self) -> str:
        return self.unit[0][0] if self.unit else ""


class Day(msgspec.Struct, frozen=True, gc=False):
    start: int
    end: int
    readings: tuple[tuple[int | None, int | None, int | None], ...]
    """Year, month and day, as far as they are given. 03/04/2024 has two readings."""


class Clock(msgspec.Struct, frozen=True, gc=False):
    start: int
    end: int
    readings: tuple[int, ...]
    """Minutes after midnight. 3:30 has two readings."""
    second: int | None = None


class Identifier(msgspec.Struct, frozen=True, gc=False):
    start: int
    end: int
    text: str


ParsedValue = Quantity | Day | Clock | Identifier

_PART = re.compile(r"[a-z]+|\d+")


def parts(identifier: str) -> tuple[str, ...]:
    """An identifier's runs of letters and of digits, so that `ORD-17`, `ord_17` and `#ORD17` compare equal."""
    return tuple(_PART.findall(identifier.lower()))
