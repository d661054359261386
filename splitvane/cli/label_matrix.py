"""Reads labels as papers on agreement print them: a row for each rater, and a column for each answer."""

import csv
from pathlib import Path

from splitvane.errors import UserError
from splitvane.tables.cells import CellError
from splitvane.tables.files import open_text
from splitvane.tables.formats import SEPARATORS, Cells
from splitvane.tables.table import Table
from splitvane.tables.values import read_values

_GAPS = (".", "*")
_HEADINGS = ("rater", "raters", "annotator", "coder", "observer", "name", "id", "item")


def _is_label(cell: str) -> bool:
    try:
        read_values([cell], commas_are_likely=True)
    except CellError:
        return False
    return True


def _rows(path: Path) -> tuple[list[list[str]], str]:
    """The rows and their separator, without blank lines and titles."""
    with open_text(path) as file:
        text = file.read()
    separator = max(reversed(SEPARATORS), key=lambda mark: sum(mark in line for line in text.splitlines()))
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(text.splitlines(), delimiter=separator)]
    except csv.Error as error:
        raise UserError(f"{path} cannot be read: {error}. Check that its quotes are in pairs.") from None
    rows = [row for row in rows if any(row[1:]) or (any(row) and _is_label(row[0]))]
    return [["" if cell in _GAPS else cell for cell in row] for row in rows], separator


def _counts_up(row: list[str]) -> bool:
    """Whether it numbers the columns, perhaps after an empty corner."""
    cells = row if row[0] else row[1:]
    return any(cells == [str(first + step) for step in range(len(cells))] for first in (0, 1))


def looks_like_one(path: Path) -> bool:
    """Whether it holds nothing but labels, in more columns than rows, as there are more answers than raters."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return False
    rows, _ = _rows(path)
    if not (1 < len(rows) < max(map(len, rows)) and all(map(_is_label, {cell for row in rows for cell in row}))):
        return False
    if _counts_up(rows[0]):
        raise UserError(f"{path}: its first row counts up, so it may be a header. Remove it, or add --rater-rows.")
    return True


def read_matrix(path: Path) -> Table:
    """A table with a column for each rater. Rows may begin with the raters' names, under a row of the answers' ids."""
    rows, separator = _rows(path)
    names = [f"rater{number}" for number in range(1, len(rows) + 1)]
    if not rows:
        raise UserError(f"{path} is empty. Export it again.")
    corner, *firsts = (row[0] for row in rows)
    named = not any(map(_is_label, firsts))
    headed = corner.casefold() in _HEADINGS if corner else named or _counts_up(rows[0])
    if headed or (named and not _is_label(corner)):
        rows = rows[headed:]
        names, rows = [row[0] for row in rows], [row[1:] for row in rows]
    if len(set(names)) < len(names):
        raise UserError(f"{path} has two rows for one rater. Give each rater one row, and a name of their own.")
    width = max(map(len, rows), default=0)
    columns = {name: row + [""] * (width - len(row)) for name, row in zip(names, rows, strict=True)}
    return Table(path, Cells(columns, range(1, width + 1), "answer", separator))
