"""Trouble that raises no error: traffic or feedback that has gone silent, and calls that their callers gave up on."""

import statistics
from typing import NamedTuple

from splitvane.clock import DAY, HOUR
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.keys import UNIT_KEY
from splitvane.store.user_rows import GAVE_UP_WAITING

_LEAST_CALLS = 30
_WEEK = 7 * DAY


class TrafficGap(NamedTuple):
    since: float
    usual_minutes: float
    """How many of the same minutes saw any, on earlier days."""


def traffic_gap(db: Connection, metric: str | None, now: float, least_seconds: float) -> TrafficGap | None:
    """Of exchanges, or of feedback on `metric`. None while it flows, and until there is a day to compare with."""
    times = (
        f"(SELECT accepted_at AS time FROM observations WHERE metric = {literal(metric)})"
        if metric
        else "(SELECT started_at AS time FROM exchanges)"
    )
    if scalar(db, f"SELECT true FROM {times} WHERE time > ? LIMIT 1", [now - least_seconds]):
        return None
    first, last = db.execute(f"SELECT min(time), max(time) FROM {times}").fetchall()[0]
    if first is None or last - first < DAY:
        return None

    def busy_minutes(back: float, longest: float) -> int:
        span = [last - back, last - back + min(now - last, longest)]
        return int(
            scalar(db, f"SELECT count(DISTINCT floor(time / 60)) FROM {times} WHERE time > ? AND time < ?", span)
        )

    days = min(7, int((last - first) / DAY))
    usual = statistics.median(busy_minutes(back * DAY, DAY) for back in range(1, days + 1))
    # A weekend is quiet only by the measure of the last one.
    return TrafficGap(last, min(usual, busy_minutes(_WEEK, _WEEK)) if days == 7 else usual)


class AbandonedCalls(NamedTuple):
    """How many of the latest calls their callers gave up on."""

    calls: int
    share: float
    users: int
    usual_share: float
    """In the day before them."""


def abandoned_calls(db: Connection, now: float, least_share: float) -> AbandonedCalls:
    """Of the calls that ended in the last ten minutes, or of the last 30 in a day where that is fewer.

    The usual share takes a longer read, so it is left at 0 unless `least_share` is reached.
    """
    for reach in (HOUR, DAY):
        count, share, users, since = db.execute(
            f"""SELECT count(*), coalesce(avg(gave_up::INT), 0), count(DISTINCT unit) FILTER (gave_up), min(ended_at)
            FROM (
                SELECT ({GAVE_UP_WAITING}) AS gave_up, {UNIT_KEY} AS unit,
                    started_at + coalesce(latency_seconds, 0) AS ended_at
                FROM exchanges WHERE started_at >= $now - $reach
                QUALIFY ended_at >= $now - 600 OR row_number() OVER (ORDER BY ended_at DESC) <= {_LEAST_CALLS}
            )""",
            {"now": now, "reach": reach},
        ).fetchall()[0]
        if count >= _LEAST_CALLS:
            break
    earlier = f"""SELECT avg(({GAVE_UP_WAITING})::INT) FROM exchanges WHERE started_at >= $1 - {DAY}
        AND started_at + coalesce(latency_seconds, 0) < $1 HAVING count(*) >= {_LEAST_CALLS}"""
    return AbandonedCalls(count, share, users, (share >= least_share and scalar(db, earlier, [since])) or 0.0)
