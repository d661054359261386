"""Times that an answer gives for days of the week, against evidence that files its times by weekday."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from splitvane.scorers.provenance.evidence import Evidence
from splitvane.scorers.provenance.prose import Stated
from splitvane.scorers.provenance.values import Clock
from splitvane.scorers.provenance.verdicts import MISPLACED, Verdict, violation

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
    r"(?i)\b(?:except\w*|vary\w*|varies|extended|later|earlier|shorter|closed?s?|most|other|generally|typically|either|depending|ranging)\b|除|休息"
)
_SENTENCE = re.compile(r"(?:[^.;\n。；]|(?<=\.m)\.(?! [A-Z][a-z]+ )|\.(?=\S))+")


def wrong_times(statements: list[Stated], text: str, evidence: Evidence) -> Iterator[Verdict]:
    """Each time that the evidence does not have for one of the days for which the answer gives it."""
    hours: dict[int | None, set[int]] = defaultdict(set)
    for mention in evidence.mentions:
        if isinstance(mention.value, Clock) and not mention.value.second:
            hours[_WEEKDAYS.get(mention.field.lower())].update(mention.value.readings)
    # A time that the evidence also gives apart from the schedule may be the time of something else.
    elsewhere = hours.pop(None, set())
    if not hours:
        return
    clocks = [stated for stated in reversed(statements) if isinstance(stated.value, Clock)]
    for sentence in _SENTENCE.finditer(text):
        marks: dict[int, set[int] | Stated] = {
            day.start(): _days(day) for day in _DAYS.finditer(text, *sentence.span())
        }
        while clocks and clocks[-1].value.start < sentence.end():
            stated = clocks.pop()
            marks[stated.value.start] = stated
        has_exceptions = bool(_EXCEPTION.search(sentence[0]))
        for days, stated in _paired([marks[start] for start in sorted(marks)], has_exceptions):
            readings = stated.value.readings if isinstance(stated.value, Clock) else ()
            # Midnight to midnight means closed in some systems and always open in others.
            wrong = [hours[day].isdisjoint(readings) for day in days if hours[day] - {0}]
            if elsewhere.isdisjoint(readings) and sum(wrong) > (len(wrong) / 2 if has_exceptions else 0):
                yield violation(stated, "is not the evidence's time for that day", MISPLACED)


def _paired(marks: list[set[int] | Stated], has_exceptions: bool) -> Iterator[tuple[set[int], Stated]]:
    """Each time with its days. Days and times take turns in a sentence, in either order."""
    turns = [list(turn) for _, turn in groupby(marks, type)]
    if len(turns) % 2 and not (has_exceptions and isinstance(marks[-1], set)):
        return  # With a turn left over that is no exception, which belongs to which is not sure.
    for first, second in zip(turns[::2], turns[1::2], strict=False):
        days = {day for mark in first + second if isinstance(mark, set) for day in mark}
        yield from ((days, mark) for mark in first + second if isinstance(mark, Stated))


def _days(match: re.Match[str]) -> set[int]:
    if match["first"]:
        first, last = _WEEKDAYS[match["first"].lower()], _WEEKDAYS[(match["last"] or match["first"]).lower()]
        return {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    # People count Friday, and Sunday evening, to either part of the week.
    return set(range(4) if match["work"] else (5,) if match["rest"] else range(7))
