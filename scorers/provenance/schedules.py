"""Times that an answer gives for days of the week, against evidence that files its times by weekday."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from splitvane.scorers.provenance.evidence import Evidence
from splitvane.scorers.provenance.prose import Stated
from splitvane.scorers.provenance.values import Clock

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


def wrong_times(statements: list[Stated], text: str, evidence: Evidence) -> Iterator[Stated]:
    """Each time that the evidence does not have for one of the days for which the answer gives it."""
    hours: dict[int, set[int]] = defaultdict(set)
    elsewhere: set[int] = set()
    for mention in evidence.mentions:
        if isinstance(mention.value, Clock):
            day = _WEEKDAYS.get(mention.field.lower())
            (elsewhere if day is None else hours[day]).update(mention.value.readings)
    if not hours:
        return
    clocks = [(stated, stated.value) for stated in reversed(statements) if isinstance(stated.value, Clock)]
    for sentence in _SENTENCE.finditer(text):
        marks: list[tuple[int, set[int] | tuple[Stated, Clock]]] = [
            (match.start(), _days(match)) for match in _DAYS.finditer(text, *sentence.span())
        ]
        while clocks and clocks[-1][1].start < sentence.end():
            marks.append((clocks[-1][1].start, clocks.pop()))
        marks.sort(key=lambda mark: mark[0])
        # Days and times take turns, in either order. With a turn left over, which belongs to which is not sure.
        turns = [[item for _, item in turn] for _, turn in groupby(marks, lambda mark: isinstance(mark[1], set))]
        if len(turns) % 2:
            continue
        for pair in zip(turns[::2], turns[1::2], strict=True):
            items = pair[0] + pair[1]
            days = [hours[day] for item in items if isinstance(item, set) for day in item if day in hours]
            for stated, clock in (item for item in items if isinstance(item, tuple)):
                wrong = [times.isdisjoint(clock.readings) for times in days]
                # A time that the evidence also gives apart from the schedule may be the time of something else.
                if (
                    wrong
                    and elsewhere.isdisjoint(clock.readings)
                    and (all(wrong) if _EXCEPTION.search(sentence[0]) else any(wrong))
                ):
                    yield stated


def _days(match: re.Match[str]) -> set[int]:
    if match["first"]:
        first, last = _WEEKDAYS[match["first"].lower()], _WEEKDAYS[(match["last"] or match["first"]).lower()]
        return {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return set(range(5) if match["work"] else (5, 6) if match["rest"] else range(7))
