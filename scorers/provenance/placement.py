"""Real values in the wrong place: the evidence has the number, but gives it for something else."""

import re
from collections import defaultdict
from functools import cached_property

from splitvane.scorers.provenance import units
from splitvane.scorers.provenance.evidence import MAX_MENTIONS, Evidence, Mention
from splitvane.scorers.provenance.prose import Stated
from splitvane.scorers.provenance.reading import read
from splitvane.scorers.provenance.values import Clock, Identifier, Quantity, Value, parts
from splitvane.scorers.turns import HAN

MAX_PLACES = 30
"""A value that the evidence gives this often is taken to be in its place, and a record is read only this far."""
CROWD = 6
"""Among fewer numbers than this, a match is hardly a coincidence."""
LIST_CHARS = 250
NEAR_CHARS = 100
NEAR_HAN_CHARS = 12

_VAGUE_WORD = re.compile(
    "about|after|also|an|and|approximately|are|around|as|at|be|been|before|but|by|can|count|current|currently|data|for"
    "|from|had|has|have|her|his|if|in|is|it|its|just|more|new|not|now|number|of|on|only|or|our|over|per|result|than"
    "|that|the|their|there|these|they|this|to|total|under|up|usage|use|used|using|value|was|were|when|which|while|who"
    "|will|with|within|would|you|your"
)
_SYNONYMS = {
    synonym: word
    for word, synonyms in {
        "price": "amount cost costs fee fare charge paid 价格 金额 费用",
        "cpu": "processor 处理器",
        "memory": "mem ram rss 内存",
        "disk": "storage filesystem 磁盘 硬盘",
        "latency": "delay duration elapsed 延迟 耗时",
        "error": "failed failure failures 错误 失败",
        "connection": "conn conns 连接",
        "request": "req reqs 请求",
    }.items()
    for synonym in synonyms.split()
}
"""An answer often words a field's name otherwise, or in another language."""
_CHINESE_SYNONYM = re.compile("|".join(synonym for synonym in _SYNONYMS if not synonym.isascii()))
_COMPARES = re.compile(
    r"(?i)\b(?:than|others?|rest|versus|vs|compared|while|whereas|new|to|all|both|total)\b|其[他余]|比|共"
)
_EARLIER_NUMBER = re.compile(r"(?<![A-Za-z\d])\d+(?: [a-z]+)?")
"""With the noun that it counts."""
_CAPTION = re.compile(r":[* ]{0,4}$")
_HAN_RUN = re.compile(f"[{HAN}]+")
_CLASSIFIERS = str.maketrans("名位", "人人")


class Placement:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def is_wrong(self, stated: Stated, found: list[Mention], answer: str) -> bool:
        """Whether every place where the evidence has the value is plainly about something else."""
        value = stated.value
        if len(found) >= MAX_PLACES or not isinstance(value, Quantity | Clock):
            return False
        if self._of_another_record(stated, found, answer):
            return True
        if not isinstance(value, Quantity):
            return False
        crowded = len(self._evidence.quantities) >= CROWD
        return self._of_another_field(stated, found) or (
            crowded and all(_coincides(stated, value, place) for place in found)
        )

    @cached_property
    def _records(self) -> dict[int, list[Mention]]:
        records = defaultdict(list)
        for mention in self._evidence.mentions:
            records[mention.record].append(mention)
        return {record: mentions[:MAX_PLACES] for record, mentions in records.items()}

    def _of_another_record(self, stated: Stated, found: list[Mention], answer: str) -> bool:
        """As in "web-1 is at 62%", where 62% is on the row of web-2 and the row of web-1 has another percentage."""
        slots = {_slot(mention) for mention in found}
        lead = stated.before
        if _CAPTION.search(lead):  # The lines of a list share the name at its head.
            lead = answer[max(stated.value.start - LIST_CHARS, 0) : stated.value.start].rpartition("\n\n")[2]
        if None in slots or not re.search(r"\d", lead) or _COMPARES.search(f"{stated.before} {stated.after}"):
            return False
        names = [value for value in read(f"{lead} ; {stated.after}") if isinstance(value, Identifier)]
        if not names or names[-1].start > len(lead):
            return False
        named = [place for name in names for place in self._evidence.identifiers.get(parts(name.text), [])[:MAX_PLACES]]
        rows, shapes = {place.record for place in named}, {_shape(place) for place in named}
        return all(
            mention.record not in rows and not shapes.isdisjoint(map(_shape, self._records[mention.record]))
            for mention in found
        ) and any(_slot(other) in slots for row in rows for other in self._records[row])

    @cached_property
    def _fields(self) -> dict[str, set[tuple[str, str]]]:
        """For each word of a field's name, the sources that have such a field, and the dimension of its numbers."""
        kinds = {(m.parent, m.field, m.source, quantity.dimension) for quantity, m in self._evidence.amounts if m.field}
        fields = defaultdict(set)
        for parent, field, source, dimension in kinds:
            for stem in _stems(field) or _stems(parent):
                fields[stem].add((source, dimension))
        return fields

    def has_own_percentage(self, stated: Stated) -> bool:
        """Whether one field alone has the figure's label and could be a percentage: then none is to be worked out."""
        fields = {mention.field for _, mention in self._evidence.amounts[:MAX_MENTIONS]}
        labels = set(_labels(stated))
        own = [field for field in fields if not labels.isdisjoint(_stems(field))]
        return (
            len(own) == 1
            and not units.is_count(own[0])
            and len(_stems(own[0])) == 1
            and dict(units.field_unit(own[0])).keys() <= {units.PERCENT}
        )

    def _of_another_field(self, stated: Stated, found: list[Mention]) -> bool:
        """As in "CPU is at 62%", where 62 is the field `memory` and the same result has a field `cpu`."""
        # After "Size:", the label is the answer's own word for the value, and a number from any other place is suspect.
        captioned = _CAPTION.search(stated.before) and stated.written.isdigit()
        if not all((mention.field or captioned) and isinstance(mention.value, Quantity) for mention in found):
            return False
        said = _stems(_EARLIER_NUMBER.split(stated.before)[-1]) + _labels(stated)
        own = {stem for mention in found for stem in _stems(f"{mention.parent} {mention.field or _around(mention)}")}
        # A field's name may be cut shorter still.
        if not own or any(label.startswith(stem) or stem.startswith(label) for label in said for stem in own):
            return False
        kinds = {(mention.source, _dimension(mention)) for mention in found}
        rivals = {kind for label in _labels(stated) for kind in self._fields.get(label, ())}
        return bool(rivals if captioned and all(mention.source != "user" for mention in found) else rivals & kinds)


