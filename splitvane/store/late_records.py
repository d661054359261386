"""Keeps records that arrive after an erasure from bringing the user back, without losing anyone else's.

A task, reply or trace id may be used again, by anyone. Feedback on an erased one counts if an exchange has it again.
Since feedback can outrun its exchange, it is otherwise held for a day, under a hash and without its comment.
"""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from splitvane.clock import DAY
from splitvane.records import Batch, Exchange, Observation
from splitvane.store import erasure, state
from splitvane.store.database import Connection, as_table, scalar
from splitvane.store.texts import one_of

HELD_SECONDS = DAY
CLOCK_SKEW_SECONDS = 5

FeedbackTarget = tuple[str, str, str | None]
"""An observation's `target_kind`, `target` and `user_id`."""


def without_forgotten(db: Connection, batch: Batch) -> Batch:
    """The batch less what erased users did before their erasure, and less feedback on what was erased.

    What a user does after the erasure is new, and is kept.
    """
    latest = erasure.last_erasure(db)
    if latest is None:
        return batch
    old = [each for each in batch.exchanges if each.started_at <= latest and (each.user_id or each.task)]
    owners = erasure.erased_at(db, set(map(_owner, old)))
    late = {each.id: each for each in old if each.started_at <= owners.get(_owner(each), -1)}
    if late:
        erasure.erase_unstored(db, late.values(), latest)
    exchanges = _without_erased_polls(db, [each for each in batch.exchanges if each.id not in late])
    observations, held = _sift(db, batch.observations, exchanges)
    erased = erasure.erased_among(db, [each.exchange_id for each in batch.evidence])
    evidence = [each for each in batch.evidence if each.exchange_id not in erased]
    kept = replace(batch, exchanges=exchanges, observations=observations, evidence=evidence)
    if dropped := batch.size - kept.size - held:
        kept.counts = {**batch.counts, "records_forgotten": dropped}
    kept.observations = [*_release(db, exchanges), *observations]
    return kept


def expire_held(db: Connection, now: float) -> None:
    if dropped := scalar(db, "DELETE FROM held_observations WHERE accepted_at < ?", [now - HELD_SECONDS]):
        state.count(db, {"records_forgotten": dropped})


def _owner(exchange: Exchange) -> str:
    return f"user:{exchange.user_id}" if exchange.user_id else f"task:{exchange.task}"


def _without_erased_polls(db: Connection, exchanges: list[Exchange]) -> list[Exchange]:
    """A poll names no user, and may come at any time. It is an erased user's if the reply that it fetched was."""
    polled = {f"response_id:{each.response_id}" for each in exchanges if each.is_poll and each.response_id}
    erased = [name.removeprefix("response_id:") for name in erasure.erased_at(db, polled)]
    if not erased:
        return exchanges
    in_use = _in_use(db, erased, (each for each in exchanges if not each.is_poll))
    gone = {each for each in erased if ("response_id", each, None) not in in_use}
    return [each for each in exchanges if not (each.is_poll and each.response_id in gone)]


def _names(observation: Observation) -> tuple[str, str]:
    """Its target, and the user that it names or else the target again."""
    target = f"{observation.target_kind}:{observation.target}"
    return target, f"user:{observation.user_id}" if observation.user_id else target


def _address(observation: Observation) -> FeedbackTarget:
    return observation.target_kind, observation.target, observation.user_id


def _addresses(
    response_id: str | None, trace_id: str | None, task: str | None, user_id: str | None
) -> Iterator[FeedbackTarget]:
    if trace_id:
        yield "trace_id", trace_id, None
    if response_id:
        yield "response_id", response_id, None
    if task:
        yield "task", task, None
        yield "task", task, user_id


def _sift(db: Connection, given: list[Observation], exchanges: Iterable[Exchange]) -> tuple[list[Observation], int]:
    """The observations to store now, and how many others have been held."""
    erased = erasure.erased_at(db, {name for each in given for name in _names(each)})
    kept, on_erased_ids = set[int](), list[Observation]()
    for each in given:
        target, owner = _names(each)
        if owner not in erased:
            kept.add(id(each))
        elif each.accepted_at > erased[owner] and each.target_kind != "id":
            if each.target_kind == "user" or target not in erased:
                kept.add(id(each))
            else:
                on_erased_ids.append(each)
    in_use = _in_use(db, [each.target for each in on_erased_ids], exchanges) if on_erased_ids else set()
    kept.update(id(each) for each in on_erased_ids if _address(each) in in_use)
    held = [each for each in on_erased_ids if id(each) not in kept and each.has_value]
    for each in held:
        bare = msgspec.json.encode(replace(each, target="", user_id=None, comment=None)).decode()
        row = [repr(_address(each)), each.accepted_at, bare]
        db.execute("INSERT INTO held_observations VALUES (md5_number_lower(?), ?, ?)", row)
    return [each for each in given if id(each) in kept], len(held)


def _in_use(db: Connection, targets: list[str], exchanges: Iterable[Exchange]) -> set[FeedbackTarget]:
    named = " OR ".join(one_of(column, targets) for column in ("response_id", "trace_id", "task"))
    found = db.execute(f"SELECT DISTINCT response_id, trace_id, task, user_id FROM exchanges WHERE {named}").fetchall()
    found += [(each.response_id, each.trace_id, each.task, each.user_id) for each in exchanges]
    return {address for ids in found for address in _addresses(*ids)}


def _release(db: Connection, exchanges: Collection[Exchange]) -> list[Observation]:
    """The held observations that are about these exchanges: those with its address that had begun by then."""
    if not exchanges or not scalar(db, "SELECT count(*) FROM held_observations"):
        return []
    began = [(key, e.started_at) for e in exchanges for key in _addresses(e.response_id, e.trace_id, e.task, e.user_id)]
    names, times = [repr(address) for address, _ in began], [at for _, at in began]
    query, parameters = as_table({"name": names, "started_at": times}, {"name": "VARCHAR", "started_at": "DOUBLE"})
    found = db.execute(
        f"""SELECT DISTINCT held.rowid, name, body FROM held_observations held JOIN ({query})
        ON digest = md5_number_lower(name) AND started_at <= accepted_at + {CLOCK_SKEW_SECONDS} ORDER BY ALL""",
        parameters,
    ).fetchall()
    db.execute("DELETE FROM held_observations WHERE list_contains(?::BIGINT[], rowid)", [[row[0] for row in found]])
    addresses = {repr(address): address for address, _ in began}
    return [
        replace(msgspec.json.decode(body, type=Observation), target=addresses[name][1], user_id=addresses[name][2])
        for _, name, body in found
    ]
