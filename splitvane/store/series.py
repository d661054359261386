"""Each monitored metric's observations, on the clock by which the drift detector takes them.

- Feedback and scores count at the time of their exchange, so that an hour's good and bad outcomes stay together however
  late each arrives. Feedback that is dated earlier than its exchange, as in a loaded history, counts at its own time.
- A metric with `missing` counts as each target's window closes, with what had been reported by then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitvane.clock import DAY, HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.store.changes import FEEDBACK_TIME
from splitvane.store.database import Connection, literal

_LEAST_WINDOW_SECONDS = HOUR
_UNIT = "coalesce((user_key >> 1)::BIGINT, -1 - (task_key >> 1)::BIGINT)"
"""As `Series.units`: negative where no user was named."""
_GIVEN_AT = "least(observed_at, accepted_at)"


@dataclass(frozen=True)
class SeriesSource:
    metric: str
    config: MetricConfig
    scorer_version: str | None = None

    @property
    def window_seconds(self) -> float:
        return self.config.window_hours * HOUR

    def rows(self, since: float, until: float) -> str:
        """SQL for `time`, `reported`, `unit`, `value`, `versions`, `runs`, `segment` and `exchange_id`."""
        shared = f"{_UNIT} AS unit, value, versions, runs, segment, exchange_id"
        if self.scorer_version:
            found = f"""SELECT started_at AS time, time AS reported, {shared}
                FROM {self.stored} JOIN exchanges ON id = exchange_id WHERE scored_at >= {number(since - DAY)}"""
        elif self.config.missing is None:
            # The condition on the plain column lets DuckDB skip the older blocks.
            found = f"""SELECT {FEEDBACK_TIME} AS time, {_GIVEN_AT} AS reported, {shared}
                FROM {self.stored} WHERE started_at >= {number(since)}"""
        else:
            found = self._every_target(since, until)
        return f"(FROM ({found}) WHERE time >= {number(since)} AND time < {number(until)})"

    @property
    def stored(self) -> str:
        mine = f"metric = {literal(self.metric)} AND value IS NOT NULL"
        if self.scorer_version:
            return f"(FROM scores WHERE {mine} AND version = {literal(self.scorer_version)})"
        return f"(FROM outcomes WHERE {mine})"

    def _every_target(self, since: float, until: float) -> str:
        # How far back to look for a target's first exchange.
        key, theirs, eligible, reach = {
            "exchange": ("id", "exchange_id", "final", 0),
            "task": ("task_key", "task_key", "true", DAY),
            "user": ("user_key", "user_key", "user_key IS NOT NULL", math.inf),
        }[self.config.per]
        first = "(cardinality(arms) = 0, started_at)"
        in_time = f"given_at <= began_at + {max(self.window_seconds, _LEAST_WINDOW_SECONDS)}"
        return f"""SELECT began_at + {self.window_seconds} AS time, time AS reported, unit, versions, runs, segment,
                exchange_id, if({in_time}, value, {number(self.config.missing or 0)}) AS value
            FROM (
                SELECT {key} AS key, min(started_at) AS began_at, any_value({_UNIT}) AS unit,
                    arg_min(versions, {first}) AS versions, arg_min(runs, {first}) AS runs,
                    arg_min(segment, {first}) AS segment, arg_max(id, started_at) AS exchange_id
                FROM exchanges WHERE {eligible} AND started_at < {number(until)}
                    AND started_at >= {number(since - self.window_seconds - reach)} GROUP BY ALL
            ) LEFT JOIN (
                SELECT {theirs} AS key, arg_max(value, arrival) AS value, min({_GIVEN_AT}) AS given_at
                FROM {self.stored} WHERE accepted_at >= {number(since - self.window_seconds)} GROUP BY ALL
            ) USING (key)"""


def number(amount: float) -> str:
    """As SQL, infinite or not."""
    return f"'{float(amount)!r}'::DOUBLE"


def served_by(version: str) -> str:
    """A condition on `versions`. The empty version is the agent with no arm's change."""
    return f"list_contains(versions, {literal(version)})" if version else "(len(versions) = 0)"


def _fetch(db: Connection, query: str) -> list[NDArray[Any]]:
    return [np.asarray(column) for column in db.execute(query).fetchnumpy().values()]


