"""People's labels: storing them, choosing the next answer to label, and reading them beside the judge's scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitvane.store.database import Connection, as_table, column_types, columns_of, literal, scalar
from splitvane.store.keys import UNIT_KEY
from splitvane.store.texts import one_of

SHARED_PERCENT = 20
"""The share of labelled answers that go to more raters, so that their agreement can be measured."""
RATERS_OF_SHARED = 3

_JUDGED = "(FROM scores WHERE metric = $scorer AND version = $version AND value IS NOT NULL)"


class Label(NamedTuple):
    exchange_id: str
    rater: str
    value: float | None


class LabelledExchange(NamedTuple):
    unit: int
    runs: dict[str, str]
    answer_chars: int | None
    judge: float | None
    raters: list[str]
    values: list[float]


def add(db: Connection, scorer: str, labels: Sequence[Label], now: float) -> list[str]:
    """Store labels, each in place of its rater's earlier one. Returns the ids that name no stored exchange."""
    latest = list({(label.exchange_id, label.rater): label for label in labels}.values())
    query, parameters = as_table(columns_of(latest, Label._fields), column_types(db, "labels"))
    db.execute(f"CREATE TEMP TABLE given AS FROM ({query}) SEMI JOIN exchanges ON id = exchange_id", parameters)
    db.execute(
        "DELETE FROM labels WHERE scorer = ? AND (exchange_id, rater) IN (SELECT exchange_id, rater FROM given)",
        [scorer],
    )
    db.execute("INSERT INTO labels BY NAME SELECT *, ? AS scorer, ? AS labelled_at FROM given", [scorer, now])
    known = {row[0] for row in db.execute("SELECT exchange_id FROM given").fetchall()}
    return list(dict.fromkeys(label.exchange_id for label in latest if label.exchange_id not in known))


def count(db: Connection, scorer: str, rater: str) -> int:
    return int(scalar(db, "SELECT count(value) FROM labels WHERE scorer = ? AND rater = ?", [scorer, rater]))


def _kept(db: Connection, exchange_ids: Sequence[str]) -> set[str]:
    query = f"SELECT exchange_id FROM texts WHERE kind = 'transcript' AND {one_of('exchange_id', exchange_ids)}"
    return {row[0] for row in db.execute(query).fetchall()}


def _second_opinion(db: Connection, scorer: str, rater: str) -> str | None:
    shared = db.execute(
        f"""SELECT exchange_id FROM labels
        WHERE scorer = $scorer AND hash(exchange_id, 'shared') % 100 < {SHARED_PERCENT}
        GROUP BY exchange_id HAVING count(value) BETWEEN 1 AND {RATERS_OF_SHARED - 1} AND NOT bool_or(rater = $rater)
        ORDER BY hash(exchange_id, $rater)""",
        {"scorer": scorer, "rater": rater},
    ).fetchall()
    kept = _kept(db, [row[0] for row in shared])
    return next((row[0] for row in shared if row[0] in kept), None)


def _fresh(db: Connection, scorer: str, version: str, rater: str, share: float) -> str | None:
    """A random answer of the first user, in this rater's own random order, of whom none is labelled yet."""
    # Past the cap on text, down-voted and flagged transcripts are kept longest. They are no random sample, so only
    # answers newer than the last one that lost its transcript are offered.
    found: str | None = scalar(
        db,
        f"""WITH early AS MATERIALIZED (
            SELECT id, started_at, {UNIT_KEY} AS unit, xor(unit, hash($rater)) AS place FROM exchanges
            WHERE place <= {round(share * 2**64) - 1}::UBIGINT
        ), candidates AS (
            FROM early SEMI JOIN {_JUDGED} ON id = exchange_id
        ), expired AS (
            SELECT max(started_at) FROM candidates
            ANTI JOIN (SELECT exchange_id FROM texts WHERE kind = 'transcript') ON id = exchange_id
        )
        SELECT id FROM candidates WHERE started_at > coalesce((FROM expired), 0) AND unit NOT IN (
            SELECT {UNIT_KEY} FROM exchanges SEMI JOIN (FROM labels WHERE scorer = $scorer) ON id = exchange_id
        ) ORDER BY place, hash(id) LIMIT 1""",
        {"scorer": scorer, "version": version, "rater": rater},
    )
    return found


def next_to_label(db: Connection, scorer: str, version: str, rater: str) -> str | None:
    """The same answer until the rater labels it. The choice knows nothing of arms, votes or the judge's score."""
    # In a large store the first user in the order is among the first few, so look at no more than that takes.
    share = min(1.0, 20_000 / max(1, scalar(db, "SELECT count(*) FROM exchanges")))
    found = _second_opinion(db, scorer, rater) or _fresh(db, scorer, version, rater, share)
    return found or (_fresh(db, scorer, version, rater, 1.0) if share < 1 else None)


def labelled(db: Connection, scorer: str, version: str) -> list[LabelledExchange]:
    """Each labelled exchange, in the order of its first label."""
    found = db.execute(
        f"""WITH people AS (
            SELECT exchange_id AS id, list(rater) AS raters, list(value) AS labels, min(labelled_at) AS labelled_at
            FROM labels WHERE scorer = $scorer AND value IS NOT NULL GROUP BY ALL
        )
        SELECT {UNIT_KEY}, runs, answer_chars, value, raters, labels
        FROM exchanges JOIN people USING (id) LEFT JOIN {_JUDGED} ON id = exchange_id ORDER BY labelled_at, hash(id)""",
        {"scorer": scorer, "version": version},
    )
    return [LabelledExchange(*row) for row in found.fetchall()]


def unlabelled(
    db: Connection, scorer: str, version: str, labelled_units: Mapping[str, Sequence[int]]
) -> dict[tuple[str, str], tuple[int, float, float]]:
    """By run and arm: the number of users with no label, and the mean and variance of their mean scores."""
    if not labelled_units:
        return {}
    # Reading the exchanges takes most of the time, so it is done once for all the runs.
    arms = ", ".join(f"runs[{literal(run)}] AS arm_{n}" for n, run in enumerate(labelled_units))
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE judged AS
        SELECT user_key, value, {arms} FROM exchanges JOIN {_JUDGED} ON id = exchange_id""",
        {"scorer": scorer, "version": version},
    )
    return {
        (run, arm): (size, mean, variance)
        for n, (run, units) in enumerate(labelled_units.items())
        for arm, size, mean, variance in db.execute(
            f"""SELECT arm, count(*), avg(mean), var_pop(mean) FROM (
                SELECT arm_{n} AS arm, user_key, avg(value) AS mean FROM judged WHERE arm IS NOT NULL GROUP BY ALL
            ) WHERE user_key NOT IN (SELECT unnest(?::UBIGINT[])) GROUP BY arm""",
            [units],
        ).fetchall()
    }
