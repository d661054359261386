"""Expires free text by age and by size. The numbers stay."""

import math

from splitvane.clock import DAY
from splitvane.store import message_parts, state
from splitvane.store.database import Connection, scalar

# Text is cut to this share of the cap, so that rewrites are far apart.
_HEADROOM = 0.75
_LINGER_SECONDS = DAY
# Beside the cap, the file may hold its numbers, with room for them to grow and for the write-ahead log.
_NUMBERS_GROWTH = 1.25
_SLACK_BYTES = 8 * 2**20


def _text_bytes(db: Connection) -> int:
    return int(
        scalar(
            db, "SELECT coalesce(sum(size), 0) FROM (SELECT size FROM texts UNION ALL SELECT size FROM message_parts)"
        )
    )


def expire(db: Connection, now: float, oldest: float, max_bytes: float, disk_bytes: int) -> int:
    """Delete text from before the time `oldest`, then text past the cap. Returns the number of texts that went.

    The cap holds on disk, where deleted text takes room until a rewrite.
    """
    deleted: int = scalar(db, "DELETE FROM texts WHERE created_at < ?", [oldest])
    swollen = disk_bytes > max_bytes + state.load(db, "numbers_bytes", int, 0) * _NUMBERS_GROWTH + _SLACK_BYTES
    is_full = _text_bytes(db) > max_bytes * (_HEADROOM if swollen else 1)
    if is_full:
        deleted += _cut_to(db, max_bytes * _HEADROOM)
    if swollen or is_full or deleted:
        rewrite_by(db, now if swollen or is_full else now + _LINGER_SECONDS)
    return deleted


def _cut_to(db: Connection, most_bytes: float) -> int:
    """Keep the newest, and before them comments and down-voted, failed or flagged conversations."""
    # The texts of one exchange go together: a transcript without its evidence would be scored wrongly.
    db.execute(
        """CREATE TEMP TABLE subjects AS WITH telling AS (
            SELECT exchange_id FROM scores WHERE severity IN ('hard', 'soft')
            UNION ALL SELECT exchange_id FROM outcomes WHERE metric IN ('thumbs', 'task_success') AND value = 0
        )
        SELECT subject, size, row_number() OVER (ORDER BY precious DESC, created_at DESC, subject) AS rank FROM (
            SELECT coalesce(exchange_id, ref) AS subject, sum(size) AS size, min(created_at) AS created_at,
                coalesce(bool_or(kind = 'comment' OR exchange_id IN (FROM telling)), false) AS precious
            FROM texts GROUP BY ALL
        )"""
    )
    # A message counts towards the transcript that would keep it longest.
    needed = message_parts.needed_by(
        "SELECT unnest(part_keys) AS key, rank FROM texts JOIN subjects ON subject = exchange_id"
    )
    return int(
        scalar(
            db,
            f"""DELETE FROM texts WHERE coalesce(exchange_id, ref) IN (
                SELECT subject FROM subjects LEFT JOIN (
                    SELECT rank, sum(size) AS of_parts FROM message_parts JOIN ({needed}) USING (key) GROUP BY rank
                ) USING (rank)
                QUALIFY sum(size + coalesce(of_parts, 0)) OVER (ORDER BY rank ROWS UNBOUNDED PRECEDING) > ?
            )""",
            [most_bytes],
        )
    )


def is_rewrite_due(db: Connection, now: float) -> bool:
    """Whether the file must be rewritten, so that the bytes of deleted rows leave it."""
    due_at = rewrite_due_at(db)
    # No deadline is set further off than this, but by a clock that was ahead.
    return due_at <= now or now + _LINGER_SECONDS < due_at < math.inf


def rewrite_due_at(db: Connection) -> float:
    return state.load(db, "rewrite_due_at", float, math.inf)


def rewrite_by(db: Connection, deadline: float) -> None:
    if deadline < rewrite_due_at(db):
        state.save(db, "rewrite_due_at", deadline)


def rewritten(db: Connection, disk_bytes: int) -> None:
    state.save(db, "numbers_bytes", max(0, disk_bytes - _text_bytes(db)))
    db.execute("DELETE FROM state WHERE key = 'rewrite_due_at'")
