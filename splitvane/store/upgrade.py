"""Brings a store to the current format. Each step is a transaction, so an upgrade that is killed goes on from there."""

import secrets
from importlib.resources import files

import duckdb
import structlog

FORMAT = 6
OLDEST_FORMAT = 5
PART_ROWS = 250_000

log = structlog.get_logger()

_LIST = "list_filter(string_split({}, ','), lambda item: item <> '')"
_MAP = f"map_from_entries([(split_part(pair, '=', 1), split_part(pair, '=', 2)) FOR pair IN {_LIST}])"


def _tables(db: duckdb.DuckDBPyConnection) -> set[str]:
    found = db.execute("SELECT table_name FROM duckdb_tables() WHERE database_name = 'store'")
    return {name for (name,) in found.fetchall()}


def format_of(db: duckdb.DuckDBPyConnection) -> int:
    """0 for an empty file. A format that is still being moved to does not count."""
    if not (tables := _tables(db)):
        return 0
    written: int = db.execute("SELECT version FROM identity").fetchall()[0][0]
    return OLDEST_FORMAT if "exchanges_5" in tables else written


def add_identity(db: duckdb.DuckDBPyConnection, written: int) -> None:
    db.execute("INSERT INTO identity VALUES (?, ?, ?)", [secrets.token_hex(8), secrets.token_bytes(32), written])


def upgrade(db: duckdb.DuckDBPyConnection) -> None:
    """Call it inside a transaction, which is still open afterwards."""
    if not _tables(db):
        db.execute("CREATE TABLE identity (id VARCHAR, secret BLOB, version INTEGER)")
        add_identity(db, 0)
    written = db.execute("SELECT version FROM identity").fetchall()[0][0]
    for number in range(max(written + 1, OLDEST_FORMAT), FORMAT + 1):
        db.execute((files("splitvane.store") / "migrations" / f"{number}.sql").read_text())
    db.execute("UPDATE identity SET version = ?", [FORMAT])
    _move_exchanges(db)


def _move_exchanges(db: duckdb.DuckDBPyConnection) -> None:
    """Format 5 kept assignments as comma-joined text."""
    structured = f"{_MAP.format('arms')} AS arms, {_MAP.format('runs')} AS runs, {_LIST.format('versions')} AS versions"
    progress = "SELECT min(rowid), count(*), (SELECT count(*) FROM exchanges) FROM exchanges_5"
    while (found := db.execute(progress).fetchall()[0])[1]:
        first, left, done = found
        log.info("store_upgrading", exchanges_done=done, exchanges_left=left, percent=100 * done // (done + left))
        part = f"exchanges_5 WHERE rowid < {first + PART_ROWS}"
        db.execute(f"INSERT INTO exchanges BY NAME SELECT * REPLACE ({structured}) FROM {part}; DELETE FROM {part}")
        db.execute("COMMIT; BEGIN")
    db.execute("DROP TABLE exchanges_5")
