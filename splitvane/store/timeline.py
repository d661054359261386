"""All that a user or a task did, in order. Each request repeats its conversation, and here each turn appears once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from splitvane.store import answers, texts
from splitvane.store.answers import ListedAnswer
from splitvane.store.database import Connection, literal
from splitvane.transcript import Message, Transcript

PAGE_SIZE = 100
CONTEXT_EXCHANGES = 20
"""Those before a page tell which of its turns are old, and those after it bring its tools' results."""

_TurnKey = tuple[str, int, tuple[tuple[str, str], ...]]


@dataclass
class TimelineEntry:
    exchange: ListedAnswer
    messages: Sequence[Message] = ()
    """Those of its request that no earlier entry shows."""
    reply: Message | None = None
    """None where no text is stored. Its tool calls have the results that a later request brought."""
    is_repeat: bool = False
    """Its request is the same as the one before."""


class Timeline(NamedTuple):
    entries: list[TimelineEntry]
    exchanges: int
    tasks: int
    users: list[str]
    """Up to ten. Several users may give their tasks one name."""
    arms: list[str]
    first_at: float
    last_at: float
    cost_usd: float | None
    """None unless every answered exchange has a price."""


def read(
    db: Connection, user: str | None, task: str | None, offset: int, versions: Mapping[str, str]
) -> Timeline | None:
    """One page of a user's exchanges, of a task's, or of one user's task. None if there are none."""
    which = f"task = {literal(task)}" if task else "true"
    if user:
        # An agent's inner calls may name the task alone.
        which += f""" AND (user_id = {literal(user)} OR user_id IS NULL AND task IN (
            SELECT task FROM exchanges WHERE task IN (SELECT task FROM exchanges WHERE user_id = {literal(user)})
            GROUP BY task HAVING min(user_key) = max(user_key)
        ))"""
    first = max(0, offset - CONTEXT_EXCHANGES)
    ids, exchanges, tasks, users, *totals = db.execute(
        f"""SELECT list(id ORDER BY started_at, id)[{first + 1}:{offset + PAGE_SIZE + CONTEXT_EXCHANGES}],
            count(*), count(DISTINCT task), list_sort(list_distinct(list(user_id)))[:10],
            list_sort(list_distinct(flatten(list([each.key || '=' || each.value FOR each IN map_entries(arms)])))),
            min(started_at), max(started_at), if(bool_or(cost_usd IS NULL AND result = 'ok'), NULL, sum(cost_usd))
        FROM exchanges WHERE rowid IN (SELECT rowid FROM exchanges WHERE {which})"""
    ).fetchall()[0]
    if ids is None:
        return None
    listed = answers.described(db, ids, versions, with_task_feedback=False)
    entries = {key: TimelineEntry(listed[key]) for key in ids}
    kept = ((entries[key], part[key]) for part in texts.a_few_at_a_time(db, ids) for key in ids if key in part)
    _add_turns(kept, is_shared=len(users) > 1)
    return Timeline(list(entries.values())[offset - first :][:PAGE_SIZE], exchanges, tasks, users, *totals)


def _key(message: Message) -> _TurnKey:
    return message.role, hash(message.text.strip()), tuple((call.name, call.id) for call in message.tool_calls)


def _add_turns(transcripts: Iterator[tuple[TimelineEntry, Transcript]], *, is_shared: bool) -> None:
    """A request's new turns follow the last reply that is already shown, which holds even if its history is trimmed."""
    replies: dict[tuple[str | None, _TurnKey], TimelineEntry] = {}
    requests: dict[tuple[str | None, str | None], list[_TurnKey]] = {}
    for entry, transcript in transcripts:
        user, task, messages = entry.exchange.user if is_shared else None, entry.exchange.task, transcript.messages
        keys, before, start = list(map(_key, messages)), requests.get((user, task), []), 0
        for index, key in enumerate(keys):
            if shown := replies.get((user, key)):
                start, last = index + 1, shown
        if start:
            last.reply = messages[start - 1]
        # The request before may have failed, or its reply been thrown away.
        if keys[: len(before)] == before:
            start = max(start, len(before))
        entry.messages, entry.is_repeat = messages[start:], bool(keys) and keys == before
        entry.reply = Message("assistant", transcript.answer or transcript.refusal, transcript.tool_calls)
        replies[user, _key(entry.reply)], requests[user, task] = entry, keys
