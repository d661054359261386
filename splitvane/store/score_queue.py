"""The scoring queue: the sampled exchanges that have no result from the current version of a scorer.

That is one query, `_SAMPLED`. It is put to each batch as it is stored and to the past by `rescore`,
and its rows wait in `score_queue`. So finding work costs the same in any size of store, however late a batch arrives.
"""

from collections.abc import Sequence
from typing import NamedTuple

from splitvane.records import Batch
from splitvane.store import changes
from splitvane.store.database import Connection, as_table, column_types, columns_of, insert, scalar
from splitvane.store.texts import one_of

SETTLE_SECONDS = 3
"""How long an answer waits for a plain agent's evidence, or for the earlier turn that another worker recorded."""

_READ = ("id", "started_at", "result", "final", "tool_calls", "draw", "protocol", "latency_seconds")
# A reply that neither answers nor calls a tool, such as a queued job or a paused turn, has nothing to score.
_SAMPLED = """JOIN scorers s ON e.draw < s.share AND e.result = 'ok'
    AND (e.final OR (NOT s.finals_only AND e.tool_calls IS DISTINCT FROM 0))"""
_MAY_WAIT = "protocol IN ('agent', 'responses', 'messages')"
_DUE_AT = f"if({_MAY_WAIT}, started_at + coalesce(latency_seconds, 0) + {SETTLE_SECONDS}, 0)"
_ENQUEUE = f"INSERT INTO score_queue BY NAME SELECT id AS exchange_id, scorer, started_at, {_DUE_AT} AS due_at"

# Stored transcripts from $since on that these scorers would take. A failure is no result: it is tried afresh.
_LACKING = f"""FROM exchanges e {_SAMPLED}
    SEMI JOIN (FROM texts WHERE kind = 'transcript' AND created_at >= $since) t ON t.exchange_id = e.id
    ANTI JOIN (FROM scores WHERE metric = scorer AND NOT failed AND list_contains($scorers, scorer)) r
        ON (r.exchange_id, r.scorer, r.version) = (e.id, s.scorer, s.version)
    ANTI JOIN score_queue q ON (q.exchange_id, q.scorer) = (e.id, s.scorer)
    WHERE e.started_at >= $since AND list_contains($scorers, s.scorer)"""


class Sampling(NamedTuple):
    scorer: str
    version: str
    share: float
    finals_only: bool


class QueueItem(NamedTuple):
    ticket: int
    exchange_id: str
    scorer: str
    started_at: float
    past: bool


class Want(NamedTuple):
    """A scorer's room for more work."""

    scorer: str
    room: int
    past: bool
    """Whether it will take the past too."""
    after: Sequence[str] = ()
    """Scorers that must have finished with an exchange first."""


class Lacking(NamedTuple):
    exchanges: int
    answers: int
    examples: list[str]
    """A few of the exchanges, at random."""


class ScoringBacklog(NamedTuple):
    waiting: int = 0
    oldest_live_at: float | None = None


def follow(db: Connection, wanted: Sequence[Sampling], now: float) -> None:
    """Put these scorers to work. A new version starts from `now`, and what waited for the old one is dropped."""
    before = db.execute("SELECT scorer, version FROM scorers").fetchall()
    kept = [each.scorer for each in wanted if (each.scorer, each.version) in before]
    db.execute(f"DELETE FROM score_queue WHERE NOT {one_of('scorer', kept)}")
    db.execute("DELETE FROM scorers")
    insert(db, "scorers", columns_of(wanted, Sampling._fields))
    if new := [each.scorer for each in wanted if each.scorer not in kept]:
        add_stored(db, new, now, past=False)


