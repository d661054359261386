"""Whether the evidence holds a value, allowing for units, rounding and other ways to write it."""

import re
from collections.abc import Iterator
from math import floor, log10

from splitvane.scorers.provenance.match.evidence import BARE, FACE, MAX_MENTIONS, EvidenceIndex
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.mentions import Mention
from splitvane.scorers.provenance.parse.prose import MEASURE_WORDS, AnswerValue
from splitvane.scorers.provenance.parse.values import Clock, Day, Quantity, parts

_SLACK = 1e-14
"""For the error of floating point."""

_COUNTS = re.compile(rf" [a-z]{{2,}}[^\Wsu]s\b(?![:=])|[{MEASURE_WORDS}]")
"""A noun after a number, which is then no percentage or size."""

VERSION = re.compile(r"(?i)(?:\bv|version|版本号?)(?: is|[是为:])?[ *`]{0,3}$")

_UNSTATED_UNITS = {
    units.BYTES: (1, 2**10, 2**20),
    units.SECONDS: (1e-3, 1, 60),
    units.PERCENT: (100,),
    "bits": (1,),
    "dollars": (0.01,),
    "yuan": (0.01,),
}
"""What tools mean by a number that they give no unit: bytes, milliseconds, a fraction, cents."""


def interval(quantity: Quantity, hedge: str = "") -> tuple[float, float]:
    """The true amounts of which `quantity` is a fair report."""
    number, step = quantity.number, quantity.step
    is_plain = quantity.end - quantity.start == len(f"{number:.0f}")
    if hedge or (number >= 10_000 and step == 1 and not is_plain):
        # The zeros of "about 1,200" and of "48,000" only hold the place. Those of "$120" and of a code, 10000, do not.
        while number >= step * (10 if hedge else 100) and round(number / step) % 10 == 0:
            step *= 10
    elif step == 1 and number < 10 and quantity.scale == 1 and not quantity.unit:
        step = 0  # A small count is not a rounded figure.
    below = above = min(step / 2, max(number / 10, quantity.step / 2))
    if hedge == "over":
        above = min(step, number / 2)
    elif hedge == "under":
        below = min(step, number / 4)
    elif hedge:
        below = above = max(below, number / 100)
    return (number - below) * quantity.scale * (1 - _SLACK), (number + above) * quantity.scale * (1 + _SLACK) + _SLACK


def significant_digits(quantity: Quantity) -> int:
    return floor(log10(quantity.number / quantity.step + 0.5)) + 1 if quantity.number else 1


def mentions(stated: AnswerValue, evidence: EvidenceIndex) -> list[Mention]:
    """Where the evidence gives the value."""
    value = stated.value
    if isinstance(value, Quantity):
        found = [mention for mention in amounts(value, stated.hedge, evidence) if _same_version(stated, mention)]
        return found or _as_part_of_a_date(stated, value, evidence)
    if isinstance(value, Clock):
        return _clocks(value, stated.hedge, evidence)
    if isinstance(value, Day):
        return [mention for reading in value.readings if (mention := _day(*reading, evidence))]
    return evidence.identifiers.get(parts(value.text), [])[:MAX_MENTIONS]


def _same_version(stated: AnswerValue, mention: Mention) -> bool:
    """Version 2.10 is not 2.1, though the amounts are equal. Other values pass."""
    start, end = mention.value.start, mention.value.end
    if "." not in stated.written or not mention.line or mention.line[start:end] == stated.written:
        return True
    return not any(map(VERSION.search, (stated.before[-20:], mention.field, mention.line[max(start - 20, 0) : start])))


def amounts(quantity: Quantity, hedge: str, evidence: EvidenceIndex) -> list[Mention]:
    return next(filter(None, _readings(quantity, hedge, evidence)), [])


