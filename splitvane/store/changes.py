"""What has changed since a reader last looked, so that it can update its totals and need not count again.

Results come from three tables. Each row that enters one takes the next revision, and none is ever updated. A row
leaves through `delete`, which keeps a copy under a further revision until `purge`.
"""

from typing import Literal

from splitvane.clock import HOUR
from splitvane.store.database import Connection, scalar

TrackedTable = Literal["exchanges", "feedback", "scores"]
TABLES: tuple[TrackedTable, ...] = ("exchanges", "feedback", "scores")
_DELETIONS = " UNION ALL ".join(
    f"SELECT deletion FROM {table}" for table in ("deletion_hours", *(f"deleted_{each}" for each in TABLES))
)


def delete(db: Connection, table: TrackedTable, condition: str) -> int:
    """Delete the rows that meet a condition, and return their number."""
    positions = f"rowid IN (SELECT rowid FROM {table} WHERE {condition})"
    copied: int = scalar(
        db, f"INSERT INTO deleted_{table} SELECT *, nextval('revisions') FROM {table} WHERE {positions}"
    )
    if copied:
        db.execute(f"DELETE FROM {table} WHERE {condition}")
    return copied


def latest(db: Connection, since: int = 0) -> int:
    """The revision of this snapshot. Giving an earlier one spares reading the older rows."""
    newer = " UNION ALL ".join(f"SELECT revision FROM {table} WHERE revision > {since}" for table in TABLES)
    return int(scalar(db, f"SELECT greatest({since}, max(revision)) FROM ({newer} UNION ALL {_DELETIONS})"))


def signed(table: TrackedTable, since: int | None) -> str:
    """SQL for a table's rows, or for those that have come and gone after a revision, with a `sign` of 1 or -1."""
    if since is None:
        return f"(SELECT *, 1 AS sign FROM {table})"
    return f"""(SELECT *, 1 AS sign FROM {table} WHERE revision > {since} UNION ALL
        SELECT * EXCLUDE (deletion), -1 FROM deleted_{table} WHERE deletion > {since} AND revision <= {since})"""


def _touched(columns: str, added: str, deleted: str) -> str:
    """SQL for these columns of the exchange behind each row that was added or deleted under these conditions."""
    changed = [f"{table} WHERE {added}" for table in TABLES] + [f"deleted_{table} WHERE {deleted}" for table in TABLES]
    scored = " UNION ".join(f"SELECT exchange_id FROM {each}" for each in changed if "scores " in each)
    sources = [each for each in changed if "scores " not in each] + [f"exchanges WHERE id IN ({scored})"]
    return " UNION ".join(f"SELECT {columns} FROM {each}" for each in sources)


FEEDBACK_TIME = "least(started_at, observed_at, accepted_at)"
"""The time of its exchange, unless the feedback is dated earlier."""


def _hours(added: str, deleted: str) -> str:
    dated = (f"feedback WHERE {added}", f"deleted_feedback WHERE {deleted}")
    times = [_touched("started_at", added, deleted), *(f"SELECT {FEEDBACK_TIME} FROM {each}" for each in dated)]
    return f"SELECT DISTINCT floor(started_at / {HOUR})::BIGINT FROM ({' UNION ALL '.join(times)})"


def touched_hours(db: Connection, since: int) -> set[int]:
    """The hours since the epoch whose exchanges, or their feedback or scores, have changed after a revision."""
    query = _hours(f"revision > {since}", f"deletion > {since}")
    found = db.execute(f"{query} UNION SELECT hour FROM deletion_hours WHERE deletion > {since}")
    return {hour for (hour,) in found.fetchall()}


def purged_through(db: Connection) -> int:
    """A reader whose revision is earlier than this can no longer learn what has been deleted since."""
    return int(scalar(db, "SELECT coalesce(max(deletion), 0) FROM deletion_hours"))


def last_deletion(db: Connection) -> int:
    return int(scalar(db, f"SELECT coalesce(max(deletion), 0) FROM ({_DELETIONS})"))


def purge(db: Connection, through: int) -> None:
    """Drop the copies of what was deleted up to a revision. Only the hours that they touched are kept."""
    old = f"deletion <= {through}"
    last = scalar(
        db, f"SELECT greatest({', '.join(f'(SELECT max(deletion) FROM deleted_{t} WHERE {old})' for t in TABLES)})"
    )
    if last is None:
        return
    db.execute(f"INSERT OR REPLACE INTO deletion_hours SELECT *, {last} FROM ({_hours('false', old)})")
    for table in TABLES:
        db.execute(f"DELETE FROM deleted_{table} WHERE {old}")
