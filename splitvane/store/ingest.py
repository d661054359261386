"""Stores delivered batches exactly once: rows and high-water marks commit together."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from splitvane.errors import UserError
from splitvane.records import (
    FORMAT,
    LAST_TIME,
    MAX_MAGNITUDE,
    Batch,
    Delivery,
    Exchange,
    Observation,
    decode_batch,
    format_of,
)
from splitvane.store import erasure, feedback_join, score_queue, state, texts
from splitvane.store.database import Connection, as_table, column_types, columns_of, insert
from splitvane.store.keys import TASK_KEY, USER_KEY
from splitvane.store.texts import Text
from splitvane.transcript import pack

Pricer = Callable[[Exchange], float | None]


def marks(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT journal, sequence FROM marks").fetchall())


def ingest(db: Connection, deliveries: Sequence[Delivery], price: Pricer) -> dict[str, int]:
    """Store each delivery that is next in its journal, and return every journal's mark.

    One that was stored before is skipped. So is one that is early: its journal will send it again.
    """
    before = marks(db)
    after, merged, counts = dict(before), Batch(), Counter[str]()
    for delivery in sorted(deliveries, key=lambda delivery: (delivery.journal, delivery.sequence)):
        mark = after.get(delivery.journal, 0)
        if lost := max(0, delivery.oldest - 1 - mark):
            counts["batches_lost"] += lost
            after[delivery.journal] = mark = mark + lost
        if delivery.sequence != mark + 1:
            continue
        after[delivery.journal] = delivery.sequence
        batch = _read(delivery)
        merged.exchanges += batch.exchanges
        merged.observations += batch.observations
        merged.evidence += batch.evidence
        counts.update(batch.counts)
    merged.counts = counts
    store_batch(db, merged, price)
    for journal, sequence in after.items() - before.items():
        # An upsert takes three times as long, and this runs with every delivery.
        known = "UPDATE marks SET sequence = $2 WHERE journal = $1"
        db.execute(known if journal in before else "INSERT INTO marks VALUES ($1, $2)", [journal, sequence])
    return after


def _read(delivery: Delivery) -> Batch:
    try:
        if format_of(delivery.payload) > FORMAT:
            raise UserError(f"Journal {delivery.journal} holds records of a newer splitvane. Upgrade the hub.")
        return decode_batch(delivery.payload)
    except msgspec.DecodeError:
        # Waiting would hold up everything behind a batch that can never be read.
        return Batch(counts={"batches_lost": 1})


def _possible(time: float, number: float | None = None) -> bool:
    return 0 <= time < LAST_TIME and (number is None or abs(number) <= MAX_MAGNITUDE)


def _without_invalid(batch: Batch) -> Batch:
    """Once stored, one such record would fail every pass. Refused, it would hold up all that is behind it."""
    kept = Batch(
        [e for e in batch.exchanges if _possible(e.started_at, e.cost_usd)],
        [o for o in batch.observations if _possible(o.observed_at, o.value) and _possible(o.accepted_at)],
        [e for e in batch.evidence if _possible(e.accepted_at)],
    )
    kept.counts = Counter(batch.counts) + Counter(records_invalid=batch.size - kept.size)
    return kept


def store_batch(db: Connection, batch: Batch, price: Pricer) -> None:
    batch = erasure.without_forgotten(db, _without_invalid(batch))
    counts = Counter(batch.counts)
    for (arms, result), number in Counter((tuple(e.arms.items()), e.result) for e in batch.exchanges).items():
        counts["exchanges"] += number
        for experiment, arm in arms or [("", "")]:
            counts[f"exchanges/{experiment}/{arm}/{result}"] += number
    state.count(db, counts)
    if batch.exchanges:
        _add_exchanges(db, batch.exchanges, price)
    _add_observations(db, batch.observations)
    feedback_join.admit(db, batch.exchanges, len(batch.observations))
    texts.add(
        db,
        [
            *(Text("transcript", e.id, None, e.started_at, e.transcript) for e in batch.exchanges if e.transcript),
            *(Text("evidence", e.exchange_id, None, e.accepted_at, pack(e)) for e in batch.evidence),
            *(Text("comment", None, o.id, o.accepted_at, pack(o.comment)) for o in batch.observations if o.comment),
        ],
    )
    score_queue.admit(db, batch)


def _add_observations(db: Connection, observations: Sequence[Observation]) -> None:
    columns = columns_of(observations, Observation.__struct_fields__)
    columns["has_comment"] = list(map(bool, columns.pop("comment")))
    insert(db, "observations", columns)


def _add_exchanges(db: Connection, exchanges: Sequence[Exchange], price: Pricer) -> None:
    columns = columns_of(exchanges, Exchange.__struct_fields__)
    columns["had_transcript"] = list(map(bool, columns.pop("transcript")))
    del columns["billing"]
    columns["cost_usd"] = [price(each) if each.cost_usd is None else each.cost_usd for each in exchanges]
    query, parameters = as_table(columns, column_types(db, "exchanges"))
    db.execute(
        f"INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM ({query})",
        parameters,
    )
