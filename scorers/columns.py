"""Tables in plain text: Markdown, CSV, TSV, and the aligned columns that commands print."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_ROW_CHARS = 1000

_RULE = re.compile(r"[-+=|: ]+")
_CELLS = {separator: re.compile(rf'(?:^|(?<=[{separator}]))(?:"[^"]*"|[^{separator}]*)') for separator in "|\t,"}
_ALIGNED_CELL = re.compile(r"\S+")


class Cell(NamedTuple):
    start: int
    end: int
    heading: str


def rows(lines: Iterable[str]) -> Iterator[list[Cell]]:
    """The cells of each line. A header has none, and nor has a line that is in no table."""
    header: list[re.Match[str]] = []
    header_separator = None
    for line in lines:
        if header and _RULE.fullmatch(line):
            yield []
            continue
        separator = _separator(line) if len(line) < MAX_ROW_CHARS else None
        cells = list(_CELLS.get(separator, _ALIGNED_CELL).finditer(line)) if separator else []
        if header and separator == header_separator == " ":
            # A column is flush left or flush right with its heading.
            left, right = {name.start(): name[0] for name in header}, {name.end(): name[0] for name in header}
            yield [Cell(*cell.span(), left.get(cell.start()) or right.get(cell.end(), "")) for cell in cells]
        elif header and separator == header_separator and len(cells) == len(header):
            yield [Cell(*cell.span(), name[0].strip(' "*')) for cell, name in zip(cells, header, strict=True)]
        else:
            # Only a drawn table may have numbers, such as years, for headings.
            is_header = separator in ("|", "\t") or not any(cell[0][:1].isdigit() for cell in cells)
            header, header_separator = cells if is_header else [], separator
            yield []


def heading_at(position: int, row: list[Cell]) -> str:
    return next((cell.heading for cell in row if cell.start <= position < cell.end), "")


def _separator(line: str) -> str | None:
    if "|" in line or "\t" in line:
        return "|" if "|" in line else "\t"
    if "  " in line.strip():
        return " " if ": " not in line[:30] or line.count("  ") > 8 else None
    return "," if "," in line and ", " not in line else None
