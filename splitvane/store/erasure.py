"""Erases a user and all that joins to them, and leaves the hashes by which `late_records` knows them."""

from collections import Counter
from collections.abc import Collection

import msgspec

from splitvane.clock import HOUR
from splitvane.records import Exchange
from splitvane.store import changes, expiry, feedback_join, state, traffic
from splitvane.store.database import Connection, as_table, columns_of, scalar
from splitvane.store.key_index import rows_with
from splitvane.store.keys import USER_KEY
from splitvane.transcript import pack, unpack

LARGE_STORE_EXCHANGES = 1_000_000
LARGE_STORE_SECONDS = HOUR
RECENT_ROWS = 20_000

# A tombstone is the hash of something erased, named as feedback would address it: `user:ada`, `task:t-17`.
_TOMBSTONE = "md5_number_lower(name)"


def forget(db: Connection, user: str, now: float) -> dict[str, int]:
    """Delete the rows, and return how many went from each table. Their bytes stay until `Store.rewrite`."""
    key = scalar(db, f"SELECT {USER_KEY} FROM (SELECT ? AS user_id)", [user])
    db.execute(
        f"""CREATE TEMP TABLE theirs AS SELECT id, response_id, trace_id, task
        FROM {rows_with(db, "exchanges", "user_key", f"SELECT {key}::UBIGINT")} WHERE user_id = ?""",
        [user],
    )
    # An agent's inner calls may name the task alone, and they hold the same conversation.
    db.execute(
        """INSERT INTO theirs SELECT id, response_id, trace_id, task FROM exchanges
        WHERE user_id IS NULL AND task IN (
            SELECT task FROM exchanges SEMI JOIN theirs USING (task) GROUP BY task HAVING min(user_key) = max(user_key)
        )"""
    )
    db.execute(f"INSERT INTO forgotten SELECT {_TOMBSTONE}, ? FROM (SELECT ? AS name)", [now, f"user:{user}"])
    return _erase_theirs(db, now, user)


def erase_unstored(db: Connection, exchanges: Collection[Exchange], erased_at: float) -> None:
    """Erase what joins to exchanges that arrived after their user's erasure."""
    types = dict.fromkeys(("id", "response_id", "trace_id", "task"), "VARCHAR")
    query, parameters = as_table(columns_of(exchanges, types), types)
    db.execute(f"CREATE TEMP TABLE theirs AS {query}", parameters)
    _erase_theirs(db, erased_at)


def _erase_theirs(db: Connection, now: float, user: str | None = None) -> dict[str, int]:
    # Feedback on a task or reply id that others share goes too: it may be theirs, and must not pass to the others.
    db.execute(
        """CREATE TEMP TABLE their_feedback AS SELECT id, arrival FROM (FROM observations WHERE rowid IN (
            SELECT rowid FROM observations WHERE user_id = $user UNION ALL SELECT rowid FROM observations
            WHERE target IN (SELECT unnest([id, response_id, trace_id, task]) FROM theirs UNION ALL SELECT $user)
        )) WHERE user_id = $user OR CASE target_kind
            WHEN 'user' THEN target = $user
            WHEN 'id' THEN target IN (SELECT id FROM theirs)
            WHEN 'response_id' THEN target IN (SELECT response_id FROM theirs)
            WHEN 'trace_id' THEN target IN (SELECT trace_id FROM theirs)
            ELSE user_id IS NULL AND target IN (SELECT task FROM theirs) END""",
        {"user": user},
    )
    if user is None:
        # What has joined to somebody else since the erasure is that user's.
        since = "SELECT arrival FROM feedback WHERE accepted_at > ?"
        db.execute(f"DELETE FROM their_feedback WHERE arrival IN ({since})", [now])
    db.execute(
        f"""INSERT INTO forgotten SELECT DISTINCT {_TOMBSTONE}, ? FROM (
            SELECT unnest(['id:' || id, 'response_id:' || response_id,
                'trace_id:' || trace_id, 'task:' || task]) AS name
            FROM theirs
        ) WHERE name IS NOT NULL""",
        [now],
    )
    erased = Counter[str]()
    erased["exchanges"] = changes.delete(db, "exchanges", "id IN (SELECT id FROM theirs)")
    erased["observations"] = scalar(
        db, "DELETE FROM observations WHERE arrival IN (SELECT arrival FROM their_feedback)"
    )
    feedback_join.withdraw(db, "SELECT arrival FROM their_feedback")
    comments = "kind IN ('comment', 'search') AND ref IN (SELECT id FROM their_feedback)"
    erased["texts"] = scalar(db, f"DELETE FROM texts WHERE {comments}")
    for table in _tables_by_exchange(db):
        erased[table] += _delete(db, table, "exchange_id IN (SELECT id FROM theirs)")
    erased["texts"] += _delete(db, "early_polls", "response_id IN (SELECT response_id FROM theirs)")
    db.execute("DROP TABLE theirs; DROP TABLE their_feedback")
    if any(erased.values()):
        note_erasure(db, now)
    return dict(erased)


