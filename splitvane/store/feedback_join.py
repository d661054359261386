"""Joins feedback to what it is about. This happens when reading, so the order of arrival never matters.

`resolve` fills the scratch table `memory.feedback` with each observation that found its target: its `arrival`,
`metric`, `value`, `has_value`, `has_comment`, `observed_at`, `accepted_at`, `level` (exchange, task, user) and anchor.
The view `memory.outcomes` shows the one `standing` value of each target and metric.

The anchor is the exchange that was addressed, or the task's or user's last one, preferring those in an experiment. It
gives `exchange_id`, `started_at`, `user_key`, `task_key`, `segment`, `runs` and `versions`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from splitvane.config.metrics import MetricConfig
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.keys import TASK_KEY, USER_KEY


class Resolved(NamedTuple):
    matched: int
    unmatched: int
    ambiguous: int


_LAST = "arg_max(rowid, started_at + 1e10 * (arms <> '')::INT + 1e11 * (user_key IS NOT NULL)::INT)"

# For each way to address feedback: which observations use it, the key on their side and on the exchanges', and when
# the exchanges with that key are not one target.
_WAYS = (
    ("target_kind = 'response_id'", "target", "response_id", "count(*) > 1"),
    ("target_kind = 'task' AND user_id IS NULL", "target", "task", "min(user_key) <> max(user_key)"),
    (
        "target_kind = 'task' AND user_id IS NOT NULL",
        f"(SELECT {TASK_KEY} FROM (SELECT target AS task))",
        "task_key",
        "false",
    ),
    ("target_kind = 'user'", f"(SELECT {USER_KEY} FROM (SELECT target AS user_id))", "user_key", "false"),
)


def _anchors() -> tuple[str, ...]:
    by_id = """SELECT o.arrival, e.rowid AS anchor, false AS ambiguous
        FROM exchanges e JOIN observations o ON e.id = o.target WHERE target_kind = 'id'"""
    # Exchanges are grouped before the join, or an id that many share would multiply the two sides.
    others = (
        f"""(WITH asked AS (SELECT arrival, {theirs} AS key FROM observations WHERE {which})
        SELECT arrival, anchor, ambiguous FROM asked JOIN (
            SELECT {ours} AS key, {_LAST} AS anchor, coalesce({unclear}, false) AS ambiguous
            FROM exchanges WHERE {ours} IN (SELECT key FROM asked) GROUP BY ALL
        ) USING (key))"""
        for which, theirs, ours, unclear in _WAYS
    )
    return by_id, *others


def prepare(db: Connection) -> None:
    """Make the scratch table, empty, for readers that come before the first pass."""
    _fill(db, (), {})


def resolve(db: Connection, metrics: Mapping[str, MetricConfig]) -> Resolved:
    """Refresh the scratch table."""
    _fill(db, _anchors(), metrics)
    found, ambiguous = db.execute("SELECT count(*), count(*) FILTER (ambiguous) FROM anchors").fetchall()[0]
    return Resolved(found - ambiguous, scalar(db, "SELECT count(*) FROM observations") - found, ambiguous)


def _fill(db: Connection, anchors: Iterable[str], metrics: Mapping[str, MetricConfig]) -> None:
    def named(level: str) -> str:
        names = (literal(name) for name, metric in metrics.items() if metric.per == level)
        return f"list_contains([{', '.join(names)}]::VARCHAR[], metric)"

    db.execute("CREATE TEMP TABLE anchors (arrival BIGINT, anchor BIGINT, ambiguous BOOLEAN)")
    # One at a time, as a union would hold the hash tables of all.
    for query in anchors:
        db.execute(f"INSERT INTO anchors {query}")
    # Which value stands is settled on numbers alone, and only then are the wide columns fetched, once.
    db.execute(
        f"""CREATE TEMP TABLE placed AS SELECT arrival, anchor, has_value, observed_at,
            CASE WHEN target_kind = 'user' OR ({named("user")} AND user_key IS NOT NULL) THEN 'user'
                 WHEN task IS NOT NULL AND (target_kind = 'task' OR NOT {named("exchange")}) THEN 'task'
                 ELSE 'exchange' END::ENUM('exchange', 'task', 'user') AS level, hash(metric) AS metric_key,
            CASE level WHEN 'user' THEN user_key WHEN 'task' THEN task_key ELSE anchor::UBIGINT END AS target_key
        FROM anchors JOIN observations USING (arrival) JOIN exchanges e ON e.rowid = anchor WHERE NOT ambiguous"""
    )
    db.execute(
        """CREATE TEMP TABLE standing AS
        SELECT arg_max(arrival, (observed_at * 1e6)::HUGEINT * (1::HUGEINT << 62) + arrival) AS arrival, true AS latest
        FROM placed WHERE has_value GROUP BY metric_key, level, target_key"""
    )
    db.execute(
        """CREATE OR REPLACE TABLE memory.feedback AS
        SELECT arrival, metric, value, o.has_value, has_comment, o.observed_at, accepted_at, level,
            latest IS NOT NULL AND value IS NOT NULL AS standing,
            e.id AS exchange_id, started_at, user_key, task_key, segment, runs, versions
        FROM placed LEFT JOIN standing USING (arrival) JOIN observations o USING (arrival)
            JOIN exchanges e ON e.rowid = anchor"""
    )
    db.execute("CREATE VIEW IF NOT EXISTS memory.outcomes AS FROM memory.feedback WHERE standing")