def _coincides(stated: Stated, figure: Quantity, mention: Mention) -> bool:
    """Whether a short number stands in a sentence that has no subject in common with the answer's.

    Any long text has most short numbers somewhere. Only prose in the answer's own language can be compared.
    """
    value = mention.value
    digits = len(f"{figure.number:g}".replace(".", "").strip("0"))
    if mention.field or mention.source == "user" or not isinstance(value, Quantity) or digits > 2:
        return False
    before, after = mention.line[max(value.start - NEAR_CHARS, 0) : value.start], mention.line[value.end :][:NEAR_CHARS]
    ours, theirs = _pairs_of_characters(stated.before, stated.after), _pairs_of_characters(before, after)
    if len(ours) > 3 and len(theirs) > 3:
        counts_the_same = (
            not figure.unit and stated.after[:1].translate(_CLASSIFIERS) == after[:1].translate(_CLASSIFIERS) != "个"
        )
        same_measure = figure.unit and value.unit and figure.amount == value.amount
        return not counts_the_same and not same_measure and ours.isdisjoint(theirs)
    ours, theirs = set(_stems(f"{stated.before} {stated.after}")), set(_stems(f"{before} {after}"))
    is_prose = len(re.findall(r"\b(?:the|and|of|to|a|in|is|was)\b", before + after)) >= 3
    same_measure = figure.unit and value.unit
    return is_prose and len(ours) > 1 and stated.before.isascii() and not same_measure and ours.isdisjoint(theirs)


def _labels(stated: Stated) -> list[str]:
    """The words next to a value, which say what it measures."""
    return (
        _stems(re.split("[,，]", _EARLIER_NUMBER.split(stated.before)[-1])[-1])[-2:]
        + _stems(re.split(r"[\d,，(]", stated.after)[0])[:1]
    )


def _around(mention: Mention) -> str:
    return mention.line[max(mention.value.start - NEAR_CHARS, 0) : mention.value.end + NEAR_CHARS]


def _stems(text: str) -> list[str]:
    """The telling words of a text, cut short so that their forms compare equal."""
    if not text.isascii():
        text = _CHINESE_SYNONYM.sub(lambda match: f" {_SYNONYMS[match[0]]} ", text)
    words = (_SYNONYMS.get(word, word) for word in units.field_words(text) if len(word) > 1 and word.isascii())
    return [word.removesuffix("s")[:4] for word in words if not _VAGUE_WORD.fullmatch(word) and word not in units.UNITS]


def _pairs_of_characters(before: str, after: str) -> set[str]:
    """Most Chinese words have two characters."""
    runs = _HAN_RUN.findall(f"{before[-NEAR_HAN_CHARS:]} {after[:NEAR_HAN_CHARS]}")
    return {run[at : at + 2] for run in runs for at in range(len(run) - 1)}


def _dimension(mention: Mention) -> str:
    unit = (isinstance(mention.value, Quantity) and mention.value.unit) or units.field_unit(mention.field)
    return unit[0][0] if unit else ""


def _slot(mention: Mention) -> tuple[type[Value], str] | None:
    """What makes values of different records comparable: their field, or else their unit."""
    name = mention.field or _dimension(mention)
    return (type(mention.value), name) if name else None


def _shape(mention: Mention) -> tuple[str, str] | None:
    """What the identifiers of records of one kind have in common: their field, or else their first letters."""
    if not isinstance(mention.value, Identifier):
        return None
    return mention.field, "" if mention.field else re.sub(r"\d", "0", mention.value.text[:2])
