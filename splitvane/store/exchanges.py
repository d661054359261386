"""All that is stored about one exchange."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from splitvane.clock import utc
from splitvane.records import Result
from splitvane.store import texts
from splitvane.store.database import Connection, literal, rows
from splitvane.transcript import UNREADABLE, Transcript, unpack


class GivenFeedback(msgspec.Struct, frozen=True):
    metric: str
    value: float | None
    withdrawn: bool
    comment: str | None
    at: datetime


class GivenScore(msgspec.Struct, frozen=True):
    version: str
    value: float | None
    unscored: str | None
    detail: dict[str, Any] | None
    """Findings and reasoning, until they expire."""


class PendingCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str | None


class ExchangeDetail(msgspec.Struct, frozen=True):
    """One exchange. What is unknown is null, and so is text that was not sampled or has expired."""

    id: str
    started_at: datetime
    result: Result
    user: str | None
    task: str | None
    segment: str | None
    arms: dict[str, str]
    protocol: str
    model: str | None
    response_id: str | None
    trace_id: str | None
    status: int | None
    latency_seconds: float | None
    first_token_seconds: float | None
    input_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    finish_reason: str | None
    answer_chars: int | None
    final: bool
    tool_call_count: int | None
    answer: str | None
    tool_calls: list[PendingCall] | None
    cut: bool | None
    transcript: Transcript | None
    feedback: list[GivenFeedback]
    """On this exchange and on its task, oldest first."""
    scores: dict[str, GivenScore]
    """Each scorer's latest result."""


def describe(db: Connection, exchange_id: str) -> ExchangeDetail | None:
    found = rows(
        db, "SELECT *, user_id AS user, tool_calls AS tool_call_count FROM exchanges WHERE id = ?", [exchange_id]
    )
    if not found:
        return None
    record, transcript = found[0], texts.transcripts(db, [exchange_id]).get(exchange_id)
    record |= {
        "started_at": utc(record["started_at"]),
        "answer": transcript and transcript.answer,
        "tool_calls": transcript
        and [PendingCall(call.id, call.name, call.arguments) for call in transcript.tool_calls],
        "cut": transcript and transcript.cut,
        "transcript": transcript,
        "feedback": _feedback(db, exchange_id, record["task_key"]),
        "scores": _scores(db, exchange_id),
    }
    return ExchangeDetail(*(record[name] for name in ExchangeDetail.__struct_fields__))


def latest_before_any_success(db: Connection) -> str | None:
    """The id of the latest exchange, unless some exchange has succeeded."""
    if db.execute("SELECT 1 FROM exchanges WHERE result = 'ok' LIMIT 1").fetchone():
        return None
    return db.execute("SELECT arg_max(id, started_at) FROM exchanges").fetchall()[0][0] or None


def _texts(db: Connection, condition: str) -> Mapping[str, Any]:
    found = db.execute(f"SELECT ref, body FROM texts WHERE {condition}").fetchall()
    readable = {}
    for ref, body in found:
        with suppress(*UNREADABLE):
            readable[ref] = msgspec.json.decode(unpack(body))
    return readable


def _feedback(db: Connection, exchange_id: str, task_key: int) -> list[GivenFeedback]:
    found = db.execute(
        """SELECT id, metric, value, has_value, observed_at FROM observations WHERE arrival IN (
            SELECT arrival FROM feedback WHERE task_key = $task AND (exchange_id = $id OR level = 'task')
        ) ORDER BY observed_at, arrival""",
        {"id": exchange_id, "task": task_key},
    ).fetchall()
    comments = _texts(db, f"kind = 'comment' AND {texts.one_of('ref', [row[0] for row in found])}")
    return [
        GivenFeedback(metric, value, has_value and value is None, comments.get(key), utc(at))
        for key, metric, value, has_value, at in found
    ]


def _scores(db: Connection, exchange_id: str) -> dict[str, GivenScore]:
    mine = f"exchange_id = {literal(exchange_id)}"
    details = _texts(db, f"{mine} AND kind = 'score'")
    query = f"SELECT scorer, version, value, reason FROM scores WHERE {mine} AND metric = scorer ORDER BY scored_at"
    return {
        scorer: GivenScore(version, value, reason, details.get(f"{scorer}:{version}"))
        for scorer, version, value, reason in db.execute(query).fetchall()
    }
