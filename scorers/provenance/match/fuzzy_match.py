"""Values that the evidence has in a form that is not read as a value: inside something longer, or in other words."""

import calendar
import re
from collections.abc import Iterator

from splitvane.scorers.provenance.match.evidence import EvidenceIndex
from splitvane.scorers.provenance.match.matching import VERSION
from splitvane.scorers.provenance.match.words import Words
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.units import PERCENT
from splitvane.scorers.provenance.parse.values import Day, Identifier, Quantity, parts

_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_SHARES = {25: "quarter", 33: "third", 50: "half", 75: "three quarters"}
_DIGIT_GROUPS = re.compile(r"(?:[ _，()-]{1,2}\d{1,4})+")
_LAST_DIGITS = re.compile(r"(?i)(?:ending|ends|last (?:four|4)|尾号|\*\*\*|\.\.\.)\D{0,12}$")


def source(stated: AnswerValue, evidence: EvidenceIndex) -> str | None:
    """The name of the text that has the value in such a form."""
    value, words = stated.value, evidence.words
    if isinstance(value, Identifier):
        return _of_identifier(value.text, words)
    if isinstance(value, Day):
        return _of_month(value, words)
    if not isinstance(value, Quantity):
        return None
    found = (words.source_of(parts(spelling)) for spelling in _spellings(stated, value))
    return next(filter(None, found), None) or _inside_an_identifier(stated, evidence)


def _of_identifier(text: str, words: Words) -> str | None:
    if "/" in text and "://" not in text:  # A path may be put together from a folder and a listing.
        found = [words.source_of(parts(piece)) for piece in text.split("/") if parts(piece)]
        return found[-1] if found and all(found) else None
    bare = re.sub(r"(?i)^(?:v(?=\d)|https?://(?:www\.)?)", "", text)
    return words.source_of(parts(bare)) or words.abbreviations.get(text.lower())


def _of_month(date: Day, words: Words) -> str | None:
    """March 2026, from a text that names the month and the year apart."""
    year, month, day = date.readings[0]
    if day or not year or not month or month > 12:
        return None
    return words.source_of((str(year),)) and words.source_of(parts(calendar.month_name[month]))


def _inside_an_identifier(stated: AnswerValue, evidence: EvidenceIndex) -> str | None:
    """As "order 2598834" is in #W2598834, "32GB" in `ram-32gb`, and "ending in 7334" in a card's number."""
    written = stated.written
    if _LAST_DIGITS.search(stated.before):
        return evidence.words.abbreviations.get(written) or evidence.words.source_of(parts(written))
    is_telling = len(written) >= 4 or written[-1].isalpha() or VERSION.search(stated.before)
    is_plain = written.isascii() and written[0].isdigit() and written[-1].isalnum()
    return evidence.identifier_words.source_of(parts(written)) if is_telling and is_plain else None


def _spellings(stated: AnswerValue, figure: Quantity) -> Iterator[str]:
    written, pieces = stated.written, parts(stated.written)
    if figure.dimension == PERCENT and figure.number in _SHARES:
        yield _SHARES[int(figure.number)]
    if figure.number == 1 and len(pieces) == 2:  # "an hour", "a million"
        yield from (f"a {pieces[1]}", f"an {pieces[1]}")
    if figure.spelled or figure.unit or figure.scale > 1:
        return
    if written.isdecimal() and re.match(r"(?:st|nd|rd|th)\b", stated.after):
        yield from _ORDINALS.split()[int(written) - 1 : int(written)]
    if figure.may_be_a_year and stated.after.startswith("s"):  # A decade.
        yield from (f"{written[2:]}s", *(f"{written[:3]}{year}" for year in range(10)))
    # Groups of digits, as in "1 234 567" and "(415) 555-0123", may be one number.
    earlier, later = _DIGIT_GROUPS.match(stated.before[::-1]), _DIGIT_GROUPS.match(stated.after)
    if earlier or later:
        yield re.sub(r"\D", "", f"{earlier[0][::-1] if earlier else ''}{written}{later[0] if later else ''}")
    # "node 3" for `node-3`, and "Node 20" for `node v20.11.1`.
    for name in re.findall(r"([A-Za-z]+)[ #:]{0,3}$", stated.before[-30:]):
        yield from (f"{name} {written}", f"{name} v{written}")
