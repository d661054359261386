"""Scorers' final results: storing them, reading them back and counting them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitvane.store.database import Connection, insert
from splitvane.store.texts import one_of


class Row(NamedTuple):
    exchange_id: str
    scorer: str
    version: str
    metric: str
    value: float | None
    reason: str | None
    failed: bool
    severity: str | None
    scored_at: float


def _current(versions: Mapping[str, str]) -> str:
    return " OR ".join(f"({one_of('scorer', [name])} AND {one_of('version', [versions[name]])})" for name in versions)


def add(db: Connection, new: Sequence[Row]) -> None:
    insert(db, "scores", [row._asdict() for row in new])


def of_exchanges(db: Connection, exchange_ids: Sequence[str], versions: Mapping[str, str]) -> list[Row]:
    which = f"{one_of('exchange_id', exchange_ids)} AND ({_current(versions)})"
    return [Row(*row) for row in db.execute(f"SELECT {', '.join(Row._fields)} FROM scores WHERE {which}").fetchall()]


def tally(db: Connection, versions: Mapping[str, str]) -> dict[str, dict[str | None, int]]:
    """For each scorer, how many exchanges went unscored for each reason. Under None, how many were scored."""
    counts = defaultdict[str, dict[str | None, int]](dict)
    if versions:
        query = (
            f"SELECT scorer, reason, count(*) FROM scores WHERE metric = scorer AND ({_current(versions)}) GROUP BY ALL"
        )
        for scorer, reason, count in db.execute(query).fetchall():
            counts[scorer][reason] = count
    return counts


def stamp(db: Connection) -> object:
    """A cheap value that changes when the results do."""
    return db.execute("SELECT count(*), count(value), max(scored_at) FROM scores").fetchone()
