"""Pairs of answers from replay and shadow, people's ratings of them, and what the shadows have spent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from splitvane.clock import DAY
from splitvane.records import Evidence, Exchange
from splitvane.store import state, texts
from splitvane.store.database import Connection, insert, rows, scalar
from splitvane.store.texts import TextRow
from splitvane.transcript import Transcript, unpack


class PairTexts(msgspec.Struct, frozen=True):
    """Replies without their history, which the exchange's transcript holds."""

    challenger: Transcript | None = None
    baseline: Transcript | None = None
    """Of a replay. A shadow's baseline is the answer that was served."""


class NewPair(NamedTuple):
    exchange_id: str
    comparison: str
    """`Experiment.comparison`"""
    figures: str
    text: bytes | None


class ShadowSpend(msgspec.Struct):
    """One experiment's shadow calls on one UTC day."""

    day: int = 0
    calls: int = 0
    priced_calls: int = 0
    usd: float = 0.0


class StoredRequest(NamedTuple):
    id: str
    user: int
    protocol: str
    model: str | None
    arms: dict[str, str]
    input_tokens: int | None
    output_tokens: int | None


_USER = "coalesce(user_key, task_key)"
"""A request with no user counts by its task."""


def spend(db: Connection, experiment: str, now: float) -> ShadowSpend:
    stored = state.load(db, f"shadow/{experiment}", ShadowSpend, ShadowSpend())
    return stored if stored.day >= now // DAY else ShadowSpend(int(now // DAY))


def add_shadows(db: Connection, calls: Sequence[Exchange], price: Callable[[Exchange], float | None]) -> None:
    """Store shadow calls, which then wait to be scored."""
    new, spends = [], dict[str, ShadowSpend]()
    for call in calls:
        if shadow := call.shadow:
            spent = spends.get(shadow.experiment) or spend(db, shadow.experiment, calls[-1].started_at)
            spends[shadow.experiment] = spent
            call.cost_usd = price(call) if call.cost_usd is None else call.cost_usd
            if call.started_at // DAY == spent.day:
                spent.calls += 1
                spent.priced_calls += call.cost_usd is not None
                spent.usd += call.cost_usd or 0.0
            names = ("result", "cost_usd", "latency_seconds", "output_tokens", "answer_chars")
            figures = msgspec.json.encode({name: getattr(call, name) for name in names}).decode()
            new.append(NewPair(shadow.exchange_id, shadow.comparison, figures, shadow.reply))
    for experiment, spent in spends.items():
        state.save(db, f"shadow/{experiment}", spent)
    _add(db, new, [call.started_at for call in calls], pending=True)


def _add(db: Connection, pairs: Sequence[NewPair], times: Sequence[float], *, pending: bool) -> None:
    if pairs:
        ids, comparisons, figures, _ = zip(*pairs, strict=True)
        columns = {"exchange_id": ids, "comparison": comparisons, "pending": [pending] * len(ids), "figures": figures}
        insert(db, "pairs", columns)
        timed = zip(pairs, times, strict=True)
        texts.add(
            db, [TextRow("pair", pair.exchange_id, pair.comparison, at, pair.text) for pair, at in timed if pair.text]
        )


def add_replayed(db: Connection, pairs: Sequence[NewPair]) -> int:
    """One with text replaces an earlier replay of its request. The text expires when that of the request does."""
    wanted = texts.one_of("id", [pair.exchange_id for pair in pairs])
    times = dict(db.execute(f"SELECT id, started_at FROM exchanges WHERE {wanted}").fetchall())
    new, same = [], "exchange_id = ? AND comparison = ?"
    for pair in {pair[:2]: pair for pair in pairs if pair.exchange_id in times}.values():
        key = list(pair[:2])
        if scalar(db, f"SELECT count(*) FROM pairs WHERE {same}", key):
            if not pair.text:
                continue
            db.execute("DELETE FROM texts WHERE exchange_id = ? AND ref = ? AND kind = 'pair'", key)
            for table in ("pairs", "pair_ratings"):
                db.execute(f"DELETE FROM {table} WHERE {same}", key)
        new.append(pair)
    _add(db, new, [times[pair.exchange_id] for pair in new], pending=False)
    return len(new)


def pending(db: Connection, limit: int) -> list[dict[str, Any]]:
    """The oldest shadows that wait, each with the fields of the exchange that was served."""
    waiting = rows(db, "SELECT * FROM pairs WHERE pending ORDER BY exchange_id LIMIT ?", [limit])
    served = rows(db, f"FROM exchanges WHERE {texts.one_of('id', [row['exchange_id'] for row in waiting])}")
    by_id = {row["id"]: row for row in served}
    return [row | {"served": by_id.get(row["exchange_id"])} for row in waiting]


def finish(db: Connection, figures: Mapping[tuple[str, str], str | None]) -> None:
    """By exchange and comparison. None drops a shadow whose served exchange was lost or erased."""
    for key, scored in figures.items():
        if scored is None:
            db.execute("DELETE FROM pairs WHERE exchange_id = ? AND comparison = ?", list(key))
            db.execute("DELETE FROM texts WHERE exchange_id = ? AND ref = ? AND kind = 'pair'", list(key))
        else:
            query = "UPDATE pairs SET pending = false, figures = ? WHERE exchange_id = ? AND comparison = ?"
            db.execute(query, [scored, *key])


