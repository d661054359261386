"""Reads a column of times as seconds since 1970. A time with no zone is UTC."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Literal

from splitvane.clock import DAY
from splitvane.tables.cells import CellError, plain

DateOrder = Literal["day-first", "month-first"]

_UNREADABLE = "is not a time. Write it like 2027-01-31T09:30:00Z, or as seconds since 1970."
_EPOCH = datetime.fromisoformat("1970-01-01")
_LATEST = datetime(3000, 1, 1, tzinfo=UTC).timestamp()
_SHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC).timestamp()
_SHEET_DAYS = (25_569, 73_051)
"""A spreadsheet's numbers for 1970 and 2100."""
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NUMBER = re.compile(r"\d+([.,]\d+)?(e\+?\d+)?")
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>[^:]{5,30}?)"
    r"(?:(?:,? +(?:at )?|t)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?"
)
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/.,年 ]+(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,月 ]+(\d{1,4})[.日]?")


def read_times(cells: Iterable[str], order: DateOrder | None = None) -> dict[str, float]:
    """The time of each distinct cell, or NaN for a gap. The column as a whole shows whether days come first."""
    times: dict[str, float] = {}
    numbers: dict[str, float] = {}
    written: dict[str, re.Match[str]] = {}
    for cell in dict.fromkeys(cells):
        if not (text := plain(cell)):
            times[cell] = math.nan
        elif _NUMBER.fullmatch(text):
            numbers[cell] = float(text.replace(",", "."))
        elif (seconds := _iso(text)) is not None:
            times[cell] = seconds
        elif match := _WRITTEN.fullmatch(text):
            written[cell] = match
        else:
            raise CellError(cell, _UNREADABLE)
    days = _days({match["date"]: cell for cell, match in reversed(written.items())}, order)
    times |= _from_numbers(numbers)
    times |= {cell: days[match["date"]] + _time_of_day(cell, match) for cell, match in written.items()}
    if strays := [cell for cell, seconds in times.items() if seconds < 0 or seconds >= _LATEST]:
        raise CellError(strays[0], "is not between 1970 and 3000. Correct it.")
    return times


def _iso(text: str) -> float | None:
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()


def _from_numbers(numbers: dict[str, float]) -> dict[str, float]:
    """A spreadsheet's day numbers, dates such as 20270131, or seconds or thousandths of them since 1970."""
    if all(_SHEET_DAYS[0] <= number < _SHEET_DAYS[1] for number in numbers.values()):
        return {cell: round(_SHEET_EPOCH + number * DAY, 3) for cell, number in numbers.items()}
    if all(19_700_101 <= number < 21_000_000 for number in numbers.values()):
        dates = {cell: seconds for cell, number in numbers.items() if (seconds := _iso(f"{number:.0f}")) is not None}
        if len(dates) == len(numbers):
            return dates
    return {
        cell: number / next((unit for unit in (1, 1e3, 1e6) if number < 1e11 * unit), 1e9)
        for cell, number in numbers.items()
    }


def _time_of_day(cell: str, match: re.Match[str]) -> float:
    hour = int(match["hour"] or 0)
    if hour > (12 if match["half"] else 23):
        raise CellError(cell, _UNREADABLE)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    offset = (int(match["hours"] or 0) * 60 + int(match["minutes"] or 0)) * (-1 if match["sign"] == "-" else 1)
    return (hour * 60 + int(match["minute"] or 0) - offset) * 60 + float((match["second"] or "0").replace(",", "."))


def _days(examples: dict[str, str], order: DateOrder | None) -> dict[str, float]:
    """The midnight of each date. `examples` gives a cell in which each stands."""
    parts = {}
    for date, cell in examples.items():
        if not (match := _DATE.fullmatch(date)):
            raise CellError(cell, _UNREADABLE)
        parts[cell] = match.groups()
    open_ended = {cell: each for cell, each in parts.items() if len(each[0]) < 3 and each[1].isdigit()}
    order = order or _infer_order(open_ended, examples)
    midnights = {}
    for date, cell in examples.items():
        first, second, third = parts[cell]
        if first.isdigit() and len(first) == 4:
            year, month, day = first, second, third
        elif first.isalpha() or (cell in open_ended and order == "month-first"):
            month, day, year = first, second, third
        else:
            day, month, year = first, second, third
        try:
            century = 2000 if len(year) == 2 else 0
            midnights[date] = datetime(century + int(year), _month(month), int(day), tzinfo=UTC).timestamp()
        except ValueError:
            raise CellError(cell, f"is not a date{f', read {order}' * (cell in open_ended)}. Correct it.") from None
    return midnights


def _month(text: str) -> int:
    return int(text) if text.isdigit() else next((n for n, name in enumerate(_MONTHS, 1) if name.startswith(text)), 0)


def _infer_order(dates: dict[str, tuple[str, ...]], spellings: Collection[str]) -> DateOrder:
    if any(int(first) > 12 for first, _, _ in dates.values()):
        return "day-first"
    if any(int(second) > 12 for _, second, _ in dates.values()):
        return "month-first"
    unclear = [cell for cell, (first, second, _) in dates.items() if int(first) != int(second)]
    # Nobody who writes dates with dots puts the month first.
    if unclear and not all("." in date for date in spellings):
        raise CellError(unclear[-1], "may have its day or its month first. Add --dates day-first or month-first.")
    return "day-first"
