"""Whether the evidence holds a value, allowing for units, rounding and other ways to write it."""

import re
from collections.abc import Iterator
from math import floor, log10

from splitvane.scorers.provenance.match.evidence import BARE, FACE, EvidenceIndex
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.mentions import Mention
from splitvane.scorers.provenance.parse.prose import MEASURE_WORDS, AnswerValue
from splitvane.scorers.provenance.parse.values import Clock, Day, Identifier, Quantity, parts

_SLACK = 1e-14
"""For the error of floating point."""

_COUNTS = re.compile(rf" [a-z]{{2,}}[^\Wsu]s\b(?![:=])|[{MEASURE_WORDS}]")
"""A noun after a number, which is then no percentage or size."""

_UNSTATED_UNITS = {
    units.BYTES: (1, 2**10, 2**20),
    units.SECONDS: (1e-3, 1, 60),
    units.PERCENT: (100,),
    "bits": (1,),
    "dollars": (0.01,),
    "yuan": (0.01,),
}
"""What tools mean by a number that they give no unit: bytes, milliseconds, a fraction, cents."""

_VERSION = re.compile(r"(?i)(?:\bv|version|版本号?)(?: is|[是为:])?[ *`]{0,3}$")
_DIGIT_GROUPS = re.compile(r"(?:[ _，()-]{1,2}\d{1,4})+")
_LAST_DIGITS = re.compile(r"(?i)(?:ending|ends|last (?:four|4)|尾号|\*\*\*|\.\.\.)\D{0,12}$")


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
        return amounts(value, stated.hedge, evidence) or _as_part_of_a_date(stated, value, evidence)
    if isinstance(value, Clock):
        return _clocks(value, stated.hedge, evidence)
    if isinstance(value, Day):
        return [mention for reading in value.readings if (mention := _day(*reading, evidence))]
    return evidence.identifiers(parts(value.text))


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
        for scale in set[float]().union(*(text.header_scales for text in evidence.texts)):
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
    return [mention for key in keys for mention in evidence.clocks(*key)]


def fuzzy_source(stated: AnswerValue, evidence: EvidenceIndex) -> str | None:
    """The name of a text that has the value inside something longer, or with other separators."""
    written = stated.written
    if isinstance(stated.value, Identifier):
        if "/" in written and "://" not in written:  # A path may be put together from a folder and a listing.
            found = [evidence.source_of(parts(piece)) for piece in written.split("/") if parts(piece)]
            return found[-1] if found and all(found) else None
        bare = re.sub(r"(?i)^(?:v(?=\d)|https?://(?:www\.)?)", "", written)
        return evidence.source_of(parts(bare)) or evidence.source_of_shortened(written)
    if not isinstance(figure := stated.value, Quantity):
        return None
    for spelling in _spellings(stated, figure):
        if source := evidence.source_of(parts(spelling)):
            return source
    if _LAST_DIGITS.search(stated.before):
        return evidence.source_of_shortened(written) or evidence.source_of(parts(written))
    # "order 2598834" is in #W2598834, and "32GB" in `ram-32gb`.
    is_distinctive = len(written) >= 4 or written[-1].isalpha() or _VERSION.search(stated.before)
    is_plain = written.isascii() and written[0].isdigit() and written[-1].isalnum()
    return evidence.source_of(parts(written), in_identifier=True) if is_distinctive and is_plain else None


def _spellings(stated: AnswerValue, figure: Quantity) -> Iterator[str]:
    if figure.number == 1 and len(pieces := parts(stated.written)) == 2:  # "an hour", "a million"
        yield from (f"a {pieces[1]}", f"an {pieces[1]}")
    if figure.spelled or figure.unit or figure.scale > 1:
        return
    # Groups of digits, as in "1 234 567" and "(415) 555-0123", may be one number.
    earlier, later = _DIGIT_GROUPS.match(stated.before[::-1]), _DIGIT_GROUPS.match(stated.after)
    if earlier or later:
        yield re.sub(r"\D", "", f"{earlier[0][::-1] if earlier else ''}{stated.written}{later[0] if later else ''}")
    # "node 3" for `node-3`, and "Node 20" for `node v20.11.1`.
    for name in re.findall(r"([A-Za-z]+)[ #:]{0,3}$", stated.before[-30:]):
        yield from (f"{name} {stated.written}", f"{name} v{stated.written}")
