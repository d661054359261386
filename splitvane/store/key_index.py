"""Finds the rows that have certain keys, such as a user's or a task's, without reading a large table's whole column.

DuckDB's own indexes must fit in memory. This one is a temporary file of sorted hashes, made when a column is first
searched. It only ever narrows a search: its candidates are checked, and rows that are newer than it are read directly.
"""

import os
import tempfile
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Literal, NamedTuple, TypeAlias

import duckdb
import numpy as np
from numpy.typing import NDArray

IndexedTable = Literal["exchanges", "feedback", "scores", "observations"]
Entries: TypeAlias = NDArray[np.uint64]
"""The upper bits of each are from a key's hash, and the rest are its row's number within the section."""

UNINDEXED_ROWS = 50_000
"""Fewer new rows than this are quicker to read than to index."""
CHECK_SECONDS = 10
SECTION_ROWS = 2**22
"""Row numbers are divided into sections of this many, each sorted by itself. It is a power of two."""
PAGE_ENTRIES = 512


class _Section(NamedTuple):
    first_row: int
    start: int
    end: int
    """These two count entries from the start of the file."""
    page_firsts: Entries


def _number_of(table: IndexedTable) -> str:
    """The column that numbers a table's rows in order of their commit. Unlike `rowid`, it never changes."""
    return "arrival" if table == "observations" else "revision"


class _ColumnIndex:
    def __init__(self, folder: Path, table: IndexedTable, column: str) -> None:
        self._folder, self._table, self._column = folder, table, column
        self._file: IO[bytes] | None = None
        self._sections: list[_Section] = []
        self._lock, self._checks_at = threading.Lock(), 0.0
        self._through = -1

    def search(self, db: duckdb.DuckDBPyConnection, keys: str) -> tuple[list[int], int]:
        """The numbers of the rows that may have these keys, and the last number that has been indexed."""
        with self._lock:
            if time.monotonic() >= self._checks_at:
                # With no disk to write to, the rows that are not indexed are still found.
                with suppress(OSError), db.cursor() as committed:
                    self._extend(committed)
                self._checks_at = time.monotonic() + CHECK_SECONDS
            if not self._sections:
                return [], self._through
            (hashes,) = db.execute(f"SELECT hash(key) FROM ({keys}) keys(key)").fetchnumpy().values()
            lows = np.unique(np.asarray(hashes) // SECTION_ROWS) * SECTION_ROWS
            return [row for section in self._sections for row in self._candidates(section, lows)], self._through

    def _extend(self, committed: duckdb.DuckDBPyConnection) -> None:
        table, number = self._table, _number_of(self._table)
        new = f"SELECT count(*), max({number}) FROM store.{table} WHERE {number} > {self._through}"
        count, last = committed.execute(new).fetchall()[0]
        if count < UNINDEXED_ROWS:
            return
        entry = f"hash({self._column}) // {SECTION_ROWS} * {SECTION_ROWS} + ({number} % {SECTION_ROWS})::UBIGINT"
        # A pass that began before a deletion still sees the deleted rows.
        sources = [table] if table == "observations" else [table, f"deleted_{table}"]
        while self._through < last:
            first_row = (self._through + 1) // SECTION_ROWS * SECTION_ROWS
            until = min(last, first_row + SECTION_ROWS - 1)
            wanted = f"{number} > {self._through} AND {number} <= {until} AND {self._column} IS NOT NULL"
            query = " UNION ALL ".join(f"SELECT {entry} FROM store.{each} WHERE {wanted}" for each in sources)
            (entries,) = committed.execute(query).fetchnumpy().values()
            self._add(first_row, np.asarray(entries))
            self._through = until

    def _add(self, first_row: int, entries: Entries) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        if self._sections and (last := self._sections[-1]).first_row == first_row:
            entries = np.concatenate([np.frombuffer(self._read(last.start, last.end), np.uint64), entries])
            # The section is about to be overwritten, which may fail halfway.
            self._sections, self._through = self._sections[:-1], first_row - 1
        entries.sort()
        start = self._sections[-1].end if self._sections else 0
        self._file.seek(8 * start)
        entries.tofile(self._file)
        self._sections.append(_Section(first_row, start, start + len(entries), entries[::PAGE_ENTRIES].copy()))

    def _read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), 8 * (end - start), 8 * start) if self._file else b""

    def _candidates(self, section: _Section, lows: Entries) -> list[int]:
        highs = lows + (SECTION_ROWS - 1)
        firsts = (section.page_firsts.searchsorted(lows) - 1).clip(min=0)
        pages = np.unique(_ranges(firsts, section.page_firsts.searchsorted(highs, "right")))
        starts = (section.start + PAGE_ENTRIES * pages).tolist()
        read = np.frombuffer(b"".join(self._read(at, min(at + PAGE_ENTRIES, section.end)) for at in starts), np.uint64)
        found = read[_ranges(read.searchsorted(lows), read.searchsorted(highs, "right"))]
        return list((found % SECTION_ROWS + section.first_row).tolist())

    def close(self) -> None:
        if self._file:
            self._file.close()


def _ranges(starts: NDArray[np.intp], ends: NDArray[np.intp]) -> NDArray[np.intp]:
    """Every integer from each start until its end."""
    sizes = ends - starts
    return np.asarray(np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes))


class KeyIndex:
    """Of one store, with its files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._columns: dict[tuple[IndexedTable, str], _ColumnIndex] = {}

    def of(self, table: IndexedTable, column: str) -> _ColumnIndex:
        return self._columns.setdefault((table, column), _ColumnIndex(self._folder, table, column))

    def clear(self) -> None:
        """Call it while no query runs."""
        while self._columns:
            self._columns.popitem()[1].close()


CURRENT = ContextVar[KeyIndex]("key_index")
"""That of the store whose query this thread is running."""


def rows_with(db: duckdb.DuckDBPyConnection, table: IndexedTable, column: str, keys: str) -> str:
    """SQL for the rows in which a column has one of the values that the query `keys` gives, in the column's type."""
    # Ids begin with their time, so DuckDB's zone maps find them.
    candidates, through = ([], -1) if column == "id" else CURRENT.get().of(table, column).search(db, keys)
    number, has_key = _number_of(table), f"{column} IN ({keys})"
    if through < 0:
        # Finding the row numbers first reads one column of the whole table, and the others only where it matched.
        return f"(FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {has_key}))"
    numbers = f"SELECT {number} FROM {table} WHERE {number} > {through} AND {has_key}"
    if candidates:
        numbers += f" UNION ALL SELECT unnest('{candidates}'::BIGINT[])"
    return f"(FROM {table} WHERE {number} IN ({numbers}) AND {has_key})"
