"""Per-user counts and sums of every metric in one run: all that the analysis needs from the store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitvane.analysis.metrics import RATE
from splitvane.clock import HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.records import Result
from splitvane.store import changes
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.scores import current

MAX_EXPLORATORY_SEGMENTS = 12

Column = NDArray[np.float64]
Place = tuple[str, str | None]
"""An arm and a segment, or None for all traffic."""

GAVE_UP_WAITING = "result = 'cancelled' AND (first_token_seconds IS NULL OR coalesce(idle_seconds, 0) >= 1)"
"""The caller left before the first token, or a second or more into a silence. Stopping a flowing stream is not that."""

MEASURED_SQL = {
    "errors": ("(result = 'upstream_error')::INT", "exchanges"),
    "gave_up_waiting": (f"({GAVE_UP_WAITING})::INT", "exchanges"),
    "cancelled": ("(result = 'cancelled')::INT", "exchanges"),
    "latency_seconds": ("latency_seconds", "ok"),
    "first_token_seconds": ("first_token_seconds", "ok"),
    "input_tokens": ("input_tokens", "ok"),
    "output_tokens": ("output_tokens", "ok"),
    "cost_usd": ("cost_usd", "ok"),
    "answer_chars": ("CASE WHEN final THEN answer_chars END", "answers"),
    "calls_per_task": ("1", "exchanges"),
}
"""For each of `metrics.MEASURED`: its value on an exchange, and the column of `units` that counts those due one."""


class UnitSums(NamedTuple):
    """One metric, with an entry for each unit, or for each user."""

    counts: Column
    sums: Column
    targets: Column
    unscored: Column


class UserSums(NamedTuple):
    """One metric in one arm, with an entry for each user."""

    arm: str
    segment: str | None
    """None for all traffic."""
    tally: UnitSums


class DelayCount(NamedTuple):
    arm: str
    high: bool
    """Whether the values are in the upper half of their range."""
    seconds: float
    values: int


@dataclass(frozen=True)
class Scope:
    run: str
    arms: Sequence[str]
    started_at: float
    closed_at: float | None
    declared_segments: Sequence[str]


class RunAggregates:
    """Works in temporary tables of one connection. A unit is one user in one segment, or in none.

    Calls that name no task make one task for each final answer, and one more if the last of them led to none. That
    counts a user's concurrent tasks rightly, with no need to know which step belongs to which.
    """

    def __init__(self, db: Connection, scope: Scope) -> None:
        self._db, self._scope = db, scope
        self._in_run = f"runs[{literal(scope.run)}] IS NOT NULL"
        self.segments = list(scope.declared_segments)
        self.segments += [name for name in self._busiest_segments() if name not in self.segments]
        self._segment = _position("segment", self.segments)
        self._arm = _position(f"runs[{literal(scope.run)}]", scope.arms)
        measured = ", ".join(
            f"count({value})::INT AS n_{name}, sum(({value})::DOUBLE) AS sum_{name}"
            for name, (value, _) in MEASURED_SQL.items()
        )
        # A count with a FILTER is markedly slower than one of what is not null.
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE units AS
            SELECT user_key, {self._segment} AS segment, {self._arm} AS arm, min(started_at) AS entered_at,
                count(*)::INT AS exchanges, count(nullif(result = 'ok', false))::INT AS ok,
                count(nullif(final, false))::INT AS answers,
                count(nullif(final AND task IS NULL, false))::INT AS unnamed,
                nullif(max(if(task IS NULL, started_at, NULL)), max(if(final AND task IS NULL, started_at, NULL)))
                    AS unfinished_at,
                sum(started_at - {scope.started_at}) AS seconds_in, {measured}
            FROM exchanges WHERE {self._in_run} GROUP BY ALL"""
        )
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE tasks AS
            SELECT task_key, any_value(user_key) AS user_key, arg_min({self._segment}, started_at) AS segment,
                any_value({self._arm}) AS arm, min(started_at) AS started_at, max(started_at) AS ended_at
            FROM exchanges WHERE {self._in_run} AND task IS NOT NULL GROUP BY task_key"""
        )
        self._user_keys, self._unit_user, self._rows = self._index()
        self._none = np.zeros(len(self._unit_user))
        named = self._by_unit("FROM tasks", "count(*)")[0]
        self._tasks = named + self._column("unnamed + (unfinished_at IS NOT NULL)::INT")

    def _index(self) -> tuple[NDArray[np.uint64], NDArray[np.intp], dict[Place, NDArray[np.int32]]]:
        """The users' keys in order, each unit's user, and the users of each arm and the units of each segment."""
        found = self._db.execute("SELECT user_key, segment, arm FROM units").fetchnumpy()
        keys, segments, arms = map(np.asarray, found.values())
        user_keys, first, unit_user = np.unique(keys, return_index=True, return_inverse=True)
        rows: dict[Place, NDArray[np.int32]] = {}
        for index, name in enumerate(self._scope.arms):
            rows[name, None] = np.flatnonzero(arms[first] == index).astype(np.int32)
            for position, segment in enumerate(self.segments):
                rows[name, segment] = np.flatnonzero((arms == index) & (segments == position)).astype(np.int32)
        return user_keys, unit_user, rows

    @property
    def first_at(self) -> float | None:
        """When the first user entered the run. A replica whose clock is behind cannot make that before its start."""
        first_at: float | None = scalar(self._db, "SELECT min(entered_at) FROM units")
        return None if first_at is None else max(first_at, self._scope.started_at)

    @property
    def seconds_in(self) -> float:
        """The sum over exchanges of the time from the run's start to theirs."""
        return float(self._column("seconds_in").sum())

    def tasks(self) -> dict[Place, Column]:
        """How many each user has, in the order of every `UserSums`."""
        groups = self._split(UnitSums(self._tasks, self._none, self._none, self._none))
        return {(arm, segment): tally.counts for arm, segment, tally in groups}

    def sizes(self) -> dict[Place, tuple[int, int]]:
        """Users and exchanges."""
        by_unit = self._column("exchanges")
        by_user = np.bincount(self._unit_user, by_unit)
        return {
            (arm, segment): (len(rows), int((by_user if segment is None else by_unit)[rows].sum()))
            for (arm, segment), rows in self._rows.items()
        }

    def _busiest_segments(self) -> list[str]:
        found = self._db.execute(
            f"""SELECT segment FROM exchanges WHERE {self._in_run} AND segment IS NOT NULL
            GROUP BY segment ORDER BY count(*) DESC, segment LIMIT {MAX_EXPLORATORY_SEGMENTS}"""
        )
        return [name for (name,) in found.fetchall()]

    def _column(self, expression: str) -> Column:
        found = self._db.execute(f"SELECT coalesce({expression}, 0)::DOUBLE AS value FROM units").fetchnumpy()
        return np.asarray(found["value"], np.float64)

    def _by_unit(self, source: str, *aggregates: str) -> list[Column]:
        """Aggregates of rows that have a `user_key` and a `segment`, in the order of the units."""
        named = ", ".join(f"coalesce({each}, 0)::DOUBLE AS a{index}" for index, each in enumerate(aggregates))
        found = self._db.execute(
            f"""SELECT units.rowid - (SELECT min(rowid) FROM units) AS unit, totals.* EXCLUDE (user_key, segment)
            FROM (SELECT user_key, segment, {named} FROM ({source}) GROUP BY user_key, segment) totals
            JOIN units USING (user_key, segment)"""
        ).fetchnumpy()
        units = np.asarray(found.pop("unit"))
        return [_added_up(units, np.asarray(found.pop(name)), len(self._none)) for name in list(found)]

    def measured(self) -> Iterator[tuple[str, Iterator[UserSums]]]:
        for name, (_, targets) in MEASURED_SQL.items():
            columns = map(self._column, (f"n_{name}", f"sum_{name}", targets))
            yield name, self._split(UnitSums._make((*columns, self._none)))

    def scores(self, versions: Mapping[str, str]) -> Iterator[tuple[str, Iterator[UserSums]]]:
        """Each scorer's metric and parts, at these versions."""
        if not versions:
            return
        self._db.execute(
            f"""CREATE OR REPLACE TEMP TABLE scored AS
            SELECT user_key, {self._segment} AS segment, metric, value, exchange_id, task_key, started_at
            FROM scores JOIN exchanges ON id = exchange_id WHERE {current(versions)} AND {self._in_run}"""
        )
        parts = {name for (name,) in self._db.execute("SELECT DISTINCT metric FROM scored").fetchall()}
        for name in sorted(parts | versions.keys()):
            counts, sums, tried = self._by_unit(
                f"FROM scored WHERE metric = {literal(name)}", "count(value)", "sum(value)", "count(*)"
            )
            yield name, self._split(UnitSums(counts, sums, tried, tried - counts))

    def _values(self, name: str, metric: MetricConfig) -> str:
        """A query for a metric's values on the run's exchanges and tasks, with when their targets began and ended."""
        mine = f"(FROM outcomes WHERE metric = {literal(name)})"
        on_exchanges = f"FROM {mine} WHERE level = 'exchange' AND {self._in_run}"
        if metric.per == "task":
            # What was said of a step yields to what was said of the answer that it led to.
            unnamed = f"FROM exchanges WHERE {self._in_run} AND task IS NULL"
            valued = f"IN (SELECT exchange_id {on_exchanges})"
            on_exchanges += f""" AND exchange_id NOT IN (
                SELECT step.id FROM ({unnamed} AND result = 'ok' AND NOT final AND id {valued}) step
                ASOF JOIN ({unnamed} AND final) answer
                    ON step.user_key = answer.user_key AND step.started_at <= answer.started_at
                WHERE answer.id {valued})"""
        # A task id may be used again in a later run, which must not inherit its outcome.
        return f"""SELECT user_key, {self._segment} AS segment, {self._arm} AS arm, value, accepted_at, started_at,
                started_at AS ended_at, exchange_id, NULL AS task_key {on_exchanges}
            UNION ALL SELECT t.user_key, t.segment, arm, value, accepted_at, t.started_at, ended_at, NULL, task_key
                FROM {mine} JOIN tasks t USING (task_key)
                WHERE level = 'task' AND accepted_at >= {self._scope.started_at}"""

    def delays(self, name: str, metric: MetricConfig) -> list[DelayCount]:
        """How long after its target each value came, rounded up by at most 9%. The quickest come first."""
        found = self._db.execute(
            f"""SELECT arm, value > {sum(metric.range or RATE) / 2} AS high,
                60 * 2 ** (ceil(8 * log2(greatest((accepted_at - ended_at) / 60, 1))) / 8) AS seconds, count(*)
            FROM ({self._values(name, metric)}) WHERE arm >= 0 GROUP BY ALL ORDER BY seconds"""
        )
        return [DelayCount(self._scope.arms[arm], *rest) for arm, *rest in found.fetchall()]

    def feedback(self, name: str, metric: MetricConfig, now: float, ended_by: float | None) -> Iterator[UserSums]:
        """Of the targets that had ended by then, and that are past the metric's own window."""
        due = _due(metric, now, ended_by)
        counts, sums = self._by_unit(f"FROM ({self._values(name, metric)}) WHERE {due}", "count(*)", "sum(value)")
        of_users = self._user_feedback(name, metric, now)
        for group in self._split(UnitSums(counts, sums, self._targets(metric, due), self._none), of_users):
            counts, sums, targets, unscored = group.tally
            if metric.missing is not None:
                counts, sums = targets, sums + metric.missing * (targets - counts)
            yield group._replace(tally=UnitSums(counts, sums, targets, unscored))

    def _targets(self, metric: MetricConfig, due: str) -> Column:
        if metric.per == "user":
            return self._none
        targets = self._column("answers") if metric.per == "exchange" else self._tasks
        if due == "true":
            return targets
        every = f"""SELECT user_key, {self._segment} AS segment, started_at, started_at AS ended_at
            FROM exchanges WHERE {self._in_run} AND final"""
        if metric.per == "task":
            every += """ AND task IS NULL UNION ALL SELECT user_key, segment, started_at, ended_at FROM tasks
                UNION ALL SELECT user_key, segment, unfinished_at, unfinished_at FROM units"""
        return targets - self._by_unit(f"FROM ({every}) WHERE NOT ({due})", "count(*)")[0]

    def scores_beside(
        self, scorer: str, name: str, metric: MetricConfig, now: float, ended_by: float | None
    ) -> Iterator[Iterator[UserSums]]:
        """After `scores`: a scorer's results on the answers that have a value of this metric, and then on all."""
        due = _due(metric, now, ended_by)
        valued = f"FROM ({self._values(name, metric)}) WHERE {due}"
        own = f"""(SELECT *, started_at AS ended_at, exchange_id IN (SELECT exchange_id {valued})
                OR task_key IN (SELECT task_key {valued}) AS has_value FROM scored WHERE metric = {literal(scorer)})"""
        with_value = ("count(if(has_value, value, NULL))", "sum(if(has_value, value, NULL))")
        columns = self._by_unit(f"FROM {own} WHERE {due}", *with_value, "count(value)", "sum(value)")
        for counts, sums in (columns[:2], columns[2:]):
            yield self._split(UnitSums(counts, sums, counts, self._none))

    def returning(
        self, name: str, metric: MetricConfig | None, now: float, ended_by: float | None, after_seconds: float
    ) -> Iterator[UserSums]:
        """The values on what came so long after its user entered. With no `metric`, a score's, after `scores`."""
        given = f"FROM scored WHERE metric = {literal(name)}"
        if metric:
            given = f"FROM ({self._values(name, metric)}) WHERE {_due(metric, now, ended_by)}"
        counts, sums = self._by_unit(
            f"""FROM ({given}) JOIN (SELECT user_key, min(entered_at) AS entered_at FROM units GROUP BY user_key)
            USING (user_key) WHERE started_at >= entered_at + {after_seconds}""",
            "count(value)",
            "sum(value)",
        )
        return self._split(UnitSums(counts, sums, counts, self._none))

    def history(self, earlier: str) -> Iterator[UserSums]:
        """Each user's share of what `earlier_values` gives."""
        found = self._db.execute(
            f"""SELECT user_key, count(*)::DOUBLE AS count, sum(value) AS total FROM ({earlier})
            WHERE user_key IN (SELECT user_key FROM units) GROUP BY user_key"""
        )
        keys, *columns = map(np.asarray, found.fetchnumpy().values())
        users, size = np.searchsorted(self._user_keys, keys), len(self._user_keys)
        counts, sums = (_added_up(users, column, size) for column in columns)
        return self._split(UnitSums(*[self._none] * 4), UnitSums(counts, sums, counts, np.zeros(size)))

    def _user_feedback(self, name: str, metric: MetricConfig, now: float) -> UnitSums | None:
        """By user: the last word on each as a whole, from their entry until the run closed.

        After that everyone gets one arm, so what they say no longer tells the arms apart.
        """
        closed_at = self._scope.closed_at
        found = self._db.execute(
            """SELECT user_key, observed_at, value FROM feedback
            WHERE metric = $1 AND level = 'user' AND has_value AND ($2 IS NULL OR observed_at <= $2)
            QUALIFY row_number() OVER (PARTITION BY user_key ORDER BY observed_at DESC, arrival DESC) = 1
                AND value IS NOT NULL""",
            [name, closed_at],
        )
        keys, observed_at, values = map(np.asarray, found.fetchnumpy().values())
        users = len(self._user_keys)
        if not users or (not len(keys) and metric.per != "user"):
            return None
        entered_at = np.full(users, np.inf)
        np.minimum.at(entered_at, self._unit_user, self._column("entered_at"))
        due = entered_at <= (np.inf if metric.missing is None else (closed_at or now) - metric.window_hours * HOUR)
        user = np.searchsorted(self._user_keys, keys).clip(max=users - 1)
        counted = (self._user_keys[user] == keys) & (observed_at >= entered_at[user]) & due[user]
        counts, sums, none = np.zeros((3, users))
        counts[user[counted]], sums[user[counted]] = 1, values[counted]
        return UnitSums(counts, sums, np.where(due, float(metric.per == "user"), 0.0), none)

    def _split(self, by_unit: UnitSums, by_user: UnitSums | None = None) -> Iterator[UserSums]:
        """A tally for each arm, in all and in each segment. What is known of a whole user counts in each of theirs."""
        totals = [_added_up(self._unit_user, column, len(self._user_keys)) for column in by_unit]
        for (arm, segment), rows in self._rows.items():
            columns = [column[rows] for column in (totals if segment is None else by_unit)]
            if by_user:
                users = rows if segment is None else self._unit_user[rows]
                columns = [column + extra[users] for column, extra in zip(columns, by_user, strict=True)]
            counts, sums, targets, unscored = columns
            # Feedback may address something that was not counted as a target, such as a reply that failed.
            yield UserSums(arm, segment, UnitSums(counts, sums, np.maximum(targets, counts + unscored), unscored))

    def in_unit_interval(self, name: str) -> bool:
        """Whether all the feedback on a metric in this run lies in 0..1."""
        query = f"""SELECT count(*) FROM outcomes WHERE metric = ? AND value NOT BETWEEN 0 AND 1
            AND {self._in_run} AND accepted_at >= {self._scope.started_at}"""
        return not scalar(self._db, query, [name])


