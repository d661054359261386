"""Erases a user and all that joins to them, and keeps late records from bringing them back."""

import msgspec

from splitvane.records import Batch
from splitvane.store.database import Connection, as_table, scalar
from splitvane.store.keys import USER_KEY

# A tombstone is the hash of something erased: the user, or an exchange, reply or task of theirs.
_TOMBSTONE = "md5_number_lower(name)"


def forget(db: Connection, user: str, now: float) -> dict[str, int]:
    """Delete the rows, and return how many went from each table. Their bytes stay until `Store.rewrite`."""
    db.execute(
        f"CREATE TEMP TABLE theirs AS SELECT id, response_id, task FROM exchanges "
        f"WHERE user_key = (SELECT {USER_KEY} FROM (SELECT $user AS user_id)) AND user_id = $user",
        {"user": user},
    )
    # A task or reply id that others share stays ambiguous by going too: it may be theirs, and must not pass to others.
    db.execute(
        """CREATE TEMP TABLE their_feedback AS SELECT id FROM observations WHERE user_id = $user OR CASE target_kind
            WHEN 'user' THEN target = $user
            WHEN 'id' THEN target IN (SELECT id FROM theirs)
            WHEN 'response_id' THEN target IN (SELECT response_id FROM theirs)
            ELSE user_id IS NULL AND target IN (SELECT task FROM theirs) END""",
        {"user": user},
    )
    db.execute(
        f"""INSERT INTO forgotten SELECT DISTINCT {_TOMBSTONE}, $now FROM (
            SELECT 'user:' || $user AS name UNION ALL
            SELECT unnest(['id:' || id, 'response_id:' || response_id, 'task:' || task]) FROM theirs
        ) WHERE name IS NOT NULL""",
        {"user": user, "now": now},
    )
    erased = {
        "exchanges": scalar(db, "DELETE FROM exchanges WHERE id IN (SELECT id FROM theirs)"),
        "observations": scalar(db, "DELETE FROM observations WHERE id IN (FROM their_feedback)"),
        "comments": scalar(db, "DELETE FROM texts WHERE kind = 'comment' AND ref IN (FROM their_feedback)"),
    }
    for (table,) in db.execute(
        "SELECT table_name FROM duckdb_columns() WHERE database_name = 'store' AND column_name = 'exchange_id'"
    ).fetchall():
        erased[table] = scalar(db, f"DELETE FROM {table} WHERE exchange_id IN (SELECT id FROM theirs)")
    return erased


def without_forgotten(db: Connection, batch: Batch) -> Batch:
    """The batch less what an erased user did before the erasure, and less all feedback on their erased exchanges."""
    if not scalar(db, "SELECT count(*) FROM forgotten"):
        return batch
    names = {f"user:{each.user_id}" for each in batch.exchanges if each.user_id}
    names |= {f"user:{each.user_id}" for each in batch.observations if each.user_id}
    names |= {f"{each.target_kind}:{each.target}" for each in batch.observations}
    names |= {f"id:{each.exchange_id}" for each in batch.evidence}
    query, parameters = as_table({"name": list(names)}, {"name": "VARCHAR"})
    erased_at: dict[str, float] = dict(
        db.execute(
            f"SELECT name, max(forgotten_at) FROM ({query}) JOIN forgotten ON digest = {_TOMBSTONE} GROUP BY name",
            parameters,
        ).fetchall()
    )
    if not erased_at:
        return batch
    return msgspec.structs.replace(batch)
