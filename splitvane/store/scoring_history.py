"""Rebuilds the history that a provider holds for `previous_response_id`, from the transcripts stored here."""

from collections.abc import Sequence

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


def _note_replies(db: Connection, exchange_ids: Sequence[str]) -> dict[str, int]:
    """Put the reply ids that these exchanges' users were given just once in `replies`. Returns each one's user."""
    query = f"SELECT id, user_key FROM exchanges WHERE {texts.one_of('id', exchange_ids)} AND user_key IS NOT NULL"
    users: dict[str, int] = dict(db.execute(query).fetchall())
    if users:
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE replies AS SELECT user_key, response_id, min(id) AS id FROM exchanges
            WHERE user_key IN ({", ".join(f"{user}::UBIGINT" for user in set(users.values()))})
            GROUP BY ALL HAVING count(*) = 1"""
        )
    return users


def whole_transcripts(db: Connection, exchange_ids: Sequence[str]) -> dict[str, Transcript]:
    """The stored transcripts, each with as much of its history as is unambiguous. `continues` stays where more is."""
    found = texts.transcripts(db, exchange_ids)
    partial = [key for key, transcript in found.items() if transcript.continues]
    users = _note_replies(db, partial) if partial else {}
    seen = {key: {key} for key in users}
    for _ in range(MAX_TURNS):
        wanted = {key: (users[key], reply) for key in seen if (reply := found[key].continues)}
        if not wanted:
            break
        query = f"FROM replies WHERE {texts.one_of('response_id', [reply for _, reply in wanted.values()])}"
        sources = {(user, reply): source for user, reply, source in db.execute(query).fetchall()}
        earlier = texts.transcripts(db, list(sources.values()))
        for key, link in wanted.items():
            source = sources.get(link)
            if source in earlier and source not in seen[key]:
                found[key] = _joined(earlier[source], found[key])
                seen[key].add(source)
            else:
                del seen[key]
    return found
