"""Takes named columns from a delimited, JSON Lines or Parquet file, with every cell as text."""

import csv
import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from pathlib import Path

from splitvane.errors import UserError, choices
from splitvane.tables.files import decode_lines, open_text

SEPARATORS = ",\t;|"
HEADER_LINES = 50
"""How far down a header may lie, below titles and notes."""
MAX_CELL_CHARS = 2**26
_FOOTER = re.compile(r"(grand )?totals?:?|sum:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class WantedColumns:
    required: Sequence[str]
    optional: Sequence[str] = ()
    rest: bool = False
    """Take every other column too, under the name that the file gives it."""

    def positions(self, path: Path, header: Sequence[str]) -> dict[str, int]:
        """Where each column is. Letter case and spacing matter only when they tell two columns apart."""
        header, positions = [given.strip() for given in header], dict[str, int]()
        for name in (*self.required, *self.optional, *filter(None, header if self.rest else ())):
            found = [index for index, given in enumerate(header) if given == name]
            found = found or [index for index, given in enumerate(header) if folded(given) == folded(name)]
            if len(found) > 1:
                raise UserError(f'{path} has {len(found)} columns named "{name}". Rename all but one.')
            if found and (name in (*self.required, *self.optional) or found[0] not in positions.values()):
                positions[name] = found[0]
            elif name in self.required:
                names = [given[:60] for given in header[:60] if given]
                raise UserError(f'{path} has no column "{name}". {choices(name, names)}')
        return positions


@dataclass(frozen=True)
class Cells:
    columns: dict[str, list[str]]
    """By the names that were asked for. An optional column that the file lacks is left out."""
    places: Sequence[int]
    place: str = "line"
    separator: str = ""


def read_cells(path: Path, wanted: WantedColumns) -> Cells:
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, wanted)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    with open_text(path) as file:
        head = list(islice(file, HEADER_LINES))
        opening = "".join(head).lstrip()
        if not opening:
            raise UserError(f"{path} is empty. Export it again.")
        if re.match(r"\{|\[\s*[{\]]", opening) or {".jsonl", ".ndjson"} & {end.lower() for end in path.suffixes}:
            return _json(path, chain(head, file), wanted)
        return _delimited(path, head, file, wanted)


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def find_header(head: list[str], names: Sequence[str] = ()) -> tuple[int, str]:
    """The line and separator that yield most of the names; failing that, most cells."""
    wanted = set(map(folded, names))

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([head[choice[0]][:100_000]], delimiter=choice[1], skipinitialspace=True), [])
        return len(wanted.intersection(map(folded, cells))), len(cells)

    return max(product(range(len(head)), SEPARATORS), key=merit)


def split_rows(path: Path, lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line.

    DuckDB's CSV reader gives no line numbers, and takes a padded title for the header, so this is `csv`'s work.
    """
    csv.field_size_limit(MAX_CELL_CHARS)
    # Spaces after a closing quote would be an error to a strict reader, and a lax one lets an open quote swallow rows.
    lines = (line[:-1].rstrip(" \r") + "\n" if line.endswith((" \n", " \r\n")) else line for line in lines)
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line} cannot be read: {error}. Check that its quotes are in pairs.") from None


def _delimited(path: Path, head: list[str], rest: Iterable[str], wanted: WantedColumns) -> Cells:
    skipped, separator = find_header(head, [*wanted.required, *wanted.optional])
    rows = split_rows(path, chain(head, rest), separator, skipped)
    _, header = next(rows, (0, []))
    positions = wanted.positions(path, header)
    columns: dict[int, list[str]] = {position: [] for position in (0, *positions.values())}
    places, width, row = [], len(header), header
    # A header comes again where files were joined.
    for line, row in (each for each in rows if each[1] != header):
        if len(row) > width and "".join(row[width:]).strip():
            raise UserError(
                f"{path}, line {line} has {len(row)} cells, but the header has {width}. "
                f"Put quotes around any cell that holds {separator!r}."
            )
        row += [""] * (width - len(row))
        for position, cells in columns.items():
            cells.append(row[position])
        places.append(line)
    # A spreadsheet's totals are left out, but not the row of an arm or a user that is called "total".
    title = next(filter(str.strip, row), "")
    if _FOOTER.fullmatch(title.strip()) and all(cells.count(title) <= 1 for cells in columns.values()):
        places = places[:-1]
    return Cells({name: columns[at][: len(places)] for name, at in positions.items()}, places, separator=separator)


def _json(path: Path, lines: Iterable[str], wanted: WantedColumns) -> Cells:
    present = replace(wanted, required=(), optional=[*wanted.required, *wanted.optional])
    columns, places, layouts = defaultdict[str, list[str]](list), list[int](), dict[tuple[str, ...], dict[str, int]]()
    for number, record in decode_lines(path, lines):
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = present.positions(path, keys)
        for name, at in layouts[keys].items():
            cells, cell = columns[name], record[keys[at]]
            if len(cells) < len(places):
                cells += [""] * (len(places) - len(cells))
            cells.append(cell if isinstance(cell, str) else _text(cell))
        places.append(number)
    absent = [name for name in wanted.required if name not in columns]
    WantedColumns(absent).positions(path, list(dict.fromkeys(chain.from_iterable(layouts))))
    return Cells({name: cells + [""] * (len(places) - len(cells)) for name, cells in columns.items()}, places)


def _text(cell: object) -> str:
    # A data frame writes the ids of a column with gaps as 17.0.
    return "" if cell is None or cell != cell else str(cell).lower().removesuffix(".0")


def _parquet(path: Path, wanted: WantedColumns) -> Cells:
    import duckdb

    if not path.is_file():
        raise UserError(f"{path} cannot be read: there is no such file.")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            file = db.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            positions = wanted.positions(path, file.columns)
            rows = file.project(", ".join(f"coalesce(#{at + 1}::VARCHAR, '')" for at in positions.values())).fetchall()
    except duckdb.Error as error:
        raise UserError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
    columns = {name: [row[index] for row in rows] for index, name in enumerate(positions)}
    return Cells(columns, range(1, len(rows) + 1), place="row")
