"""The arms, scores and feedback that belong to callers' traces, in the order in which they were stored."""

from typing import Literal, NamedTuple

from splitvane.store import changes
from splitvane.store.database import Connection


class TraceEvent(NamedTuple):
    kind: Literal["arms", "score", "feedback"]
    key: str
    """The same for a repeat of this event."""
    at: float
    metric: str | None
    value: float | None
    """None for feedback that was withdrawn."""
    trace_id: str
    span_id: str
    exchange_id: str
    response_id: str | None
    arms: dict[str, str]


def after(db: Connection, revision: int, most: int) -> tuple[list[TraceEvent], int]:
    """The events among the next `most` revisions, and the last revision that they cover."""
    until = min(changes.latest(db, revision), revision + most)
    new = f"revision > {revision} AND revision <= {until}"
    found = db.execute(
        f"""WITH events AS MATERIALIZED (
            SELECT 'arms' AS kind, id AS key, started_at AS time, NULL AS metric, NULL AS value, id
                FROM exchanges WHERE {new} AND span_id IS NOT NULL AND cardinality(arms) > 0
            UNION ALL SELECT 'score', exchange_id || metric || version, scored_at, metric, value, exchange_id
                FROM scores WHERE {new} AND value IS NOT NULL AND metric = scorer
            UNION ALL SELECT 'feedback', exchange_id || arrival, observed_at, metric, value, exchange_id
                FROM feedback WHERE {new} AND has_value AND level <> 'user'
        )
        SELECT kind, key, time, metric, value, trace_id, span_id, id, response_id, arms FROM events JOIN (
            FROM exchanges WHERE rowid IN (SELECT rowid FROM exchanges WHERE id IN (SELECT id FROM events))
        ) USING (id) WHERE span_id IS NOT NULL ORDER BY time"""
    )
    return [TraceEvent(*row) for row in found.fetchall()], until
