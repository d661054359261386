"""Expires free text by age and by size. The numbers stay."""

import math

from splitvane.store import state
from splitvane.store.database import Connection, scalar

# Below the cap by this much, so that the next batch does not pass it again.
_HEADROOM = 0.9
_LINGER_SECONDS = 86_400


def expire(db: Connection, now: float, keep_days: float, max_bytes: float) -> int:
    """Delete text that is too old, then text past the cap. Returns the bytes that went."""
    stored: int = scalar(db, "SELECT coalesce(sum(size), 0) FROM texts")
    db.execute("DELETE FROM texts WHERE created_at < ?", [now - keep_days * 86_400])
    left: int = scalar(db, "SELECT coalesce(sum(size), 0) FROM texts")
    if left > max_bytes:
        # The texts of one exchange go together: a transcript without its evidence would be scored wrongly.
        db.execute(
            """DELETE FROM texts WHERE coalesce(exchange_id, ref) IN (
                WITH telling AS (
                    SELECT exchange_id FROM scores WHERE severity IN ('hard', 'soft')
                    UNION ALL SELECT exchange_id FROM memory.outcomes
                        WHERE metric IN ('thumbs', 'task_success') AND value = 0
                    UNION ALL SELECT target FROM observations
                        WHERE target_kind = 'id' AND metric = 'thumbs' AND value = 0
                ), subjects AS (
                    SELECT coalesce(exchange_id, ref) AS subject, sum(size) AS size, min(created_at) AS created_at,
                        bool_or(kind = 'comment' OR exchange_id IN (FROM telling)) AS precious
                    FROM texts GROUP BY ALL
                )
                SELECT subject FROM subjects
                QUALIFY sum(size) OVER (ORDER BY precious DESC, created_at DESC, subject ROWS UNBOUNDED PRECEDING) > ?
            )""",
            [max_bytes * _HEADROOM],
        )
        left = scalar(db, "SELECT coalesce(sum(size), 0) FROM texts")
    if left < stored:
        rewrite_by(db, now + _LINGER_SECONDS)
    return stored - left


def rewrite_due_at(db: Connection) -> float:
    """When the file must be rewritten, so that the bytes of deleted rows leave it."""
    return state.load(db, "rewrite_due_at", float, math.inf)


def rewrite_by(db: Connection, deadline: float) -> None:
    if deadline < rewrite_due_at(db):
        state.save(db, "rewrite_due_at", deadline)


def rewritten(db: Connection) -> None:
    db.execute("DELETE FROM state WHERE key = 'rewrite_due_at'")
