"""Expires free text by age and by size. The numbers stay."""

import math

from splitvane.clock import DAY
from splitvane.store import state
from splitvane.store.database import Connection, scalar

# Text is cut to this share of the cap, so that rewrites are far apart.
_HEADROOM = 0.75
_LINGER_SECONDS = DAY
# Beside the cap, the file may hold its numbers, with room for them to grow and for the write-ahead log.
_NUMBERS_GROWTH = 1.25
_SLACK_BYTES = 8 * 2**20


def _text_bytes(db: Connection) -> int:
    return int(scalar(db, "SELECT coalesce(sum(size), 0) FROM texts"))


def expire(db: Connection, now: float, keep_days: float, max_bytes: float, disk_bytes: int) -> int:
    """Delete text that is too old, then text past the cap. Returns the bytes that went.

    The cap holds on disk, where deleted text takes room until a rewrite.
    """
    stored = _text_bytes(db)
    db.execute("DELETE FROM texts WHERE created_at < ?", [now - keep_days * DAY])
    left = _text_bytes(db)
    swollen = disk_bytes > max_bytes + state.load(db, "numbers_bytes", int, 0) * _NUMBERS_GROWTH + _SLACK_BYTES
    if left > max_bytes * (_HEADROOM if swollen else 1):
        # The texts of one exchange go together: a transcript without its evidence would be scored wrongly.
        db.execute(
            """DELETE FROM texts WHERE coalesce(exchange_id, ref) IN (
                WITH telling AS (
                    SELECT exchange_id FROM scores WHERE severity IN ('hard', 'soft')
                    UNION ALL SELECT exchange_id FROM outcomes WHERE metric IN ('thumbs', 'task_success') AND value = 0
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
        left = _text_bytes(db)
    if swollen or left < stored:
        rewrite_by(db, now if swollen else now + _LINGER_SECONDS)
    return stored - left


def rewrite_due_at(db: Connection) -> float:
    """When the file must be rewritten, so that the bytes of deleted rows leave it."""
    return state.load(db, "rewrite_due_at", float, math.inf)


def rewrite_by(db: Connection, deadline: float) -> None:
    if deadline < rewrite_due_at(db):
        state.save(db, "rewrite_due_at", deadline)


def rewritten(db: Connection, disk_bytes: int) -> None:
    state.save(db, "numbers_bytes", max(0, disk_bytes - _text_bytes(db)))
    db.execute("DELETE FROM state WHERE key = 'rewrite_due_at'")
