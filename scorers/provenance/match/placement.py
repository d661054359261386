"""Misplaced values: the evidence has the number, but for something else or in the other direction."""

import re
from math import inf

from splitvane.scorers.provenance.match.evidence import MAX_MENTIONS, EvidenceIndex, IndexedText
from splitvane.scorers.provenance.match.records import Records
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.mentions import Mention
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.subjects import labels, lead, stems
from splitvane.scorers.provenance.parse.values import Quantity
from splitvane.scorers.turns import HAN

MAX_PLACES = 30
"""A value that the evidence gives this often is taken to be in its place."""
CROWDS = {0: 6, 1: 6, 2: 18}
"""By its significant digits, among how many numbers a figure may match by coincidence. A longer one never does."""
NEAR_CHARS = 100
NEAR_HAN_CHARS = 12

_TWO_WORDS = re.compile(r"(?: [A-Za-z]+){2}")
_HAN_RUN = re.compile(f"[{HAN}]+")

_FILLER = r"(?: (?:by|of|about|around|roughly|nearly|over))*[ *$€£¥了达约为近超过]{0,5}$"
_RISE = re.compile(
    rf"(?i)(?:\b(?:up|rose|risen|gr[eo]wn?|growth|increased?|gained|climbed)|涨幅?|增[长加幅]|上升|提[高升]){_FILLER}"
)
_FALL = re.compile(
    rf"(?i)(?:\b(?:down|fell|fallen|drop(?:ped)?|decreased?|declined?|shrank)|(?<!涨)跌幅?|减少|降[低幅]?|下滑){_FILLER}"
)
_CHANGE = re.compile(r"(?i)change|delta|growth|diff|[同环]比|变[化动]|涨跌")


class Placement:
    def __init__(self, evidence: EvidenceIndex, answer: str) -> None:
        self._evidence = evidence
        self._records = Records(evidence, answer)

    def is_wrong(self, stated: AnswerValue, found: list[Mention]) -> bool:
        """Whether every place where the evidence has the value is plainly about something else."""
        value = stated.value
        if len(found) >= MAX_PLACES:
            return False
        if self._records.has_rival(stated, found) or self._records.is_in_another_field(stated, found):
            return True
        if not isinstance(value, Quantity):
            return False
        digits = len(f"{value.number:g}".replace(".", "").strip("0"))
        crowded = self._evidence.quantity_count >= CROWDS.get(digits, inf)
        return (
            self._of_another_field(stated, found)
            or self._in_another_phrase(stated, found)
            or (crowded and all(_coincides(stated, value, place) for place in found))
        )

    def has_own_percentage(self, stated: AnswerValue) -> bool:
        """Whether a field has the figure's label and is, or alone could be, a percentage: then none is worked out."""
        said = set(labels(stated))
        fields = {mention.field: quantity.dimension for quantity, mention in self._evidence.amounts[:MAX_MENTIONS]}
        own = {field: dimension for field, dimension in fields.items() if not said.isdisjoint(stems(field))}
        return any(
            len(stems(field)) == 1
            and (dimension == units.PERCENT or (len(own) == 1 and not dimension and not units.is_count(field)))
            for field, dimension in own.items()
        )

    def has_own_phrase(self, stated: AnswerValue) -> bool:
        """Whether the evidence has a number before the same two words, as in "2 checked bags"."""
        phrase = _phrase(stated.after)
        return len(phrase) == 2 and any(phrase in phrases for phrases in self._evidence.each(_phrases))

    def _in_another_phrase(self, stated: AnswerValue, found: list[Mention]) -> bool:
        """As in "537 Chestnut Street", where the evidence has "313 Chestnut Street" and "Suite 537"."""
        phrase = set(_phrase(stated.after))
        if any(len(mention.line) == mention.value.end - mention.value.start for mention in found):
            return False
        near = (f"{mention.field} {_around(mention, NEAR_CHARS // 2)}" for mention in found)
        return all(phrase.isdisjoint(stems(words)) for words in near) and self.has_own_phrase(stated)

    def _of_another_field(self, stated: AnswerValue, found: list[Mention]) -> bool:
        """As in "CPU is at 62%", where 62 is the field `memory` and the same result has a field `cpu`."""
        if not all(mention.field and isinstance(mention.value, Quantity) for mention in found):
            return False
        named = labels(stated)
        said = stems(lead(stated)) + named
        own = {stem for description in set(map(_description, found)) for stem in stems(description)}
        # A field's name may be cut shorter still.
        if not own or any(label.startswith(stem) or stem.startswith(label) for label in said for stem in own):
            return False
        rivals = {(label, mention.source, _dimension(mention)) for label in named for mention in found}
        return any(not rivals.isdisjoint(fields) for fields in self._evidence.each(_fields))


