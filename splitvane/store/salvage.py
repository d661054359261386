"""Finds and removes what damage has made unreadable, so that the rest of the store can be used."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import duckdb
import msgspec
import structlog

from splitvane.store import upgrade

log = structlog.get_logger()

PART_ROWS = 2048
"""DuckDB reads this many rows at once, so one bad block costs them all."""

_DAMAGE = ("Corrupt database", "not a valid DuckDB", "Could not read enough bytes", "Could not read all", "Corrupt WAL")


def is_damage(error: Exception) -> bool:
    """Whether the file's bytes are wrong. A full disk, a lock or a newer format is not damage."""
    return isinstance(error, duckdb.Error) and any(words in str(error) for words in _DAMAGE)


def count(db: duckdb.DuckDBPyConnection, counts: Mapping[str, int]) -> None:
    add = "INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"
    db.executemany(add, list(counts.items()))


def read_last_rows(db: duckdb.DuckDBPyConnection) -> None:
    """New rows are read together with each table's last ones, so damage there must be met before any are added."""
    tables = db.execute("SELECT table_name, estimated_size FROM duckdb_tables() WHERE database_name = 'store'")
    for table, size in tables.fetchall():
        # Texts may be too large to read all at once.
        columns = "COLUMNS(* EXCLUDE body)" if table in ("texts", "message_parts") else "COLUMNS(*)"
        db.execute(f"SELECT max(hash({columns})) FROM {table} WHERE rowid >= {size - size % PART_ROWS}").fetchall()


class DamagedTextError(Exception):
    """Text can be damaged before it is stored, where DuckDB's checksums cannot see it."""

    def __init__(self, rows: str) -> None:
        self.rows = rows
        """A table and its `WHERE` clause."""


def report_damaged_text(db: duckdb.DuckDBPyConnection, error: Exception, rows: str) -> None:
    """Have the store delete and count these rows, and repeat the query. Where it cannot, the query goes on."""
    # JSON of another shape is whole, and rows that are not yet committed would only come back.
    with db.cursor() as committed:
        is_writable = "SELECT NOT readonly FROM duckdb_databases() WHERE database_name = 'store'"
        found = committed.execute(f"SELECT 1 FROM store.{rows} AND ({is_writable})").fetchall()
    if found and not isinstance(error, msgspec.ValidationError):
        raise DamagedTextError(rows)


def delete_damaged_text(db: duckdb.DuckDBPyConnection, rows: str) -> None:
    if deleted := db.execute(f"DELETE FROM {rows}").fetchall()[0][0]:
        count(db, {"texts_damaged": deleted})
        log.error("texts_damaged", texts=deleted, hint="They were removed. Their exchanges still count.")


def copy_readable(damaged: str, fresh: str, settings: dict[str, Any], options: str) -> bool:
    """Fill a new file with every row that can be read. False where not even the list of tables can be.

    Both paths are SQL literals.
    """
    with closing(duckdb.connect(config=settings)) as db:
        try:
            db.execute(f"ATTACH {damaged} AS damaged (READ_ONLY)")
            tables = db.execute("SELECT table_name, estimated_size FROM duckdb_tables()").fetchall()
            db.execute(f"ATTACH {fresh} AS store ({options}); USE store; COPY FROM DATABASE damaged TO store (SCHEMA)")
        except duckdb.Error as error:
            if is_damage(error):
                return False
            raise
        lost = {table: rows for table, size in tables if (rows := _copy(db, table, size))}
        if "identity" in lost:
            upgrade.add_identity(db, upgrade.FORMAT if "feedback" in dict(tables) else upgrade.OLDEST_FORMAT)
        if lost.keys() & {"exchanges", "observations", "feedback"}:
            # Without this, `feedback_join.follow` joins all feedback again.
            db.execute("DELETE FROM state WHERE key = 'feedback_levels'")
        count(db, {"store_damaged": 1, "rows_lost": sum(lost.values())})
        db.execute("CHECKPOINT store")
    log.error("store_salvaged", most_rows_lost=lost)
    return True


def _copy(db: duckdb.DuckDBPyConnection, table: str, size: int) -> int:
    """Returns the number of rows that could not be read, counting any deleted ones among them."""

    def copies(condition: str) -> bool:
        try:
            db.execute(f"INSERT INTO store.{table} FROM damaged.{table} WHERE {condition}")
        except duckdb.Error as error:
            if is_damage(error):
                return False
            raise
        return True

    if copies("true"):
        return 0
    parts = [(first, min(first + PART_ROWS, size)) for first in range(0, size, PART_ROWS)]
    return sum(end - first for first, end in parts if not copies(f"rowid >= {first} AND rowid < {end}"))
