"""Values that are checked together: a range, a duration written in pieces, and the hours of a weekday."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from splitvane.scorers.provenance.match import matching
from splitvane.scorers.provenance.match.derivation import may_be_elapsed
from splitvane.scorers.provenance.match.evidence import EvidenceIndex
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import AnswerValue, ValueCheck
from splitvane.scorers.provenance.parse.reading import is_range, whole_durations
from splitvane.scorers.provenance.parse.values import Clock, Quantity

_ENGLISH = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAYS = {
    name: day
    for day, (english, chinese) in enumerate(zip(_ENGLISH, "一二三四五六日", strict=True))
    for name in (english, f"周{chinese}", f"星期{chinese}")
}
_WEEKDAY = "|".join(_WEEKDAYS)
_DAYS = re.compile(
    rf"(?i)(?P<first>{_WEEKDAY})s?(?: ?(?:[-–至到]|to|through) ?(?P<last>{_WEEKDAY}))?|(?P<work>weekday|工作日)"
    r"|(?P<rest>weekend|周末)|daily|every ?day|(?:seven|7) days a week|每天"
)
_EXCEPTION = re.compile(
    r"(?i)\b(?:except\w*|extended|later|earlier|shorter|reduced|closed|most|other|generally|typically)\b|除|休息"
)
_CHOICE = re.compile(r"(?i)\b(?:either|or|vary\w*|varies|depending|ranging)\b|或|不等")
_AFTERNOON = re.compile(r"\b(?:1[3-9]|2[0-3]):")
_SENTENCE = re.compile(r"(?:[^.;\n。；]|(?<=\.m)\.(?! [A-Z][a-z]+ )|\.(?=\S))+")


def ranges(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[ValueCheck]:
    """A range must not keep one end of a range in the evidence and move the other."""
    for first, second in pairwise(statements):
        low, high = first.value, second.value
        if not (isinstance(low, Quantity) and isinstance(high, Quantity) and high.unit and is_range(low, high, text)):
            continue
        ends = ("low", high.dimension, low.amount), ("high", high.dimension, high.amount)
        kept_low, kept_high = (any(end in source.range_ends for source in evidence.texts) for end in ends)
        is_change = first.before.endswith(("from ", "从"))
        if kept_low != kept_high and not first.hedge and not is_change:
            yield (second if kept_low else first).violation("is not an end of the evidence's range", "misplaced")


def durations(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[ValueCheck]:
    """The pieces of "2 hours 5 minutes" need no source if their sum has one."""
    by_start = {stated.value.start: stated for stated in statements}
    for whole, pieces in whole_durations([stated.value for stated in statements], text):
        # The last piece may be cut off as well as rounded.
        found = evidence.between(units.SECONDS, whole.amount - whole.step / 2, whole.amount + whole.step)
        if found := found or matching.amounts(whole, "", evidence):
            yield from (by_start[piece.start].supported(found[0].source) for piece in pieces)
        elif may_be_elapsed(whole, evidence):
            yield from (by_start[piece.start].unverified() for piece in pieces)


def wrong_times(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[ValueCheck]:
    """Each time that the evidence does not have for one of the days for which the answer gives it."""
    clocks = [stated for stated in reversed(statements) if isinstance(stated.value, Clock)]
    if not clocks:
        return
    # Where a schedule has 17:00, its 7:00 is in the morning.
    has_24_hours = any(m.field.lower() in _WEEKDAYS and _AFTERNOON.search(m.line) for _, m in evidence.moments)
    hours: dict[int | None, set[int]] = defaultdict(set)
    for _, mention in evidence.moments:
        if isinstance(mention.value, Clock) and not mention.value.second:
            hours[_WEEKDAYS.get(mention.field.lower())].update(mention.value.readings[: 1 if has_24_hours else 2])
    elsewhere = hours.pop(None, set())
    if not hours:
        return
    for sentence in _SENTENCE.finditer(text):
        marks: dict[int, set[int] | AnswerValue] = {
            day.start(): _days(day) for day in _DAYS.finditer(text, *sentence.span())
        }
        while clocks and clocks[-1].value.start < sentence.end():
            stated = clocks.pop()
            marks[stated.value.start] = stated
        # A choice of times need hold on one of the days, and a rule with exceptions on most.
        allowed = 0.99 if _CHOICE.search(sentence[0]) else 0.5 if _EXCEPTION.search(sentence[0]) else 0
        turns = [list(turn) for _, turn in groupby((marks[start] for start in sorted(marks)), type)]
        # Days and times take turns, in either order. With a turn left over, a time must be wrong both ways.
        pairings = [turns] if len(turns) % 2 == 0 else [turns[:-1], turns[1:]]
        wrong = [
            {stated for days, stated in _paired(pairing) if _share_wrong(stated, days, hours, elsewhere) > allowed}
            for pairing in pairings
        ]
        for stated in set.intersection(*wrong):
            yield stated.violation("is not the evidence's time for that day", "misplaced")


def _share_wrong(stated: AnswerValue, days: set[int], hours: dict[int | None, set[int]], elsewhere: set[int]) -> float:
    readings = stated.value.readings if isinstance(stated.value, Clock) else ()
    # A time that the evidence also gives apart from the schedule may be the time of something else.
    if not elsewhere.isdisjoint(readings):
        return 0
    # A day that most of a week leaves out is closed. Midnight to midnight means closed or always open.
    known = [day for day in days if hours.get(day) != {0} and (day in hours or len(hours) > 3)]
    wrong = [hours.get(day, set()).isdisjoint(readings) for day in known]
    return sum(wrong) / max(len(wrong), 1)


def _paired(turns: list[list[set[int] | AnswerValue]]) -> Iterator[tuple[set[int], AnswerValue]]:
    for first, second in zip(turns[::2], turns[1::2], strict=True):
        days = {day for mark in first + second if isinstance(mark, set) for day in mark}
        yield from ((days, mark) for mark in first + second if isinstance(mark, AnswerValue))


def _days(match: re.Match[str]) -> set[int]:
    if match["first"]:
        first, last = _WEEKDAYS[match["first"].lower()], _WEEKDAYS[(match["last"] or match["first"]).lower()]
        return {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    # People count Friday, and Sunday evening, to either part of the week.
    return set(range(4) if match["work"] else (5,) if match["rest"] else range(7))
