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
from splitvane.store.key_index import rows_with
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
        _rejoin(db, f"FROM observations WHERE {part}")


def admit(db: Connection, exchanges: Sequence[Exchange], new_observations: int) -> None:
    """Join the observations that have just been stored, and earlier ones that name these new exchanges."""
    last_before = scalar(db, "SELECT currval('arrivals')") - new_observations if new_observations else 2**62
    affected = [f"FROM observations WHERE arrival > {last_before}"] if new_observations else []
    if exchanges and scalar(db, "SELECT count(*) FROM observations") > new_observations:
        names = {name for e in exchanges for name in (e.id, e.response_id, e.trace_id, e.task, e.user_id) if name}
        query, parameters = as_table({"name": list(names)}, {"name": "VARCHAR"})
        db.execute(f"CREATE OR REPLACE TEMP TABLE names AS {query}", parameters)
        affected.append(f"FROM {rows_with(db, 'observations', 'target', 'FROM names')} WHERE arrival <= {last_before}")
    if affected:
        _rejoin(db, " UNION ALL ".join(affected), last_before)


def withdraw(db: Connection, arrivals: str) -> None:
    """Take out the deleted observations whose `arrival` a query gives."""
    _rejoin(db, f"{arrivals} UNION ALL BY NAME FROM observations WHERE false")


def _rejoin(db: Connection, observations: str, last_joined: int = 2**62) -> None:
    """Join anew the observations that a query gives. None that arrived after `last_joined` has been joined before."""
    if not scalar(
        db, f"CREATE OR REPLACE TEMP TABLE affected AS SELECT *, {_ADDRESS} AS address FROM ({observations})"
    ):
        return
    addresses, first = db.execute("SELECT list(DISTINCT address), min(arrival) FROM affected").fetchall()[0]
    _find_anchors(db, [name for name in addresses if name])
    _place(db, state.load(db, _LEVELS, dict[str, str], {}))
    targets = "SELECT target_key FROM placed"
    if first <= last_joined:
        earlier = "SELECT target_key FROM feedback WHERE arrival IN (SELECT arrival FROM affected)"
        db.execute(
            f"""DELETE FROM ambiguous_observations WHERE arrival IN (SELECT arrival FROM affected);
            CREATE OR REPLACE TEMP TABLE targets AS {targets} UNION {earlier}"""
        )
        targets = "FROM targets"
    db.execute("INSERT INTO ambiguous_observations SELECT arrival FROM anchors WHERE is_ambiguous")
    # Which value stands is settled among all that is said of a target, whether it was affected or not.
    said = rows_with(db, "feedback", "target_key", targets)
    if scalar(db, f"CREATE OR REPLACE TEMP TABLE replaced AS SELECT * EXCLUDE (standing, overruled) FROM {said}"):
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


def _find_anchors(db: Connection, addresses: Sequence[str]) -> None:
    """Fill `anchors` with the revision of each affected observation's anchor."""
    queries = ["SELECT 0::BIGINT AS arrival, 0::BIGINT AS anchor, false AS is_ambiguous WHERE false"]
    for name in addresses:
        theirs, ours, is_ambiguous = _ADDRESSES[name]
        asked = f"FROM affected WHERE address = '{name}'"
        # Exchanges are grouped before the join, or a key that many share would multiply the two sides.
        queries.append(
            f"""SELECT arrival, anchor, is_ambiguous FROM (SELECT arrival, {theirs} AS key {asked}) JOIN (
                SELECT {ours} AS key, {is_ambiguous} AS is_ambiguous,
                    arg_max(revision, (user_key IS NOT NULL, cardinality(arms) > 0, started_at, revision)) AS anchor
                FROM {rows_with(db, "exchanges", ours, f"SELECT {theirs} {asked}")} GROUP BY ALL
            ) USING (key)"""
        )
    db.execute(f"CREATE OR REPLACE TEMP TABLE anchors AS {' UNION ALL '.join(queries)}")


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
        FROM (FROM exchanges WHERE revision IN (SELECT anchor FROM anchors)) e
            JOIN anchors ON anchor = revision JOIN affected USING (arrival) WHERE NOT is_ambiguous"""
    )


def _among(metrics: set[str]) -> str:
    return f"list_contains([{', '.join(map(literal, sorted(metrics)))}]::VARCHAR[], metric)"