def _fields(text: IndexedText) -> set[tuple[str, str, str]]:
    """Each word of a field's name, with its source and the dimension of its numbers."""
    kinds = {(m.parent, m.field, quantity.dimension) for quantity, m in text.amounts if m.field}
    return {(stem, text.source, unit) for parent, field, unit in kinds for stem in stems(field) or stems(parent)}


def _phrases(text: IndexedText) -> set[tuple[str, ...]]:
    """The two words after each number."""
    return {_phrase(m.line[value.end : value.end + NEAR_CHARS]) for value, m in text.quantities if m.line}


def _coincides(stated: AnswerValue, figure: Quantity, mention: Mention) -> bool:
    """Whether a short number stands in a sentence that has no subject in common with the answer's.

    Any long text has most short numbers somewhere. Only prose in the answer's own language can be compared.
    """
    value = mention.value
    if mention.field or mention.source == "user" or not isinstance(value, Quantity):
        return False
    before = mention.line[max(value.start - NEAR_CHARS, 0) : value.start]
    after = mention.line[value.end : value.end + NEAR_CHARS]
    ours, theirs = _pairs_of_characters(stated.before, stated.after), _pairs_of_characters(before, after)
    if len(ours) > 3 and len(theirs) > 3:
        counts_the_same = not figure.unit and stated.after[:1] == after[:1] != "个"
        same_measure = figure.unit and value.unit and figure.amount == value.amount
        return not counts_the_same and not same_measure and ours.isdisjoint(theirs)
    ours, theirs = set(stems(f"{stated.before} {stated.after}")), set(stems(f"{before} {after}"))
    is_prose = len(re.findall(r"\b(?:the|and|of|to|a|in|is|was)\b", before + after)) >= 3
    same_measure = figure.unit and value.unit
    return is_prose and len(ours) > 1 and stated.before.isascii() and not same_measure and ours.isdisjoint(theirs)


def _description(mention: Mention) -> str:
    """The words that the evidence has for a value: its field's name, and its text unless that is a whole row."""
    if not mention.line:
        return f"{mention.parent} {mention.field} "
    is_row = mention.field and len(re.findall(r"[^\s|]+", mention.line[:NEAR_CHARS])) > 3
    return f"{mention.parent} {mention.field} {'' if is_row else _around(mention)}"


def _phrase(after: str) -> tuple[str, ...]:
    words = _TWO_WORDS.match(after)
    return tuple(stems(words[0])) if words else ()


def _around(mention: Mention, chars: int = NEAR_CHARS) -> str:
    return mention.line[max(mention.value.start - chars, 0) : mention.value.end + chars]


def _pairs_of_characters(before: str, after: str) -> set[str]:
    """Most Chinese words have two characters."""
    runs = _HAN_RUN.findall(f"{before[-NEAR_HAN_CHARS:]} {after[:NEAR_HAN_CHARS]}")
    return {run[at : at + 2] for run in runs for at in range(len(run) - 1)}


def _dimension(mention: Mention) -> str:
    unit = (isinstance(mention.value, Quantity) and mention.value.unit) or units.field_unit(mention.field)
    return unit[0][0] if unit else ""


def is_reversed(stated: AnswerValue, found: list[Mention]) -> bool:
    """Whether the answer reports a rise or a fall, and each mention has the other direction."""
    if not isinstance(stated.value, Quantity) or not _direction_of(found[0]):
        return False
    ours = _direction(stated.value, stated.before)
    return bool(ours) and all(_direction_of(mention) == -ours for mention in found)


def _direction(figure: Quantity, before: str) -> int:
    return figure.sign or (-1 if _FALL.search(before[-30:]) else 1 if _RISE.search(before[-30:]) else 0)


def _direction_of(mention: Mention) -> int:
    if not isinstance(value := mention.value, Quantity) or not value.number:
        return 0
    before = mention.line[max(value.start - 30, 0) : value.start]
    return _direction(value, before) or bool(_CHANGE.search(mention.field) and not before.endswith("("))
