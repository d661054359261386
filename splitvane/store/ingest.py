"""Stores delivered batches exactly once: rows and high-water marks commit together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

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
from splitvane.store import (
    background,
    erasure,
    feedback_join,
    late_records,
    message_parts,
    pairs,
    score_queue,
    state,
    texts,
)
from splitvane.store.database import Connection, as_table, column_types, columns_of, insert, scalar
from splitvane.store.keys import TASK_KEY, USER_KEY
from splitvane.store.late_records import CLOCK_SKEW_SECONDS
from splitvane.store.texts import TextRow
from splitvane.transcript import pack, read_split

Pricer = Callable[[Exchange], float | None]

RECENT_SECONDS = 60


def marks(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT journal, sequence FROM marks").fetchall())


def ingest(db: Connection, deliveries: Sequence[Delivery], price: Pricer, now: float = LAST_TIME) -> dict[str, int]:
    """Store each delivery that is next in its journal, and return every journal's mark.

    One that was stored before is skipped. So is one that is early: its journal will send it again.
    """
    before = marks(db)
    after, merged, counts = dict(before), Batch(), Counter[str]()
    by_journal = defaultdict[str, list[Observation]](list)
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
        by_journal[delivery.journal] += batch.observations
        merged.evidence += batch.evidence
        counts.update(batch.counts)
    merged.counts = counts
    for journal, sequence in after.items() - before.items():
        # An upsert takes three times as long, and this runs with every delivery.
        known = "UPDATE marks SET sequence = $2 WHERE journal = $1"
        db.execute(known if journal in before else "INSERT INTO marks VALUES ($1, $2, 0)", [journal, sequence])
    store_batch(db, merged, price, _present_times(db, by_journal, now))
    return after


def _present_times(db: Connection, by_journal: Mapping[str, list[Observation]], now: float) -> dict[str, float]:
    """For each observation that says it happened now, by id: the latest time at which an earlier one can have come.

    A stored one that is dated later was dated by a clock that was ahead or has gone back, and must not outrank it.
    """
    found = {}
    for journal, observations in by_journal.items():
        if not observations:
            continue
        latest = scalar(db, "SELECT latest_accepted_at FROM marks WHERE journal = ?", [journal])
        for each in observations:
            if each.has_value and each.observed_at >= each.accepted_at - RECENT_SECONDS:
                # One journal holds its records in the order of their acceptance, whatever their times say.
                found[each.id] = each.accepted_at if each.accepted_at < latest else now + CLOCK_SKEW_SECONDS
            latest = max(latest, each.accepted_at)
        db.execute("UPDATE marks SET latest_accepted_at = ? WHERE journal = ?", [latest, journal])
    return found


def _read(delivery: Delivery) -> Batch:
    try:
        if format_of(delivery.payload) > FORMAT:
            raise UserError(f"Journal {delivery.journal} holds records of a newer splitvane. Upgrade the hub.")
        return decode_batch(delivery.payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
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


def store_batch(db: Connection, batch: Batch, price: Pricer, present: Mapping[str, float] | None = None) -> None:
    given, batch = batch.exchanges, late_records.without_forgotten(db, _without_invalid(batch))
    if len(given) > len(batch.exchanges):
        _keep_parts_of_dropped(db, given, {each.id for each in batch.exchanges})
    if polls := [each for each in batch.exchanges if each.is_poll]:
        batch = msgspec.structs.replace(batch, exchanges=[each for each in batch.exchanges if not each.is_poll])
    if shadows := [each for each in batch.exchanges if each.shadow]:
        pairs.add_shadows(db, shadows, price)
        batch = msgspec.structs.replace(batch, exchanges=[each for each in batch.exchanges if not each.shadow])
    counts = Counter(batch.counts)
    for (arms, result), number in Counter((tuple(e.arms.items()), e.result) for e in batch.exchanges).items():
        counts["exchanges"] += number
        for experiment, arm in arms or [("", "")]:
            counts[f"exchanges/{experiment}/{arm}/{result}"] += number
    state.count(db, counts)
    if batch.exchanges:
        _add_exchanges(db, batch.exchanges, price)
    _add_observations(db, batch.observations, present or {})
    feedback_join.admit(db, batch.exchanges, len(batch.observations))
    texts.add(
        db,
        [
            *(TextRow("transcript", e.id, None, e.started_at, e.transcript) for e in batch.exchanges if e.transcript),
            *(TextRow("evidence", e.exchange_id, None, e.accepted_at, pack(e)) for e in batch.evidence),
            *(TextRow("comment", None, o.id, o.accepted_at, pack(o.comment)) for o in batch.observations if o.comment),
        ],
    )
    score_queue.admit(db, batch, background.complete(db, batch.exchanges, polls, price))


def _keep_parts_of_dropped(db: Connection, given: Sequence[Exchange], kept: Container[str]) -> None:
    """Later transcripts may rely on them. The next rewrite removes those that none does."""
    dropped = (each.transcript for each in given if each.transcript and each.id not in kept)
    if parts := [part for each in dropped for part in read_split(each).new_parts]:
        message_parts.add(db, parts)
        erasure.note_erasure(db, erasure.last_erasure(db) or 0)


def _add_observations(db: Connection, observations: Sequence[Observation], present: Mapping[str, float]) -> None:
    columns = columns_of(observations, Observation.__struct_fields__)
    columns["has_comment"] = list(map(bool, columns.pop("comment")))
    columns["overrules_after"] = [present.get(each.id) for each in observations]
    insert(db, "observations", columns)


def _add_exchanges(db: Connection, exchanges: Sequence[Exchange], price: Pricer) -> None:
    columns = columns_of(exchanges, Exchange.__struct_fields__)
    columns["had_transcript"] = list(map(bool, columns.pop("transcript")))
    del columns["shadow"], columns["billing"], columns["is_poll"]
    columns["cost_usd"] = [price(each) if each.cost_usd is None else each.cost_usd for each in exchanges]
    query, parameters = as_table(columns, column_types(db, "exchanges"))
    db.execute(
        f"INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM ({query})",
        parameters,
    )
