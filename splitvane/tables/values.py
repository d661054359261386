"""Reads a column of numbers, or of words such as yes and no."""

import math
import re
from collections.abc import Iterable

from splitvane.tables.cells import CellError, plain
from splitvane.words import YES_NO

LARGEST = 1e100
"""Variances of anything larger could overflow."""

_DRESSED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)(?P<before>[$€£¥]?) ?(?P<inner>-?)(?P<digits>[\d.,][\d.,' ]*?)"
    r"(?P<power>e[-+]?\d+)? ?(?P<after>[%$€£¥]?)(?P<minus>-?)(?(open)\))"
)
# For each decimal mark, the digits that it can explain: with the other mark, a space or an apostrophe in thousands.
_STYLES = {
    ".": re.compile(r"(?=.*\d)(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(?=.*\d)(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}
_MAX_CHARS = 400


def read_values(cells: Iterable[str], *, commas_are_likely: bool = False) -> dict[str, float]:
    """The value of each distinct cell, or NaN for a gap. The column as a whole shows which mark is the decimal one."""
    values: dict[str, float] = {}
    numbers: dict[str, re.Match[str]] = {}
    for cell in dict.fromkeys(cells):
        text = plain(cell).replace("−", "-")
        if not text or text.rstrip(".") in YES_NO:
            values[cell] = float(YES_NO.get(text.rstrip("."), math.nan))
        elif len(text) <= _MAX_CHARS and (match := _DRESSED.fullmatch(text)):
            numbers[cell] = match
        else:
            raise CellError(cell, "is not a value. Write a number, true/false, yes/no or up/down, or leave it empty.")
    _check_one_unit(numbers)
    mark = _decimal_mark({cell: match["digits"] for cell, match in numbers.items()}, commas_are_likely)
    spelling = str.maketrans({" ": None, "'": None, ",": None, ".": None} | {mark: "."})
    for cell, match in numbers.items():
        size = float(match["digits"].translate(spelling) + (match["power"] or ""))
        if size > LARGEST:
            raise CellError(cell, f"is larger than {LARGEST:g}. Correct it, or leave it empty.")
        negative = match["open"] or "-" in (match["sign"], match["inner"], match["minus"])
        values[cell] = (-size if negative else size) / (100 if match["after"] == "%" else 1)
    return values


def _check_one_unit(numbers: dict[str, re.Match[str]]) -> None:
    units = {unit: cell for cell, match in numbers.items() if (unit := match["before"] or match["after"])}
    if len(units) > 1:
        first, second, *_ = units.values()
        raise CellError(second, f'is in another unit than "{first}". Give the whole column one unit.')


def _decimal_mark(digits: dict[str, str], commas_are_likely: bool) -> str:
    misfits = {
        mark: next((cell for cell, text in digits.items() if not style.fullmatch(text)), None)
        for mark, style in _STYLES.items()
    }
    if misfits["."] is not None and misfits[","] is not None:
        raise CellError(misfits["."], "is not a number as the rest of its column writes them. Write it like 1234.5.")
    if misfits["."] is not None or misfits[","] is not None:
        return "." if misfits["."] is None else ","
    for cell, text in digits.items():
        if "," in text or ("." in text and commas_are_likely):
            raise CellError(
                cell, "may hold a decimal mark or a thousands mark. Write numbers like 1234.5, with no thousands marks."
            )
    return "."