def stamps(db: Connection) -> dict[str, tuple[int, int]]:
    """For each comparison, a hash that changes whenever its pairs or ratings do, and how many pairs wait."""
    found = db.execute(
        """SELECT comparison, (bit_xor(mark), sum(pending::INTEGER)) FROM (
            SELECT comparison, hash(exchange_id, figures) AS mark, pending FROM pairs
            UNION ALL SELECT comparison, hash(exchange_id, rater, value), false FROM pair_ratings) GROUP BY ALL"""
    )
    return dict(found.fetchall())


def scored(db: Connection, comparison: str) -> list[tuple[str, int, str, float | None]]:
    """Each pair's exchange, user, figures and mean rating."""
    return db.execute(
        f"""SELECT exchange_id, {_USER}, figures, rating FROM pairs JOIN exchanges ON id = exchange_id
        LEFT JOIN (SELECT exchange_id, avg(value) AS rating FROM pair_ratings WHERE comparison = $1 GROUP BY ALL)
            USING (exchange_id)
        WHERE comparison = $1 AND NOT pending ORDER BY exchange_id""",
        [comparison],
    ).fetchall()


def replies(db: Connection, exchange_id: str, comparison: str) -> PairTexts | None:
    query = "SELECT body FROM texts WHERE exchange_id = ? AND kind = 'pair' AND ref = ?"
    body = scalar(db, query, [exchange_id, comparison])
    return msgspec.json.decode(unpack(body), type=PairTexts) if body else None


def without_evidence(db: Connection, exchange_id: str, served: Transcript) -> Transcript:
    """An agent can post evidence only for the answer that was served, which would give that one an advantage."""
    found = db.execute("SELECT body FROM texts WHERE exchange_id = ? AND kind = 'evidence'", [exchange_id]).fetchall()
    added = texts.with_evidence(Transcript(), (msgspec.json.decode(unpack(body), type=Evidence) for (body,) in found))
    messages, sources = served.messages[: -len(added.messages) or None], served.sources[: -len(added.sources) or None]
    return msgspec.structs.replace(served, messages=messages, sources=sources)


def readable(db: Connection, comparison: str) -> set[str]:
    """The exchanges whose pairs still have their text."""
    found = db.execute("SELECT exchange_id FROM texts WHERE kind = 'pair' AND ref = ?", [comparison])
    return {exchange_id for (exchange_id,) in found.fetchall()}


def protocol(db: Connection, exchange_id: str) -> str | None:
    name: str | None = scalar(db, "SELECT protocol FROM exchanges WHERE id = ?", [exchange_id])
    return name


def ratings(db: Connection, comparison: str, rater: str) -> set[str]:
    """The exchanges that this rater has rated or passed over."""
    found = db.execute("SELECT exchange_id FROM pair_ratings WHERE comparison = ? AND rater = ?", [comparison, rater])
    return {exchange_id for (exchange_id,) in found.fetchall()}


def rate(db: Connection, exchange_id: str, comparison: str, rater: str, value: float | None) -> bool:
    """A rater's later rating replaces their earlier one. False where there is no such pair."""
    key = [exchange_id, comparison, rater]
    db.execute("DELETE FROM pair_ratings WHERE exchange_id = ? AND comparison = ? AND rater = ?", key)
    added = "INSERT INTO pair_ratings SELECT $1, $2, $3, $4 FROM pairs WHERE exchange_id = $1 AND comparison = $2"
    return bool(scalar(db, added, [*key, value]))


def stored_requests(
    db: Connection,
    since: float,
    seed: int,
    limit: int,
    *,
    first: Sequence[str],
    segments: Sequence[str],
    served_by: str | None,
) -> list[StoredRequest]:
    """Answered requests that still have their text, in a random order that takes one from each user in turn.

    Those in `first` come before the rest. `served_by` keeps to the requests that an experiment has matched.
    """
    found = db.execute(
        f"""SELECT id, {_USER}, protocol, model, arms, input_tokens, output_tokens FROM (
            SELECT *, md5_number_lower($seed::VARCHAR || id) AS shuffled FROM exchanges
            WHERE started_at >= $since AND result = 'ok'
                AND (len($segments::VARCHAR[]) = 0 OR list_contains($segments::VARCHAR[], segment))
                AND ($served::VARCHAR IS NULL OR arms[$served::VARCHAR] IS NOT NULL)
                AND id IN (SELECT exchange_id FROM texts WHERE kind = 'transcript'))
        ORDER BY id IN (SELECT unnest($first::VARCHAR[])) DESC,
            row_number() OVER (PARTITION BY {_USER} ORDER BY shuffled), hash({_USER}, $seed::VARCHAR) LIMIT $limit""",
        {
            "since": since,
            "seed": seed,
            "limit": limit,
            "segments": list(segments),
            "served": served_by,
            "first": list(first),
        },
    )
    return [StoredRequest(*row) for row in found.fetchall()]