def read(
    db: Connection,
    source: SeriesSource,
    spans: Sequence[tuple[float, float]],
    versions: Sequence[str],
    segments: Sequence[str],
) -> list[NDArray[Any]]:
    """The time, unit, value, stratum and reporting time of each row in these spans, and a flag for each version.

    Rows are in order of time. Ties are shuffled, as a batch of outcomes may list its failures together.
    """
    stratum = f"coalesce(list_position([{', '.join(map(literal, segments))}], segment), 0)" if segments else "0"
    served = "".join(f", {served_by(version)} AS served_{index}" for index, version in enumerate(versions))
    rows = " UNION ALL ".join(f"FROM {source.rows(*span)}" for span in spans or [(math.inf, math.inf)])
    columns = f"time, unit, value, {stratum}::SMALLINT AS stratum, reported {served}"
    return _fetch(db, f"SELECT {columns} FROM ({rows}) ORDER BY time, hash(exchange_id)")


def earliest_values(db: Connection, source: SeriesSource, since: float, count: int) -> NDArray[np.float64]:
    """Of feedback."""
    given = f"{source.stored} WHERE {_GIVEN_AT} >= {number(since)}"
    (values,) = _fetch(db, f"SELECT value FROM {given} ORDER BY {_GIVEN_AT}, arrival LIMIT {count}")
    return values


class Inventory(NamedTuple):
    """What the store holds that can be monitored."""

    first_at: float = math.inf
    last_at: float = -math.inf
    last_unchanged_at: float = -math.inf
    """Of a request that no arm changed."""
    feedback: frozenset[str] = frozenset()
    """The metrics that have had a value."""
    scores: frozenset[tuple[str, str, str]] = frozenset()
    """Likewise, as scorer, version and metric."""


def inventory(db: Connection, known: Inventory, since_revision: int) -> Inventory:
    """`known`, with what has been stored since."""
    new = f"revision > {since_revision}"
    first_at, last_at, last_unchanged_at = db.execute(
        f"""SELECT least(min(started_at), ?), greatest(max(started_at), ?),
            greatest(max(started_at) FILTER ({served_by("")}), ?) FROM exchanges WHERE {new}""",
        known[:3],
    ).fetchall()[0]
    given = db.execute(f"SELECT DISTINCT metric FROM outcomes WHERE {new}").fetchall()
    scored = db.execute(f"SELECT DISTINCT scorer, version, metric FROM scores WHERE {new} AND value IS NOT NULL")
    feedback = known.feedback | {metric for (metric,) in given}
    return Inventory(first_at, last_at, last_unchanged_at, feedback, known.scores | set(scored.fetchall()))


class FallScope(NamedTuple):
    """Where a metric fell, and by how much."""

    source: SeriesSource
    since: float
    until: float
    versions: Sequence[str]
    baseline: float
    current: float


def worst(db: Connection, fall: FallScope, count: int, *, each_user_once: bool) -> list[str]:
    """The exchanges with the worst values, latest first, from the segments that fell. Any that can be read are enough.

    A segment has fallen if it has lost at least half as much as all traffic, against its own level of the days before.
    """
    source, served = fall.source, " OR ".join(map(served_by, fall.versions))
    loss = "value" if source.config.better == "lower" else "-value"
    baseline = fall.baseline if loss == "value" else -fall.baseline
    found = db.execute(
        f"""WITH rated AS MATERIALIZED (
            SELECT time, unit, coalesce(segment, '') AS segment, exchange_id, {loss} AS loss, time >= $since AS after
            FROM {source.rows(fall.since - 2 * DAY, fall.until)} WHERE {served}
        ), segments AS (
            SELECT segment, count_if(after) AS size,
                avg(loss) FILTER (after) - coalesce(avg(loss) FILTER (NOT after), $baseline) AS rise
            FROM rated GROUP BY segment
        ), fallen AS (
            SELECT segment FROM segments QUALIFY rise * size >= max(rise * size) OVER ()
                OR (rise >= $drop / 2 AND rise * size >= max(rise * size) OVER () / 3)
        ), bad AS MATERIALIZED (
            FROM rated WHERE after AND loss > $baseline AND segment IN (FROM fallen)
            ORDER BY loss DESC, time DESC LIMIT 20000
        )
        SELECT exchange_id FROM (
            SELECT *, exchange_id IN (
                SELECT exchange_id FROM texts WHERE kind = 'transcript' AND created_at >= $since - $reach
            ) AS readable FROM bad
        ) QUALIFY readable = max(readable) OVER () AND (
            {not each_user_once}
            OR row_number() OVER (PARTITION BY unit ORDER BY readable DESC, loss DESC, time DESC) = 1
        ) ORDER BY loss DESC, time DESC, exchange_id LIMIT {count}""",
        {
            "since": fall.since,
            "baseline": baseline,
            "drop": abs(fall.current - fall.baseline),
            "reach": source.window_seconds,
        },
    )
    return [exchange_id for (exchange_id,) in found.fetchall()]
