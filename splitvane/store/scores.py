"""Scorers' final results: storing them, reading them back and counting them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitvane.store.database import Connection, columns_of, insert, literal
from splitvane.store.texts import one_of


class ScoreRow(NamedTuple):
    exchange_id: str
    scorer: str
    version: str
    metric: str
    value: float | None
    reason: str | None
    failed: bool
    severity: str | None
    scored_at: float


def current(versions: Mapping[str, str]) -> str:
    """A condition that holds for the results of each scorer's version here."""
    each = (f"scorer = {literal(name)} AND version = {literal(version)}" for name, version in versions.items())
    return f"({' OR '.join(each) or 'false'})"


def add(db: Connection, new: Sequence[ScoreRow]) -> None:
    insert(db, "scores", columns_of(new, ScoreRow._fields))


def of_exchanges(db: Connection, exchange_ids: Sequence[str], versions: Mapping[str, str]) -> list[ScoreRow]:
    which = f"{one_of('exchange_id', exchange_ids)} AND {current(versions)}"
    return [
        ScoreRow(*row)
        for row in db.execute(f"SELECT {', '.join(ScoreRow._fields)} FROM scores WHERE {which}").fetchall()
    ]


def count_by_reason(db: Connection, versions: Mapping[str, str]) -> dict[str, dict[str | None, int]]:
    """For each scorer, how many exchanges went unscored for each reason. Under None, how many were scored."""
    counts = defaultdict[str, dict[str | None, int]](dict)
    query = f"SELECT scorer, reason, count(*) FROM scores WHERE metric = scorer AND {current(versions)} GROUP BY ALL"
    for scorer, reason, count in db.execute(query).fetchall():
        counts[scorer][reason] = count
    return counts


def stamp(db: Connection) -> object:
    """A cheap value that changes when the results do."""
    return db.execute("SELECT count(*), count(value), max(scored_at) FROM scores").fetchone()