def _due(metric: MetricConfig, now: float, ended_by: float | None) -> str:
    """SQL for whether a target is old enough to count."""
    conditions = [] if metric.missing is None else [f"started_at <= {now - metric.window_hours * HOUR}"]
    return " AND ".join(conditions + ([] if ended_by is None else [f"ended_at <= {ended_by}"])) or "true"


def earlier_values(metric: str, versions: Mapping[str, str] | None, since: float, until: float) -> str:
    """A query for each `user_key` and `value` of a metric in this time. `versions` is None for feedback."""
    then = f"metric = {literal(metric)} AND value IS NOT NULL AND started_at >= {since} AND started_at < {until}"
    if versions is None:
        return f"SELECT user_key, value FROM outcomes WHERE {then} AND accepted_at < {until}"
    return f"SELECT user_key, value FROM scores JOIN exchanges ON id = exchange_id WHERE {then} AND {current(versions)}"


def mean_value(db: Connection, values: str) -> float | None:
    mean: float | None = scalar(db, f"SELECT avg(value) FROM ({values})")
    return mean


def outside(db: Connection, experiment: str, scope: Scope) -> dict[str, int]:
    """Exchanges that the experiment matched since the run began and that enter no comparison, by cause."""
    found = db.execute(
        """SELECT if(user_id IS NULL, 'no_user', 'not_enrolled_pinned_or_held'), count(*) FROM exchanges
        WHERE started_at >= ? AND runs[?] IS NULL AND arms[?] IS NOT NULL GROUP BY ALL""",
        [scope.started_at, scope.run, experiment],
    )
    return dict(found.fetchall())


