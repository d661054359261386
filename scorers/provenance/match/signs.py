"""Figures that point the wrong way: a rise for a fall, or a plus for a minus."""

import re

from splitvane.scorers.provenance.parse.mentions import Mention
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.subjects import labels, stems
from splitvane.scorers.provenance.parse.values import Quantity

_FILLER = r"(?: (?:by|of|about|around|roughly|nearly|over))*[ *$€£¥了达约为近超过]{0,5}$"
_RISE = re.compile(
    rf"(?i)(?:\b(?:up|rose|risen|gr[eo]wn?|growth|increased?|gained|climbed)|涨幅?|增[长加幅]|上升|提[高升]){_FILLER}"
)
_FALL = re.compile(
    rf"(?i)(?:\b(?:down|fell|fallen|drop(?:ped)?|decreased?|declined?|shrank)|(?<!涨)跌幅?|减少|降[低幅]?|下滑){_FILLER}"
)
_CHANGE = re.compile(r"(?i)change|delta|growth|diff|[同环]比|变[化动]|涨跌")
_PLAINLY_IS = re.compile(r"(?:\b(?:is|was|at)|[:为是])[ *]*$")
_BELOW_ZERO = re.compile(
    r"(?i)\b(?:below|minus|negative|ow[ei]|overdr|loss|deficit|debit|credit|due|refund)|[负欠亏]|零下"
)


def is_reversed(stated: AnswerValue, found: list[Mention]) -> bool:
    """Whether the answer gives a direction, and each mention has the other one."""
    if not isinstance(stated.value, Quantity):
        return False
    if ours := _direction(stated.value, stated.before):
        return all(_direction_of(mention) == -ours for mention in found)
    # Prose moves a minus into words, as in "you owe $18", so it is missed only where the field itself is quoted.
    return bool(
        all(_is_negative_level(mention) and set(stems(mention.field)) & set(labels(stated)) for mention in found)
        and _PLAINLY_IS.search(stated.before)
        and not _BELOW_ZERO.search(f"{stated.before} {stated.after}")
    )


def _direction(figure: Quantity, before: str) -> int:
    return figure.sign or (-1 if _FALL.search(before[-30:]) else 1 if _RISE.search(before[-30:]) else 0)


def _direction_of(mention: Mention) -> int:
    if not isinstance(value := mention.value, Quantity) or not value.number:
        return 0
    before = mention.line[max(value.start - 30, 0) : value.start]
    return _direction(value, before) or bool(_CHANGE.search(mention.field) and not before.endswith("("))


def _is_negative_level(mention: Mention) -> bool:
    return isinstance(mention.value, Quantity) and mention.value.sign < 0 and not _CHANGE.search(mention.field)
