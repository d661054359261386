"""Times that an answer gives for days of the week, against evidence that files its times by weekday."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from splitvane.scorers.provenance.match.evidence import EvidenceIndex
from splitvane.scorers.provenance.match.verdicts import MISPLACED, Verdict, violation
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.values import Clock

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


def wrong_times(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[Verdict]:
    """Each time that the evidence does not have for one of the days for which the answer gives it."""
    clocks = [stated for stated in reversed(statements) if isinstance(stated.value, Clock)]
    if not clocks:
        return
    # Where a schedule has 17:00, its 7:00 is in the morning.
    has_24_hours = any(m.field.lower() in _WEEKDAYS and _AFTERNOON.search(m.line) for m in evidence.mentions if m.line)
    hours: dict[int | None, set[int]] = defaultdict(set)
    for mention in evidence.mentions:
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
            yield violation(stated, "is not the evidence's time for that day", MISPLACED)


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
