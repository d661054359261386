"""Completes the exchange of a background job, once a poll has fetched the job's reply.

The exchange is stored when the job is queued, with no answer and no usage. A poll travels as an exchange with `is_poll`
set, and only the first that finds the job finished counts. It may reach another worker, and be stored before the job.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from splitvane.clock import DAY
from splitvane.records import Billing, Exchange
from splitvane.store import changes
from splitvane.store.database import Connection, columns_of, insert, rows, scalar
from splitvane.store.texts import one_of
from splitvane.transcript import UNREADABLE, Transcript, pack, unpack

JOB_SECONDS = 7 * DAY
EARLY_POLL_SECONDS = 600
"""How long a poll waits for its job. Most such polls fetch a reply that was never a background job."""

_UNFINISHED = (None, "queued", "in_progress")
_FROM_POLL = (
    *("model", "finish_reason", "tool_calls", "answer_chars", "final", "cost_usd"),
    *("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"),
)


def complete(
    db: Connection, stored: Sequence[Exchange], polls: Sequence[Exchange], price: Callable[[Exchange], float | None]
) -> list[str]:
    """Note the jobs among the exchanges that have just been stored, and apply polls. Returns the completed ids."""
    # A stream that broke off is a job too, since a background job runs on without its caller.
    jobs = [e for e in stored if e.finish_reason in _UNFINISHED and e.protocol == "responses" and e.response_id]
    polls = [each for each in polls if each.response_id and each.finish_reason not in _UNFINISHED]
    if jobs:
        columns = columns_of(jobs, ("response_id", "started_at"))
        columns["exchange_id"] = [job.id for job in jobs]
        columns["billing"] = [msgspec.json.encode(job.billing or Billing()).decode() for job in jobs]
        insert(db, "background_jobs", columns)
        named = one_of("response_id", columns["response_id"])
        early = db.execute(f"DELETE FROM early_polls WHERE {named} RETURNING record").fetchall()
        polls = [*(msgspec.msgpack.decode(record, type=Exchange) for (record,) in early), *polls]
    return [done for poll in sorted(polls, key=lambda each: each.started_at) if (done := _apply(db, poll, price))]


def expire(db: Connection, now: float) -> None:
    db.execute("DELETE FROM background_jobs WHERE started_at < ?", [now - JOB_SECONDS])
    db.execute("DELETE FROM early_polls WHERE started_at < ?", [now - EARLY_POLL_SECONDS])


def _apply(db: Connection, poll: Exchange, price: Callable[[Exchange], float | None]) -> str | None:
    query = "FROM background_jobs WHERE response_id = ? ORDER BY billing IS NULL, started_at DESC LIMIT 1"
    found = rows(db, query, [poll.response_id])
    if not found:
        early = [poll.response_id, poll.started_at, msgspec.msgpack.encode(poll)]
        db.execute("INSERT INTO early_polls VALUES (?, ?, ?)", early)
        return None
    job = found[0]
    if job["billing"] is None:
        return None
    exchange_id: str = job["exchange_id"]
    db.execute("UPDATE background_jobs SET billing = NULL WHERE exchange_id = ?", [exchange_id])
    asked, billed = msgspec.json.decode(job["billing"], type=Billing), poll.billing or Billing()
    billing = replace(billed, upstream=asked.upstream, terms=asked.terms | billed.terms)
    values = {name: getattr(poll, name) for name in _FROM_POLL}
    if poll.cost_usd is None:
        values["cost_usd"] = price(replace(poll, billing=billing))
    values["result"] = "cancelled" if poll.finish_reason == "cancelled" else poll.result
    # The caller has waited from their first request until this poll's end.
    values["latency_seconds"] = max(0.0, poll.started_at + (poll.latency_seconds or 0) - job["started_at"])
    values["idle_seconds"] = None
    which = one_of("id", [exchange_id])
    db.execute(f"CREATE OR REPLACE TEMP TABLE job AS SELECT * EXCLUDE (revision) FROM exchanges WHERE {which}")
    db.execute(f"UPDATE job SET {', '.join(f'{name} = ?' for name in values)}", list(values.values()))
    changes.delete(db, "exchanges", which)
    db.execute("INSERT INTO exchanges BY NAME FROM job")
    _add_answer(db, exchange_id, poll.transcript)
    return exchange_id


def _add_answer(db: Connection, exchange_id: str, polled: bytes | None) -> None:
    """Without the answer, the question's transcript goes too, or it would be scored as answered with nothing."""
    which = f"{one_of('exchange_id', [exchange_id])} AND kind = 'transcript'"
    stored = scalar(db, f"SELECT any_value(body) FROM texts WHERE {which}")
    with suppress(*UNREADABLE):
        if stored and polled:
            asked, reply = (msgspec.json.decode(unpack(each), type=Transcript) for each in (stored, polled))
            said = {name: getattr(reply, name) for name in ("answer", "tool_calls", "refusal", "finish_reason")}
            body = pack(replace(asked, **said, unseen=asked.unseen or reply.unseen, cut=asked.cut or reply.cut))
            db.execute(f"UPDATE texts SET body = ?, size = size + ? WHERE {which}", [body, len(body) - len(stored)])
            return
    db.execute(f"DELETE FROM texts WHERE {which}")
