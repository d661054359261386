"""Reads a column of times as seconds since 1970. A time with no zone is UTC."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Literal

from dateutil import parser

from splitvane.clock import DAY
from splitvane.tables.cells import CellError, plain

DateOrder = Literal["day-first", "month-first"]

_UNREADABLE = "is not a time. Write it like 2027-01-31T09:30:00Z, or as seconds since 1970."
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_LATEST = datetime(3000, 1, 1, tzinfo=UTC).timestamp()
_SHEET_EPOCH_DAY, _SHEET_LAST_DAY = 25_569, 73_051
"""A spreadsheet's numbers for 1970 and 2100."""
_NUMBER = re.compile(r"\d+([.,]\d+)?(e\+?\d+)?")
_BEFORE_CLOCK = re.compile(r"[ t](?=\d\d?:)")
_EITHER_ORDER = re.compile(r"(?:[a-z]+,? )?(\d\d?)([-/. ]+)(\d\d?)[-/. ]")


def read_times(cells: Iterable[str], order: DateOrder | None = None) -> dict[str, float]:
    """The time of each distinct cell, or NaN for a gap. The column as a whole shows whether days come first."""
    texts = {cell: plain(cell) for cell in cells}
    order = order or _infer_order(texts)
    times = _from_numbers({cell: float(t.replace(",", ".")) for cell, t in texts.items() if _NUMBER.fullmatch(t)})
    # dateutil is slow, and a column has far fewer distinct dates and clock times than cells.
    midnight, clock = cache(_midnight), cache(_clock)
    for cell, text in texts.items():
        try:
            if not text:
                times[cell] = math.nan
            elif cell not in times and (seconds := _iso(text)) is not None:
                times[cell] = seconds
            elif cell not in times:
                date, *time = _BEFORE_CLOCK.split(text[:100], 1)
                times[cell] = midnight(date, order) + sum(map(clock, time))
        except (ValueError, ArithmeticError):
            problem = f"is not a time, read {order}. Correct it." if _EITHER_ORDER.match(text) else _UNREADABLE
            raise CellError(cell, problem) from None
        if times[cell] < 0 or times[cell] >= _LATEST:
            raise CellError(cell, "is not between 1970 and 3000. Correct it.")
    return times


def _iso(text: str) -> float | None:
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return time.timestamp() if time.tzinfo else (time - _NAIVE_EPOCH).total_seconds()


def _from_numbers(numbers: dict[str, float]) -> dict[str, float]:
    """A spreadsheet's day numbers, dates such as 20270131, or seconds or thousandths of them since 1970."""
    if all(_SHEET_EPOCH_DAY <= number < _SHEET_LAST_DAY for number in numbers.values()):
        return {cell: round((number - _SHEET_EPOCH_DAY) * DAY, 3) for cell, number in numbers.items()}
    if all(19_700_101 <= number < 21_000_000 for number in numbers.values()):
        return {cell: _iso(f"{number:.0f}") or number for cell, number in numbers.items()}
    return {cell: n / next((unit for unit in (1, 1e3, 1e6) if n < 1e11 * unit), 1e9) for cell, n in numbers.items()}


def _midnight(date: str, order: DateOrder) -> float:
    date, either = re.sub("[年月日]", " ", date), _EITHER_ORDER.match(date)
    # dateutil fills in what is missing, and swaps a day and month that do not fit. Neither may pass unseen.
    first, second = (
        parser.parse(date, default=default, ignoretz=True, dayfirst=bool(either) and order == "day-first")
        for default in (_EPOCH, datetime(1971, 3, 3, tzinfo=UTC))
    )
    if first != second or (either and first.month != int(either[3 if order == "day-first" else 1])):
        raise ValueError(date)
    return first.timestamp()


def _clock(time: str) -> float:
    """Seconds after midnight in UTC. A zone's name, such as CST, can mean several offsets, and is refused."""
    if (seconds := _iso(f"1970-01-01T{time}")) is not None:
        return seconds
    time = re.sub(r"utc|gmt|z", "", time)
    if re.search("[a-z]", re.sub("[ap]m", "", time)):
        raise ValueError(time)
    return parser.parse(time, default=_EPOCH).timestamp()


def _infer_order(texts: dict[str, str]) -> DateOrder:
    dates = {cell: found for cell, text in texts.items() if (found := _EITHER_ORDER.match(text))}
    if any(int(date[1]) > 12 for date in dates.values()):
        return "day-first"
    if any(int(date[3]) > 12 for date in dates.values()):
        return "month-first"
    for cell, date in dates.items():
        # Nobody who writes dates with dots puts the month first.
        if int(date[1]) != int(date[3]) and "." not in date[2]:
            raise CellError(cell, "may have its day or its month first. Add --dates day-first or month-first.")
    return "day-first"