def _added_up(places: NDArray[np.intp], values: Column, size: int) -> Column:
    # With no values at all, bincount gives integers.
    return np.bincount(places, values, size).astype(np.float64, copy=False)


def _position(expression: str, names: Sequence[str]) -> str:
    """SQL for the index of a name among these, or -1."""
    cases = " ".join(f"WHEN {literal(name)} THEN {index}" for index, name in enumerate(names))
    return f"(CASE {expression} {cases} ELSE -1 END)::SMALLINT" if names else "(-1)::SMALLINT"


def exchanges_since(db: Connection, start: float) -> int:
    return int(scalar(db, "SELECT count(*) FROM exchanges WHERE started_at >= ?", [start]))


def sizes(db: Connection) -> int:
    return changes.latest(db)


def exchange_count(db: Connection) -> int:
    return int(scalar(db, "SELECT count(*) FROM exchanges"))


class Recent(NamedTuple):
    result: Result
    status: int | None
    has_user: bool
    arms: dict[str, str]
    unapplied: dict[str, str] | None


def recent(db: Connection, stored: int, count: int) -> list[Recent]:
    """The last few of the `stored` exchanges, newest first."""
    query = """SELECT result, status, user_id IS NOT NULL, arms, unapplied FROM exchanges
        WHERE rowid >= ? ORDER BY rowid DESC LIMIT ?"""
    return [Recent(*row) for row in db.execute(query, [stored - count, count]).fetchall()]
