"""How dates and times of day are written, in English and Chinese."""

import re
from collections.abc import Iterator

import cn2an

from splitvane.scorers.provenance.parse.values import Clock, Day

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_ANY_CASE_MONTH = rf"(?!may\b)(?i:{_MONTH})\b"
# Impossible days and hours are read too, so that they are reported as dates and times that have no source.
_DAY = r"\d\d?(?:st|nd|rd|th)?(?!\w|[:.,]\d| ?%)"
_YEAR = r"(?:1[5-9]|2[01])\d\d(?!\d)"
_HALF = r" ?(?i:[ap]\.m\b\.?|[ap]m\b)"
_DAYPART = "凌晨|早上|早晨|上午|中午|下午|傍晚|晚上|晚间|今晚|昨晚|早|晚"
_HAN_NUMERAL = "(?:[二三四五]?十[一二三四五六七八九]?|[一二两三四五六七八九])"

# The patterns are split by their first character, so that the reader need not try them all everywhere.
DATE_FROM_DIGIT = (
    r"\d{4}(?P<dash>[-/.])\d\d?(?P=dash)\d\d?(?!\d|\.\d)|(?:19|20)\d\d-(?:0[1-9]|1[0-2])(?![\w-])"
    rf"|\d\d?(?P<slash>[-/.])\d\d?(?P=slash){_YEAR}|\d\d?/\d\d?/\d\d(?![\d/])"
    r"|(?:\d{4} ?年 ?)?\d\d? ?月(?: ?\d\d? ?[日号]|\d\d?(?=[至到-]))?|\d\d? ?日(?![元均]|以?内)"
    rf"|(?:3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?(?: of |[ /-]){_ANY_CASE_MONTH}(?! {_DAY})(?:,?[ /-]{_YEAR})?"
)
DATE_FROM_LETTER = (
    rf"(?=[JFMASONDjfmasond]){_ANY_CASE_MONTH}"
    rf"(?:\.? {{1,2}}(?:the )?{_DAY}(?:(?: ?[-–] ?| to | and | through ){_DAY}(?! ?(?i:[ap]\.?m\b|{_MONTH})))?"
    rf"(?: ?,? ?{_YEAR})?|,? (?:of )?{_YEAR})"
)
CLOCK_FROM_DIGIT = (
    rf"\d\d?:(?:[0-5]\d|0)(?::[0-5]\d(?:[.,]\d{{1,9}})?)?(?!\d)(?:{_HALF}|Z\b)?"
    rf"|(?:1[0-2]|0?[1-9])(?:(?:\.[0-5]\d)?{_HALF}| o'clock|(?=(?: ?[-–] ?| to | or )\d\d?(?::\d\d)?{_HALF}))"
    r"|(?:[01]?\d|2[0-4]) ?[点时](?: ?[0-5]?\d ?分|半|整|钟|(?=[许左前后到至]))"
)
CLOCK_FROM_LETTER = r"(?i:noon|midnight)\b"
DATE_FROM_HAN = rf"{_HAN_NUMERAL}月{_HAN_NUMERAL}[日号]"
CLOCK_FROM_HAN = (
    rf"(?:{_DAYPART}) ?\d\d?(?::[0-5]\d| ?[点时](?: ?[0-5]?\d ?分?|半)?)"
    rf"|(?:{_DAYPART})(?<![^今昨]晚)(?<!早){_HAN_NUMERAL}点(?:{_HAN_NUMERAL}分|半)?"  # 早一点 is "a little earlier".
)
OFFSET = r"(?:[-+]\d\d:?[03]0\b)?"
"""The time zone of a timestamp, which is no time of day itself."""

_NUMBER = re.compile(rf"\d+|{_HAN_NUMERAL}")
_NAMED_MONTH = re.compile("|".join(_MONTHS))


def _numbers(text: str) -> list[int]:
    return [int(number if number.isdigit() else cn2an.cn2an(number, "normal")) for number in _NUMBER.findall(text)]


def days(text: str, start: int, end: int) -> Iterator[Day]:
    """The day that `text` names, or both ends of a range of days."""
    numbers = _numbers(text)
    year = next((number for number in numbers if number > 99), None)
    small = [number for number in numbers if number <= 99]
    if named := _NAMED_MONTH.search(text.lower()):
        month = _MONTHS.index(named[0]) + 1
        for day in small or (None,):
            yield Day(start, end, ((year, month, day),))
    elif "月" in text or numbers[0] == year:
        yield Day(start, end, ((year, small[0], small[1] if small[1:] else None),))
    elif "日" in text:
        yield Day(start, end, ((None, None, small[0]),))
    else:
        year = year or 2000 + numbers[2]
        yield Day(start, end, ((year, numbers[0], numbers[1]), (year, numbers[1], numbers[0])))


def clock(text: str, start: int, end: int) -> Clock:
    text = text.lower()
    if text in ("noon", "midnight"):
        return Clock(start, end, (720 if text == "noon" else 0,))
    hour, *rest = _numbers(text)
    minute = rest[0] if rest else 30 * ("半" in text)
    hours: tuple[int, ...]
    if hour > 12:
        hours = (0 if hour == 24 else hour,)
    elif "中午" in text:
        hours = (hour if hour > 9 else hour + 12,)
    elif "p" in text or "晚" in text or "下午" in text:
        hours = (0 if hour == 12 and "晚" in text else hour % 12 + 12,)
    elif "a" in text or not text[0].isdigit():
        hours = (hour % 12,)
    elif text[0] == "0" or len(rest) > 1:
        hours = (hour,)
    else:
        hours = (hour, (hour + 12) % 24)
    return Clock(start, end, tuple(hour * 60 + minute for hour in hours), rest[1] if rest[1:] else None)
