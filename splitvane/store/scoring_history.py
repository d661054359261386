"""Reads transcripts for scoring, within a budget of bytes, together with what the user's other exchanges add.

That is the history that a provider holds for a Response or a thread, and whether the request was sent before.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from splitvane.store import texts
from splitvane.store.database import Connection
from splitvane.transcript import Message, Transcript

MAX_TURNS = 100
RESEND_SECONDS = 600
"""The same request after a longer time is a new one."""


class Loaded(NamedTuple):
    size: int
    transcript: Transcript | None
    """None where it is no longer stored, and then its size is 0, or where it is too large."""


def _joined(earlier: Transcript, later: Transcript) -> Transcript:
    calls, messages = earlier.tool_calls, later.messages
    results = messages[: len(calls)]
    if len(results) == len(calls) and all(message.role == "tool" for message in results):
        calls = tuple(replace(call, result=message.text) for call, message in zip(calls, results, strict=True))
        messages = messages[len(calls) :]
    return replace(
        later,
        messages=(*earlier.messages, Message("assistant", earlier.answer, calls), *messages),
        prompt=later.prompt or earlier.prompt,  # A thread keeps the prompt and the tools of its first turn.
        tools=later.tools or earlier.tools,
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


def _within(sizes: Mapping[str, int], room: float, max_each: float) -> Iterator[str]:
    """The first exchanges, up to the one that fills the room. Those that are too large take none."""
    for key, size in sizes.items():
        yield key
        if size <= max_each and (room := room - size) <= 0:
            return


def load(db: Connection, exchange_ids: Sequence[str], room: float, max_each: float) -> dict[str, Loaded]:
    """The first of these exchanges, as many as fill `room` bytes, each with as much history as is unambiguous.

    `continues` stays set where more history is missing.
    """
    sizes = dict.fromkeys(exchange_ids, 0) | texts.sizes(db, exchange_ids)
    sizes = {key: sizes[key] for key in _within(sizes, room, max_each)}
    found = texts.transcripts(db, [key for key, size in sizes.items() if size <= max_each])
    partial = [key for key, transcript in found.items() if transcript.continues]
    users = _note_replies(db, partial) if partial else {}
    seen = {key: {key} for key in users}
    for _ in range(MAX_TURNS):
        wanted = {key: (users[key], reply) for key in seen if (reply := found[key].continues)}
        if not wanted:
            break
        query = f"FROM replies WHERE {texts.one_of('response_id', [reply for _, reply in wanted.values()])}"
        replies = {(user, reply): source for user, reply, source in db.execute(query).fetchall()}
        sources = {
            key: replies[link] for key, link in wanted.items() if link in replies and replies[link] not in seen[key]
        }
        more = texts.sizes(db, list(sources.values()))
        sizes = {key: size + more.get(sources.get(key, ""), 0) for key, size in sizes.items()}
        sizes = {key: sizes[key] for key in _within(sizes, room, max_each)}
        found = {key: found[key] for key, size in sizes.items() if key in found and size <= max_each}
        earlier = texts.transcripts(db, [source for key, source in sources.items() if key in found])
        seen = {key: seen[key] | {source} for key, source in sources.items() if key in found and source in earlier}
        found |= {key: _joined(earlier[sources[key]], found[key]) for key in seen}
    return {key: Loaded(size if key in found or size > max_each else 0, found.get(key)) for key, size in sizes.items()}


def whole_transcripts(db: Connection, exchange_ids: Sequence[str]) -> dict[str, Transcript]:
    """Those of a few exchanges' transcripts that are still stored, with their history."""
    return {key: each.transcript for key, each in load(db, exchange_ids, math.inf, math.inf).items() if each.transcript}


def _request(transcript: Transcript) -> int:
    """A hash of what the user sent. It leaves out the agent's steps, and a time or count in the prompt."""
    said = tuple(message.text for message in transcript.messages if message.text and not message.tool_calls)
    prompt = transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt
    return hash((said, re.sub(r"\d+", "", prompt)))


def resent(db: Connection, answered: Mapping[str, Transcript], room: float, max_each: float) -> dict[str, bool]:
    """Whether each final answer's request is also that of one of its user's last two answers, as on "regenerate".

    It is left out where that cannot be told: with no user or task, with an image, or with no earlier transcript.
    """
    ids = [key for key, transcript in answered.items() if not transcript.unseen]
    own = f"FROM exchanges WHERE {texts.one_of('id', ids)}"
    first, last = db.execute(f"SELECT min(started_at), max(started_at) {own}").fetchall()[0]
    rows = db.execute(
        f"""SELECT id, [p.id FOR p IN before IF p.ended_at BETWEEN started_at - {RESEND_SECONDS} AND started_at + 0.001]
        FROM (
            SELECT id, started_at, coalesce(list({{id: id, ended_at: started_at + coalesce(latency_seconds, 0)}}) OVER (
                PARTITION BY coalesce(user_key, task_key) ORDER BY started_at, id
                ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING
            ), []) AS before
            FROM exchanges WHERE final AND started_at BETWEEN $first - 2 * {RESEND_SECONDS} AND $last
                AND coalesce(user_id, task) IS NOT NULL
                AND coalesce(user_key, task_key) IN (SELECT coalesce(user_key, task_key) {own})
        ) WHERE {texts.one_of("id", ids)}""",
        {"first": first or 0.0, "last": last or 0.0},
    ).fetchall()
    requests = {key: _request(transcript) for key, transcript in answered.items()}
    unread = list({other for _, before in rows for other in before} - requests.keys())
    while unread:
        batch = load(db, unread, room, max_each)
        requests |= {key: _request(each.transcript) for key, each in batch.items() if each.transcript}
        unread = unread[len(batch) :]
    return {
        key: any(requests[other] == requests[key] for other in before)
        for key, before in rows
        if all(other in requests for other in before)
    }
