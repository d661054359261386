"""Keeps the table `feedback` current: each observation, joined to the exchange, task or user that it is about.

The result depends only on what is stored, so feedback may arrive before its exchange. Whatever stores or deletes
exchanges or observations has the observations that they bear on joined again, in the same transaction.

One exchange, the anchor, stands for each target: the exchange that was addressed, or the last one of the task or user,
preferring those that name a user and are in an experiment.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitvane.config.metrics import MetricConfig
from splitvane.records import Exchange
from splitvane.store import changes, state
from splitvane.store.database import Connection, as_table, literal, scalar
from splitvane.store.keys import TASK_KEY, USER_KEY

PART_ROWS = 100_000
"""How many observations are joined at once, which bounds the memory that it takes."""

_LEVELS = "feedback_levels"


class JoinCounts(NamedTuple):
    matched: int
    unmatched: int
    ambiguous: int


class _Address(NamedTuple):
    """One way to name a target, as SQL."""

    observation_key: str
    exchange_key: str
    is_ambiguous: str = "false"
    """Of the exchanges that have the key."""


_ADDRESS = "if(target_kind = 'task' AND user_id IS NOT NULL, 'user_task', target_kind)"
_ADDRESSES = {
    "id": _Address("target", "id"),
    "response_id": _Address("target", "response_id", "count(*) > 1"),
    "trace_id": _Address("target", "trace_id", "coalesce(min(user_key) <> max(user_key), false)"),
    "task": _Address("target", "task", "coalesce(min(user_key) <> max(user_key), false)"),
    "user_task": _Address(f"(SELECT {TASK_KEY} FROM (SELECT target AS task))", "task_key"),
    "user": _Address(f"(SELECT {USER_KEY} FROM (SELECT target AS user_id))", "user_key"),
}


def counts(db: Connection) -> JoinCounts:
    tables = ("observations", "feedback", "ambiguous_observations")
    stored, matched, ambiguous = (scalar(db, f"SELECT count(*) FROM {table}") for table in tables)
    return JoinCounts(matched, stored - matched - ambiguous, ambiguous)


def follow(db: Connection, metrics: Mapping[str, MetricConfig]) -> None:
    """Count each metric at the level that its `per` names. The first call on an upgraded store joins everything."""
    levels = {name: metric.per for name, metric in metrics.items()}
    before = state.load(db, _LEVELS, dict[str, str], {})
    if levels == before:
        return
    state.save(db, _LEVELS, levels)
    changed = _among({name for name, _ in levels.items() ^ before.items()}) if before else "true"
    first, last = db.execute(f"SELECT min(arrival), max(arrival) FROM observations WHERE {changed}").fetchall()[0]
    for start in range(first or 0, (last or -1) + 1, PART_ROWS):
        part = f"{changed} AND arrival >= {start} AND arrival < {start + PART_ROWS}"
        rejoin(db, f"SELECT arrival FROM observations WHERE {part}")


def admit(db: Connection, exchanges: Sequence[Exchange], new_observations: int) -> None:
    """Join the observations that have just been stored, and earlier ones that name these new exchanges."""
    stored = scalar(db, "SELECT count(*) FROM observations")
    last_before = scalar(db, "SELECT currval('arrivals')") - new_observations if new_observations else 2**62
    affected = f"SELECT arrival FROM observations WHERE arrival > {last_before}"
    if exchanges and stored > new_observations:
        names = {name for e in exchanges for name in (e.id, e.response_id, e.trace_id, e.task, e.user_id) if name}
        query, parameters = as_table({"name": list(names)}, {"name": "VARCHAR"})
        rejoin(db, f"{affected} UNION SELECT arrival FROM observations WHERE target IN ({query})", parameters)
    elif new_observations:
        rejoin(db, affected)


def rejoin(db: Connection, arrivals: str, parameters: object = None) -> None:
    """Join anew the observations whose `arrival` a query gives. Those that have been deleted lose their rows."""
    if not scalar(db, f"CREATE OR REPLACE TEMP TABLE affected AS {arrivals}", parameters):
        return
    _find_anchors(db)
    db.execute(
        """DELETE FROM ambiguous_observations WHERE arrival IN (FROM affected);
        INSERT INTO ambiguous_observations SELECT arrival FROM anchors WHERE is_ambiguous"""
    )
    _place(db, state.load(db, _LEVELS, dict[str, str], {}))
    # Which value stands is settled among all that is said of a target, whether it was affected or not.
    db.execute(
        """CREATE OR REPLACE TEMP TABLE targets AS
            SELECT target_key FROM placed UNION SELECT target_key FROM feedback WHERE arrival IN (FROM affected);
        CREATE OR REPLACE TEMP TABLE replaced AS SELECT * EXCLUDE (standing, overruled) FROM feedback
            WHERE rowid IN (SELECT rowid FROM feedback WHERE target_key IN (FROM targets))"""
    )
    changes.delete(db, "feedback", "revision IN (SELECT revision FROM replaced)")
    db.execute(
        """INSERT INTO feedback BY NAME
        WITH said AS (
            FROM placed UNION ALL BY NAME SELECT * EXCLUDE (revision) FROM replaced ANTI JOIN affected USING (arrival)
        ), checked AS (
            SELECT *, coalesce(accepted_at > min(overrules_after) OVER later, false) AS overruled FROM said
            WINDOW later AS (PARTITION BY metric, level, target_key ORDER BY arrival DESC
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        )
        SELECT *, value IS NOT NULL AND has_value AND row_number() OVER ranked = 1 AS standing FROM checked
        WINDOW ranked AS (PARTITION BY metric, level, target_key
            ORDER BY has_value DESC, overruled, observed_at DESC, arrival DESC)
        ORDER BY arrival"""
    )


def _find_anchors(db: Connection) -> None:
    """Fill `anchors` with the row number of each affected observation's anchor."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE asked AS
            SELECT *, {_ADDRESS} AS address FROM observations WHERE arrival IN (FROM affected);
        CREATE OR REPLACE TEMP TABLE anchors (arrival BIGINT, anchor BIGINT, is_ambiguous BOOLEAN)"""
    )
    for (name,) in db.execute("SELECT DISTINCT address FROM asked").fetchall():
        theirs, ours, is_ambiguous = _ADDRESSES[name]
        # Finding the row numbers first reads one column of the whole table, and the others only where it matched.
        # Exchanges are grouped before the join, or a key that many share would multiply the two sides.
        db.execute(
            f"""INSERT INTO anchors
            WITH keys AS (SELECT arrival, {theirs} AS key FROM asked WHERE address = '{name}')
            SELECT arrival, anchor, is_ambiguous FROM keys JOIN (
                SELECT {ours} AS key, {is_ambiguous} AS is_ambiguous,
                    arg_max(rowid, (user_key IS NOT NULL, cardinality(arms) > 0, started_at, revision)) AS anchor
                FROM exchanges WHERE rowid IN (SELECT rowid FROM exchanges WHERE {ours} IN (SELECT key FROM keys))
                GROUP BY ALL
            ) USING (key)"""
        )


def _place(db: Connection, levels: Mapping[str, str]) -> None:
    """Fill `placed` with the affected observations' new rows, short of `standing` and `overruled`."""
    per_user, per_exchange = (_among({name for name in levels if levels[name] == per}) for per in ("user", "exchange"))
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE placed AS
        SELECT arrival, metric, value, has_value, has_comment, observed_at, accepted_at, overrules_after,
            CASE WHEN target_kind = 'user' OR ({per_user} AND user_key IS NOT NULL) THEN 'user'
                 WHEN task IS NOT NULL AND (target_kind = 'task' OR NOT {per_exchange}) THEN 'task'
                 ELSE 'exchange' END AS level,
            CASE level WHEN 'user' THEN user_key WHEN 'task' THEN task_key
                ELSE md5_number_lower(e.id) END AS target_key,
            e.id AS exchange_id, started_at, user_key, task_key, segment, runs, versions
        FROM (SELECT rowid AS anchor, * FROM exchanges WHERE rowid IN (SELECT anchor FROM anchors)) e
            JOIN anchors USING (anchor) JOIN asked USING (arrival) WHERE NOT is_ambiguous"""
    )


def _among(metrics: set[str]) -> str:
    return f"list_contains([{', '.join(map(literal, sorted(metrics)))}]::VARCHAR[], metric)"
