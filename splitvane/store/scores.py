"""Scorers' final results: storing them, reading them back and counting them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitvane.store import changes
from splitvane.store.database import Connection, columns_of, insert, literal, scalar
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


def had_results(db: Connection, versions: Mapping[str, str], revision: int) -> bool:
    """Whether any of these versions had stored one by then."""
    stored = "FROM scores UNION ALL BY NAME FROM deleted_scores"
    return bool(scalar(db, f"SELECT true FROM ({stored}) WHERE {current(versions)} AND revision <= {revision} LIMIT 1"))


class ResultCounts(NamedTuple):
    """How many exchanges each version of each scorer has gone through, as of a revision of the store."""

    revision: int = -1
    by_reason: Mapping[tuple[str, str, str | None], int] = {}
    """By scorer, version and the reason why they went unscored, which is None for those that were scored."""

    def of(self, scorer: str, version: str) -> dict[str | None, int]:
        return {key[2]: count for key, count in self.by_reason.items() if key[:2] == (scorer, version) and count}


def count_results(db: Connection, known: ResultCounts) -> ResultCounts:
    """`known`, brought up to date."""
    if (revision := changes.latest(db, max(known.revision, 0))) == known.revision:
        return known
    since, before = known if changes.purged_through(db) <= known.revision else ResultCounts()
    found = db.execute(
        f"""SELECT scorer, version, reason, sum(sign) FROM {changes.signed("scores", since)}
        WHERE metric = scorer GROUP BY ALL"""
    )
    counts = Counter(before)
    counts.update({(scorer, version, reason): count for scorer, version, reason, count in found.fetchall()})
    return ResultCounts(revision, counts)