def note_erasure(db: Connection, now: float) -> None:
    """Have the bytes of what was deleted leave the file. In a large store, erasures wait to share one rewrite."""
    state.save(db, "erased_through", changes.last_deletion(db))
    expiry.rewrite_by(db, now + (LARGE_STORE_SECONDS if traffic.exchange_count(db) >= LARGE_STORE_EXCHANGES else 0))


def last_revision(db: Connection) -> int:
    """Of the latest erasure."""
    return state.load(db, "erased_through", int, 0)


def _tables_by_exchange(db: Connection) -> list[str]:
    """All that name an exchange, but for the feedback join and the copies of deleted rows, which follow the others."""
    found = db.execute(
        """SELECT table_name FROM duckdb_columns() WHERE database_name = 'store' AND column_name = 'exchange_id'
        AND table_name NOT IN ('feedback', 'outcomes') AND NOT starts_with(table_name, 'deleted_')"""
    )
    return [table for (table,) in found.fetchall()]


def _delete(db: Connection, table: str, condition: str) -> int:
    if table == "scores":
        return changes.delete(db, "scores", condition)
    return int(scalar(db, f"DELETE FROM {table} WHERE {condition}"))


def erased_among(db: Connection, exchange_ids: Collection[str]) -> set[str]:
    return {name.removeprefix("id:") for name in erased_at(db, {f"id:{each}" for each in exchange_ids})}


def sweep(db: Connection, now: float, *, only_recent: bool = True) -> None:
    """Delete what else was written about an erased exchange: by a judge that was at work on it, or by a probe."""
    for table in _tables_by_exchange(db):
        first = scalar(db, f"SELECT count(*) - {RECENT_ROWS} FROM {table}") if only_recent else 0
        is_erased = "md5_number_lower('id:' || exchange_id) IN (SELECT digest FROM forgotten)"
        if _delete(db, table, f"rowid >= {first} AND {is_erased}"):
            note_erasure(db, now)
    # A case that was made from an exchange has its id, and a failed one is kept with its question.
    for ref, body in db.execute("SELECT ref, body FROM texts WHERE kind = 'probe'").fetchall():
        failed = msgspec.json.decode(unpack(body))
        if erased := erased_among(db, [case["id"] for case in failed]):
            kept = pack([case for case in failed if case["id"] not in erased])
            db.execute("UPDATE texts SET body = ?, size = ? WHERE kind = 'probe' AND ref = ?", [kept, len(kept), ref])
            note_erasure(db, now)


def last_erasure(db: Connection) -> float | None:
    latest: float | None = scalar(db, "SELECT max(forgotten_at) FROM forgotten")
    return latest


def correct_times(db: Connection, now: float) -> None:
    """An erasure that is dated after `now`, by a clock that was ahead, would drop what its user does until then."""
    db.execute("UPDATE forgotten SET forgotten_at = $1 WHERE forgotten_at > $1", [now])


def erased_at(db: Connection, names: Collection[str]) -> dict[str, float]:
    if not names:
        return {}
    query, parameters = as_table({"name": list(names)}, {"name": "VARCHAR"})
    joined = f"SELECT name, max(forgotten_at) FROM ({query}) JOIN forgotten ON digest = {_TOMBSTONE} GROUP BY name"
    return dict(db.execute(joined, parameters).fetchall())
