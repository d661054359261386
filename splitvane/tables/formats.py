"""Takes named columns from a delimited, JSON Lines or Parquet file, with every cell as text."""

import csv
import glob
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from splitvane.errors import UserError, choices
from splitvane.tables.files import decode_lines, open_text

SEPARATORS = ",\t;|"
HEADER_LINES = 50
"""How far down a header may lie, below titles and notes."""
MAX_CELL_CHARS = 2**26
_FOOTER = re.compile(r"(grand )?totals?:?|sum:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class Cells:
    columns: dict[str, list[str]]
    """By the names that were asked for. An optional column that the file lacks is left out."""
    places: Sequence[int]
    place: str = "line"
    separator: str = ""


def read_cells(path: Path, required: Sequence[str], optional: Sequence[str]) -> Cells:
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, required, optional)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    with open_text(path) as file:
        head = list(islice(file, HEADER_LINES))
        opening = "".join(head).lstrip()
        if not opening:
            raise UserError(f"{path} is empty. Export it again.")
        if re.match(r"\{|\[\s*[{\]]", opening) or {".jsonl", ".ndjson"} & {end.lower() for end in path.suffixes}:
            return _json(path, decode_lines(path, chain(head, file)), required, optional)
        return _delimited(path, head, file, required, optional)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _positions(path: Path, header: Sequence[str], required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    """Where each column is. Letter case and spacing matter only when they tell two columns apart."""
    positions = {}
    for name in (*required, *optional):
        found = [index for index, given in enumerate(header) if given.strip() == name]
        found = found or [index for index, given in enumerate(header) if _folded(given) == _folded(name)]
        if len(found) > 1:
            raise UserError(f'{path} has {len(found)} columns named "{name}". Rename all but one.')
        if found:
            positions[name] = found[0]
        elif name in required:
            names = [given.strip()[:60] for given in header[:60] if given.strip()]
            raise UserError(f'{path} has no column "{name}". {choices(name, names)}')
    return positions


def _find_header(head: list[str], names: Sequence[str]) -> tuple[int, str]:
    """The line and separator that yield most of the names; failing that, the widest."""
    wanted = {_folded(name) for name in names}

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([head[choice[0]][:100_000]], delimiter=choice[1], skipinitialspace=True), [])
        return len(wanted.intersection(map(_folded, cells))), len(cells)

    return max(((index, separator) for index in range(len(head)) for separator in SEPARATORS), key=merit)


def _delimited(
    path: Path, head: list[str], rest: Iterable[str], required: Sequence[str], optional: Sequence[str]
) -> Cells:
    csv.field_size_limit(MAX_CELL_CHARS)
    skipped, separator = _find_header(head, [*required, *optional])
    # Spaces after a closing quote would be an error to a strict reader, and a lax one lets an open quote swallow rows.
    lines = (
        line[:-1].rstrip(" \r") + "\n" if line.endswith((" \n", " \r\n")) else line
        for line in chain(head[skipped:], rest)
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    places: list[int] = []
    line, last, first_column = skipped + 1, list[str](), list[str]()
    try:
        header = next(reader)
        positions = _positions(path, header, required, optional)
        columns: dict[str, list[str]] = {name: [] for name in positions}
        width, needed = len(header), max(positions.values(), default=0) + 1
        line = skipped + reader.line_num + 1
        for row in reader:
            if len(row) > width and "".join(row[width:]).strip():
                raise UserError(
                    f"{path}, line {line} has {len(row)} cells, but the header has {width}. "
                    f"Put quotes around any cell that holds {separator!r}."
                )
            # A header comes again where files were joined.
            if row != header and any(map(str.strip, row)):
                row += [""] * (needed - len(row))
                for name, position in positions.items():
                    columns[name].append(row[position])
                places.append(line)
                first_column.append(row[0])
                last = row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line} cannot be read: {error}. Check that its quotes are in pairs.") from None
    if _is_footer(last, (first_column, *columns.values())):
        places.pop()
        for cells in columns.values():
            cells.pop()
    return Cells(columns, places, separator=separator)


def _is_footer(row: Sequence[str], columns: Iterable[list[str]]) -> bool:
    """Whether the last row is a spreadsheet's totals, and not a row of an arm or a user that is called "total"."""
    title = next(filter(str.strip, row), "")
    return bool(_FOOTER.fullmatch(title.strip())) and all(cells.count(title) <= 1 for cells in columns)


def _json(
    path: Path, records: Iterator[tuple[int, dict[str, Any]]], required: Sequence[str], optional: Sequence[str]
) -> Cells:
    columns: dict[str, list[str]] = {name: [] for name in (*required, *optional)}
    places: list[int] = []
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for number, record in records:
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = {name: keys[at] for name, at in _positions(path, keys, (), list(columns)).items()}
        layout = layouts[keys]
        for name, cells in columns.items():
            cell = record[layout[name]] if name in layout else None
            cells.append(cell if isinstance(cell, str) else _text(cell))
        places.append(number)
    present = {name for layout in layouts.values() for name in layout}
    if absent := [name for name in required if name not in present]:
        _positions(path, list(dict.fromkeys(chain.from_iterable(layouts))), absent, ())
    return Cells({name: cells for name, cells in columns.items() if name in present}, places)


def _text(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
    # A data frame writes the ids of a column with gaps as 17.0.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).lower()


def _parquet(path: Path, required: Sequence[str], optional: Sequence[str]) -> Cells:
    import duckdb

    if not path.is_file():
        raise UserError(f"{path} cannot be read: there is no such file.")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            file = db.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            positions = _positions(path, file.columns, required, optional)
            rows = file.project(", ".join(f"coalesce(#{at + 1}::VARCHAR, '')" for at in positions.values())).fetchall()
    except duckdb.Error as error:
        raise UserError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
    columns = {name: [row[index] for row in rows] for index, name in enumerate(positions)}
    return Cells(columns, range(1, len(rows) + 1), place="row")