def _readings(quantity: Quantity, hedge: str, evidence: EvidenceIndex) -> Iterator[list[Mention]]:
    """The mentions that match under each way to read the quantity, the likeliest first."""
    low, high = interval(quantity, hedge)
    bare = evidence.between(BARE, low, high)
    if not quantity.unit:
        yield bare + evidence.between(FACE, low, high)
        if quantity.amount == (year := int(quantity.amount)) and year > 1000 and (year, 0, 0) in evidence.days:
            yield [evidence.days[year, 0, 0]]
        if quantity.step < 1 and quantity.amount < 1:
            yield evidence.between(units.PERCENT, low * 100, high * 100)
    found = _able_to_measure(quantity, bare)
    for dimension, size in quantity.unit:
        found += evidence.between(dimension, low * size, high * size)
    # GB has two sizes, but not within one comparison.
    yield [
        m for m in found if not isinstance(v := m.value, Quantity) or v.unit != quantity.unit or low <= v.amount <= high
    ]
    # Three degrees Fahrenheit either way, because both figures of a converted temperature are rounded.
    if quantity.dimension == units.CELSIUS:
        yield evidence.between(units.FAHRENHEIT, low * 1.8 + 29, high * 1.8 + 35)
    elif quantity.dimension == units.FAHRENHEIT:
        yield evidence.between(units.CELSIUS, (low - 35) / 1.8, (high - 29) / 1.8)
    for dimension, size in quantity.unit:
        for unstated in _UNSTATED_UNITS.get(dimension, ()):
            # A guess at the unit is one more chance of a coincidence, so a single digit must convert exactly.
            exact = significant_digits(quantity) < 2 and (dimension, unstated) != (units.BYTES, 1)
            slack = 0.005 if dimension == units.BYTES else _SLACK  # A system keeps back a little of each GiB.
            ends = (quantity.amount * (1 - slack), quantity.amount * (1 + slack)) if exact else (low, high)
            guessed = evidence.between(BARE, ends[0] * size / unstated, ends[1] * size / unstated)
            if dimension in units.CURRENCIES:
                guessed = [mention for mention in guessed if "amount" in mention.field.lower()]
            yield _able_to_measure(quantity, guessed)
    if quantity.scale > 1 or quantity.amount >= 1000:
        for scale in evidence.header_scales:
            yield evidence.between(BARE, low / scale, high / scale) + evidence.between(FACE, low / scale, high / scale)


def _able_to_measure(quantity: Quantity, bare: list[Mention]) -> list[Mention]:
    """The bare numbers that could have the quantity's unit: not a port, and no count or price if it is a size."""
    is_physical = quantity.dimension in (units.PERCENT, units.BYTES, units.SECONDS)
    unable = {
        field
        for field in {mention.field for mention in bare}
        if units.is_label(field) or (is_physical and (units.is_count(field) or units.is_money(field)))
    }
    return [m for m in bare if m.field not in unable and not _COUNTS.match(m.line, m.value.end)]


def _as_part_of_a_date(stated: AnswerValue, figure: Quantity, evidence: EvidenceIndex) -> list[Mention]:
    """As in "on the 14th" and "3/14"."""
    number = int(figure.number) if stated.written.isdecimal() else 0
    if re.match(r"(?:st|nd|rd|th)\b|号", stated.after):
        keys = [(0, 0, number)]
    elif other := re.match(r"/(\d\d?)\b", stated.after) or re.search(r"\b(\d\d?)/$", stated.before):
        keys = [(0, number, int(other[1])), (0, int(other[1]), number)]
    else:
        return []
    return [evidence.days[key] for key in keys if all(key[2:]) and key in evidence.days]


def _day(year: int | None, month: int | None, day: int | None, evidence: EvidenceIndex) -> Mention | None:
    days = evidence.days
    if 0 in (month, day):  # The index would take it for any.
        return None
    if mention := days.get((year or 0, month or 0, day or 0)):
        return mention
    # Prose states the year or the month once, and leaves it out from then on.
    if year and (year, 0, 0) not in days and not evidence.between(BARE, year, year + 0.5):
        return None
    if mention := days.get((None, month, day)):
        return mention
    return days.get((None, None, day)) if day and (0, month, 0) in days else None


def _clocks(clock: Clock, hedge: str, evidence: EvidenceIndex) -> list[Mention]:
    offsets = range(-10, 11) if hedge == "about" else (0,)
    keys = (
        ((minute + offset) % 1440 if offset else minute, clock.second)
        for offset in offsets
        for minute in clock.readings
    )
    return [mention for key in keys for mention in evidence.clocks.get(key, [])[:MAX_MENTIONS]]
