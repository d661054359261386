"""How long traffic, or one kind of feedback, has been silent, and how busy the same hours usually are."""

import statistics
from typing import NamedTuple

from splitvane.clock import DAY
from splitvane.store.database import Connection, literal, scalar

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
