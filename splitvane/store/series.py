"""Each watched metric's observations, on the clock by which the degradation detector takes them.

- Feedback counts when it was given. Bad news often comes later than good, so by the time of its exchange the latest
  hours would never look like the baseline. By the time it was given, the mix is steady.
- A score counts at the time of its exchange, so that a backlog falls into the hours that it came from.
- A metric with `missing` counts as each target's window closes, with what had been reported by then.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitvane.clock import DAY, HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.keys import UNIT_KEY

_LEAST_WINDOW_SECONDS = HOUR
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
        """SQL for `time`, `unit`, `value`, `versions`, `segment` and `exchange_id`."""
        if self.scorer_version:
            found = f"""SELECT started_at AS time, {UNIT_KEY} AS unit, value, versions, segment, exchange_id
                FROM {self.stored} JOIN exchanges ON id = exchange_id
                WHERE scored_at >= {_number(since - DAY)}"""
        elif self.config.missing is None:
            found = f"""SELECT {_GIVEN_AT} AS time, {UNIT_KEY} AS unit, value, versions, segment, exchange_id
                FROM {self.stored}"""
        else:
            found = self._every_target(since, until)
        return f"(FROM ({found}) WHERE time >= {_number(since)} AND time < {_number(until)})"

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
        anchor = "(cardinality(arms) = 0, started_at)"
        in_time = f"given_at <= began_at + {max(self.window_seconds, _LEAST_WINDOW_SECONDS)}"
        return f"""SELECT began_at + {self.window_seconds} AS time, unit, versions, segment, exchange_id,
                if({in_time}, value, {_number(self.config.missing or 0)}) AS value
            FROM (
                SELECT {key} AS key, min(started_at) AS began_at, any_value({UNIT_KEY}) AS unit,
                    arg_min(versions, {anchor}) AS versions, arg_min(segment, {anchor}) AS segment,
                    arg_min(id, {anchor}) AS exchange_id
                FROM exchanges WHERE {eligible} AND started_at < {_number(until)}
                    AND started_at >= {_number(since - self.window_seconds - reach)} GROUP BY ALL
            ) LEFT JOIN (
                SELECT {theirs} AS key, arg_max(value, arrival) AS value, min({_GIVEN_AT}) AS given_at
                FROM {self.stored} WHERE accepted_at >= {_number(since - self.window_seconds)} GROUP BY ALL
            ) USING (key)"""


class Columns(NamedTuple):
    times: NDArray[np.float64]
    units: NDArray[np.uint64]
    values: NDArray[np.float64]
    strata: NDArray[np.int16]
    served: dict[str, NDArray[np.bool_]]
    """For each version, whether it gave the answer."""


def _number(amount: float) -> str:
    return f"'{float(amount)!r}'::DOUBLE"


def _served(version: str) -> str:
    return f"list_contains(versions, {literal(version)})" if version else "(len(versions) = 0)"


def _fetch(db: Connection, query: str) -> list[NDArray[Any]]:
    return [np.asarray(column) for column in db.execute(query).fetchnumpy().values()]


def read(
    db: Connection, source: SeriesSource, since: float, until: float, versions: Sequence[str], segments: Sequence[str]
) -> Columns:
    """In order of time. Ties are shuffled, as a batch of outcomes may list its failures together."""
    stratum = f"coalesce(list_position([{', '.join(map(literal, segments))}], segment), 0)" if segments else "0"
    served = "".join(f", {_served(version)} AS served_{index}" for index, version in enumerate(versions))
    times, units, values, strata, *flags = _fetch(
        db,
        f"""SELECT time, unit, value, {stratum}::SMALLINT AS stratum {served}
        FROM {source.rows(since, until)} ORDER BY time, hash(exchange_id)""",
    )
    return Columns(times, units, values, strata, dict(zip(versions, flags, strict=True)))


def earliest_values(db: Connection, source: SeriesSource, since: float, count: int) -> NDArray[np.float64]:
    """Of feedback."""
    given = f"{source.stored} WHERE {_GIVEN_AT} >= {_number(since)}"
    (values,) = _fetch(db, f"SELECT value FROM {given} ORDER BY {_GIVEN_AT}, arrival LIMIT {count}")
    return values


def census(db: Connection, source: SeriesSource, before: float) -> int:
    """A count that changes with the source's history before this time."""
    if source.scorer_version:
        later = f"SELECT count(*) FROM {source.rows(before, math.inf)}"
        return int(scalar(db, f"SELECT count(*) - ({later}) FROM {source.stored}"))
    given = int(scalar(db, f"SELECT count(*) FROM {source.stored} WHERE {_GIVEN_AT} < ?", [before]))
    if source.config.missing is None:
        return given
    return given + int(scalar(db, "SELECT count(*) FROM exchanges WHERE started_at < ?", [before]))


def worst(
    db: Connection, source: SeriesSource, since: float, until: float, version: str, segment: str | None
) -> list[str]:
    """The exchanges with the worst values, latest first, and each from another user."""
    order = f"value {'ASC' if source.config.better == 'higher' else 'DESC'}, time DESC, exchange_id"
    found = db.execute(
        f"""SELECT exchange_id FROM (
            FROM {source.rows(since, until)} WHERE {_served(version)} AND ($1 IS NULL OR segment = $1)
            ORDER BY {order} LIMIT 1000
        ) QUALIFY row_number() OVER (PARTITION BY unit ORDER BY {order}) = 1 ORDER BY {order} LIMIT 5""",
        [segment],
    )
    return [exchange_id for (exchange_id,) in found.fetchall()]


def with_values(db: Connection, scorer_versions: Mapping[str, str]) -> dict[str, str | None]:
    """Every metric that has a value, with the version of its scorer where it has one."""
    given = db.execute("SELECT DISTINCT metric, NULL FROM outcomes").fetchall()
    scored = db.execute("SELECT DISTINCT scorer, version, metric FROM scores WHERE value IS NOT NULL").fetchall()
    return dict(given) | {
        metric: version for scorer, version, metric in scored if scorer_versions.get(scorer) == version
    }


def latest_of_first(db: Connection, count: int) -> float:
    """The latest time among the first so many exchanges to be stored."""
    return float(scalar(db, "SELECT coalesce(max(started_at), 0) FROM exchanges WHERE rowid < ?", [count]))


class Extent(NamedTuple):
    first_at: float
    last_at: float
    as_it_came: bool
    """Whether the last day of traffic holds a request that no arm changed."""


def extent(db: Connection) -> Extent:
    query = "SELECT count(*), coalesce(min(started_at), 0), coalesce(max(started_at), 0) FROM exchanges"
    count, first_at, last_at = db.execute(query).fetchall()[0]
    unchanged = scalar(
        db, "SELECT true FROM exchanges WHERE started_at >= ? AND len(versions) = 0 LIMIT 1", [last_at - DAY]
    )
    return Extent(first_at, last_at, bool(unchanged) or not count)
