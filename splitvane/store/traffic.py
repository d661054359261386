"""Counts of exchanges that need no user's rows: in all, outside a run, and by segment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from splitvane.records import Result
from splitvane.store.changes import signed
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.scores import current

SEEN = "seen"
OUTSIDE_CAUSES = {"no_user": "user_id IS NULL", "not_enrolled_pinned_or_held": "user_id IS NOT NULL"}


class RunStart(NamedTuple):
    run: str
    experiment: str
    started_at: float


def since_start(db: Connection, runs: Sequence[RunStart], since: int | None) -> dict[str, Counter[str]]:
    """By run, in all or after a revision: the exchanges `SEEN`, and by cause those that matched and are in no arm."""
    starts = ", ".join(f"({literal(run)}, {literal(name)}, {start!r}::DOUBLE)" for run, name, start in runs)
    recent = f"(FROM {signed('exchanges', since)} WHERE started_at >= {min(each.started_at for each in runs)!r})"
    cause = " ".join(f"WHEN {condition} THEN '{name}'" for name, condition in OUTSIDE_CAUSES.items())
    # Most exchanges are in every run, which is far quicker to see than whether they are in each.
    outside = db.execute(
        f"""WITH starts(run, experiment, start) AS (VALUES {starts})
        SELECT run, CASE {cause} END, sum(sign) FROM (
            SELECT started_at, user_id, sign, runs, unnest(map_keys(arms)) AS experiment FROM {recent}
            WHERE map_keys(runs) <> [{", ".join(literal(each.run) for each in runs)}]
        ) JOIN starts USING (experiment) WHERE started_at >= start AND runs[run] IS NULL GROUP BY ALL"""
    ).fetchall()
    sums = ", ".join(f"coalesce(sum(if(started_at >= {each.started_at!r}, sign, 0)), 0)" for each in runs)
    seen = db.execute(f"SELECT {sums} FROM {recent}").fetchall()[0]
    counts = {each.run: Counter({SEEN: count}) for each, count in zip(runs, seen, strict=True)}
    for run, kind, count in outside:
        counts[run][kind] = count
    return counts


def all_segments(db: Connection, most: int) -> list[str] | None:
    """None where there are more."""
    found = db.execute(f"SELECT DISTINCT segment FROM exchanges WHERE segment IS NOT NULL LIMIT {most + 1}").fetchall()
    return [name for (name,) in found] if len(found) <= most else None


def busiest_segments(db: Connection, runs: Sequence[str], most: int, since: int | None = None) -> dict[str, list[str]]:
    """By run, of all its exchanges or of those that have come after a revision."""
    found = db.execute(
        f"""SELECT run, segment FROM (
            SELECT unnest(map_keys(runs)) AS run, segment FROM {signed("exchanges", since)}
            WHERE segment IS NOT NULL AND sign > 0
        ) GROUP BY run, segment HAVING list_contains(?, run)
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY count(*) DESC, segment) <= ?
        ORDER BY count(*) DESC, segment""",
        [runs, most],
    ).fetchall()
    return {run: [segment for theirs, segment in found if theirs == run] for run in runs}


def first_at(db: Connection, run: str) -> float | None:
    found: float | None = scalar(db, "SELECT min(started_at) FROM exchanges WHERE runs[?] IS NOT NULL", [run])
    return found


def is_rate(db: Connection, run: RunStart, metric: str) -> bool:
    """Whether all the feedback on a metric in a run lies in 0..1."""
    query = """SELECT count(*) FROM outcomes
        WHERE metric = ? AND value NOT BETWEEN 0 AND 1 AND runs[?] IS NOT NULL AND accepted_at >= ?"""
    return not scalar(db, query, [metric, run.run, run.started_at])


def mean_value(
    db: Connection, metric: str, versions: Mapping[str, str] | None, since: float, until: float
) -> float | None:
    """Of a metric over all traffic in this time. `versions` is None for feedback."""
    then = f"metric = {literal(metric)} AND started_at >= {since} AND started_at < {until}"
    source = f"outcomes WHERE accepted_at < {until}"
    if versions is not None:
        source = f"scores JOIN exchanges ON id = exchange_id WHERE {current(versions)}"
    mean: float | None = scalar(db, f"SELECT avg(value) FROM {source} AND {then}")
    return mean


def exchanges_since(db: Connection, start: float) -> int:
    return int(scalar(db, "SELECT count(*) FROM exchanges WHERE started_at >= ?", [start]))


def exchange_count(db: Connection) -> int:
    return int(scalar(db, "SELECT count(*) FROM exchanges"))


class Recent(NamedTuple):
    result: Result
    status: int | None
    has_user: bool
    experiments: list[str]
    unapplied: dict[str, str] | None


def recent(db: Connection, stored: int, count: int) -> list[Recent]:
    """The last few of the `stored` exchanges, newest first."""
    numbers = f"SELECT rowid FROM exchanges WHERE rowid >= {stored - count} ORDER BY rowid DESC LIMIT {count}"
    # DuckDB is slow to turn lists and maps into Python's, and quick to write JSON.
    row = "json_array(result, status, user_id IS NOT NULL, map_keys(arms), unapplied)"
    found = db.execute(f"SELECT {row} FROM exchanges WHERE rowid IN ({numbers}) ORDER BY rowid DESC").fetchall()
    return [Recent(*msgspec.json.decode(each)) for (each,) in found]