def admit(db: Connection, batch: Batch, completed: Sequence[str] = ()) -> None:
    """Queue a batch that has just been stored and the jobs that it completed. Late evidence means a new score."""
    widest = scalar(db, "SELECT max(share) FROM scorers")
    if not widest:
        return
    if sampled := [exchange for exchange in batch.exchanges if exchange.draw < widest]:
        query, parameters = as_table(columns_of(sampled, _READ), column_types(db, "exchanges"))
        db.execute(f"{_ENQUEUE}, false AS past FROM ({query}) e {_SAMPLED}", parameters)
    if late := {post.exchange_id for post in batch.evidence} - {each.id for each in batch.exchanges} | {*completed}:
        again = f"FROM exchanges e {_SAMPLED} WHERE {one_of('id', list(late))}"
        if stored := [row[0] for row in db.execute(f"SELECT DISTINCT id {again}").fetchall()]:
            db.execute(f"DELETE FROM score_queue WHERE {one_of('exchange_id', stored)}")
            db.execute(f"{_ENQUEUE}, false AS past {again}")
            _clear_results(db, one_of("exchange_id", stored))


def _clear_results(db: Connection, which: str) -> None:
    """Delete what the current versions said of those queued exchanges that meet a condition."""
    queued = f"FROM score_queue JOIN scorers USING (scorer) WHERE {which}"
    changes.delete(
        db, "scores", f"{which} AND (exchange_id, scorer, version) IN (SELECT exchange_id, scorer, version {queued})"
    )
    db.execute(
        f"DELETE FROM texts WHERE kind = 'score' AND {which} AND (exchange_id, ref) IN "
        f"(SELECT exchange_id, scorer || ':' || version {queued})"
    )


def lacking(db: Connection, scorer: str, since: float, examples: int) -> Lacking:
    """What `add_stored` would queue."""
    query = f"SELECT count(*), count(*) FILTER (final), coalesce(min_by(id, hash(id), {examples}), []) {_LACKING}"
    return Lacking(*db.execute(query, {"scorers": [scorer], "since": since}).fetchall()[0])


def add_stored(db: Connection, scorers: Sequence[str], since: float, *, past: bool = True) -> None:
    """Queue the stored transcripts, from `since` on, that these scorers have no result for."""
    if scalar(db, f"{_ENQUEUE}, $past AS past {_LACKING}", {"scorers": scorers, "since": since, "past": past}):
        _clear_results(db, "true")


def due(db: Connection, now: float) -> list[str]:
    """The scorers that have work waiting."""
    return [row[0] for row in db.execute("SELECT DISTINCT scorer FROM score_queue WHERE due_at <= ?", [now]).fetchall()]


def take(db: Connection, want: Want, running: Sequence[int], now: float) -> list[QueueItem]:
    """Live work first, oldest first. Then the past, newest first. Neither order knows of arms."""
    found = db.execute(
        f"""SELECT {", ".join(QueueItem._fields)} FROM score_queue
        ANTI JOIN (SELECT exchange_id FROM score_queue WHERE {one_of("scorer", want.after)}) USING (exchange_id)
        WHERE scorer = $scorer AND due_at <= $now AND ($past OR NOT past)
        ORDER BY past, if(past, -started_at, started_at) LIMIT {want.room + len(running)}""",
        {"scorer": want.scorer, "now": now, "past": want.past},
    )
    busy = set(running)
    return [QueueItem(*row) for row in found.fetchall() if row[0] not in busy][: want.room]


def _holding(tickets: Sequence[int]) -> str:
    return f"ticket IN ({', '.join(map(str, tickets))})" if tickets else "false"


def release(db: Connection, tickets: Sequence[int]) -> set[int]:
    """Take finished work off the queue, and return the tickets that still stood."""
    return {
        row[0] for row in db.execute(f"DELETE FROM score_queue WHERE {_holding(tickets)} RETURNING ticket").fetchall()
    }


def backlogs(db: Connection) -> dict[str, ScoringBacklog]:
    found = db.execute("SELECT scorer, count(*), min(started_at) FILTER (NOT past) FROM score_queue GROUP BY scorer")
    return {scorer: ScoringBacklog(*rest) for scorer, *rest in found.fetchall()}
