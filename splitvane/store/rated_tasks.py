"""The latest tasks that have a value of a metric, with their comments and scores, for `explain`."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from splitvane.clock import DAY, HOUR
from splitvane.store import texts
from splitvane.store.database import Connection, scalar
from splitvane.store.keys import UNIT_KEY
from splitvane.store.scores import current
from splitvane.store.series import number
from splitvane.store.user_rows import MEASURED_SQL
from splitvane.transcript import UNREADABLE, unpack

RowSource = Callable[[float, float], str]
"""SQL for the values between two times, as `SeriesSource.rows` gives it."""

_REACHES = (HOUR, 8 * HOUR, 3 * DAY, 24 * DAY, math.inf)
"""A busy store fills the sample from its last hours, which spares reading the rest."""
_CANDIDATES = 10
"""Times the sample's size. Where only some transcripts are kept, the tasks that have one are taken first."""
_MOST_OF_ONE_USER = 100


class RatedTask(NamedTuple):
    exchange_id: str
    """Its last exchange that has a value."""
    unit: int
    task_key: int
    is_named: bool
    value: float
    segment: str | None
    model: str | None
    release: str | None
    result: str
    answer_chars: int | None


def measured_rows(metric: str, *, summed: bool) -> RowSource:
    """A measured metric for each task: the sum over its calls, or their mean."""

    def rows(since: float, until: float) -> str:
        return f"""(FROM (
            SELECT max(started_at) AS time, any_value({UNIT_KEY}) AS unit, arg_max(id, started_at) AS exchange_id,
                {"sum" if summed else "avg"}(({MEASURED_SQL[metric][0]})::DOUBLE) AS value,
                arg_max(runs, started_at) AS runs, arg_max(versions, started_at) AS versions
            FROM exchanges WHERE started_at >= {number(since - HOUR)} AND (task IS NOT NULL OR final OR result <> 'ok')
            GROUP BY task_key
        ) WHERE value IS NOT NULL AND time >= {number(since)} AND time < {number(until)})"""

    return rows


def latest(db: Connection, rows: RowSource, condition: str, since: float, until: float, count: int) -> list[RatedTask]:
    """Up to `count` tasks between these times whose rows meet the condition, newest first."""
    end = min(until, scalar(db, "SELECT coalesce(max(started_at), 0) FROM exchanges"))
    for reach in _REACHES:
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE rated AS
            SELECT time, unit, exchange_id, value FROM {rows(max(since, end - reach), until)} WHERE {condition}
            ORDER BY time DESC, exchange_id LIMIT {_CANDIDATES * count}"""
        )
        found = db.execute(
            f"""SELECT arg_max(id, time), any_value(unit) AS owner, task_key, bool_or(task IS NOT NULL), avg(value),
                {", ".join(f"arg_max_null({name}, time)" for name in RatedTask._fields[5:])}
            FROM rated JOIN exchanges ON id = exchange_id GROUP BY task_key
            QUALIFY row_number() OVER (PARTITION BY owner ORDER BY max(time) DESC) <= {_MOST_OF_ONE_USER}
            ORDER BY arg_max(had_transcript, time) DESC, max(time) DESC, task_key LIMIT {count}"""
        ).fetchall()
        if end - reach <= since or scalar(db, "SELECT count(*) FROM rated") >= _CANDIDATES * count:
            break
    return [RatedTask(*row) for row in found]


def comments(db: Connection, tasks: Sequence[RatedTask]) -> dict[int, str]:
    """By task, all of them as one text."""
    found = defaultdict[int, list[str]](list)
    for task_key, body in db.execute(
        """SELECT task_key, body FROM (
            SELECT arrival, task_key FROM feedback
            WHERE has_comment AND task_key IN (SELECT unnest(from_json(?, '["UBIGINT"]')))
        ) JOIN observations USING (arrival) JOIN texts ON kind = 'comment' AND ref = id ORDER BY arrival""",
        [msgspec.json.encode([task.task_key for task in tasks]).decode()],
    ).fetchall():
        with suppress(*UNREADABLE):
            found[task_key].append(msgspec.json.decode(unpack(body)))
    return {task_key: " ".join(each) for task_key, each in found.items()}


def score_details(db: Connection, ids: Sequence[str], versions: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """By exchange and then by scorer, for each answer that was scored: the `Score` as JSON, or none if it was plain."""
    found, mine = defaultdict[str, dict[str, Any]](dict), texts.one_of("exchange_id", ids)
    for exchange_id, scorer, body in db.execute(
        f"""SELECT s.exchange_id, scorer, body
        FROM (FROM scores WHERE {mine} AND metric = scorer AND value IS NOT NULL AND {current(versions)}) s
        LEFT JOIN (FROM texts WHERE {mine} AND kind = 'score') t
            ON t.exchange_id = s.exchange_id AND ref = scorer || ':' || version
        WHERE body IS NOT NULL OR severity IS NULL"""
    ).fetchall():
        with suppress(*UNREADABLE):
            found[exchange_id][scorer] = msgspec.json.decode(unpack(body)) if body else {}
    return found


def erasures(db: Connection) -> int:
    """A count that grows whenever a user is forgotten."""
    return int(scalar(db, "SELECT count(*) FROM forgotten"))
