"""A user's table, and its columns as labels, values or times."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from splitvane.errors import UserError
from splitvane.tables.cells import CellError, one_spelling, plain
from splitvane.tables.formats import Cells, WantedColumns, read_cells
from splitvane.tables.times import DateOrder, read_times
from splitvane.tables.values import read_values

_SHOWN_CHARS = 60


@dataclass(frozen=True)
class Table:
    path: Path
    cells: Cells

    def __len__(self) -> int:
        return len(self.cells.places)

    def __contains__(self, column: str) -> bool:
        return column in self.cells.columns

    def where(self, row: int) -> str:
        """`votes.csv, line 17`"""
        return f"{self.path}, {self.cells.place} {self.cells.places[row]}"

    def labels(self, column: str) -> list[str]:
        """Trimmed text. A gap is the empty string."""
        cells = self.cells.columns[column]
        tidy = {cell: unicodedata.normalize("NFC", cell).strip() for cell in set(cells)}
        return [tidy[cell] for cell in cells]

    def names(self, column: str, preferred: Iterable[str] = ()) -> list[str]:
        """Labels that people type, such as arms and segments, in one spelling each. Ids are taken to the letter."""
        return one_spelling(self.labels(column), preferred)

    def ids(self, column: str) -> list[str]:
        """Labels, with `null` and other marks of a missing value as gaps."""
        return without_gap_marks(self.labels(column))

    def values(self, column: str) -> NDArray[np.float64]:
        """Numbers, with true, yes and up as 1 and their opposites as 0. A gap is NaN."""
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        return self._read(column, lambda cells: read_values(cells, commas_are_likely=self.cells.separator == ";"))

    def times(self, column: str, order: DateOrder | None = None) -> NDArray[np.float64]:
        """Seconds since 1970. A gap is NaN. `order` settles dates such as 01/02/2027."""
        return self._read(column, lambda cells: read_times(cells, order))

    def _read(self, column: str, reader: Callable[[list[str]], dict[str, float]]) -> NDArray[np.float64]:
        cells = self.cells.columns[column]
        try:
            meanings = reader(cells)
        except CellError as error:
            shown = repr(error.cell[:_SHOWN_CHARS])[1:-1] + "…" * (len(error.cell) > _SHOWN_CHARS)
            raise UserError(f'{self.where(cells.index(error.cell))}: {column} is "{shown}", which {error}') from None
        return np.fromiter(map(meanings.__getitem__, cells), np.float64, len(cells))


def without_gap_marks(labels: Sequence[str], real: Iterable[str] = ()) -> list[str]:
    """`real` are names that the user has given, and so no gaps, though they look like it."""
    marks = {label for label in set(labels) if not plain(label)}.difference(real)
    return ["" if label in marks else label for label in labels]


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = (), *, rest: bool = False) -> Table:
    """The named columns of a CSV, TSV, JSON Lines or Parquet file. It has at least one row."""
    table = Table(path, read_cells(path, WantedColumns(required, optional, rest)))
    if not len(table):
        raise UserError(f"{path} has column names but no rows. Export it again.")
    return table
