"""Rebuilds the history that a provider holds for `previous_response_id`, from the transcripts stored here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from splitvane.store import texts
from splitvane.store.database import Connection
from splitvane.transcript import Message, Transcript

MAX_TURNS = 100


def _joined(earlier: Transcript, later: Transcript) -> Transcript:
    calls, messages = earlier.tool_calls, later.messages
    results = messages[: len(calls)]
    if len(results) == len(calls) and all(message.role == "tool" for message in results):
        calls = tuple(replace(call, result=message.text) for call, message in zip(calls, results, strict=True))
        messages = messages[len(calls) :]
    return replace(
        later,
        messages=(*earlier.messages, Message("assistant", earlier.answer, calls), *messages),
        sources=(*earlier.sources, *later.sources),
        continues=earlier.continues,
        unseen=earlier.unseen or later.unseen,
        cut=earlier.cut or later.cut,
    )


def _replies(db: Connection, exchange_ids: Sequence[str]) -> Mapping[str, Mapping[str, str]]:
    """For each of these exchanges, the exchange behind each reply id that its user was given just once."""
    owners = db.execute(
        f"SELECT id, user_key FROM exchanges WHERE {texts.one_of('id', exchange_ids)} AND user_key IS NOT NULL"
    ).fetchall()
    by_user = defaultdict[int, dict[str, str]](dict)
    if owners:
        for user, response_id, exchange_id in db.execute(
            f"""SELECT user_key, response_id, min(id) FROM exchanges
            WHERE user_key IN ({", ".join(f"{user}::UBIGINT" for _, user in owners)}) AND response_id <> ''
            GROUP BY ALL HAVING count(*) = 1"""
        ).fetchall():
            by_user[user][response_id] = exchange_id
    return {exchange_id: by_user[user] for exchange_id, user in owners}


def whole_transcripts(db: Connection, exchange_ids: Sequence[str]) -> dict[str, Transcript]:
    """The stored transcripts, each with as much of its history as is unambiguous. `continues` stays where more is."""
    found = texts.transcripts(db, exchange_ids)
    partial = [key for key, transcript in found.items() if transcript.continues]
    replies = _replies(db, partial) if partial else {}
    used = {key: {key} for key in replies}
    for _ in range(MAX_TURNS):
        previous = {
            key: source
            for key in replies
            if (source := replies[key].get(found[key].continues or "")) and source not in used[key]
        }
        if not previous:
            break
        earlier = texts.transcripts(db, list(set(previous.values())))
        for key, source in previous.items():
            used[key].add(source)
            if source in earlier:
                found[key] = _joined(earlier[source], found[key])
    return found
